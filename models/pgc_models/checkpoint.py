"""CAV-MAE checkpoints in the authors' format: a state dict, usually prefixed `module.`."""

import math
import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from pgc_models import AUDIOSET_CLASSES
from pgc_models.cav_mae import HEAD_WIDTH, PATCH, CavMae, CavMaeSize
from pgc_models.preprocess import MEL_BINS
from pgc_models.weights import CheckpointError as CheckpointError
from pgc_models.weights import read_weights

# Copies of the parts of `qkv`, which the AdaPGC authors' program leaves in its checkpoints.
SPLIT_ATTENTION = re.compile(r"blocks_u\.\d+\.attn\.[qkv]\.(weight|bias)")


@dataclass(frozen=True)
class Checkpoint:
    model: CavMae
    labels: list[str] | None

    @property
    def is_multi_label(self) -> bool:
        """The authors' AudioSet models are. Ours never are, and they hold their labels."""
        return self.model.size.classes == AUDIOSET_CLASSES and self.labels is None


def write_checkpoint(
    path: Path, model: CavMae, labels: Sequence[str] | None, dtype: torch.dtype = torch.float32
) -> None:
    state = OrderedDict(
        (f"module.{key}", tensor.to("cpu", dtype)) for key, tensor in model.state_dict().items()
    )
    # PyTorch's own place for what is not a tensor, so a strict `load_state_dict` still works.
    vars(state)["_metadata"] = {
        "pgc": {"labels": list(labels or []), "separate_norms": model.separate_norms}
    }
    with path.open("wb") as file:
        torch.save(state, file)


def read_checkpoint(
    path: Path, separate_norms: bool | None = None, any_head: bool = False
) -> Checkpoint:
    """Build the model that the file's shapes describe. No code in the file is run.

    The norms default to those that the file was trained with by us, and otherwise to shared.
    `any_head` also takes pre-training checkpoints, which have no head to keep.
    """
    state, metadata = read_weights(path, "modality_a")
    if not state:
        raise CheckpointError(
            f"{path} holds the weights of another model than CAV-MAE; export its folder with "
            "--backbone timm, hf, clip or siglip, or an ONNX copy with --backbone onnx"
        )
    notes = metadata.get("pgc", {})
    labels = notes.get("labels") or None
    separate_norms = (
        notes.get("separate_norms", False) if separate_norms is None else separate_norms
    )
    state = {key: x.float() for key, x in state.items() if not SPLIT_ATTENTION.fullmatch(key)}
    if "mlp_head.1.weight" not in state and any(key.startswith("decoder") for key in state):
        if not any_head:
            raise CheckpointError(
                f"{path} is a pre-training checkpoint, with a decoder and no classifier; "
                "give it one with pgc-train --from"
            )
        state = {
            key: x for key, x in state.items() if not key.startswith(("decoder", "mask_token"))
        }
        width = state.get("modality_a", torch.zeros(1)).shape[-1]
        state |= nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 1)).state_dict(
            prefix="mlp_head."
        )
    size = _size_from_shapes(path, state)
    with torch.device("meta"):
        model = CavMae(size, bool(separate_norms))
    _check_tensors(path, state, model.state_dict())
    model.load_state_dict(state, assign=True)
    return Checkpoint(model.eval(), labels)


def _size_from_shapes(path: Path, state: Mapping[str, Tensor]) -> CavMaeSize:
    def length(key: str, axis: int) -> int:
        if key not in state or state[key].ndim < 2:
            raise CheckpointError(f"{path} lacks the matrix {key}; use a fine-tuned CAV-MAE")
        return state[key].shape[axis]

    def blocks(tower: str) -> int:
        return len({key.split(".")[1] for key in state if key.startswith(f"blocks_{tower}.")})

    size = CavMaeSize(
        classes=length("mlp_head.1.weight", 0),
        width=length("mlp_head.1.weight", 1),
        hidden_width=length("blocks_u.0.mlp.fc1.weight", 0),
        audio_blocks=blocks("a"),
        video_blocks=blocks("v"),
        joint_blocks=blocks("u"),
        audio_rows=length("pos_embed_a", 1) // (MEL_BINS // PATCH) * PATCH,
        image_size=math.isqrt(length("pos_embed_v", 1)) * PATCH,
    )
    if size.width % HEAD_WIDTH:
        raise CheckpointError(
            f"{path} has width {size.width}; use a CAV-MAE whose heads are {HEAD_WIDTH} wide"
        )
    return size


def _check_tensors(path: Path, state: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    faults = {
        "lacks": [key for key in expected if key not in state],
        "has the unknown key": [key for key in state if key not in expected],
        "has the wrong shape for": [
            key for key in expected if key in state and state[key].shape != expected[key].shape
        ],
        "has a NaN or an infinity in": [key for key in state if not state[key].isfinite().all()],
    }
    for fault, keys in faults.items():
        if keys:
            others = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
            raise CheckpointError(
                f"{path} {fault} {keys[0]}{others}; use a whole, fine-tuned CAV-MAE checkpoint"
            )
