"""The stills of events and examples in SQLite, within a fixed size."""

import logging
import sqlite3
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from safetensors.numpy import load, save

from pgc_runtime.limits import MEGABYTE
from pgc_runtime.outputs.stills import Caption, Still

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MOST_IN_MEMORY = 20 * MEGABYTE
OVERHEAD = 4096  # bytes for a still's rows and indexes, and the rest of its last page
SIGNATURE = ".signature"
SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE stills (
    id TEXT PRIMARY KEY, feed TEXT, time REAL, size INTEGER, is_example INTEGER, caption BLOB
);
CREATE INDEX shares ON stills (feed, is_example, time, size);
CREATE TABLE media (
    still TEXT PRIMARY KEY REFERENCES stills ON DELETE CASCADE,
    features BLOB, picture BLOB, sound BLOB
);
CREATE TABLE events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, still TEXT REFERENCES stills ON DELETE CASCADE,
    label TEXT, score REAL, seconds REAL, is_open INTEGER
);
CREATE INDEX of_still ON events (still);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


@dataclass(frozen=True)
class PastEvent:
    number: int
    label: str
    score: float  # the highest that it reached
    seconds: float | None  # None while it lasts, and if a crash cut it short
    is_open: bool
    caption: Caption


class Archive:
    """Any thread may use it. With no `path`, or one that cannot be used, it is kept in memory.

    Room is made by the feed that holds the most, so a busy camera costs a quiet one nothing. Its
    oldest events go first, and the pictures of its examples last.
    """

    def __init__(self, path: Path | None, largest: float) -> None:
        self.revision, self._lock, self._largest = 0, threading.Lock(), largest
        if path and largest:
            try:
                self._database = _open_file(path)
            except (sqlite3.Error, OSError) as error:
                log.warning(f"{path} cannot be used ({error}); events are kept until the next stop")
                path = None
        if not (path and largest):
            self._database, self._largest = _open(":memory:"), MOST_IN_MEMORY

    def start_event(self, still: Still, label: str, score: float) -> None:
        with self._changing() as database:
            self._add(still)
            values = still.caption.id, label, score
            database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, NULL, 1)", values)
            self._make_room()

    def end_event(self, still_id: str, label: str, score: float, seconds: float) -> None:
        with self._changing() as database:
            database.execute(
                "UPDATE events SET score = ?, seconds = ?, is_open = 0 "
                "WHERE still = ? AND label = ?",
                (score, seconds, still_id, label),
            )

    def keep_example(self, still: Still) -> None:
        with self._changing() as database:
            self._add(still)
            database.execute("UPDATE stills SET is_example = 1 WHERE id = ?", [still.caption.id])
            self._make_room()

    def release_example(self, still_id: str) -> None:
        with self._changing() as database:
            database.execute("UPDATE stills SET is_example = 0 WHERE id = ?", [still_id])
            database.execute(
                "DELETE FROM stills WHERE id = ?1 AND id NOT IN "
                "(SELECT still FROM events WHERE still = ?1)",
                [still_id],
            )

    def drop_feed(self, feed: str) -> None:
        with self._changing() as database:
            database.execute("DELETE FROM stills WHERE feed = ?", [feed])

    def events(self, feeds: Collection[str], label: str | None, count: int) -> list[PastEvent]:
        """Return the newest first."""
        rows = self._rows(
            "SELECT number, label, score, seconds, is_open, caption "
            "FROM events CROSS JOIN stills ON still = id "
            f"WHERE feed IN ({', '.join('?' * len(feeds))}) AND label = coalesce(?, label) "
            "ORDER BY number DESC LIMIT ?",
            *(*feeds, label, count),
        )
        return [PastEvent(a, b, c, d, bool(e), _caption(f)) for a, b, c, d, e, f in rows]

    def labels(self) -> list[str]:
        return [x for (x,) in self._rows("SELECT DISTINCT label FROM events ORDER BY label")]

    def caption(self, still_id: str) -> Caption | None:
        rows = self._rows("SELECT caption FROM stills WHERE id = ?", still_id)
        return _caption(rows[0][0]) if rows else None

    def still(self, still_id: str) -> Still | None:
        query = "SELECT caption, features, picture, sound FROM stills JOIN media ON still = id"
        for caption, stored, picture, sound in self._rows(f"{query} WHERE id = ?", still_id):
            features = load(stored)
            signature = features.pop(SIGNATURE)
            return Still(_caption(caption), picture, sound, features, signature)
        return None

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _rows(self, query: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(query, values).fetchall()

    @contextmanager
    def _changing(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.Error as error:
            raise OSError(str(error)) from error
        self.revision += 1

    def _add(self, still: Still) -> None:
        caption = still.caption
        media = save(still.features | {SIGNATURE: still.signature}), still.picture, still.sound
        text = msgspec.json.encode(caption)
        size = OVERHEAD + sum(len(x) for x in (text, *media) if x)
        row = caption.id, caption.feed, caption.time, size, text
        self._database.execute("INSERT OR IGNORE INTO stills VALUES (?, ?, ?, ?, 0, ?)", row)
        self._database.execute(
            "INSERT OR IGNORE INTO media VALUES (?, ?, ?, ?)", (caption.id, *media)
        )

    def _make_room(self) -> None:
        execute = self._database.execute
        shares = dict(execute("SELECT feed, sum(size) FROM stills GROUP BY feed"))
        while sum(shares.values()) > self._largest:
            feed = max(shares, key=shares.__getitem__)
            oldest = "SELECT id, size FROM stills WHERE feed = ? ORDER BY is_example, time LIMIT 1"
            still_id, size = execute(oldest, [feed]).fetchone()
            execute("DELETE FROM stills WHERE id = ?", [still_id])
            shares[feed] -= size


def _caption(stored: bytes) -> Caption:
    return msgspec.json.decode(stored, type=Caption)


def _open_file(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(0o600)
    try:
        return _open(str(path))
    except sqlite3.DatabaseError as error:
        if type(error) is not sqlite3.DatabaseError:  # which is how damage shows
            raise
        aside = path.replace(path.with_name(f"{path.name}.damaged"))
        log.warning(f"{path} is damaged; moved it to {aside.name}")
        path.touch(0o600)
        return _open(str(path))


def _open(name: str) -> sqlite3.Connection:
    database = sqlite3.connect(name, check_same_thread=False)
    try:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise OSError(f"it has format {version}, which needs a newer pgc-edge")
        database.executescript(f"{SCHEMA * (not version)} PRAGMA foreign_keys = ON")
        with database:
            database.execute("UPDATE events SET is_open = 0 WHERE is_open")
    except BaseException:
        database.close()
        raise
    return database
