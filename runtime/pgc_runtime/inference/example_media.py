"""The picture and sound of each example, kept in a folder beside the state files."""

import hashlib
import io
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple, cast

import av
import numpy as np
from PIL import Image

from pgc_core.atomic import replacing
from pgc_core.state_file import LARGEST_HEADER
from pgc_runtime.config.region import Region
from pgc_runtime.media.fitting import Fit, Orientation
from pgc_runtime.sensors.picture import Picture, Pixels
from pgc_runtime.sensors.sound import SAMPLE_RATE, Floats

FOLDER = "example-media"
SHORTER_SIDE = 384  # of a kept picture, unless today's model takes more
# A subject's picture is its square crop, and a zone's is squeezed into what the model sees.
Kind = Literal["scene", "zone", "subject"]
NAME = re.compile(r"[0-9a-f]{24}\.[a-z]+")  # of an example's files, less the suffix


class Files(NamedTuple):
    kind: Kind
    contents: dict[str, bytes]  # by suffix

    @property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.contents.values())).hexdigest()[:24]


@dataclass(frozen=True, eq=False)
class ExampleMedia:
    """An RGB picture whose region is cut out already, and a window of mono sound."""

    kind: Kind
    picture: Picture | None
    sound: Floats | None = None
    sample_rate: int = SAMPLE_RATE

    def reduced(self, pixels: Pixels | None) -> "ExampleMedia":
        if self.picture is None:
            return self
        image = Image.fromarray(np.ascontiguousarray(self.picture))
        cut = kept_fit(pixels, Region()).cut(image.size, Orientation())
        return replace(self, picture=cut(image, image.size))

    def files(self) -> Files:
        """Both formats are lossless."""
        files = {}
        if self.picture is not None:
            Image.fromarray(self.picture).save(png := io.BytesIO(), "PNG", compress_level=1)
            files[".png"] = png.getvalue()
        if self.sound is not None:
            samples = np.ascontiguousarray(self.sound[None], np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate = self.sample_rate
            with av.open(wav := io.BytesIO(), "w", "wav", {"fflags": "bitexact"}) as file:
                stream = file.add_stream("pcm_f32le", self.sample_rate, layout="mono")
                file.mux([*stream.encode(frame), *stream.encode(None)])
            files[".wav"] = wav.getvalue()
        return Files(self.kind, files)


def kept_fit(pixels: Pixels | None, region: Region) -> Fit:
    """Describe the size in which a picture is kept, for a model that takes these `pixels`."""
    side = max(SHORTER_SIDE, *pixels.resized) if pixels else SHORTER_SIDE
    return Fit(Pixels((side, side), (side, side), True, [0], [1]), region)


def kind_of(path: Path) -> Kind | None:
    """Tell from its name what a kept or exported file shows. Any other file gives None."""
    match = re.fullmatch(r"[0-9a-f-]+\.(scene|zone|subject)", path.stem)
    return cast(Kind, match[1]) if match else None


class MediaStore:
    """Serves the state files in some folders, and writes to the first.

    Files are named by their content, so an example keeps them when it moves to another state.
    """

    def __init__(self, *folders: Path | None) -> None:
        self._folders = list(dict.fromkeys(filter(None, folders)))

    def keep(self, files: Files) -> str:
        """Return the name for `Example.media`."""
        name = f"{files.digest}.{files.kind}"
        (folder := self._folders[0] / FOLDER).mkdir(0o700, exist_ok=True)
        with suppress(OSError):  # after sudo, the service that owns the storage must still write
            owner = folder.parent.stat()
            os.chown(folder, owner.st_uid, owner.st_gid)
        for suffix, content in files.contents.items():
            if not (path := folder / f"{name}{suffix}").exists() or path.read_bytes() != content:
                with replacing(path) as draft:
                    draft.write_bytes(content)
        return name

    def read(self, name: str) -> Files | None:
        """Return None if they are missing or damaged."""
        if not ((paths := self.paths(name)) and (kind := kind_of(paths[0]))):
            return None
        files = Files(kind, {x.suffix: x.read_bytes() for x in paths})
        return files if name.startswith(files.digest) else None

    def paths(self, name: str) -> tuple[Path, ...]:
        for folder in self._folders if NAME.fullmatch(name) else ():
            paths = (folder / FOLDER / f"{name}{suffix}" for suffix in (".png", ".wav"))
            if found := tuple(filter(Path.is_file, paths)):
                return found
        return ()

    def release(self, names: Iterable[str]) -> None:
        """Delete the files of these examples, unless a state still has them or might."""
        if not (unused := set(names) - {""}):
            return
        with suppress(OSError):
            for path in (x for folder in self._folders for x in folder.iterdir() if x.is_file()):
                unused -= media_names(path)
            for path in (x for name in unused for x in self.paths(name)):
                path.unlink()


def media_names(path: Path) -> set[str]:
    """Search a state's header as text, so that a damaged or newer one counts too."""
    with path.open("rb") as file:
        length, start = int.from_bytes(file.read(8), "little"), file.read(32)
        header = file.read(min(length, LARGEST_HEADER)) if b"__metadata__" in start else b""
    return set(NAME.findall(header.decode(errors="replace")))
