"""A backbone is one declaration. Export, parity, engines and commands are shared by all."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn

from pgc_runtime.bundle.labels import Label
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.sensors.sound import Floats


@dataclass(frozen=True)
class Backbone:
    name: str
    model: nn.Module  # with a method for each graph of `network`, by the graph's name
    network: Network
    # The reference's preprocessing, from a whole picture or a window to one input of the graphs.
    preprocess: Mapping[str, Callable[[NDArray[Any]], Tensor]]
    weight: Floats  # (classes, width)
    bias: Floats  # (classes,)
    labels: list[Label]
    weights_id: str  # of all that decides the logits, the head included
    graphs_id: str | None = None  # of the graphs alone, if they serve any labels
    remark: str = ""  # what the user should know about the export
    example: Path | None = None  # a clip that comes with the model, to check it on and try it with


def fingerprint(tensors: Mapping[str, Tensor], *settings: object) -> str:
    """Hash a model's tensors, and the settings that change what it computes."""
    digest = hashlib.sha256(repr(settings).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.hexdigest()
