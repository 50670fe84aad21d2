"""The contract that every method keeps, with the input checks that they share."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from math import prod
from numbers import Real
from os import PathLike
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from array_api_compat import array_namespace, device, is_array_api_obj

from pgc_core import schema
from pgc_core.arrays import Array, Numbers, to_numpy
from pgc_core.errors import InputError, StateError
from pgc_core.examples import Catalogue, Example
from pgc_core.head import Head, digest_of, head_arrays
from pgc_core.state_file import Snapshot, write_snapshot

FUSED = "fused"
LARGEST_FEATURE = 1e12  # sums of squares of such numbers still fit float32
BARRED = -1e4  # added to the logit of a label that is not among those to choose from
REAL_KINDS = ("real floating", "integral")

State = TypeVar("State")
Features = Mapping[str, Array]


@dataclass(frozen=True)
class NoOptions:
    pass


def check_number(name: str, value: Any, highest: float = 1e6) -> None:
    """Refuse an option that is not a number from 0 to `highest`."""
    if not isinstance(value, int | float) or not 0 <= value <= highest:
        raise InputError(f"{name} is {value!r}; give a number from 0 to {highest:g}")


@dataclass(frozen=True)
class Identity:
    """What ties a state file to a model. `create_calibrator` explains each part."""

    model_id: str = ""
    labels: Sequence[str] = ()
    signature: Sequence[float] = ()


class Calibrator(ABC, Generic[State]):
    """Turn a frozen model's features into logits, learning from them as they pass.

    A method names a frozen dataclass of `Options`, keeps all that it learns in `state`, and lists
    in `_entries` what of that a state file holds. Saving, loading and resetting follow.
    """

    method: ClassVar[str]
    Options: ClassVar[type[Any]] = NoOptions
    learns_examples: ClassVar[bool] = False
    takes_batches: ClassVar[bool] = True  # or else the rows of a step are frames in order

    def __init__(self, heads: Mapping[str, Head], options: Any, identity: Identity) -> None:
        distinct = enumerate(dict.fromkeys(heads.values()))
        copies = {head: head.shared_copy(place) for place, head in distinct}
        self.heads = {view: copies[head] for view, head in heads.items()}
        self._head_id = digest_of(self.heads)
        self.views, self.options = tuple(heads), options
        leading = self.heads.get(FUSED, self.heads[self.views[0]])
        self.weight, self.bias = leading.weight, leading.bias
        self.xp, self.device = array_namespace(self.weight), device(self.weight)
        self.dtype, (known, self.width) = self.weight.dtype, self.weight.shape
        self.model_id = identity.model_id or self._head_id
        self.signature, self._inherited_id = tuple(identity.signature), self.model_id
        labels = tuple(identity.labels) or tuple(f"class {index}" for index in range(known))
        self.catalogue = Catalogue(labels, known)
        self._among: frozenset[str] = frozenset()
        self.state: State = self._initial_state()

    @property
    def labels(self) -> tuple[str, ...]:
        """The head's, and then those that only examples name."""
        return self.catalogue.labels

    @property
    def classes(self) -> int:
        return len(self.catalogue.labels)

    @property
    def examples(self) -> tuple[Example, ...]:
        return self.catalogue.listed

    @classmethod
    def state_numbers(cls, classes: int, width: int, views: int, options: Any) -> int:
        """Estimate how many numbers the method holds, before any is allocated."""
        return classes * width

    @classmethod
    def stored_options(cls, snapshot: Snapshot) -> dict[str, Any]:
        return snapshot.options

    @abstractmethod
    def _initial_state(self) -> State: ...

    @abstractmethod
    def _entries(self) -> dict[str, schema.Entry]: ...

    @abstractmethod
    def _predict(self, features: Features) -> Array: ...

    @abstractmethod
    def _step(self, features: Features, novelty: Mapping[str, float]) -> Array: ...

    @classmethod
    def _step_each(
        cls, cameras: Sequence[Any], features: Features, novelties: Sequence[Mapping[str, float]]
    ) -> Array:
        """Step calibrators of one head and the same options, each with its row of `features`."""
        each = zip(cameras, one_by_one(features), novelties, strict=True)
        return cameras[0].xp.concat([x._step(row, novelty) for x, row, novelty in each])

    def predict(self, features: Features) -> Array:
        """Map (n, width) features per view to (n, classes) logits, and learn nothing."""
        return self._restricted(self._predict(self._checked(features)))

    def step(self, features: Features, novelty: Mapping[str, float] | None = None) -> Array:
        """Map (n, width) features per view to (n, classes) logits, and learn from them.

        `novelty` says how much of a view is new since the last step, from 0 to 1 (the default).
        """
        features = self._checked(features)
        return self._restricted(self._step(features, self._novelty(features, novelty)))

    def _novelty(self, features: Features, novelty: Mapping[str, float] | None) -> dict[str, float]:
        novelty = novelty or {}
        for view, share in novelty.items():
            if view not in self.views or not isinstance(share, Real) or not 0 <= float(share) <= 1:
                raise InputError(
                    f"novelty of {view!r} is {share}; give one of {self.views} a share from 0 to 1"
                )
        return {view: float(novelty.get(view, 1)) for view in features}

    def teach(
        self,
        features: Features,
        labels: Any,
        sources: Sequence[str] | None = None,
        is_subject: bool = False,
        as_one: bool = False,
        media: Sequence[str] = (),
    ) -> None:
        """Learn from (n, width) features per view, of n classes given by number or by label.

        A new label, or the next free number, adds a class. `sources` and `media` are only kept.
        Examples of a subject are only kept, for `example_features`, and change no answer here.
        With `as_one`, the rows are one example, such as a sound at several places in the window.
        """
        features = self._checked(features)
        count = next(iter(features.values())).shape[0]
        given = to_numpy(labels).tolist() if is_array_api_obj(labels) else labels
        sources = [""] * count if sources is None else sources
        if not isinstance(given, list | tuple | range) or not len(given) == len(sources) == count:
            raise InputError(f"there are {count} examples; give a list with one label for each")
        filled = sum(self.xp.max(self.xp.abs(rows), axis=1) for rows in features.values())
        if not self.xp.all(filled > 0):
            raise InputError("an example's features are all zeros; leave that one out")
        media = media or [""] * count
        catalogue = self.catalogue.with_examples(given, sources, is_subject, as_one, media)
        self._carry_over(self, catalogue, features)

    def restrict(self, labels: Collection[str] | None) -> None:
        """Choose among these labels alone, or with None among all. It is not stored.

        A label that is not taught yet counts once it is. While none is known, all are allowed.
        """
        self._among = frozenset(labels or ())

    def held_out_scores(self) -> Numbers:
        """Return (examples,): the score that each example's label gets from the other examples.

        It is NaN for an example of a subject, and for one whose label the model has dropped.
        """
        return np.zeros(0)

    def _restricted(self, logits: Array) -> Array:
        if not self._among or self._among.isdisjoint(self.labels):
            return logits
        barred = [0.0 if label in self._among else BARRED for label in self.labels]
        return logits + self.xp.asarray(barred, dtype=self.dtype, device=self.device)

    def example_features(self, view: str) -> Numbers:
        """Return (examples, width) at unit length, with zeros where an example lacks the view."""
        return to_numpy(self._zeros(0, self.heads[view].weight.shape[1]))

    def example_rows(self, number: int) -> dict[str, Numbers]:
        """Return an example's (rows, width) features for each view that it has, as `teach` took."""
        raise InputError(f"{self.method} holds no examples; use the method pgc")

    def forget(self, numbers: Sequence[int]) -> None:
        """Remove the examples with these numbers, and any class that only they named."""
        self._carry_over(self, self.catalogue.without(numbers))

    def identify(self, labels: Sequence[str], signature: Sequence[float]) -> None:
        """Name the first classes and the network anew; a state of format 1 names neither."""
        self.catalogue, self.signature = self.catalogue.named(labels), tuple(signature)

    def inherit(self, earlier: "Calibrator[Any]") -> None:
        """Take over what still applies from a calibrator of the same network and other labels."""
        widths = [{v: head.weight.shape[1] for v, head in x.heads.items()} for x in (self, earlier)]
        if earlier.method != self.method or list(widths[0].items()) != list(widths[1].items()):
            raise StateError("the state is of another method or network; choose another path")
        self.options = earlier.options
        self._carry_over(earlier, earlier.catalogue.under(self.labels[: self.catalogue.known]))
        self._inherited_id = earlier.model_id

    def _carry_over(self, earlier: Any, catalogue: Catalogue, new: Features | None = None) -> None:
        """Become `earlier` with this catalogue, whose last examples have the `new` features."""
        raise InputError(f"{self.method} cannot learn from examples; use the method pgc")

    def source_logits(self, features: Features) -> Array:
        """Return the frozen head's (n, classes) logits: of the fused view, or of those left."""
        views = [FUSED] if FUSED in features else list(features)
        return sum(self.heads[view](features[view]) for view in views) / len(views)

    @property
    def reliability(self) -> dict[str, float]:
        """Each view's share of the trust in the last answer; empty if the method has no opinion."""
        return {}

    def cut(self) -> None:
        """Say that the next frame does not follow the last, as between two files."""

    def reset(self) -> None:
        """Forget all that was learned, the examples too."""
        del self.state  # so that two states never have to fit in memory together
        self.catalogue = Catalogue(self.labels[: self.catalogue.known], self.catalogue.known)
        self.state = self._initial_state()

    @property
    def nbytes(self) -> int:
        """The size of every array that the calibrator keeps between frames."""
        held = [x for head in self.heads.values() for x in (head.weight, head.bias)]
        held += [*vars(self).values(), *(entry.whole for entry in self._entries().values())]
        return sum({id(x): _size(x) for x in held if is_array_api_obj(x)}.values())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the state atomically. A damaged file or another model's is never overwritten."""
        numbers, arrays = schema.dumped(self._entries())
        snapshot = Snapshot(
            method=self.method,
            model_id=self.model_id,
            views=self.views,
            options=asdict(self.options),
            numbers=numbers,
            arrays=head_arrays(self.heads) | arrays,
            labels=self.labels,
            signature=self.signature,
            examples=self.catalogue.examples,
        )
        write_snapshot(path, snapshot, self._inherited_id)

    def restore(self, snapshot: Snapshot) -> None:
        """Take over the learned part of a snapshot of this method."""
        schema.load(self._entries(), snapshot)

    def _zeros(self, *shape: int, dtype: Any = None) -> Array:
        dtype = self.dtype if dtype is None else dtype
        return self.xp.zeros(shape, dtype=dtype, device=self.device)

    def _eye(self, size: int, dtype: Any = None) -> Array:
        return self.xp.eye(size, dtype=self.dtype if dtype is None else dtype, device=self.device)

    def _as_numbers(self, view: str, given: Any) -> Array:
        refusal = f"the {view} features are not an array of real numbers; give (n, width)"
        try:
            rows = self.xp.asarray(given, device=self.device)
        except (TypeError, ValueError) as error:
            raise InputError(refusal) from error
        if rows.dtype != self.dtype and not self.xp.isdtype(rows.dtype, REAL_KINDS):
            raise InputError(refusal)
        return rows

    def _checked(self, features: Features) -> dict[str, Array]:
        """Return the views in our order, dtype and library, or raise before anything is learned."""
        if not isinstance(features, Mapping) or not features or features.keys() - set(self.views):
            given = list(features) if isinstance(features, Mapping) else type(features).__name__
            raise InputError(f"expected a dict with one or more of {self.views}, got {given}")
        checked = {}
        for view in (view for view in self.views if view in features):
            rows, width = self._as_numbers(view, features[view]), self.heads[view].weight.shape[1]
            if rows.ndim != 2 or rows.shape[0] == 0 or rows.shape[1] != width:
                raise InputError(
                    f"the {view} features have shape {rows.shape}; expected (n, {width})"
                )
            checked[view] = rows
        if len({rows.shape[0] for rows in checked.values()}) > 1:
            counts = {view: rows.shape[0] for view, rows in checked.items()}
            raise InputError(f"every view needs one row a frame, but the rows number {counts}")
        if not self._is_in_range(list(checked.values())):  # one reading from the device for all
            view = next(view for view, rows in checked.items() if not self._is_in_range([rows]))
            raise InputError(
                f"the {view} features hold a NaN, an infinity or a value past "
                f"{LARGEST_FEATURE:g}; leave that view out of this frame"
            )
        return {
            view: rows if rows.dtype == self.dtype else self.xp.astype(rows, self.dtype)
            for view, rows in checked.items()
        }

    def _is_in_range(self, views: Sequence[Array]) -> bool:
        return float(self.xp.max(self.xp.abs(self.xp.concat(views, axis=1)))) <= LARGEST_FEATURE


def one_by_one(features: Features) -> Iterator[Features]:
    """Split (n, width) features into n frames of (1, width)."""
    for row in range(next(iter(features.values())).shape[0]):
        yield {view: rows[row : row + 1, :] for view, rows in features.items()}


def step_all(
    calibrators: Sequence[Calibrator[Any]],
    frames: Sequence[Features],
    novelties: Sequence[Mapping[str, float] | None] | None = None,
) -> list[Array]:
    """Step each calibrator with one frame, of (1, width) features, and return (1, classes) logits.

    Those of one head and method go through the same array operations together. If any frame is
    refused, none learns.
    """
    novelties = novelties or [None] * len(frames)
    if not len(set(calibrators)) == len(calibrators) == len(frames) == len(novelties):
        raise InputError("give each calibrator once, with one frame and one novelty")
    groups: dict[Hashable, list[int]] = {}
    for index, (x, frame) in enumerate(zip(calibrators, frames, strict=True)):
        alike = x.method, x._head_id, x.views, x.classes, x.options, type(x.weight), x.dtype
        groups.setdefault((*alike, str(x.device), *frame), []).append(index)
    batches = []
    for rows in groups.values():
        first = calibrators[rows[0]]
        given = {x: [first._as_numbers(x, frames[row][x]) for row in rows] for x in frames[rows[0]]}
        shapes = [{x.shape for x in each} for each in given.values()]
        if any(len(x) > 1 or x.pop()[:-1] != (1,) for x in shapes):
            raise InputError(
                "give each calibrator one frame, with (1, width) features in each view"
            )
        features = first._checked({view: first.xp.concat(x) for view, x in given.items()})
        batches.append((rows, features, [first._novelty(features, novelties[x]) for x in rows]))
    answers = {}
    for rows, features, shares in batches:
        cameras = [calibrators[row] for row in rows]
        logits = cameras[0]._step_each(cameras, features, shares)
        for place, row in enumerate(rows):
            answers[row] = calibrators[row]._restricted(logits[place : place + 1, :])
    return [answers[row] for row in range(len(frames))]


def _size(array: Array) -> int:
    xp = array_namespace(array)
    limits = xp.iinfo if xp.isdtype(array.dtype, "integral") else xp.finfo
    return prod(array.shape) * limits(array.dtype).bits // 8
