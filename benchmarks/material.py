"""The exports and videos that the benchmarks share, made once into build/benchmarks."""

import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from PIL import Image

from pgc_core.atomic import replacing
from pgc_core.head import Head
from pgc_export.backbones import Backbone, cav_mae, fingerprint, one_view
from pgc_export.exporter import export_bundle
from pgc_export.pretrained.hf_processors import hf_preprocessor
from pgc_export.torch_graphs import TorchGraphs
from pgc_models import demo
from pgc_models.cav_mae import CavMae
from pgc_models.checkpoint import write_checkpoint
from pgc_models.resize import SIZES
from pgc_models.zero_shot import Siglip
from pgc_runtime.data.labels import Label
from pgc_runtime.media import read_moments

FOLDER = Path(__file__).parents[1] / "build/benchmarks"
CLASSES, FRAME_RATE = 309, 30


def random_model(size: str = "full", classes: int = CLASSES) -> CavMae:
    torch.manual_seed(0)
    return CavMae(replace(SIZES[size], classes=classes)).eval()


def checkpoint(size: str = "full", classes: int = CLASSES) -> Path:
    path = FOLDER / f"{size}-{classes}.pth"
    if not path.exists():
        with replacing(path) as draft:
            write_checkpoint(draft, random_model(size, classes), list(map(str, range(classes))))
    return path


def backbone(size: str, classes: int = CLASSES) -> Backbone:
    """Load the demo, or random weights in one of pgc-train's sizes."""
    return cav_mae.load(None if size == "demo" else str(checkpoint(size, classes)), None)


class _RandomSiglip(Siglip):
    def __init__(self, size: str) -> None:
        torch.nn.Module.__init__(self)
        torch.manual_seed(0)
        one_block = {"num_hidden_layers": 1}
        text = one_block | {"vocab_size": 8, "bos_token_id": 0, "eos_token_id": 2}
        vision = {} if size == "full" else one_block
        config = transformers.SiglipConfig(text_config=text, vision_config=vision)
        self.model = transformers.SiglipModel(config).eval()


def random_siglip(size: str, classes: int = CLASSES) -> Backbone:
    """SigLIP base's image tower with random weights; in any size but "full", one block of it."""
    model = _RandomSiglip(size)
    preprocessor = hf_preprocessor(transformers.SiglipImageProcessorPil())
    head = Head(torch.randn(classes, 768).numpy(), np.zeros(classes, np.float32))
    labels, weights_id = [Label(str(x)) for x in range(classes)], fingerprint(model.state_dict())
    return one_view("siglip", TorchGraphs(model), preprocessor, head, labels, weights_id)


def exported(name: str, load: Callable[[], Backbone], precision: str, target: str) -> Path:
    folder = FOLDER / f"{name}-{precision}-{target}"
    if not folder.exists():
        export_bundle(load(), folder, precision, target=target)
    return folder


def bundle(size: str, precision: str = "fp32", target: str = "cpu", classes: int = CLASSES) -> Path:
    return exported(f"{size}-{classes}", lambda: backbone(size, classes), precision, target)


def plain_session(precision: str, threads: int) -> onnxruntime.InferenceSession:
    """Open the full-size model as one graph from torch.onnx.export, quantised the usual way."""
    paths = {name: FOLDER / f"plain-{name}.onnx" for name in ("fp32", "int8")}
    if not paths["int8"].exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        warnings.simplefilter("ignore")
        logging.disable(logging.WARNING)
        examples = (torch.zeros(1, 1024, 128), torch.zeros(1, 3, 224, 224))
        settings = {"input_names": ["fbank", "pixels"], "opset_version": 17, "dynamo": False}
        torch.onnx.export(random_model(), examples, paths["fp32"], **settings)
        quantize_dynamic(paths["fp32"], paths["int8"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or it slows its rivals
    return onnxruntime.InferenceSession(paths[precision], options)


def video(height: int, seconds: int) -> Path:
    """Film the demo's digits with a drifting 16:9 camera: H.264 at 30 frames a second, and AAC."""
    path, width = FOLDER / f"{height}p-{seconds}s.mp4", height * 16 // 9
    if path.exists():
        return path
    rng = np.random.default_rng(0)
    grain = rng.integers(12, size=(height + FRAME_RATE, width + FRAME_RATE, 1), dtype=np.uint8)
    with replacing(path) as draft, av.open(str(draft), "w", "mp4") as file:
        options = {"preset": "veryfast", "g": str(2 * FRAME_RATE)}
        pictures = file.add_stream("libx264", FRAME_RATE, options, width=width, height=height)
        sound = file.add_stream("aac", 48_000, layout="stereo")
        for second, moment in zip(range(seconds), read_moments(demo.VIDEO, 16_000), strict=False):
            scene = np.asarray(Image.fromarray(moment.image).resize(grain.shape[1::-1]))
            scene = np.maximum(scene, grain) - grain
            for shift in range(FRAME_RATE):
                view = np.ascontiguousarray(scene[shift : shift + height, shift : shift + width])
                file.mux(pictures.encode(av.VideoFrame.from_ndarray(view, format="rgb24")))
            heard = av.AudioFrame.from_ndarray(moment.audio[None], format="flt", layout="mono")
            heard.sample_rate, heard.pts = 16_000, 16_000 * second
            file.mux(sound.encode(heard))
        file.mux(pictures.encode(None) + sound.encode(None))
    return path
