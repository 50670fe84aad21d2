"""The demo model on recordings that it never saw, damaged: each method, with and without pgc-adapt.

RAW holds fsdd.npz and mnist.npz, as the demo's model card describes; their `test` rows are used.
Half of them are the site's unlabelled recordings, and the other half are scored.
"""

import json
import subprocess
import sys
import wave
from pathlib import Path

import click
import numpy as np
from PIL import Image

import material
import tables
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.sensors.sound import SAMPLE_RATE, Resampler

CONDITIONS = {
    "clear": Corruption(),
    "fog": Corruption("fog", None, 5),
    "hiss": Corruption(None, "hiss", 5),
    "fog and rain": Corruption("fog", "rain", 5),
    "rain on both": Corruption("rain", "rain", 5),
    "dark and engine": Corruption("dark", "engine", 5),
}
METHODS = ("source", "adapgc", "dota", "pgc")
PER_DIGIT = 60  # pairs in each half


def write_halves(raw: Path, folder: Path, corruption: Corruption) -> None:
    fsdd, mnist = (dict(np.load(raw / f"{name}.npz")) for name in ("fsdd", "mnist"))
    sounds, rng = np.split(fsdd["samples"] / 32768, fsdd["offsets"][1:-1]), np.random.default_rng(0)
    for digit in range(10):
        spoken = np.flatnonzero(fsdd["test"] & (fsdd["digit"] == digit))
        written = mnist["images"][mnist["test"] & (mnist["digit"] == digit)]
        for half, name in enumerate(("site", "scored")):
            place = folder / name / str(digit)
            place.mkdir(parents=True, exist_ok=True)
            rows = np.resize(spoken[half::2], PER_DIGIT)
            for index, (row, image) in enumerate(zip(rows, written[half::2], strict=False)):
                square = np.asarray(Image.fromarray(image).convert("RGB").resize((64, 64)))
                Image.fromarray(corruption.of_picture(square, rng)).save(place / f"{index}.png")
                sound = Resampler(8000)(sounds[row].astype(np.float32), last=True)
                sound = corruption.of_sound(sound, rng).clip(-1, 1)
                with wave.open(str(place / f"{index}.wav"), "wb") as file:
                    file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                    file.writeframes((32767 * sound).astype("<i2").tobytes())


def call(program: str, *arguments: object) -> None:
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True)


def accuracies(bundle: Path, folder: Path) -> dict[str, float]:
    call("pgc", "eval", bundle, folder / "scored", "--methods", ",".join(METHODS), "-o", folder)
    methods = json.loads((folder / "results.json").read_text())["methods"]
    return {name: figures["accuracy"] for name, figures in methods.items()}


@click.command(help=__doc__)
@click.argument("raw", type=Path)
def main(raw: Path) -> None:
    tables.heading("Condition", *METHODS, "adapted", "adapted, then pgc")
    for name, corruption in CONDITIONS.items():
        folder = material.FOLDER / "conditions" / name
        write_halves(raw, folder, corruption)
        weights, adapted = folder / "adapted.pth", folder / "bundle"
        call("pgc-adapt", folder / "site", "--checkpoint", "demo", "-o", weights)
        call("pgc-export", "--backbone", "cav-mae", "--checkpoint", weights, "-o", adapted)
        after, before = (accuracies(x, folder) for x in (adapted, material.bundle("demo")))
        row = [*(before[method] for method in METHODS), after["source"], after["pgc"]]
        tables.row(name, (f"{x:.1f}" for x in row))


if __name__ == "__main__":
    main()
