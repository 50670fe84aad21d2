"""A car park as one camera, whose zones are one group and are taught as on the page.

VIDEO has the spaces as tiles, in rows. LABELS is an .npz with the `zone`, `moment` and `labels`
(0 for taken) of each tile, and the `times` of the frames. Each state is shown in random spaces
at even steps through the first day, and the other days are scored.
"""

import hashlib
import logging
import shelve
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from pgc_runtime.config.file import read_site
from pgc_runtime.media import Moment, read_moments
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.readiness import readiness

STATES, TILE, UNKNOWN = ("taken", "free"), 96, -1
CACHE = Path(__file__).parents[1] / "build/benchmarks/car-park"


def site_text(bundle: Path, video: Path, spaces: int, columns: int) -> str:
    corners = ((x % columns * TILE, x // columns * TILE) for x in range(spaces))
    zones = (f"zones.{i}.region = [{x}, {y}, {TILE}, {TILE}]" for i, (x, y) in enumerate(corners))
    return "\n".join(
        [
            f'bundle = "{bundle.resolve()}"\nthreads = 1',
            f'[cameras.lot]\nsource = "{video.resolve()}"',
            f'whole_picture = false\namong = {list(STATES)}\ngroup = "spaces"',
            *zones,
        ]
    )


def remember_runs(site: Site, cache: shelve.Shelf) -> None:
    """The model's features are the same in every trial, and nearly all of the cost."""
    model = site.cameras["lot"].pipeline.classifier.model
    engine, run, identity = model.engine, model.engine.run, model.bundle.manifest.model_id

    def remembered(graph, inputs):
        key = hashlib.sha256(b"".join([identity.encode(), *(x.tobytes() for x in inputs)]))
        if key.hexdigest() not in cache:
            cache[key.hexdigest()] = [engine.fetch(x) for x in run(graph, inputs)]
        return cache[key.hexdigest()]

    engine.run = remembered


def trial(
    site: Site, moments: Sequence[Moment], truth: np.ndarray, first_day: int, shown: int, seed: int
) -> tuple[list[float], str]:
    """`truth` is (frames, spaces). Return the figures of the later days, and the page's verdict."""
    pipeline, rng = site.cameras["lot"].pipeline, np.random.default_rng(seed)
    possible = [x for x in range(first_day) if {0, 1} <= set(truth[x])]
    lessons = {possible[x * len(possible) // shown] for x in range(shown)}
    answers = []  # for each frame and space: the state, its score, and whether it is the one event
    with closing(Archive(None, 0)) as archive:
        page = Corrections(site, archive, Doubts())
        for index, moment in enumerate(moments):
            pipeline.measure(moment)
            observed = pipeline.observe(moment).answers
            for state, label in enumerate(STATES if index in lessons else ()):
                space = rng.choice(np.flatnonzero(truth[index] == state))
                page.teach(page.hold_live(f"lot/{space}")[0].caption.id, label, True)
            if index >= first_day:
                wanted = (STATES[x] for x in truth[index])
                answers += [
                    (x.result.label == y, x.result.score >= x.zone.threshold, list(x.active) == [y])
                    for x, y in zip(observed, wanted, strict=True)
                ]
    right, sure, event = np.array(answers)[truth[first_day:].ravel() != UNKNOWN].T
    zone = pipeline.zones["0"]
    verdict = readiness(zone.classifier.calibrator, zone.answer)["verdict"]
    return [100 * x.mean() for x in (right, right & sure, ~right & sure, event)], verdict


@click.command(help=__doc__)
@click.argument("bundle", type=click.Path(exists=True, path_type=Path))
@click.argument("video", type=click.Path(exists=True, path_type=Path))
@click.argument("labels", type=click.Path(exists=True, path_type=Path))
@click.option("--every", default=1, help="Use every so many frames.")
@click.option("--examples", multiple=True, default=[1, 3, 10], help="Of each state; repeat it.")
@click.option("--trials", default=5, help="Choices of examples.")
@click.option("--cache", default=CACHE, type=click.Path(path_type=Path))
def main(
    bundle: Path,
    video: Path,
    labels: Path,
    every: int,
    examples: Sequence[int],
    trials: int,
    cache: Path,
) -> None:
    logging.disable(logging.WARNING)
    data, frames = np.load(labels), list(read_moments(video, None, 1.0))
    truth = np.full((len(data["times"]), data["zone"].max() + 1), UNKNOWN)
    truth[data["moment"], data["zone"]] = data["labels"]
    times = data["times"].astype("datetime64[s]")[::every]
    seconds = (times - times[0]).astype(float)
    moments = [replace(x, time=y) for x, y in zip(frames[::every], seconds, strict=True)]
    first_day = int(np.sum(times.astype("datetime64[D]") == times[0].astype("datetime64[D]")))
    text = site_text(bundle, video, truth.shape[1], frames[0].image.shape[1] // TILE)
    cache.parent.mkdir(parents=True, exist_ok=True)
    print("examples   right  right at 0.8  wrong at 0.8  right event  the page's verdicts")
    for shown in examples:
        outcomes = []
        for seed in range(trials):
            with tempfile.TemporaryDirectory() as folder, shelve.open(str(cache)) as stored:
                (path := Path(folder, "site.toml")).write_text(text)
                with Site(read_site(path), Scheduler()) as site:
                    remember_runs(site, stored)
                    outcomes.append(trial(site, moments, truth[::every], first_day, shown, seed))
        figures = np.mean([x for x, _ in outcomes], axis=0)
        verdicts = ", ".join(f"{y} ({x[0]:.0f})" for x, y in outcomes)
        print(
            "{:8} {:7.1f} {:13.1f} {:13.1f} {:12.1f}  {}".format(shown, *figures, verdicts),
            flush=True,
        )


if __name__ == "__main__":
    main()
