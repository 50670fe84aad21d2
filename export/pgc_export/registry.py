"""The backbones by name, and which of them a checkpoint is for."""

import inspect
import json
import pkgutil
import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pgc_models import AUDIOSET_CLASSES

if TYPE_CHECKING:
    from pgc_export.backbones import Backbone

# Each is load(checkpoint, labels, **its own options), and is imported only when it is used.
LOADERS = {
    "cav-mae": "cav_mae:load",
    "clip": "zero_shot:load_clip",
    "siglip": "zero_shot:load_siglip",
    "timm": "classifiers:load_timm",
    "hf": "classifiers:load_hf",
    "onnx": "onnx_file:load",
    "trained": "trained:load",
}
TRAINED_KEY = "pgc_checkpoint"  # in the metadata of the safetensors that pgc-train writes
PROCESSOR_FILE = "preprocessor_config.json"
HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")
WEIGHTS_SUFFIXES = (".pth", ".pt", ".bin", ".ckpt", ".safetensors", ".onnx", ".pth.tar")


def load_backbone(
    kind: str | None, checkpoint: str | None, labels: Path | None, **options: Any
) -> "Backbone":
    from pgc_core import InputError

    found = recognise(checkpoint) if checkpoint else None
    if checkpoint and not found and Path(checkpoint).name in HUB_WEIGHTS:
        folder = Path(checkpoint).parent
        if Path(checkpoint).is_file() and (right := recognise(str(folder))):
            raise InputError(
                f"{checkpoint} is one part of a model; use --checkpoint {folder} --backbone {right}"
            )
    if kind and found and kind != found:
        raise InputError(
            f"{checkpoint} is not for {kind}: it is {'an' if found in ('hf', 'onnx') else 'a'} "
            f"{found} model; use --backbone {found}"
        )
    if not (kind := kind or found):
        if checkpoint and checkpoint.endswith(WEIGHTS_SUFFIXES):
            Path(checkpoint).stat()  # raises if it is not there
        cause = f"cannot tell what {checkpoint} is" if checkpoint else "no model is given"
        raise InputError(
            f"{cause}; give --checkpoint a name or a path, or choose a --backbone. "
            "A Keras, TensorFlow or Ultralytics model has to be exported to ONNX first"
        )
    load = pkgutil.resolve_name(f"pgc_export.backbones.{LOADERS[kind]}")
    given = {name: value for name, value in options.items() if value is not None}
    if foreign := given.keys() - inspect.signature(load).parameters.keys():
        raise InputError(f"--{min(foreign).replace('_', '-')} is not for {kind}; leave it out")
    backbone = load(checkpoint, labels, **given)
    seconds, network = given.get("audio_seconds"), backbone.network
    if seconds and abs((network.window_samples or 0) / network.sample_rate - seconds) > 0.05:
        raise InputError(f"--audio-seconds is not for {checkpoint}; leave it out")
    return backbone


def recognise(checkpoint: str) -> str | None:
    """Name the backbone that reads a file, a folder or a hub's model, if that is plain."""
    path = Path(checkpoint)
    if path.is_file():
        return _of_file(path)
    if checkpoint in ("demo", "vggsound"):
        return "cav-mae"
    if any(path.glob("*.onnx")) and not any((path / name).exists() for name in HUB_WEIGHTS):
        return "onnx"
    if config := read_config(checkpoint):
        return _of_config(config)
    if path.exists() or checkpoint.endswith(WEIGHTS_SUFFIXES) or "/" in checkpoint:
        return "timm" if checkpoint.startswith(("hf-hub:", "hf_hub:")) else None
    import timm

    return "timm" if timm.is_model(checkpoint) else None


def read_config(checkpoint: str) -> dict[str, Any]:
    """Return the config.json of a folder or a hub's model. Its loader explains any failure."""
    from huggingface_hub import hf_hub_download

    path = Path(checkpoint, "config.json")
    is_hub_name = HUB_NAME.fullmatch(checkpoint) and not checkpoint.endswith(WEIGHTS_SUFFIXES)
    with suppress(Exception):  # the hub's errors share no narrower base
        if is_hub_name and not path.parent.exists():
            path = Path(hf_hub_download(checkpoint, path.name))
        return dict(json.loads(path.read_bytes()))
    return {}


def is_multi_label(config: dict[str, Any]) -> bool:
    """Read a transformers configuration. Those of AudioSet's models state no problem type."""
    if stated := config.get("problem_type"):
        return bool(stated == "multi_label_classification")
    return len(config.get("id2label") or ()) == AUDIOSET_CLASSES


def _of_config(config: dict[str, Any]) -> str | None:
    if "architecture" in config and "model_type" not in config:
        return "timm"
    is_classifier = "Classification" in str(config.get("architectures"))
    if config.get("model_type") in ("clip", "siglip") and not is_classifier:
        return config["model_type"]
    return "hf" if "model_type" in config else None


def _of_file(path: Path) -> str | None:
    from safetensors import SafetensorError, safe_open

    with suppress(SafetensorError), safe_open(path, "numpy") as file:
        if TRAINED_KEY in (file.metadata() or {}):
            return "trained"
        return "cav-mae" if any(key.endswith("modality_a") for key in file.keys()) else None  # noqa: SIM118
    with path.open("rb") as stream:
        start = stream.read(2**20)
    if start.startswith((b"PK", b"\x80")):  # torch's pickle, which names its keys first
        is_timm = re.search(rb"\x04(\0\0\0)?arch", start) and b"state_dict" in start
        return "cav-mae" if b"modality_a" in start else "timm" if is_timm else None
    return "onnx" if start.startswith(b"\x08") else None  # the field for its IR version
