"""A model's last linear layer."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from pgc_core.arrays import Array, Numbers, to_numpy
from pgc_core.errors import InputError


@dataclass(frozen=True, eq=False)
class Head:
    weight: Array  # (classes, width)
    bias: Array  # (classes,)

    def __call__(self, rows: Array) -> Array:
        """Map (n, width) features to (n, classes) logits."""
        return rows @ self.weight.T + self.bias

    def shared_copy(self, place: int) -> "Head":
        """Return one copy for all equal heads at this place in a model, as zones can be hundreds.

        It is by rows, as in a state file, since the layout decides how products round.
        """
        xp, weight = array_namespace(self.weight), self.weight
        flat = xp.asarray(xp.reshape(weight, (-1,)), copy=True)
        copy = Head(xp.reshape(flat, weight.shape), xp.asarray(self.bias, copy=True))
        kind = type(weight), weight.dtype, weight.shape, str(device(weight))
        known = _copies.setdefault((place, digest_of({"": copy}), *kind), copy)
        return known if xp.all(known.weight == weight) and xp.all(known.bias == self.bias) else copy


_copies = WeakValueDictionary[tuple[object, ...], Head]()


def digest_of(heads: Mapping[str, Head]) -> str:
    digest = hashlib.sha256()
    for array in head_arrays(heads).values():
        digest.update(np.ascontiguousarray(array, "<f4").data)
    return digest.hexdigest()


def checked_heads(weight: Any, bias: Any, views: Sequence[str]) -> dict[str, Head]:
    """Check one head that all views share, or a dict of them. The first decides the dtype."""
    if not isinstance(weight, Mapping):
        return dict.fromkeys(views, _checked(weight, bias))
    biases = dict.fromkeys(weight) if bias is None else bias
    if not isinstance(biases, Mapping) or not set(views) == weight.keys() == biases.keys():
        raise InputError(f"the views are {tuple(views)}; give a weight and a bias for each of them")
    first = _checked(weight[views[0]], biases[views[0]])
    heads = {view: _checked(weight[view], biases[view], first.weight) for view in views}
    classes = {view: head.weight.shape[0] for view, head in heads.items()}
    if len(set(classes.values())) > 1:
        raise InputError(f"the heads have {classes} classes; give every view the same ones")
    return heads


def has_usable_dtype(array: Array) -> bool:
    xp = array_namespace(array)
    return array.dtype in (xp.float32, xp.float64)


def head_arrays(heads: Mapping[str, Head]) -> dict[str, Numbers]:
    """Name the heads' arrays as a state file does."""
    is_shared = len(set(heads.values())) == 1
    named = {"" if is_shared else f"heads.{view}.": head for view, head in heads.items()}
    return {
        f"{prefix}{name}": to_numpy(array)
        for prefix, head in named.items()
        for name, array in (("weight", head.weight), ("bias", head.bias))
    }


def stored_heads(
    arrays: Mapping[str, Numbers], views: Sequence[str], like: Array | None
) -> tuple[Any, Any]:
    """Return the weight and the bias that `head_arrays` named, in the library of `like`."""

    def converted(weight: Numbers) -> Array:
        if like is None:
            return weight
        return array_namespace(like).asarray(weight, dtype=like.dtype, device=device(like))

    if "weight" in arrays:
        return converted(arrays["weight"]), arrays["bias"]
    weights = {view: converted(arrays[f"heads.{view}.weight"]) for view in views}
    return weights, {view: arrays[f"heads.{view}.bias"] for view in views}


def _checked(weight: Any, bias: Any, like: Array | None = None) -> Head:
    weight = weight if is_array_api_obj(weight) else np.asarray(weight)
    if weight.ndim != 2 or 0 in weight.shape or not has_usable_dtype(weight):
        raise InputError(
            f"the weight is {weight.dtype} {weight.shape}; "
            "expected float32 or float64 of shape (classes, width)"
        )
    like, classes = weight if like is None else like, weight.shape[0]
    xp, ours = array_namespace(like), {"dtype": like.dtype, "device": device(like)}
    weight = xp.asarray(weight, **ours)
    bias = xp.asarray(np.zeros(classes) if bias is None else bias, **ours)
    if bias.shape != (classes,):
        raise InputError(f"the bias has shape {bias.shape}; expected ({classes},), one per class")
    if not (xp.all(xp.isfinite(weight)) and xp.all(xp.isfinite(bias))):
        raise InputError("the head holds a NaN or an infinity; check the model's weights")
    return Head(weight, bias)
