"""The stills of events and examples in SQLite, within a fixed size."""

import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgc_core.atomic import replacing
from pgc_runtime.limits import MEGABYTE
from pgc_runtime.outputs.stills import Caption, Still

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MOST_IN_MEMORY = 20 * MEGABYTE
OVERHEAD = 4096  # bytes for a still's rows and indexes, and the rest of its last page
SIGNATURE = ".signature"
LAST_ROW = 2**63 - 1
CLOSE_STEPS = 16  # past a damaged page, rows are tried one by one at first, and then ever sparser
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

Outcome = TypeVar("Outcome")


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
    oldest events go first, and the pictures of its examples last. Age is the order of arrival, as
    the clock may be wrong. A damaged file is rebuilt from what can be read, whenever that shows.
    """

    def __init__(self, path: Path | None, largest: float) -> None:
        self.revision, self._lock, self._largest = 0, threading.Lock(), largest
        self.trouble = ""  # the last thing that cost any of it, for the page
        self._lasting: set[tuple[str, str]] = set()  # the still and label of each open event
        self._path = path if largest else None
        if path and not largest and path.exists():
            self._report(f"{path} is neither shown nor removed while history_mb is 0")
        self._connect()
        with suppress(OSError):  # the next event tries again
            if removed := self._change(self._make_room):
                log.info(f"Removed the {removed:,} oldest frames of the history, to fit history_mb")

    def start_event(self, still: Still, label: str, score: float) -> None:
        def change() -> None:
            self._add(still)
            values = still.caption.id, label, score
            self._database.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, NULL, 0)", values)
            self._make_room(still.caption.id)
            self._lasting.add((still.caption.id, label))

        self._change(change)

    def end_event(self, still_id: str, label: str, score: float, seconds: float) -> None:
        self._lasting.discard((still_id, label))  # even if the disk refuses
        query = "UPDATE events SET score = ?, seconds = ? WHERE still = ? AND label = ?"
        self._change(lambda: self._database.execute(query, (score, seconds, still_id, label)))

    def keep_example(self, still: Still) -> None:
        def change() -> None:
            self._add(still)
            query = "UPDATE stills SET is_example = 1 WHERE id = ?"
            self._database.execute(query, [still.caption.id])
            self._make_room(still.caption.id)

        self._change(change)

    def release_example(self, still_id: str) -> None:
        def change() -> None:
            self._database.execute("UPDATE stills SET is_example = 0 WHERE id = ?", [still_id])
            self._database.execute(
                "DELETE FROM stills WHERE id = ?1 AND id NOT IN "
                "(SELECT still FROM events WHERE still = ?1)",
                [still_id],
            )

        self._change(change)

    def drop_feed(self, feed: str) -> None:
        self._change(lambda: self._database.execute("DELETE FROM stills WHERE feed = ?", [feed]))

    def rename_feed(self, old: str, new: str) -> None:
        """Give one feed's stills to another, which may have some."""

        def change() -> None:
            execute = self._database.execute
            for (text,) in execute("SELECT caption FROM stills WHERE feed = ?", [old]).fetchall():
                caption = replace(_caption(text), feed=new)
                values = new, msgspec.json.encode(caption), caption.id
                execute("UPDATE stills SET feed = ?, caption = ? WHERE id = ?", values)

        self._change(change)

    def events(
        self,
        feeds: Collection[str],
        label: str | None,
        count: int,
        first: int = 0,
        last: int = LAST_ROW,
    ) -> list[PastEvent]:
        """Return the newest first, of those whose numbers are from `first` to `last`."""

        def event(number: int, label: str, score: float, seconds: float, text: bytes) -> PastEvent:
            is_open = ((caption := _caption(text)).id, label) in self._lasting
            return PastEvent(number, label, score, seconds, is_open, caption)

        query = f"SELECT number, label, score, seconds, caption {_among(feeds)} "
        query += "AND number BETWEEN ? AND ? ORDER BY number DESC LIMIT ?"
        return self._read(event, query, *feeds, label, first, last, count)

    def count_after(self, feeds: Collection[str], label: str | None, still_id: str) -> int:
        """Count the events that came after this still's, or all if that is no longer kept."""
        query = f"SELECT count(*) {_among(feeds)} AND number > "
        query += "(SELECT coalesce(max(number), 0) FROM events WHERE still = ?)"
        return self._read(int, query, *feeds, label, still_id)[0]

    def number_at(self, feeds: Collection[str], label: str | None, time: float) -> int:
        """Return that of the last event to start before this time, or 0."""
        query = f"SELECT number {_among(feeds)} AND time < ? ORDER BY time DESC LIMIT 1"
        return max(self._read(int, query, *feeds, label, time), default=0)

    def labels(self, feeds: Collection[str]) -> list[str]:
        return self._read(str, f"SELECT DISTINCT label {_among(feeds)} ORDER BY 1", *feeds, None)

    def caption(self, still_id: str) -> Caption | None:
        query = "SELECT caption FROM stills WHERE id = ?"
        return next(iter(self._read(_caption, query, still_id)), None)

    def still(self, still_id: str) -> Still | None:
        query = "SELECT caption, features, picture, sound FROM stills JOIN media ON still = id"
        return next(iter(self._read(_still, f"{query} WHERE id = ?", still_id)), None)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _read(self, make: Callable[..., Outcome], query: str, *values: object) -> list[Outcome]:
        return self._run(lambda: [make(*row) for row in self._database.execute(query, values)])

    def _change(self, change: Callable[[], Outcome]) -> Outcome:
        try:
            return self._run(change)
        except OSError as error:
            self._report(f"The history could not be saved, and may lack events ({error})")
            raise
        finally:
            self.revision += 1

    def _run(self, task: Callable[[], Outcome]) -> Outcome:
        """Run it as one transaction, and again after a repair if it meets damage."""
        with self._lock:
            try:
                try:
                    with self._database:
                        return task()
                except Exception as error:
                    if not _is_damage(error):
                        raise
                self._database.close()
                self._connect(is_damaged=True)
                with self._database:
                    return task()
            except sqlite3.Error as error:
                raise OSError(str(error)) from error

    def _connect(self, is_damaged: bool = False) -> None:
        if path := self._path:
            try:
                if is_damaged:
                    self._report(_rebuild(path.resolve()))
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch(0o600)
                self._database = _open(path)
                return
            except (sqlite3.Error, OSError) as error:
                if _is_damage(error) and not is_damaged:
                    return self._connect(is_damaged=True)
                self._report(
                    f"{path} cannot be used ({error}); events are kept until the next stop"
                )
        self._path, self._database, self._largest = None, _open(":memory:"), MOST_IN_MEMORY

    def _report(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning(trouble)
        self.trouble = trouble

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

    def _make_room(self, spared: str = "") -> int:
        """Return the number of stills that had to go."""
        execute, going = self._database.execute, []
        shares = dict(execute("SELECT feed, sum(size) FROM stills GROUP BY feed"))
        excess, oldest = sum(shares.values()) - self._largest, {}
        query = "SELECT rowid, size FROM stills WHERE feed = ? AND rowid NOT IN "
        query += "(SELECT rowid FROM stills WHERE id = ?) ORDER BY is_example, rowid"
        while excess > 0 and shares:
            if (feed := max(shares, key=shares.__getitem__)) not in oldest:
                oldest[feed] = iter(execute(query, [feed, spared]).fetchall())
            if row := next(oldest[feed], None):
                going.append(row[:1])
                shares[feed], excess = shares[feed] - row[1], excess - row[1]
            else:
                del shares[feed]
        self._database.executemany("DELETE FROM stills WHERE rowid = ?", going)
        return len(going)


def _among(feeds: Collection[str]) -> str:
    """Return the clauses that choose events. They take the feeds, and a label or None."""
    return (
        "FROM events CROSS JOIN stills ON still = id "
        f"WHERE feed IN ({', '.join('?' * len(feeds))}) AND label = coalesce(?, label)"
    )


def _caption(stored: bytes) -> Caption:
    return msgspec.json.decode(stored, type=Caption)


def _still(caption: bytes, stored: bytes, picture: bytes | None, sound: bytes | None) -> Still:
    features = load(stored)
    signature = features.pop(SIGNATURE)
    return Still(_caption(caption), picture, sound, features, signature)


def _open(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path, check_same_thread=False)
    try:
        [version] = database.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise OSError(f"it has format {version}, which needs a newer pgc-edge")
        database.executescript(f"{SCHEMA * (not version)} PRAGMA foreign_keys = ON")
    except BaseException:
        database.close()
        raise
    return database


def _is_damage(error: Exception) -> bool:
    """SQLite's other faults, such as a full disk, are subclasses of its error for damage."""
    is_garbled = isinstance(error, msgspec.DecodeError | SafetensorError)
    return is_garbled or type(error) is sqlite3.DatabaseError


def _rebuild(path: Path) -> str:
    """Put what can be read of a damaged file in its place, and say what became of it."""
    aside = path.with_name(f"{path.name}.damaged")
    checks: dict[str, Callable[[Any], object]] = {
        "stills": lambda row: _caption(row[-1]),
        "media": lambda row: load(row[1]),
        "events": lambda row: None,
    }
    with replacing(path) as draft:
        draft.touch(0o600)
        with closing(sqlite3.connect(path)) as old, closing(_open(draft)) as new, new:
            for table, check in checks.items():
                for row in _readable_rows(old, table):
                    with suppress(msgspec.DecodeError, SafetensorError, sqlite3.IntegrityError):
                        check(row)
                        places = ", ".join("?" * len(row))
                        new.execute(f"INSERT INTO {table} VALUES ({places})", row)
            [kept] = new.execute("SELECT count(*) FROM events").fetchone()
        path.replace(aside)
    return f"{path} was damaged; kept the {kept:,} events that could be read, and {aside.name}"


def _readable_rows(database: sqlite3.Connection, table: str) -> Iterator[list[Any]]:
    query = f"SELECT rowid, * FROM {table} WHERE rowid > ? ORDER BY rowid LIMIT 1"
    last = skipped = 0
    while last + skipped < LAST_ROW:
        try:
            found = database.execute(query, [last + skipped]).fetchone()
        except sqlite3.DatabaseError:
            skipped += 1 + skipped // CLOSE_STEPS
            continue
        if not found:
            return
        (last, *row), skipped = found, 0
        yield row
