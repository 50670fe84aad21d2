"""A calibrated 720p frame of MobileNetV3, against timm's recipe and plain ONNX Runtime.

Every frame differs, so nothing is reused. Neither rival calibrates, and OpenCV's resize gives
other pixels than the model was trained on.
"""

import statistics
import warnings
from pathlib import Path

import click
import cv2
import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image
from timm.utils.onnx import onnx_export

import material
from backbone_runs import DEVIATION, MEAN, timm_recipe
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier
from timing import milliseconds, processor

NAME = "timm/mobilenetv3_large_100.ra_in1k"
IN_A_ROW = 10  # frames, so that each rival has its own weights in the cache


def bundle(target: str) -> Path:
    return material.exported(
        "mobilenetv3", lambda: load_backbone("timm", NAME, None), "fp32", target
    )


def plain_export() -> Path:
    path = material.FOLDER / "mobilenetv3-plain.onnx"
    if not path.exists():
        warnings.simplefilter("ignore")
        model = timm.create_model(f"hf-hub:{NAME}", pretrained=True, exportable=True)
        onnx_export(model, str(path), batch_size=1)
    return path


def plain_onnx(threads: int, interpolation: int):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(plain_export(), options)
    name = session.get_inputs()[0].name

    def classify(picture: np.ndarray):
        crop = cv2.resize(picture[45:675, 325:955], (224, 224), interpolation=interpolation)
        planes = crop.transpose(2, 0, 1).astype(np.float32, order="C") / 255
        pixels = (planes - MEAN[:, None, None]) / DEVIATION[:, None, None]
        return session.run(None, {name: pixels[None]})[0].argmax()

    return classify


@click.command(help=__doc__)
@click.option("--threads", default=1)
@click.option("--frames", default=300)
def main(threads: int, frames: int) -> None:
    cv2.setNumThreads(threads)
    ours, frozen = (Classifier(bundle("cpu"), x, threads=threads) for x in ("pgc", "source"))
    on_openvino = Classifier(bundle("openvino"), threads=threads)
    recipe = timm_recipe(NAME, threads)
    rivals = {
        "timm's recipe": lambda picture: recipe(picture, None),
        "plain, OpenCV's linear resize": plain_onnx(threads, cv2.INTER_LINEAR),
        "plain, OpenCV's area resize": plain_onnx(threads, cv2.INTER_AREA),
        "ours, frozen": lambda picture: frozen.step(picture).label,
        "ours": lambda picture: ours.step(picture).label,
        "ours, on OpenVINO": lambda picture: on_openvino.step(picture).label,
    }
    # Each frame is another part of one large picture, so the calibrator keeps learning.
    rng = np.random.default_rng(0)
    colours = Image.fromarray(rng.integers(256, size=(80, 80, 3), dtype=np.uint8))
    world = np.asarray(colours.resize((6400, 6400), Image.Resampling.NEAREST))
    corners, buffer = rng.integers(5000, size=(frames + 1, 2)), np.empty((720, 1280, 3), np.uint8)

    def fetch(index: int) -> np.ndarray:
        buffer[:] = world[corners[index, 0] :, corners[index, 1] :][:720, :1280]
        return buffer

    timed = {name: lambda i, rival=rival: rival(fetch(i)) for name, rival in rivals.items()}
    times = milliseconds({"fetching": fetch} | timed, frames, IN_A_ROW)
    fetching = statistics.median(times.pop("fetching"))
    print(f"{processor()}, {threads} thread(s), torch {torch.__version__}")
    figures = {name: np.array([np.median(x), np.mean(x)]) - fetching for name, x in times.items()}
    print(f"{'':32}median ms  mean ms  timm's median and mean over these")
    for name, spent in figures.items():
        ratios = figures["timm's recipe"] / spent
        print(f"{name:32}{spent[0]:9.2f}{spent[1]:9.2f}{ratios[0]:7.2f}{ratios[1]:7.2f}")


if __name__ == "__main__":
    main()
