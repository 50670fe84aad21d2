"""Put a finished bundle in place, whole or not at all.

Files are named after their contents, so a new bundle's can be moved in beside an old one's. The
manifest is then replaced in one step, and anything else that the user keeps there is left alone.
"""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pgc_core import InputError
from pgc_core.atomic import flush_to_disk
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.bundle.manifest import MANIFEST, Manifest, StoredFile
from pgc_runtime.bundle.schema import manifest_json

OUR_FILE = re.compile(r"\w+-[0-9a-f]{12}\.(onnx|safetensors)")


def check_destination(folder: Path) -> None:
    if not folder.exists():
        return
    names = [path.name for path in folder.iterdir()] if folder.is_dir() else [""]
    if names and not any(map(OUR_FILE.fullmatch, names)):
        raise InputError(f"{folder} exists and is not a bundle; give -o a new or empty folder")


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Yield an empty folder on the same file system, which is gone afterwards."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    place = folder if folder.exists() else folder.parent  # it may be a mount point of its own
    with tempfile.TemporaryDirectory(prefix=".pgc-draft-", dir=place) as scratch:
        draft = Path(scratch, "bundle")
        draft.mkdir()
        yield draft


def seal(path: Path) -> StoredFile:
    """Rename a finished file after its checksum."""
    checksum = sha256_of(path)
    sealed = path.rename(path.with_stem(f"{path.stem}-{checksum[:12]}"))
    flush_to_disk(sealed)
    return StoredFile(sealed.name, checksum)


def publish(
    draft: Path, manifest: Manifest, folder: Path, check: Callable[[Bundle], object] = bool
) -> None:
    """Move the sealed files in `draft` to `folder`, on the same file system."""
    (draft / MANIFEST).write_text(manifest_json(manifest), encoding="utf-8")
    flush_to_disk(draft / MANIFEST)
    check(Bundle(draft))  # what the runtime would refuse never takes the place of what it opens
    folder = folder.resolve()
    if not folder.exists():
        flush_to_disk(draft)
        draft.rename(folder)
        flush_to_disk(folder.parent)
        return
    names = [file.name for file in manifest.files.values()]
    for batch in (names, [MANIFEST]):
        for name in batch:
            (draft / name).replace(folder / name)
        flush_to_disk(folder)
    for path in folder.iterdir():
        if OUR_FILE.fullmatch(path.name) and path.name not in names:
            path.unlink()
