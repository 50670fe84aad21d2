"""Choose pgc's options with each family of models, or camera, left out, and score that one.

DATA holds streams/ and cameras/. Each of the weightiest options is tried lower and higher. It moves
where the other families gain by it on average, and none of their cases is harmed the more.
"""

from itertools import groupby
from pathlib import Path

import click
import numpy as np
from threadpoolctl import threadpool_limits

import streams
from calibrator_ablation import camera
from pgc_core.pgc.options import PgcOptions
from streams import Stream
from tables import heading, row

FRAMES, STEP, HARM = 300, 1.3, 1.5
LEAST_GAIN = 0.05  # points, below which an option stays
CHOSEN = (
    "varied_weight",
    "persistent_weight",
    "head_weight",
    "scaling",
    "skewness",
    "prior_frames",
)


def families(data: Path) -> dict[str, list[Stream]]:
    rng, found = np.random.default_rng(0), {}
    paths = sorted((data / "streams").glob("*.npz"))
    for family, members in groupby(paths, key=lambda path: path.stem.split("-")[0]):
        first, *_, last = 2 * [Stream.load(path) for path in members]
        found[family] = [last[:FRAMES], streams.long_tail(first, rng)[:FRAMES]]
    for path in sorted((data / "cameras").glob("*.npz")):
        conditions = enumerate(("clean", "fog", "night", "dark"))
        found[path.stem] = [camera(path, condition, index)[::2] for index, condition in conditions]
    return found


def gains(cases: list[Stream], options: dict[str, float]) -> np.ndarray:
    return np.array([x.gain(x.calibrator(**options).step(x.views)) for x in cases])


def alternatives() -> list[tuple[str, float]]:
    return [(x, getattr(PgcOptions(), x) * factor) for x in CHOSEN for factor in (1 / STEP, STEP)]


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path))
def main(data: Path) -> None:
    threadpool_limits(1, "blas")
    cases = families(data)
    usual = {name: gains(group, {}) for name, group in cases.items()}
    tried = {x: {name: gains(y, dict([x])) for name, y in cases.items()} for x in alternatives()}
    heading("Left out", "Defaults", "Chosen without it", "Its worst case", "Options moved")
    means = []
    for left_out, group in cases.items():
        others = [name for name in cases if name != left_out]
        worth = {
            option: np.mean([(result[name] - usual[name]).mean() for name in others])
            for option, result in tried.items()
            if all((result[name] >= np.minimum(usual[name], -HARM)).all() for name in others)
        }
        chosen = dict(x for x in sorted(worth, key=worth.get) if worth[x] > LEAST_GAIN)
        result = gains(group, chosen)
        means.append((usual[left_out].mean(), result.mean(), result.min()))
        moved = ", ".join(f"{name} {value:.2g}" for name, value in chosen.items())
        row(left_out, [*(f"{x:+.1f}" for x in means[-1]), moved])
    row("all", [*(f"{x:+.1f}" for x in (*np.mean(means, axis=0)[:2], np.min(means))), ""])


if __name__ == "__main__":
    main()
