"""What was chosen on the page. It has a file of its own, so the site file is never rewritten."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_runtime.limits import read_text

FORMAT_VERSION = 1


class Chosen(msgspec.Struct):
    format_version: int = FORMAT_VERSION
    zones: dict[str, dict[str, tuple[float, float, float, float]]] = {}  # by camera and name
    events: dict[str, dict[str, bool]] = {}  # by feed and label: whether it raises any
    retired: list[str] = []  # labels whose last example was removed, which `only` may still name


class Choices:
    def __init__(self, storage: Path | None) -> None:
        self.now, self._path = Chosen(), storage and storage / "choices.json"
        if self._path and self._path.exists():
            try:
                fields = msgspec.json.decode(read_text(self._path), type=dict[str, object])
                if fields.get("format_version") != FORMAT_VERSION:
                    raise InputError(f"{self._path} has another format; upgrade pgc-edge")
                self.now = msgspec.convert(fields, Chosen)
            except msgspec.MsgspecError as error:
                raise InputError(
                    f"{self._path} is damaged ({error}); mend it, or remove it and draw the zones "
                    "again"
                ) from error

    @contextmanager
    def changing(self) -> Iterator[Chosen]:
        """Yield a copy to change, which holds once it is on the disk. One at a time."""
        assert self._path
        yield (draft := copy.deepcopy(self.now))
        if draft != self.now:
            with replacing(self._path) as path:
                path.write_bytes(msgspec.json.format(msgspec.json.encode(draft)))
            self.now = draft
