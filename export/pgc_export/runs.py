"""What training and adapting share: their device, their output and their losses."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

import psutil
import torch

from pgc_core import InputError
from pgc_export.registry import recognise
from pgc_models import demo
from pgc_runtime.limits import LimitError

log = logging.getLogger(__name__)

REPORTS = 20


def torch_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("this PyTorch finds no GPU; install a CUDA build, or use --device cpu")
    return torch.device(name)


def check_output(output: Path, *checkpoints: str) -> None:
    """An older checkpoint may be replaced, but not the one that is read, nor any other file."""
    if not output.exists():
        return
    if any(x.exists() and output.samefile(x) for x in [*map(Path, checkpoints), demo.CHECKPOINT]):
        raise InputError(f"{output} is the checkpoint to start from; give -o another name")
    if output.suffix.lower() not in (".pth", ".pt") and recognise(str(output)) != "trained":
        raise InputError(f"{output} exists and is no checkpoint; give -o a name that ends in .pth")


def check_memory(frames: int, bytes_each: int) -> None:
    needed, free = frames * bytes_each, psutil.virtual_memory().available
    if needed > free:
        raise LimitError(
            f"{frames} frames need about {needed / 1e9:.1f} GB of memory, and {free / 1e9:.1f} GB "
            "are free; give fewer recordings, or a longer --hop"
        )


class LossLog:
    """Reports the mean losses now and then, and stops a run whose loss is no longer a number."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._recent: list[Mapping[str, float]] = []

    def add(self, step: int, losses: Mapping[str, float]) -> None:
        if not all(map(math.isfinite, losses.values())):
            raise InputError(
                f"the loss turned NaN at step {step}, so nothing was written; check the starting "
                "checkpoint, or when training lower --learning-rate"
            )
        self._recent.append(losses)
        if step % math.ceil(self._steps / REPORTS) == 0:
            means = {
                name: sum(x[name] for x in self._recent) / len(self._recent) for name in losses
            }
            listed = ", ".join(f"{name} {mean:.3f}" for name, mean in means.items())
            log.info(f"step {step}/{self._steps}, loss: {listed}")
            self._recent.clear()
