"""Write the examples of a state, or of all in a site's storage, as class folders."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

import msgspec

from pgc_core import Example, InputError, load_calibrator
from pgc_runtime.config.file import read_site, storage_of
from pgc_runtime.config.names import digest, slug
from pgc_runtime.config.schema import WHOLE
from pgc_runtime.inference.state import REFUSED, states_outside, storage_beside
from pgc_runtime.media.labelled import EXPORT_FILE, Export, is_folder_name
from pgc_runtime.pipeline.stored_media import StoredMedia
from pgc_runtime.pipeline.unused import stored_examples
from pgc_runtime.progress import progress

log = logging.getLogger(__name__)


def is_site(path: Path) -> bool:
    """Tell a site's storage or file from a state file."""
    return path.is_dir() or (path.suffix == ".toml" and path.exists())


def check_room(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is in the way; give --export a new or empty folder")


def export_examples(source: Path, folder: Path) -> str:
    """The folder appears whole or not at all. Returns what was done, in words."""
    if is_whole := is_site(source):
        storage = source if source.is_dir() else storage_of(source)
        stored = StoredMedia(storage, [*states_outside(storage), *_named_states(source)])
        parts = _states_of(storage, stored)
    else:
        stored = StoredMedia(storage_beside(source), [source.resolve()])
        parts = {"": load_calibrator(source).examples}
    if not (count := sum(map(len, parts.values()))):
        raise InputError(f"{source} holds no examples; check the path")
    target = folder.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.draft-", dir=target.parent) as drafts:
        draft = Path(drafts, "examples")
        counts = {name: _write(x, stored, draft, name) for name, x in parts.items()}
        if not (written := sum(counts.values())):
            raise InputError(f"no example in {source} has a stored picture or sound; teach anew")
        if is_whole:
            _describe(draft, Export(states=[name for name, x in counts.items() if x]))
        draft.replace(target)
    each = ", ".join(f"{name} {x}" for name, x in counts.items() if name and x)
    return f"Exported {written} of {count} examples to {folder}" + f": {each}" * bool(each)


def _named_states(source: Path) -> list[Path]:
    """A storage knows only the states that a site of this version has opened."""
    try:
        cameras = () if source.is_dir() else read_site(source).cameras
    except InputError as error:  # such as a password that only the service is given
        log.warning(f"Exporting only the states that the storage knows of ({error})")
        return []
    return [x.state for y in cameras for x in (y.zone(WHOLE), *y.zones.values()) if x.state]


def _states_of(storage: Path, stored: StoredMedia) -> dict[str, Sequence[Example]]:
    """Return each state's own examples, by the name of a folder for them."""
    inside = [*storage.glob("[!.]*.state"), *storage.glob(f"[!.]*{REFUSED}*")]
    parts: dict[str, Sequence[Example]] = {}
    for path in sorted({x.resolve() for x in (*inside, *stored.states)}):
        name = path.name.removesuffix(".state")
        if (examples := stored_examples(path)) is None:
            log.warning(f"Left out {path}, which is damaged, unreadable or of a later version")
        elif examples:
            parts[f"{name}-{digest(str(path))}" if name in parts else name] = examples
    return parts


def _write(examples: Sequence[Example], stored: StoredMedia, root: Path, part: str) -> int:
    names: dict[str, str] = {}  # of the folders, by label
    written = 0
    for example in progress(examples, "Writing examples"):
        if not (files := stored.files(example)):
            log.warning(
                f"Left out example {example.number}{f' of {part}' * bool(part)} "
                f"({example.label!r}, from {example.source or 'a program'}), "
                "which has no stored picture or sound; teach it again to keep them"
            )
            continue
        if (label := example.label) not in names:
            # Some disks do not tell capitals apart.
            suits = is_folder_name(label) and label.casefold() not in map(str.casefold, names)
            names[label] = label if suits else f"{slug(label)}-{digest(label)}"
        (folder := root / part / names[label]).mkdir(parents=True, exist_ok=True)
        for suffix, content in files.contents.items():
            name = f"{example.number:04}-{files.digest[:8]}.{files.kind}{suffix}"
            (folder / name).write_bytes(content)
        written += 1
    if written:
        _describe(root / part, Export(labels={y: x for x, y in names.items() if x != y}))
    return written


def _describe(folder: Path, export: Export) -> None:
    (folder / EXPORT_FILE).write_bytes(msgspec.json.format(msgspec.json.encode(export)))
