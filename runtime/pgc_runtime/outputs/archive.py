"""The stills of events and examples, and the clips of events, in SQLite, within a fixed size."""

import heapq
import logging
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from safetensors import SafetensorError
from safetensors.numpy import load, save

from pgc_core.atomic import replacing
from pgc_runtime.limits import MEGABYTE
from pgc_runtime.outputs.stills import Caption, Still

log = logging.getLogger(__name__)

CLIPS_SHARE = 0.5  # of a full history
MOST_IN_MEMORY = 20 * MEGABYTE
OVERHEAD = 4096  # bytes for a still's rows and indexes, and the rest of its last page
CLIP_PAGES = 1.003  # bytes in the file for each of a clip
SIGNATURE = ".signature"
LAST_ROW = 2**63 - 1
CLOSE_STEPS = 16  # past a damaged page, rows are tried one by one at first, and then ever sparser
TABLES = """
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
"""
# Events that start together share a clip. The other columns and `sizes` repeat what is stored
# elsewhere, so that no query has to read the whole history.
WITH_CLIPS = """
CREATE TABLE clips (id TEXT PRIMARY KEY, feed TEXT, size INTEGER, video BLOB);
CREATE INDEX oldest_clips ON clips (feed);
ALTER TABLE events ADD clip TEXT;
CREATE INDEX of_clip ON events (clip) WHERE clip IS NOT NULL;
CREATE TRIGGER event_gone AFTER DELETE ON events BEGIN
    DELETE FROM clips WHERE id = old.clip
    AND NOT EXISTS (SELECT 1 FROM events WHERE clip = old.clip);
END;

ALTER TABLE events ADD feed TEXT;
ALTER TABLE events ADD time REAL;
UPDATE events SET (feed, time) = (SELECT feed, time FROM stills WHERE id = still);
CREATE TRIGGER event_added AFTER INSERT ON events BEGIN
    UPDATE events SET (feed, time) = (SELECT feed, time FROM stills WHERE id = still)
    WHERE number = new.number;
END;
CREATE INDEX by_number ON events (feed, label);
CREATE INDEX by_time ON events (feed, label, time);

DROP INDEX shares;
CREATE INDEX oldest_stills ON stills (feed, is_example);
CREATE TABLE sizes (kind TEXT, feed TEXT, size INTEGER, PRIMARY KEY (kind, feed)) WITHOUT ROWID;
INSERT INTO sizes SELECT 'stills', feed, sum(size) FROM stills GROUP BY feed;
"""
SIZES_KEPT = """
CREATE TRIGGER {kind}_added AFTER INSERT ON {kind} BEGIN
    INSERT INTO sizes VALUES ('{kind}', new.feed, new.size)
    ON CONFLICT (kind, feed) DO UPDATE SET size = size + new.size;
END;
CREATE TRIGGER {kind}_gone AFTER DELETE ON {kind} BEGIN
    UPDATE sizes SET size = size - old.size WHERE kind = '{kind}' AND feed = old.feed;
END;
"""
AGE = {"stills": "is_example, rowid", "clips": "rowid"}  # the order in which each kind goes
# Each brings a file from one version of the format to the next.
UPGRADES = TABLES, WITH_CLIPS + "".join(SIZES_KEPT.format(kind=x) for x in AGE)
FORMAT_VERSION = len(UPGRADES)

Outcome = TypeVar("Outcome")


@dataclass(frozen=True)
class PastEvent:
    number: int
    label: str
    score: float  # the highest that it reached
    seconds: float | None  # None while it lasts, and if a crash cut it short
    is_open: bool
    caption: Caption
    has_clip: bool = False


class Archive:
    """Any thread may use it. With no `path`, or one that cannot be used, it is kept in memory.

    Room is made by the feed that holds the most, so a busy camera costs a quiet one nothing. Its
    oldest events go first, and the pictures of its examples last. Age is the order of arrival, as
    the clock may be wrong. While clips take over `CLIPS_SHARE`, the oldest of them go instead, and
    their events stay. A damaged file is rebuilt from what can be read, whenever that shows.
    """

    def __init__(self, path: Path | None, largest: float) -> None:
        self.revision, self._lock, self._file = 0, threading.Lock(), path
        self.trouble = ""  # the last thing that cost any of it, for the page
        self._lasting: set[tuple[str, str]] = set()  # the still and label of each open event
        self._database = _open(":memory:")
        self.resize(largest)

    def resize(self, largest: float) -> None:
        with self._lock:
            self._database.close()
            self._path, self._largest, self.trouble = self._file if largest else None, largest, ""
            if self._file and not largest and self._file.exists():
                self._report(f"{self._file} is neither shown nor removed while history_mb is 0")
            self._connect()
        with suppress(OSError):  # the next event tries again
            if removed := self._change(self._make_room):
                log.info(f"Removed the {removed:,} oldest frames and clips, to fit history_mb")

    def start_event(self, still: Still, label: str, score: float) -> None:
        def change() -> None:
            self._add(still)
            values = still.caption.id, label, score
            query = "INSERT INTO events (still, label, score, is_open) VALUES (?, ?, ?, 0)"
            self._database.execute(query, values)
            self._make_room(still.caption.id)
            self._lasting.add((still.caption.id, label))

        self._change(change)

    def end_event(self, still_id: str, label: str, score: float, seconds: float) -> None:
        self._lasting.discard((still_id, label))  # even if the disk refuses
        query = "UPDATE events SET score = ?, seconds = ? WHERE still = ? AND label = ?"
        self._change(lambda: self._database.execute(query, (score, seconds, still_id, label)))

    def keep_clip(self, still_ids: Sequence[str], video: bytes) -> None:
        """Give it to the events of these stills, as far as they are still kept."""
        if (size := OVERHEAD + round(CLIP_PAGES * len(video))) > CLIPS_SHARE * self._largest:
            fix = "lower clip_seconds" + ", or raise history_mb" * bool(self._path)
            return self._report(f"A clip was too large to keep; {fix}")

        def change() -> None:
            clip, query = still_ids[0], "UPDATE events SET clip = ? WHERE still = ?"
            self._database.executemany(query, [(clip, x) for x in still_ids])
            query = "INSERT INTO clips SELECT clip, feed, ?, ? FROM events WHERE clip = ? LIMIT 1"
            self._database.execute(query, (size, video, clip))
            self._make_room(clip)

        self._change(change)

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
            for table in ("events", "clips"):
                execute(f"UPDATE {table} SET feed = ? WHERE feed = ?", (new, old))
            execute("DELETE FROM sizes WHERE feed IN (?, ?)", (new, old))
            for kind in AGE:
                query = f"SELECT ?, feed, sum(size) FROM {kind} WHERE feed = ? GROUP BY feed"
                execute(f"INSERT INTO sizes {query}", (kind, new))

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

        def event(*row: Any) -> PastEvent:
            number, label, score, seconds, text, has_clip = row
            is_open = ((caption := _caption(text)).id, label) in self._lasting
            return PastEvent(number, label, score, seconds, is_open, caption, bool(has_clip))

        newest = "SELECT number FROM events WHERE feed = ? AND label = ? "
        newest += "AND number BETWEEN ? AND ? ORDER BY number DESC LIMIT ?"
        query = "SELECT number, label, score, seconds, caption, clip IN (SELECT id FROM clips) "
        query += "FROM events JOIN stills ON still = id WHERE number = ?"

        def read() -> list[PastEvent]:
            execute = self._database.execute
            lists = [execute(newest, (*x, first, last, count)) for x in self._pairs(feeds, label)]
            numbers = list(islice(heapq.merge(*lists, reverse=True), count))
            for unread in lists:
                unread.close()
            return [event(*row) for number in numbers for row in execute(query, number)]

        return self._run(read)

    def count_after(self, feeds: Collection[str], label: str | None, still_id: str) -> int:
        """Count the events that came after this still's, or all if that is no longer kept."""
        query = "SELECT count(*) FROM events WHERE feed = ? AND label = ? AND number > "
        query += "(SELECT coalesce(max(number), 0) FROM events WHERE still = ?)"
        return sum(count for (count,) in self._among(feeds, label, query, still_id))

    def number_at(self, feeds: Collection[str], label: str | None, time: float) -> int:
        """Return that of the last event to start before this time, or 0."""
        query = "SELECT time, number FROM events WHERE feed = ? AND label = ? AND time < ? "
        query += "ORDER BY time DESC, number DESC LIMIT 1"
        return max(self._among(feeds, label, query, time), default=(0, 0))[1]

    def labels(self, feeds: Collection[str]) -> list[str]:
        return self._run(lambda: sorted({label for _, label in self._pairs(feeds, None)}))

    def caption(self, still_id: str) -> Caption | None:
        query = "SELECT caption FROM stills WHERE id = ?"
        return next(iter(self._read(_caption, query, still_id)), None)

    def still(self, still_id: str) -> Still | None:
        query = "SELECT caption, features, picture, sound FROM stills JOIN media ON still = id"
        return next(iter(self._read(_still, f"{query} WHERE id = ?", still_id)), None)

    def clip(self, still_id: str) -> bytes | None:
        """Return the MP4 file of this still's event."""
        query = "SELECT video FROM events JOIN clips ON clip = id WHERE still = ?"
        return next(iter(self._read(bytes, query, still_id)), None)

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _pairs(self, feeds: Collection[str], label: str | None) -> Iterator[tuple[str, str]]:
        """Yield each feed with this label, or else with each label that it has events of."""
        query = "SELECT min(label) FROM events WHERE feed = ? AND label > ?"
        for feed in feeds:
            if label is not None:
                yield feed, label
                continue
            found = ""
            while found := self._database.execute(query, (feed, found)).fetchone()[0]:
                yield feed, found

    def _among(
        self, feeds: Collection[str], label: str | None, query: str, value: object
    ) -> list[Any]:
        """Return the rows of a query that takes a feed, a label and the value."""

        def read() -> list[Any]:
            pairs = self._pairs(feeds, label)
            return [row for x in pairs for row in self._database.execute(query, (*x, value))]

        return self._run(read)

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
        """Return the number of stills and clips that had to go."""
        execute, removed = self._database.execute, 0
        while True:
            sizes = dict(execute("SELECT kind, sum(size) FROM sizes GROUP BY kind"))
            if sum(sizes.values()) <= self._largest:
                return removed
            kind = "clips" if sizes.get("clips", 0) > CLIPS_SHARE * self._largest else "stills"
            feeds = execute("SELECT feed FROM sizes WHERE kind = ? ORDER BY size DESC", [kind])
            query = f"DELETE FROM {kind} WHERE rowid = (SELECT rowid FROM {kind} "
            query += f"WHERE feed = ? AND id != ? ORDER BY {AGE[kind]} LIMIT 1)"
            if not any(execute(query, (x, spared)).rowcount for (x,) in feeds.fetchall()):
                return removed
            removed += 1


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
        if steps := "".join(UPGRADES[version:]):
            steps += f"PRAGMA user_version = {FORMAT_VERSION};"
            database.executescript(f"PRAGMA auto_vacuum = FULL; BEGIN; {steps} COMMIT")
        database.execute("PRAGMA foreign_keys = ON")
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
        "clips": lambda row: None,
    }
    with replacing(path) as draft:
        draft.touch(0o600)
        with closing(sqlite3.connect(path)) as old, closing(_open(draft)) as new, new:
            for table, check in checks.items():
                columns = [x[1] for x in new.execute(f"PRAGMA table_info({table})")]
                for row in _readable_rows(old, table):
                    with suppress(msgspec.DecodeError, SafetensorError, sqlite3.IntegrityError):
                        check(row)
                        row += [None] * (len(columns) - len(row))  # as an older format has fewer
                        places = ", ".join("?" * len(row))
                        new.execute(f"INSERT INTO {table} VALUES ({places})", row)
            new.execute("DELETE FROM clips WHERE NOT EXISTS (SELECT 1 FROM events WHERE clip = id)")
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
