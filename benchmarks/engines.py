"""SigLIP base in each of our targets and precisions, against plain exports and other quantisers.

All are made once, which takes many minutes, from every other photo in SAMPLES. They are timed and
compared with fp32 on the rest. Our times include preprocessing and `pgc`, and the rivals' do not.
The static quantisers leave in fp32 the layers that we do. NNCF is used if it is installed.
"""

import logging
import os
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import click
import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from PIL import Image

import material
from pgc_export.exporter import Exporter
from pgc_export.registry import load_backbone
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines.cpu import SLOWER_FUSIONS
from pgc_runtime.engines.onnx_runtime import session_options
from pgc_runtime.engines.openvino import has_bf16, openvino, openvino_version, shared_core
from tables import heading, row
from timing import median_milliseconds, processor

HOME = material.FOLDER / "engines"
KINDS = ["cpu-fp32", "cpu-int8", "openvino-fp32", "openvino-fp16", "openvino-int8"]
MOST_SAMPLES = 48


def made(name: str, write: Callable[[Path], object]) -> Path:
    if not (path := HOME / name).exists():
        write(path)
    return path


def graph_of(kind: str) -> Path:
    [path] = Bundle(HOME / kind).graph_paths().values()
    return path


def left_in_fp32(target: str) -> list[str]:
    """Name the linear layers of the fp32 graph whose weights are still in our int8 one."""
    whole, ours = (onnx.load(graph_of(f"{target}-{x}")).graph for x in ("fp32", "int8"))
    kept = {x.raw_data for x in ours.initializer}
    names = {x.name for x in whole.initializer if x.raw_data in kept and len(x.dims) > 1}
    return [x.name for x in whole.node if x.op_type in ("MatMul", "Gemm") and names & {*x.input}]


def write_plain(labels: Path, path: Path) -> None:
    class Tower(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.siglip = load_backbone("siglip", None, labels).source.module

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.siglip.image_tower(pixels)

    example = (torch.zeros(1, 3, 224, 224),)
    torch.onnx.export(Tower().eval(), example, path, input_names=["pixels"], dynamo=False)


def write_static(feeds: list[dict], path: Path) -> None:
    class Reader(quantization.CalibrationDataReader):
        get_next = partial(next, iter(feeds), None)

    quantization.quantize_static(
        graph_of("cpu-fp32"),
        path,
        Reader(),
        op_types_to_quantize=["MatMul"],
        nodes_to_exclude=left_in_fp32("cpu"),
        per_channel=True,
        reduce_range=True,  # as we do, for processors without VNNI
        activation_type=quantization.QuantType.QUInt8,
        quant_format=quantization.QuantFormat.QOperator,
        extra_options={"MatMulConstBOnly": True, "DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def write_nncf(feeds: list[dict], path: Path) -> None:
    os.environ["NNCF_CI"] = "1"  # no telemetry
    import nncf

    settings = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
    model = nncf.quantize(
        shared_core().read_model(graph_of("openvino-fp32")),
        nncf.Dataset(feeds),
        model_type=nncf.ModelType.TRANSFORMER,
        ignored_scope=nncf.IgnoredScope(names=left_in_fp32("openvino"), validate=False),
        advanced_parameters=settings,
    )
    openvino().save_model(model, path, compress_to_fp16=False)


def opened(path: Path, threads: int) -> Callable[[np.ndarray], np.ndarray]:
    if path.suffix == ".xml":
        floats, model = "bf16" if has_bf16() else "f32", shared_core().read_model(path)
        model.reshape([1, 3, 224, 224])
        settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": floats}
        compiled = shared_core().compile_model(model, "CPU", settings)
        return lambda pixels: compiled(pixels)[0][0]
    off = [] if path.stem.startswith("plain") else SLOWER_FUSIONS
    options = session_options(onnxruntime, threads)
    session = onnxruntime.InferenceSession(path, options, disabled_optimizers=off)
    return lambda pixels: session.run(None, {"pixels": pixels})[0][0]


@click.command(help=__doc__)
@click.argument("samples", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("labels", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--threads", default=1)
@click.option("--rounds", default=24)
def main(samples: Path, labels: Path, threads: int, rounds: int) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    paths = sorted(samples.glob("*.jpg"))
    paths = paths[:: max(len(paths) // (2 * MOST_SAMPLES), 1)]
    (HOME / "samples").mkdir(parents=True, exist_ok=True)
    for path in paths[::2]:
        (HOME / "samples" / path.name).write_bytes(path.read_bytes())
    exporter = cache(lambda: Exporter(load_backbone("siglip", None, labels), HOME / "samples"))
    for kind in KINDS:
        made(kind, lambda path: exporter().write(path, *reversed(path.name.split("-"))))
    ours = {f"ours, {x}": Classifier(HOME / x, threads=threads) for x in KINDS}

    recipe = ours["ours, cpu-fp32"].network.picture
    photos = [np.asarray(Image.open(x).convert("RGB")) for x in paths]
    inputs = [recipe(recipe.crop(x))[None] for x in photos]
    feeds, plain = [{"pixels": x} for x in inputs[::2]], HOME / "plain-fp32.onnx"
    writers = {
        plain.name: partial(write_plain, labels),
        "plain-int8.onnx": partial(
            quantization.quantize_dynamic, plain, op_types_to_quantize=["MatMul"]
        ),
        "static-int8.onnx": partial(write_static, feeds),
    } | ({"nncf-int8.xml": partial(write_nncf, feeds)} if find_spec("nncf") else {})
    others = {Path(name).stem: opened(made(name, x), threads) for name, x in writers.items()}
    found = {name: [] for name in (*others, *ours)}

    def run(name: str, turn: int) -> None:
        held_out = 2 * (turn * len(photos[1::2]) // (rounds + 1)) + 1
        if name in ours:
            found[name].append(ours[name].predict(photos[held_out]).features["fused"])
        else:
            found[name].append(others[name](inputs[held_out]))

    times = median_milliseconds({name: partial(run, name) for name in found}, rounds)
    engines = f"onnxruntime {onnxruntime.__version__}, {openvino_version()}"
    print(f"{processor()}, {threads} thread(s), {engines}")
    heading("Export", "A frame", "Times plain fp32", "Times plain int8", "Mean cosine", "Lowest")
    units = {name: x / np.linalg.norm(x, axis=1, keepdims=True) for name, x in found.items()}
    for name, spent in times.items():
        ratios = [f"{times[x] / spent:.2f}" for x in ("plain-fp32", "plain-int8")]
        cosines = (units[name] * units["plain-fp32"]).sum(axis=1)
        row(name, [f"{spent:.0f} ms", *ratios, f"{cosines.mean():.4f}", f"{cosines.min():.4f}"])


if __name__ == "__main__":
    main()
