"""Models from timm and transformers, behind one contract, to export or to train on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from pgc_core import InputError, PgcError
from pgc_export.backbones import Preprocessor
from pgc_runtime.data.labels import Label


class Pretrained(nn.Module, ABC):
    """Takes (n, *preprocessor.recipe.shape). No code that comes with a model is run."""

    model: Any
    preprocessor: Preprocessor
    description: dict[str, Any]  # plain values, from which it is built again without its weights
    labels: list[Label]  # of a classifier, if it names them
    blocks: list[str]  # the names in `model` of its blocks or stages, from the input upwards
    channels_last = False  # in those of their outputs that are maps

    @abstractmethod
    def logits(self, inputs: Tensor) -> Tensor:
        """Return a classifier's (n, classes)."""

    @abstractmethod
    def pooled(self, inputs: Tensor) -> Tensor:
        """Return an encoder's own (n, width) summary."""


@contextmanager
def loading(checkpoint: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises about a model into one line."""
    try:
        yield
    except (ImportError, PgcError):
        raise
    except Exception as error:  # the hub, safetensors and the libraries each have their own
        cause = str(error).strip().partition("\n")[0].rstrip(".:")[:300]
        fix = "check its files" if Path(checkpoint).exists() else "check the name and the network"
        raise InputError(f"cannot load {checkpoint} as {kind}: {cause}; {fix}") from error


def no_classifier(checkpoint: str, what: str = "has no classifier") -> InputError:
    return InputError(
        f"{checkpoint} {what}; fit a head on it with pgc-train DATA --from {checkpoint}"
    )
