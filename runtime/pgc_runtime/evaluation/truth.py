"""Recordings, each with the spans that a user lists for it."""

import logging
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache
from os.path import exists, realpath
from pathlib import Path, PureWindowsPath

from pgc_core import InputError
from pgc_runtime.data.labels import label_key
from pgc_runtime.data.spans import Span, read_spans, span_header
from pgc_runtime.limits import read_text
from pgc_runtime.media.files import opened
from pgc_runtime.media.folders import MEDIA_SUFFIXES, PICTURE_SUFFIXES, find_media, subfolders
from pgc_runtime.media.labelled import list_header, located

log = logging.getLogger(__name__)

LIST_SUFFIXES = (".csv", ".tsv", ".txt")
UNLABELLED = "?"  # alone for every label, or after one
NO_VISIT = ("", "nothing", "none", "-")  # unless the bundle has such a label

Times = tuple[float, float]  # a start and an end, in seconds


@dataclass(frozen=True)
class Truth:
    """Outside a label's visits and its unlabelled stretches, it is absent."""

    path: Path
    seconds: float
    visits: dict[str, list[Times]] = field(default_factory=dict)
    unlabelled: dict[str | None, list[Times]] = field(default_factory=dict)  # None for every label

    def unlabelled_for(self, label: str) -> list[Times]:
        return self.unlabelled.get(None, []) + self.unlabelled.get(label, [])


def is_recordings(data: Path, labels: Sequence[str]) -> bool:
    """Tell recordings or a list of spans from class folders or a list of clips."""
    if data.is_dir():
        folders = {label_key(x.name) for x in subfolders(data)}
        if not folders or folders & set(map(label_key, labels)):
            return not folders and any(map(_is_recording, data.iterdir()))
        lists = {x.with_suffix("") for x in data.rglob("*") if _is_list(x)}
        return any(lists & {x, x.with_suffix("")} for x in data.rglob("*") if _is_recording(x))
    if data.suffix.lower() in MEDIA_SUFFIXES:
        return True
    if not _is_list(data):
        return False
    text = read_text(data)
    return bool(span_header(data, text) or (not list_header(data, text) and _beside(data)))


def listed_spans(data: Sequence[Path], listing: Path | None) -> dict[Path, list[Span]]:
    """Return each recording's rows. `data` may hold their list too, or be only the list."""
    lists = [x for x in (*data, listing) if x and (x is listing or _is_list(x))]
    if len(lists) > 1:
        raise InputError(f"{lists[0]} and {lists[1]} are both lists of spans; give one")
    files = list(dict.fromkeys(x for path in data if path not in lists for x in find_media(path)))
    if not files:
        return _recordings_in(lists[0])
    found = _from_list(files, lists[0]) if lists else _from_lists_beside(files)
    if left := [x for x in files if x not in found and _is_recording(x)]:
        log.warning(f"Left out: {len(left)} recording(s) with no list of spans, such as {left[0]}")
    return found


def truth_of(path: Path, spans: Sequence[Span], labels: "Labels", seconds: float) -> Truth:
    truth = Truth(path, seconds)
    for span in spans:
        label, is_labelled = labels.meaning(span)
        start, end = span.times or (0, math.inf)
        if is_labelled and start > seconds:
            raise InputError(
                f"{span.place}: it starts at {start:g} s, and {path} lasts {seconds:.1f} s; "
                "give seconds into the recording, or h:mm:ss"
            )
        times = min(start, seconds), min(end, seconds)
        if not is_labelled:
            truth.unlabelled.setdefault(label, []).append(times)
        elif label is not None:
            truth.visits.setdefault(label, []).append(times)
    return truth


def seconds_of(path: Path) -> float:
    with opened(path) as content:
        return content.duration


class Labels:
    """Finds a list's labels among a model's."""

    def __init__(self, labels: Sequence[str]) -> None:
        self._known = {label_key(x): x for x in reversed(labels)} | {x: x for x in labels}

    def meaning(self, span: Span) -> tuple[str | None, bool]:
        """Return a row's label, if it has one, and whether the row's time was labelled."""
        text = span.label
        label = self._find(text)
        if label is None and UNLABELLED in (text[:1], text[-1:]):
            text = text.strip(UNLABELLED + " ")
            label = self._find(text)
            if label or not text:
                return label, False
        if span.times and not text:
            raise InputError(f"{span.place}: the span has no label; give it one")
        if label_key(text) in NO_VISIT and not (label and span.times):
            return None, True
        if label is None:
            raise InputError(f"{span.place}: the model has no label {text!r}; {self._hint(text)}")
        if not span.times:
            raise InputError(
                f"{span.place}: {text!r} has no start and end; give them, or leave the label "
                "empty to say that nothing happens"
            )
        return label, True

    def _find(self, text: str) -> str | None:
        forms = (text, label_key(text), label_key(text.removeprefix("'")))  # as our CSV guards text
        return next((self._known[x] for x in forms if x in self._known), None)

    def _hint(self, text: str) -> str:
        key = label_key(text)
        within = [x for x in self._known if f" {key} " in f" {x} "]
        close = within or get_close_matches(key, self._known, 1)
        return f"did you mean {self._known[close[0]]!r}?" if close else "pgc inspect lists them"


def _is_list(path: Path) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES and not path.is_dir()


def _is_recording(path: Path) -> bool:
    return path.suffix.lower() in MEDIA_SUFFIXES - PICTURE_SUFFIXES


def _beside(listing: Path) -> list[Path]:
    return [x for x in listing.parent.iterdir() if x.stem == listing.stem and _is_recording(x)]


def _recordings_in(listing: Path) -> dict[Path, list[Span]]:
    spans = read_spans(listing)
    if not any(x.file for x in spans):
        if len(beside := _beside(listing)) != 1:
            raise InputError(
                f"{listing} names no recording; give it a column called file, or run "
                f"pgc eval BUNDLE RECORDING --spans {listing}"
            )
        return {beside[0]: spans}
    found: dict[Path, list[Span]] = defaultdict(list)
    first: dict[str, Path] = {}  # of the spellings of one file
    for name, rows in _by_file(spans).items():
        path = _located(name, listing)
        found[first.setdefault(realpath(path), path)] += rows
    return found


def _from_lists_beside(files: Sequence[Path]) -> dict[Path, list[Span]]:
    @cache
    def lists_in(folder: Path) -> dict[str, list[Path]]:
        by_stem = defaultdict(list)
        for path in filter(_is_list, sorted(folder.iterdir())):
            by_stem[path.stem.casefold()].append(path)
        return by_stem

    found: dict[Path, list[Span]] = {}
    for file in files:
        beside = [
            x for stem in (file.stem, file.name) for x in lists_in(file.parent)[stem.casefold()]
        ]
        if len(beside) > 1:
            raise InputError(
                f"{file} has both {beside[0].name} and {beside[1].name} beside it; "
                "remove one, or name one with --spans"
            )
        found |= _from_list([file], beside[0]) if beside else {}
    if not found:
        raise InputError(
            f"{files[0]} has no list of spans; save {files[0].stem}.txt or {files[0].stem}.csv "
            "beside it, or name one with --spans. Clips go in a subfolder for each class"
        )
    return found


def _from_list(files: Sequence[Path], listing: Path) -> dict[Path, list[Span]]:
    """A row is of the file that its path leads to, or else of the only one with that name."""
    spans = read_spans(listing)
    if not any(x.file for x in spans):
        if len(files) > 1:
            raise InputError(
                f"{listing} does not say which of the {len(files)} recordings its spans are of; "
                "give it a column called file"
            )
        return {files[0]: spans}
    by_path, by_name = {realpath(x): x for x in files}, defaultdict(list)
    for file in files:
        for name in {file.name.casefold(), file.stem.casefold()}:
            by_name[name].append(file)
    found: dict[Path, list[Span]] = defaultdict(list)
    strangers = []
    for name, rows in _by_file(spans).items():
        path = _located(name, listing)
        namesakes = [] if exists(path) else by_name[PureWindowsPath(name).name.casefold()]  # noqa: PTH110
        if match := by_path.get(realpath(path)) or (len(namesakes) == 1 and namesakes[0]):
            found[match] += rows
        else:
            strangers.append(name)
    if not found:
        raise InputError(
            f"{listing} names {strangers[0]}, and not {files[0]}; check its file column"
        )
    if strangers:
        log.warning(f"Left out: the rows of {len(strangers)} other file(s), such as {strangers[0]}")
    return {file: found[file] for file in files if file in found}


def _by_file(spans: Sequence[Span]) -> dict[str, list[Span]]:
    rows = defaultdict(list)
    for span in spans:
        rows[span.file].append(span)
    return rows


def _located(name: str, listing: Path) -> Path:
    path = located(name, listing)
    return path if exists(path) else located(name.removeprefix("'"), listing)  # noqa: PTH110
