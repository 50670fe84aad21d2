"""A bundle on disk: a folder with a manifest, the graphs, the head and the parity probes."""

import hashlib
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from pgc_runtime.bundle.manifest import BundleError, read_manifest

# The key under which ONNX names a file of external data. No graph of ours holds this word.
EXTERNAL_DATA_KEY = b"location"


def _blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(2**18):
            yield block


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    for block in _blocks(path):
        digest.update(block)
    return digest.hexdigest()


def _names_another_file(graph: Path) -> bool:
    tail = b""
    for block in _blocks(graph):
        if EXTERNAL_DATA_KEY in tail + block:
            return True
        tail = block[-len(EXTERNAL_DATA_KEY) :]
    return False


class Bundle:
    """Opening one checks every file against the manifest."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder)
        for role, file in self.manifest.files.items():
            path = self.path(role)
            if path.is_symlink():
                raise BundleError(f"{path} is a link; copy the bundle's own files, as cp -rL does")
            if not path.is_file() or sha256_of(path) != file.sha256:
                raise self.fault(role, "is damaged" if path.exists() else "is missing")
        for role, path in self.graph_paths().items():
            if _names_another_file(path):
                raise self.fault(role, "keeps data in another file")
        head = self.arrays("head")
        if head.keys() != {"weight", "bias"} or any(x.dtype != np.float32 for x in head.values()):
            raise self.fault("head", "is not a linear head")
        self.weight, self.bias = head["weight"], head["bias"]
        classes = len(self.manifest.labels)
        if self.weight.shape[:-1] != (classes,) or self.bias.shape != (classes,):
            raise self.fault("head", f"has shape {self.weight.shape}, for {classes} labels")

    def path(self, role: str) -> Path:
        return self.folder / self.manifest.files[role].name

    def graph_paths(self) -> dict[str, Path]:
        return {graph.name: self.path(graph.name) for graph in self.manifest.network.graphs}

    def arrays(self, role: str) -> dict[str, NDArray[Any]]:
        try:
            return load_file(self.path(role))
        except (SafetensorError, TypeError) as error:  # the second, for a type that NumPy lacks
            raise self.fault(role, "is damaged") from error

    def fault(self, role: str, cause: str) -> BundleError:
        return BundleError(f"{self.path(role)} {cause}; copy or export the bundle again")
