"""Teach a state that a running site holds, through that site's HTTP API."""

import base64
import http.client
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pgc_core import Example, InputError, PgcError, load_calibrator
from pgc_runtime.bundle.manifest import Network
from pgc_runtime.config.choices import Feed, read_choices
from pgc_runtime.config.region import Region
from pgc_runtime.config.storage import LOCK, locked
from pgc_runtime.inference import teaching
from pgc_runtime.inference.example_media import ExampleMedia, MediaStore, kind_of
from pgc_runtime.inference.state import StateFile, storage_beside
from pgc_runtime.media.labelled import Clip
from pgc_runtime.progress import progress
from pgc_runtime.web.access import ADDRESS_FILE, kept_address

PATIENCE = 120.0  # seconds for one example on a slow and busy box
FIELDS = {".png": "picture", ".wav": "sound"}


def running_storage(state: Path) -> Path | None:
    """Return the storage of the running site that holds this state, if one does."""
    try:
        StateFile(state).close()
    except InputError:
        if storage := storage_beside(state):
            try:
                locked(storage / LOCK, storage).release()
            except InputError:
                return storage
    return None


class RunningSite:
    def __init__(self, storage: Path, state: Path) -> None:
        if not (storage / ADDRESS_FILE).exists():
            raise InputError(
                f"{state} is in use by another run, which has no API; stop that one, or use "
                "pgc serve with its preview on"
            )
        root, _, token = kept_address(storage).partition("?token=")
        self._root, self._state = root, state
        self._token = os.environ.get("PGC_PREVIEW_TOKEN", "") if token == "..." else unquote(token)
        if not self._token:
            raise InputError(
                f"the site that has {state} was given its token; set PGC_PREVIEW_TOKEN"
            )
        feeds = [x for x in self._call("feeds")["items"] if x["state_file"]]
        ours = [x for x in feeds if Path(x["state_file"]).resolve() == state.resolve()]
        if not ours:
            names = ", ".join(sorted({x["state_file"] for x in feeds})) or "none for now"
            raise InputError(f"a running site teaches no {state}; choose one of its own: {names}")
        self._feed = min(ours, key=lambda x: (x["watch"] == "ignore", bool(x.get("zone"))))
        self._stored = read_choices(storage).feeds.get(self._feed["key"], Feed(""))

    def change_examples(
        self,
        network: Network,
        clips: Sequence[Clip],
        watch: str | None,
        region: Region | None,
        numbers: Sequence[int],
        labels: Sequence[str],
    ) -> str:
        """Every clip is read before anything changes. Returns what was done, in words."""
        before = self._examples()
        removed = teaching.numbers_to_remove(before, numbers, labels)
        sees_subjects = self._feed["watch"] != "scene"
        lessons = teaching.lessons_of(clips, watch, sees_subjects, region or Region())
        if other := [x.clip.paths[0] for x in lessons if x.is_subject != sees_subjects]:
            wanted = "scene" if sees_subjects else "subjects"
            raise InputError(
                f'{other[0]} is an example for watch = "{wanted}", and the running camera watches '
                f"the {self._feed['watch']}; set that in the site file, or stop the site first"
            )
        with tempfile.TemporaryDirectory() as folder:
            store = MediaStore(Path(folder))
            names = [
                store.keep(self._read(network, x, region).files())
                for x in progress(lessons, "Reading examples")
            ]
            for x in (x for x in before if x.number in removed):
                self._change("forget", number=x.number, source=x.source)
            for count, (lesson, name) in enumerate(zip(lessons, names, strict=True)):
                paths = store.paths(name)
                files = {FIELDS[x.suffix]: base64.b64encode(x.read_bytes()).decode() for x in paths}
                label, path, kind = lesson.clip.label, lesson.clip.paths[0], kind_of(paths[0])
                try:
                    self._change("examples", label=label, source=lesson.source, kind=kind, **files)
                except PgcError as error:
                    raise InputError(
                        f"after {count} of {len(lessons)} examples, {path} was not taught: {error}"
                    ) from error
        done = teaching.summary(lessons, len(removed), len(self._examples()))
        return f"{done}, through the running site"

    def _read(
        self, network: Network, lesson: teaching.Lesson, region: Region | None
    ) -> ExampleMedia:
        """With no `region`, a picture of the scene is cut as its camera's or zone's frames are."""
        place, paths = self._stored.place, lesson.clip.paths
        if region is None:
            region = Region(*place.region or ()) if place and not lesson.is_subject else Region()
        media = teaching.read_example(network, paths, region, lesson.is_subject)
        is_zone = self._stored.camera and not (self._stored.is_cropped or lesson.is_subject)
        return (replace(media, kind="zone") if is_zone else media).reduced(network.picture)

    def _examples(self) -> Sequence[Example]:
        """A site has saved each change by the time that it answers."""
        return load_calibrator(self._state).examples if self._state.exists() else ()

    def _change(self, route: str, **fields: object) -> None:
        self._call(route, json.dumps({"feed": self._feed["key"], **fields}))

    def _call(self, route: str, body: str | None = None) -> Any:
        """http.client follows no redirect and uses no proxy, so the token goes nowhere else."""
        url = urlsplit(f"{self._root}api/v1/{route}")
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        try:
            with closing(kind(url.netloc, timeout=PATIENCE)) as connection:
                connection.request("POST" if body else "GET", url.path, body, headers)
                response = connection.getresponse()
                answer = json.load(response)
        except (OSError, http.client.HTTPException, ValueError) as error:
            # Its own words might repeat the token.
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise InputError(
                f"{self._state} is in use by a site that does not answer at {self._root} "
                f"({cause}); try again once it is up, or stop it"
            ) from error
        if response.status != http.client.OK:
            raise InputError(answer.get("error") or response.reason)
        return answer
