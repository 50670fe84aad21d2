"""The sizes past which input is refused, before it costs time or memory."""

import io
from contextlib import suppress
from pathlib import Path

from pgc_core import InputError

MEGABYTE = 10**6
MOST_PIXELS = 170_000_000  # just under the size at which Pillow itself refuses
MOST_DAYS = 31  # in one file
MOST_LABELS, LONGEST_LABEL = 100_000, 1_000
LARGEST_LABEL_FILE = 8 * MEGABYTE
LARGEST_LIST = 256 * MEGABYTE
LARGEST_MANIFEST = 32 * MEGABYTE
MOST_CHANNELS = 64
SAMPLE_RATES = (1_000, 768_000)


class LimitError(InputError):
    """Input is past a stated limit."""


def read_at_most(path: Path, largest: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(largest + 1)
    if len(content) > largest:
        raise LimitError(
            f"{path} is over the limit of {largest // MEGABYTE} MB; check that it is the right file"
        )
    return content


def read_text(path: Path, largest: int = LARGEST_LIST) -> str:
    try:
        text = io.TextIOWrapper(io.BytesIO(read_at_most(path, largest)), "utf-8-sig").read()
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:  # as UTF-16 reads, when it decodes at all
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')")
    return text


def allow_open_files() -> None:
    """Raise the usual limit of 1,024, which a large site passes with its locks and links."""
    with suppress(ImportError, ValueError, OSError):  # Windows has no limit, and macOS a hidden one
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def check_pixels(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise too_many_pixels()


def too_many_pixels() -> LimitError:
    return LimitError(f"it is over the limit of {MOST_PIXELS // 10**6} megapixels; shrink it")


def check_channels(count: int) -> None:
    if count > MOST_CHANNELS:
        raise LimitError(f"the sound has {count} channels; keep at most {MOST_CHANNELS}")


def check_sample_rate(sample_rate: float) -> None:
    lowest, highest = SAMPLE_RATES
    if not lowest <= sample_rate <= highest:
        raise LimitError(f"sample_rate is {sample_rate}; expected {lowest} to {highest} Hz")
