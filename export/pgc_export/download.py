"""Public checkpoints, fetched once into the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import pooch

from pgc_core import InputError
from pgc_runtime.bundle.cache import cache_folder

Content = TypeVar("Content")

# The authors publish no checksum, so a download is judged by whether it can be read.
VGGSOUND = {
    "model": "https://www.dropbox.com/s/f4wrbxv2unewss9/vgg_65.5.pth?dl=1",
    "labels": "https://www.dropbox.com/s/6k0czs8pzz6yj2c/class_labels_indices_vgg.csv?dl=1",
}


def downloaded(url: str, read: Callable[[Path], Content]) -> Content:
    """Read the cached copy of a file. One that cannot be read is not kept."""
    name = Path(urlsplit(url).path).name
    folder = cache_folder("downloads")
    remedy = f"try again, or put a copy at {folder / name}"
    pooch.get_logger().setLevel("WARNING")
    try:
        path = Path(pooch.retrieve(url, None, name, folder, downloader=_download))
    except OSError as error:  # the base of every error of requests
        raise InputError(f"could not download {url} ({_cause(error)}); {remedy}") from error
    try:
        return read(path)
    except InputError as error:
        path.unlink()
        raise InputError(f"{url} did not deliver a usable {name}; {remedy}") from error


def _download(url: str, output: str, cache: object) -> None:
    pooch.HTTPDownloader(progressbar=True, chunk_size=2**18, hooks={"response": _refuse_pages})(
        url, output, cache
    )


def _refuse_pages(response: Any, **_: object) -> None:
    """A sign-in or quota page comes with status 200, and would pass for a list of labels."""
    if response.status_code == 200 and "html" in response.headers.get("Content-Type", ""):
        raise OSError("the server sent a web page")


def _cause(error: OSError) -> str:
    return type(error).__name__ if len(str(error)) > 120 else str(error)
