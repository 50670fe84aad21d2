"""The methods by name, and the two ways to get a calibrator."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from os import PathLike
from typing import Any

from array_api_compat import array_namespace

from pgc_core.adapgc import AdaPgc
from pgc_core.arrays import Array, free_bytes
from pgc_core.calibrator import FUSED, Calibrator, Identity
from pgc_core.dota import Dota
from pgc_core.errors import InputError, MemoryLimitError
from pgc_core.gda import Gda
from pgc_core.head import Head, checked_heads, has_usable_dtype, stored_heads
from pgc_core.pgc import Pgc
from pgc_core.source import Source
from pgc_core.state_file import MALFORMED, Snapshot, damaged, read_snapshot

# In order of preference: the first is the default.
METHODS: dict[str, type[Calibrator[Any]]] = {
    kind.method: kind for kind in (Pgc, AdaPgc, Dota, Gda, Source)
}
DEFAULT_METHOD = next(iter(METHODS))


def create_calibrator(
    method: str,
    weight: Array,
    bias: Array | None = None,
    views: Sequence[str] | None = None,
    *,
    model_id: str = "",
    labels: Sequence[str] = (),
    signature: Sequence[float] = (),
    **options: Any,
) -> Calibrator[Any]:
    """Start a calibrator for a linear head: `weight` is (classes, width), `bias` (classes,).

    Give dicts of them, by view, for views with heads and widths of their own. `views` defaults to
    their keys, or else to the fused view alone. The weight's array library and dtype decide the
    calibrator's. `model_id` ties state files to one model; by default the head stands for it.
    `labels` name the classes, and `signature` is stored for the caller to know the network by.
    `options` are the method's own.
    """
    if method not in METHODS:
        raise InputError(f"there is no method {method!r}; choose from {', '.join(METHODS)}")
    kind = METHODS[method]
    known = [field.name for field in fields(kind.Options)]
    if unknown := sorted(options.keys() - set(known)):
        raise InputError(f"{method} has no option {unknown[0]!r}; its options are {known}")
    if views is None:
        views = tuple(weight) if isinstance(weight, Mapping) else (FUSED,)
    if isinstance(views, str) or not views or len(set(views)) < len(views):
        raise InputError(f"views must be distinct names, such as ('fused',); got {views!r}")
    heads = checked_heads(weight, bias, views)
    classes = heads[views[0]].weight.shape[0]
    if len(labels) not in (0, classes):
        raise InputError(f"there are {len(labels)} labels; give one for each of {classes} classes")
    settings = kind.Options(**options)
    _check_memory(kind, heads, settings)
    return kind(heads, settings, Identity(model_id, labels, signature))


def load_calibrator(
    path: str | PathLike[str], *, like: Array | None = None, model_id: str | None = None
) -> Calibrator[Any]:
    """Resume from a state file, in NumPy or in the array library and dtype of `like`.

    With a `model_id`, a file from any other model is refused.
    """
    snapshot = read_snapshot(path, model_id)
    if like is not None and not has_usable_dtype(like):
        raise InputError(f"like is {like.dtype}; expected an array of float32 or float64")
    try:
        return _resumed(snapshot, like)
    except MALFORMED as error:
        raise damaged(path) from error


def _resumed(snapshot: Snapshot, like: Array | None) -> Calibrator[Any]:
    weight, bias = stored_heads(snapshot.arrays, snapshot.views, like)
    known = len(bias[snapshot.views[0]] if isinstance(bias, Mapping) else bias)
    calibrator = create_calibrator(
        snapshot.method,
        weight,
        bias,
        snapshot.views,
        model_id=snapshot.model_id,
        labels=snapshot.labels[:known],
        signature=snapshot.signature,
        **METHODS[snapshot.method].stored_options(snapshot),
    )
    calibrator.restore(snapshot)
    return calibrator


def _check_memory(kind: type[Calibrator[Any]], heads: Mapping[str, Head], options: Any) -> None:
    weight = max((head.weight for head in heads.values()), key=lambda weight: weight.shape[1])
    itemsize = array_namespace(weight).finfo(weight.dtype).bits // 8
    (classes, width), views = weight.shape, len(heads)

    def needed(kind: type[Calibrator[Any]], options: Any) -> int:
        return itemsize * kind.state_numbers(classes, width, views, options)

    free = free_bytes(weight)
    if needed(kind, options) > free:
        others = (other for other in METHODS.values() if needed(other, other.Options()) <= free)
        fitting = next(others, Source)
        raise MemoryLimitError(
            f"{kind.method} needs {needed(kind, options) / 1e6:,.0f} MB for {classes} classes of "
            f"width {width}, and {free / 1e6:,.0f} MB are free; use the method {fitting.method}, "
            f"which needs {needed(fitting, fitting.Options()) / 1e6:,.0f} MB"
        )
