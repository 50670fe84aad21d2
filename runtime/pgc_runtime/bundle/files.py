"""A bundle on disk: a folder with a manifest, the graphs, the head and the parity probes."""

import hashlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load_file

from pgc_core.head import Head, stored_heads
from pgc_runtime.bundle.cache import cache_folder, digest
from pgc_runtime.bundle.external_data import has_external_data
from pgc_runtime.bundle.manifest import BundleError
from pgc_runtime.bundle.schema import manifest_json, read_manifest


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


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
            try:
                is_external = has_external_data(path)
            except ValueError as error:
                raise self.fault(role, "is not ONNX") from error
            if is_external:
                raise self.fault(role, "keeps data in another file")
        self.heads = self._read_heads()  # by view; views may share one

    def path(self, role: str) -> Path:
        return self.folder / self.manifest.files[role].name

    def graph_paths(self) -> dict[str, Path]:
        return {graph.name: self.path(graph.name) for graph in self.manifest.network.graphs}

    def receipt(self, engine: str) -> Path:
        """Return the file that exists once it has passed parity on the engine of this identity."""
        setting = [manifest_json(self.manifest), engine, np.__version__, PIL.__version__]
        return cache_folder("verified") / digest(setting)

    def arrays(self, role: str) -> dict[str, NDArray[Any]]:
        try:
            return load_file(self.path(role))
        except (SafetensorError, TypeError) as error:  # the second, for a type that NumPy lacks
            raise self.fault(role, "is damaged") from error

    def _read_heads(self) -> dict[str, Head]:
        arrays, views = self.arrays("head"), self.manifest.network.views
        try:
            weight, bias = stored_heads(arrays, views, None)
        except KeyError as error:
            raise self.fault("head", "is not a linear head") from error
        if any(x.dtype != np.float32 for x in arrays.values()):
            raise self.fault("head", "is not a linear head")
        if isinstance(weight, dict):
            heads = {view: Head(weight[view], bias[view]) for view in views}
        else:
            heads = dict.fromkeys(views, Head(weight, bias))
        classes = len(self.manifest.labels)
        for head in heads.values():
            if head.weight.shape[:-1] != (classes,) or head.bias.shape != (classes,):
                raise self.fault("head", f"has shape {head.weight.shape}, for {classes} labels")
        return heads

    def fault(self, role: str, cause: str) -> BundleError:
        return BundleError(f"{self.path(role)} {cause}; copy or export the bundle again")
