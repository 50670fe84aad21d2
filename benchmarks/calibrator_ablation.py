"""What each stage of pgc is worth: points of accuracy over the frozen model, with it turned off.

DATA holds streams/ and cameras/. Each column is a situation that some stage is there for.
"""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import click
import numpy as np
from threadpoolctl import threadpool_limits

import streams
from pgc_core.arrays import softmax
from streams import Stream, joined
from tables import heading, row

FRAMES = 600


def constant(target, value):
    """Make a stage that returns an array return this value throughout."""
    module, _, name = f"pgc_core.pgc.{target}".rpartition(".")
    original = getattr(__import__(module, fromlist=[name]), name)
    return patch(f"{module}.{name}", lambda *given: 0 * original(*given) + value)


def method(target, replacement):
    return patch(f"pgc_core.pgc.{target}", replacement)


WITHOUT = {
    "(nothing)": nullcontext(),
    "centring": constant("centring.diversity", 0),
    "the test of diversity": constant("centring.diversity", 1),
    "the test of prevalence": constant("centring.prevalence", 0),
    "the test of dominance": constant("centring.dominance", 0),
    "the discount": constant("weighting.discounts", 1),
    "the sensors' views": constant("fusion.fit_mixture", 0),
    "the test of the views": constant("fusion.view_weights", 1),
    "the test of conflict": constant("fusion.conflict", 0),
    "scaling": method("centring.fit_scales", lambda heads, fit, *_: fit.scales.fill(1)),
    "the Gaussians' growing weight": constant("gaussians.weight", 1),
    "the Gaussians": method("fit.Fit.gaussian_logits", lambda *_: 0),
    "trust": method("fit.Fit.trust_in", lambda fit, *_: np.sign(fit.scales.max())[None, None]),
    "the prior": method("prior.Prior.logits", lambda *_: 0),
    "repeats": method(
        "evidence.distances",
        lambda heads, *_: (heads.zeros(2, len(heads.views)) + 1, heads.zeros(2) + 1),
    ),
    "change detection": method("change.has_changed", lambda *_: False),
    "overruling": method("scores.is_atypical", lambda *_: False),
    "the limit on scores": method("scores.tempered", lambda logits, *_: logits),
}


def camera(path: Path, condition: str, labels_number: int = 3) -> Stream:
    with np.load(path) as file:
        names, listed = list(file["names"]), json.loads(str(file["lists"]))[labels_number]
        weight, labels = file["embeddings"][[names.index(x) for x in listed]], file["labels"]
        views = {"fused": file[condition].astype(np.float32)}
    return Stream(weight, 0 * weight[:, 0], views, labels, labels >= 0)


def situations(data: Path) -> dict[str, list[Stream]]:
    def load(*names):
        return [Stream.load(data / f"streams/{name}.npz") for name in names]

    rng = np.random.default_rng(0)
    shifted = load("dino_pacs-cartoon", "whisper_esc-hiss", "digits-rain")
    hiss, fog, clean = load("digits-hiss", "digits-fog", "digits-clean")

    def thinned(stream, label, share):
        return stream[(stream.labels == label) | (rng.random(len(stream)) < share)]

    pair, zeroshot, esc = load("pair-clean", "zeroshot-clean", "whisper_esc-clean")
    heard, seen = rng.permutation(pair.views["audio"]), pair.views["video"]
    deaf = replace(pair, views={"fused": heard + seen, "audio": heard, "video": seen})
    return {
        "shuffled": [x[:FRAMES] for x in shifted],
        "bursts": [streams.bursts(x, rng)[:FRAMES] for x in shifted],
        "lingering": [streams.lingering(x, rng)[:FRAMES] for x in shifted],
        "few": [streams.few(x, rng) for x in load("whisper_esc-clean", "pair-clean")],
        "one class 40%": [thinned(zeroshot, label, 1.5 / 50) for label in range(4)],
        "one class 85%": [thinned(esc, label, 0.02) for label in range(4)],
        "deaf": [streams.long_tail(deaf, rng)[:FRAMES]],
        "change": [joined([hiss[:FRAMES].uncounted(), fog[-300:]])],
        "junk views": [streams.with_junk_views(clean[:300], "another clip", rng)],
        "camera": [camera(data / "cameras/room.npz", "night")],
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    cases = situations(data)
    whole = Stream.load(data / "streams/digits-rain.npz")
    site = streams.lookalike_background(whole, 0.6, 3, np.random.default_rng(0))[:FRAMES]
    heading("Without", *cases, "false alarms, %")
    for name, change in WITHOUT.items():
        with change, threadpool_limits(1, "blas"):
            gains = [np.mean([x.gain(x.adapted()) for x in group]) for group in cases.values()]
            alarms = softmax(site.adapted()).max(axis=1)[site.labels == streams.NO_LABEL] >= 0.8
        row(name, [*(f"{gain:+.1f}" for gain in gains), f"{100 * alarms.mean():.0f}"])


if __name__ == "__main__":
    main()
