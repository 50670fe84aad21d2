"""The tensors in a PyTorch or safetensors file, however a training loop wrapped them."""

import argparse
import re
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor

# What DataParallel, torch.compile, FSDP and activation checkpointing put into a key.
WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_(fsdp|checkpoint)_wrapped_module)\.")
# The usual names for the model itself, beside its averaged copy or its teacher.
MODEL_NAMES = {"state_dict", "model_state_dict", "model_state", "model", "net", "network"}
DEEPEST_NESTING = 3
# Training loops save their arguments and scores beside the weights. These types only hold data.
PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    PosixPath,
    np.dtype,
    *(type(np.dtype(x)) for x in ("f2", "f4", "f8", "i4", "i8", "u1", "u4", "?")),
    np.ndarray,
    *(
        (rebuild, f"numpy.{core}.multiarray.{name}")
        for core in ("core", "_core")
        for name, rebuild in {
            "scalar": np.float64().__reduce__()[0],
            "_reconstruct": np.empty(0).__reduce__()[0],
        }.items()
    ),
]


class CheckpointError(ValueError):
    """The file is not a usable model."""


def read_weights(path: Path, landmark: str) -> tuple[dict[str, Tensor], Mapping[str, Any]]:
    """Return the state dict of the model that has the key `landmark`, and PyTorch's metadata.

    Its keys are the bare model's. It is empty if there is no such model. No code is run.
    """
    found = {}
    state_dicts = list(_state_dicts(load_plain_data(path)))
    if not state_dicts:
        raise CheckpointError(f"{path} is not a state dict; save only the model's state_dict()")
    for place, stored in state_dicts:
        state = {WRAPPERS.sub("", key): tensor for key, tensor in stored.items()}
        for prefix in (x.removesuffix(landmark) for x in state if f".{x}".endswith(f".{landmark}")):
            own = {
                key.removeprefix(prefix): x for key, x in state.items() if key.startswith(prefix)
            }
            found[(place + prefix).rstrip(".")] = own, getattr(stored, "_metadata", {})
    chosen = [name for name in found if set(name.split(".")) <= MODEL_NAMES] or list(found)
    if len(chosen) > 1:
        raise CheckpointError(
            f"{path} holds several models ({', '.join(chosen[:4])}); save the state_dict() of one"
        )
    return found[chosen[0]] if chosen else ({}, {})


def _state_dicts(stored: Any, place: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if not isinstance(stored, Mapping) or not stored or depth > DEEPEST_NESTING:
        return
    if all(isinstance(key, str) and isinstance(x, Tensor) for key, x in stored.items()):
        yield place, stored
        return
    for key, inner in stored.items():
        yield from _state_dicts(inner, f"{place}{key}.", depth + 1)


def load_plain_data(path: Path) -> Any:
    """Return what a file holds, if that is only tensors and plain values."""
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about pickle protocols, ahead of our own message
        start = file.read(64)
        try:
            if start[8:9] == b"{":  # the header of safetensors, after its length
                return {key: tensor.clone() for key, tensor in load_file(path).items()}
            # torch.load skips the archive's checksums.
            if zipfile.is_zipfile(path) and zipfile.ZipFile(file).testzip():
                raise ValueError("a checksum does not match")
            file.seek(0)
            with torch.serialization.safe_globals(PLAIN_DATA):
                return torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # damaged bytes make the unpickler raise nearly anything
            raise CheckpointError(f"{path} {_what_it_is(path, start, error)}") from error


def _what_it_is(path: Path, start: bytes, error: Exception) -> str:
    if start.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the weights; run git lfs pull"
    if "TorchScript" in str(error):
        return "is a TorchScript program; save torch.jit.load(FILE).state_dict() instead"
    if code := re.search(r"GLOBAL ([\w.]+)", str(error)):
        return f"holds code ({code[1]}) as well as weights; save only the model's state_dict()"
    if start.startswith(b"\x08") and _is_onnx(path):
        return "is an ONNX model; export it with --backbone onnx"
    return (
        "is damaged, cut short, or neither a PyTorch nor a safetensors file; "
        "copy it again, or save only the model's state_dict()"
    )


def _is_onnx(path: Path) -> bool:
    import onnx

    try:
        return bool(onnx.load(path, "protobuf", load_external_data=False).graph.node)
    except Exception:  # protobuf's, which is not ours to import
        return False
