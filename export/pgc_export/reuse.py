"""Keep what does not depend on the list of labels, so that changing the list takes seconds."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np

from pgc_core.atomic import replacing
from pgc_runtime.bundle.cache import cache_folder, digest
from pgc_runtime.bundle.files import sha256_of
from pgc_runtime.extras import require
from pgc_runtime.sensors.sound import Floats

KEPT_GRAPHS = 6
TOOLS = "pgc-edge torch transformers timm onnx onnxscript onnxruntime numpy pillow"
OUR_PACKAGES = ("pgc_export", "pgc_models", "pgc_runtime")


@cache
def tool_versions() -> dict[str, str]:
    """ONNX Runtime is asked itself, since its distributions have several names."""
    own = {"onnxruntime": require("onnxruntime").__version__}
    return {tool: own.get(tool) or version(tool) for tool in TOOLS.split()}


@cache
def _our_code() -> list[str]:
    """A checkout changes more often than its version."""
    paths = (path for name in OUR_PACKAGES for path in Path(str(files(name))).rglob("*.py"))
    return sorted(map(sha256_of, paths))


def _name(key: object) -> str:
    return digest((key, tool_versions(), _our_code()))


def remembered(key: object, compute: Callable[[], Floats]) -> Floats:
    path = cache_folder("arrays") / f"{_name(key)}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(path)
    array = compute()
    with suppress(OSError), replacing(path) as draft:  # a cache that cannot be written is no fault
        np.save(draft, array)
    return array


def recall_graphs(key: object, graphs: Mapping[str, Path]) -> bool:
    """Copy remembered graphs to their paths, if all of them are there and whole."""
    for name, path in graphs.items():
        kept = next(cache_folder("graphs").glob(f"{_name((key, name))}-*"), None)
        if kept is None or not kept.stem.endswith(sha256_of(shutil.copyfile(kept, path))):
            return False
    return True


def remember_graphs(key: object, graphs: Mapping[str, Path]) -> None:
    folder = cache_folder("graphs")
    with suppress(OSError):
        for name, path in graphs.items():
            with replacing(folder / f"{_name((key, name))}-{sha256_of(path)}.onnx") as draft:
                shutil.copyfile(path, draft)
        for old in sorted(folder.glob("*.onnx"), key=lambda x: x.stat().st_mtime)[:-KEPT_GRAPHS]:
            old.unlink()
