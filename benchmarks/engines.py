"""SigLIP base on OpenVINO against our own ONNX Runtime, on equal threads.

Both are exported once, which takes some minutes, on every other photo in SAMPLES. They are timed
and compared with fp32 on the rest. LABELS should fit the photos: where they tie, parity keeps
more layers in fp32, which shows in a bundle's size.
"""

from pathlib import Path

import click
import numpy as np
import onnxruntime
from PIL import Image

import material
from pgc_export.exporter import export_bundle
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier
from pgc_runtime.engines.openvino import openvino_version
from timing import median_milliseconds, processor

KINDS = [("cpu", "fp32"), ("openvino", "fp32"), ("cpu", "int8"), ("openvino", "int8")]
MOST_SAMPLES = 48


def bundle(target: str, precision: str, samples: list[Path], labels: Path) -> Path:
    home = material.FOLDER / "engines"
    if not (folder := home / f"{target}-{precision}").exists():
        (home / "samples").mkdir(parents=True, exist_ok=True)
        for path in samples:
            (home / "samples" / path.name).write_bytes(path.read_bytes())
        backbone = load_backbone("siglip", None, labels)
        given = home / "samples" if precision == "int8" else None
        export_bundle(backbone, folder, precision, given, target)
    return folder


@click.command(help=__doc__)
@click.argument("samples", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--threads", default=1)
@click.option("--rounds", default=40)
def main(samples: Path, labels: Path, threads: int, rounds: int) -> None:
    paths = sorted(samples.glob("*.jpg"))
    paths = paths[:: max(len(paths) // (2 * MOST_SAMPLES), 1)]
    photos = [np.asarray(Image.open(x).convert("RGB")) for x in paths[1::2]]
    folders = {" ".join(kind): bundle(*kind, paths[::2], labels) for kind in KINDS}
    classifiers = {name: Classifier(folder, threads=threads) for name, folder in folders.items()}
    found = {name: [] for name in classifiers}

    def rival(name: str):
        return lambda i: found[name].append(classifiers[name].predict(photos[i % len(photos)]))

    times = median_milliseconds({name: rival(name) for name in classifiers}, rounds)
    engines = f"onnxruntime {onnxruntime.__version__}, {openvino_version()}"
    print(f"{processor()}, {threads} thread(s), {engines}")
    features = {name: np.array([x.features["fused"] for x in each]) for name, each in found.items()}
    units = {name: x / np.linalg.norm(x, axis=1, keepdims=True) for name, x in features.items()}
    for name, milliseconds in times.items():
        cosines = (units[name] * units["cpu fp32"]).sum(axis=1)
        size = sum(path.stat().st_size for path in folders[name].iterdir())
        print(
            f"{name:14}{size / 1e6:4.0f} MB,{milliseconds:6.1f} ms a frame, "
            f"{times['cpu ' + name.split()[1]] / milliseconds:.2f} times the cpu's; "
            f"cosine to fp32: mean {cosines.mean():.4f}, lowest {cosines.min():.4f}"
        )


if __name__ == "__main__":
    main()
