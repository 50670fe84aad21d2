"""The list of examples that a calibrator was shown, and the classes that they name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any

from pgc_core.errors import InputError

MOST_EXAMPLES = 20_000
LONGEST_TEXT = 1_000  # of a label
SOURCE_CHARACTERS = 120  # the end of a source is kept, so that the list has a bounded size


@dataclass(frozen=True)
class Example:
    number: int  # stays the same when others are removed
    label: str
    index: int | None  # of its class; None while the model has dropped that label
    source: str = ""  # such as the file that it came from
    is_subject: bool = False  # a crop, which names no class of the scene, so its index is None
    media: str = ""  # the name under which its picture and sound are kept, if they are

    def linked(self, places: Mapping[str, int]) -> "Example":
        """Give an idle example of the scene its label's class, if that is among `places`."""
        is_idle = self.index is None and not self.is_subject
        return replace(self, index=places.get(self.label)) if is_idle else self


@dataclass(frozen=True)
class Catalogue:
    """`labels` are the head's `known` classes, and then those that only examples name."""

    labels: tuple[str, ...]
    known: int
    examples: tuple[Example, ...] = ()

    def __post_init__(self) -> None:
        if len(self.labels) < self.known or any(
            x.index is not None and not 0 <= x.index < len(self.labels) for x in self.examples
        ):
            raise ValueError("the examples do not fit the labels")

    @cached_property
    def first_rows(self) -> list[int]:
        """Where each example begins. The rows of one example follow each other, with one number."""
        numbers = [x.number for x in self.examples]
        return [row for row, x in enumerate(numbers) if not row or x != numbers[row - 1]]

    @cached_property
    def listed(self) -> tuple[Example, ...]:
        return tuple(self.examples[row] for row in self.first_rows)

    def with_examples(
        self,
        given: Sequence[Any],
        sources: Sequence[str],
        is_subject: bool,
        as_one: bool,
        media: Sequence[str],
    ) -> "Catalogue":
        """Add examples, each of a class number or a label. The next numbers are new classes."""
        check_count(len(self.examples) + len(given))
        labels = list(self.labels)
        for number in sorted({int(x) for x in given if isinstance(x, Integral)}):
            if not 0 <= number <= len(labels):
                raise InputError(
                    f"there is no class {number}; give 0 to {len(labels) - 1}, "
                    f"or {len(labels)} for a new one"
                )
            labels += [f"class {number}"] * (number == len(labels))
        places = {label: index for index, label in reversed(list(enumerate(labels)))}
        first, examples = max((x.number for x in self.examples), default=0) + 1, []
        if as_one and len(set(given)) > 1:
            raise InputError("the rows of one example have several labels; give them the same")
        for row, (label, source, kept) in enumerate(zip(given, sources, media, strict=True)):
            number = first if as_one else first + row
            index = int(label) if isinstance(label, Integral) else _place(label, labels, places)
            source = source[-SOURCE_CHARACTERS:]
            examples.append(Example(number, labels[index], index, source, media=kept))
        if is_subject:
            crops = (replace(x, index=None, is_subject=True) for x in examples)
            return replace(self, examples=(*self.examples, *crops))
        revived = (x.linked(places) for x in self.examples)
        return Catalogue(tuple(labels), self.known, (*revived, *examples))

    def without(self, numbers: Sequence[int]) -> "Catalogue":
        """Remove examples, and each label that only they named."""
        gone = set(numbers)
        if unknown := gone - {x.number for x in self.examples}:
            raise InputError(f"there is no example {min(unknown)}; list them to see their numbers")
        kept = tuple(x for x in self.examples if x.number not in gone)
        return replace(self, examples=kept).under(self.labels[: self.known])

    def under(self, head_labels: Sequence[str]) -> "Catalogue":
        """Carry the examples over to a head with these labels. Those of a dropped one lie idle."""
        named = {x.index for x in self.examples}
        own = [x for index, x in enumerate(self.labels) if index >= self.known and index in named]
        labels = (*head_labels, *(x for x in own if x not in set(head_labels)))
        places = self.places_in(labels)
        by_label = {label: index for index, label in enumerate(labels)}
        examples = tuple(
            x.linked(by_label) if x.index is None else replace(x, index=places[x.index])
            for x in self.examples
        )
        return Catalogue(labels, len(head_labels), examples)

    def named(self, first: Sequence[str]) -> "Catalogue":
        """Give the first classes these labels."""
        labels = (*first, *self.labels[len(first) :])
        examples = (
            x if x.index is None else replace(x, label=labels[x.index]) for x in self.examples
        )
        return Catalogue(labels, self.known, tuple(examples))

    def places_in(self, labels: Sequence[str]) -> list[int | None]:
        """Return where each of our classes is among other labels, if it is there."""
        places = {label: index for index, label in enumerate(labels)}
        return [
            index if index < len(labels) and labels[index] == label else places.get(label)
            for index, label in enumerate(self.labels)
        ]


def check_count(examples: int) -> None:
    if examples > MOST_EXAMPLES:
        raise InputError(
            f"that is over the limit of {MOST_EXAMPLES:,} examples; teach a few of each label, "
            "or train on them all with pgc-train"
        )


def _place(label: Any, labels: list[str], places: dict[str, int]) -> int:
    """Return a label's class, which is added if it is new."""
    if not (isinstance(label, str) and label.strip() and len(label) <= LONGEST_TEXT):
        raise InputError(
            f"the label is {str(label)[:40]!r}; give a class number, or a name of 1 to "
            f"{LONGEST_TEXT:,} characters"
        )
    if label not in places:
        places[label] = len(labels)
        labels.append(str(label))
    return places[label]
