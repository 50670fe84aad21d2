"""What is kept of events, through clocks that are wrong and disks that are damaged."""

import io
import random
import resource
import sqlite3
from contextlib import closing

import msgspec
import numpy as np
import pytest
from PIL import Image

from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Moment
from pgc_runtime.outputs.archive import FORMAT_VERSION, UPGRADES, Archive
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.onsets import Onsets
from pgc_runtime.outputs.stills import Caption, Still
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.pipeline.observation import Answer, Observation

PAGE = 4096


def add(archive, name, time=0, feed="door", size=9000, is_example=False):
    ones = np.ones((1, 8), np.float32)
    caption = Caption(str(name), feed, time, [("a" * 300, 1)], (0, 0, 1, 1), 1, False)
    still = Still(caption, b"j" * size, None, {"fused": ones}, ones[0])
    archive.keep_example(still) if is_example else archive.start_event(still, "a", 0.9)


def names(archive, feeds=("door",)):
    return [x.caption.id for x in archive.events(feeds, None, 1000)]


@pytest.mark.parametrize("filled_with", ["events of the future", "examples"])
def test_a_full_history_keeps_each_new_event(tmp_path, filled_with):
    with closing(Archive(tmp_path / "history.sqlite", 1e5)) as archive:
        for index in range(20):
            add(archive, f"old{index}", 2e9 + index, is_example=filled_with == "examples")
        for index in range(20):
            add(archive, index, time=-index)
            assert names(archive)[0] == str(index)
        kept = [x for x in range(20) if archive.caption(f"old{x}")]
        assert kept == ([14, 15, 16, 17, 18, 19] if filled_with == "examples" else [])


def test_a_lowered_size_holds_from_the_start(tmp_path):
    path = tmp_path / "history.sqlite"
    with closing(Archive(path, 1e7)) as archive:
        for index in range(60):
            add(archive, index, feed="door" if index else "yard", size=50_000)
    with closing(Archive(path, 0)) as archive:
        assert "history_mb is 0" in archive.trouble
    assert path.stat().st_size > 3e6
    with closing(Archive(path, 3e5)) as archive:
        assert names(archive, ["door", "yard"]) == ["59", "58", "57", "56", "0"]
        assert path.stat().st_size < 3.3e5


def test_whichever_page_is_zeroed_the_history_goes_on_with_the_rest(tmp_path):
    path, count = tmp_path / "history.sqlite", 24
    with closing(Archive(path, 1e7)) as archive:
        for index in range(count):
            add(archive, index, size=9000 * (index % 4 == 0))
    whole = path.read_bytes()
    with closing(sqlite3.connect(path)) as database:
        roots = "SELECT rootpage FROM sqlite_master WHERE name IN ('stills', 'events')"
        vital = {1, *(x for (x,) in database.execute(roots))}
    for page in range(1, len(whole) // PAGE + 1):
        path.write_bytes(whole[: (page - 1) * PAGE] + bytes(PAGE) + whole[page * PAGE :])
        with closing(Archive(path, 1e7)) as archive:
            stills = [archive.still(x) for x in names(archive)]
            add(archive, "new")
            add(archive, "taught", is_example=True)
            kept = names(archive)
            assert kept[0] == "new"
            assert archive.still("new").picture == b"j" * 9000
            if page not in vital:  # a page holds up to ten of these captions
                assert len(kept) > count - 10
            if len(kept) <= count or not all(stills):
                assert "damaged" in archive.trouble
        with closing(Archive(path, 1e7)) as archive:
            assert names(archive) == kept
            archive.drop_feed("door")
            assert names(archive) == []
    assert {x.stat().st_mode & 0o77 for x in tmp_path.iterdir()} == {0}


def test_an_event_is_over_although_the_disk_refuses_its_end(tmp_path):
    with closing(Archive(tmp_path / "history.sqlite", 1e6)) as archive:
        add(archive, "only")
        assert archive.events(["door"], None, 1)[0].is_open
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
        try:
            with pytest.raises(OSError, match="disk"):
                archive.end_event("only", "a", 0.9, 1)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert not archive.events(["door"], None, 1)[0].is_open
        assert "could not be saved" in archive.trouble


def test_a_feed_takes_over_the_events_of_another():
    with closing(Archive(None, 0)) as archive:
        for index, feed in enumerate(["gate", "door", "yard"]):
            add(archive, index, feed=feed)
        archive.rename_feed("gate", "door")
        assert (names(archive), names(archive, ["gate"])) == (["1", "0"], [])
        assert archive.still("0").caption.feed == "door"


def test_a_time_is_found_although_the_clock_has_jumped():
    with closing(Archive(None, 0)) as archive:
        for index, time in enumerate([100, 200, 5, 6, 300]):
            add(archive, index, time)
        found = [archive.number_at(["door"], None, x) for x in (1, 5.5, 150, 250, 999)]
        assert found == [0, 3, 1, 2, 5]
        assert [archive.count_after(["door"], None, x) for x in ("1", "4", "gone")] == [3, 0, 5]


def test_an_event_that_sound_holds_up_shows_the_picture_in_which_it_began():
    # Each label is still answered when the next is shown, as a window of sound lags.
    shown, answered = "aabbbbcccccaaa", "aaaabbbbcaccca"
    detector, zone, starts = EventDetector("abc"), ZoneConfig(watch="scene"), []
    with closing(Archive(None, 0)) as archive:
        output = Onsets(History(archive))
        for index, (seen, label) in enumerate(zip(shown, answered, strict=True)):
            logits = np.float32([9 * (x == label) for x in "abc"])
            result = Result("abc", logits, logits, {"fused": np.float32([index])}, {})
            events, whole = detector.update(result, index / 4), (0, 0, 1, 1)
            answer = Answer(zone, "abc", "abc", (), (1,), result, events, crop=whole, hears=True)
            moment = Moment(index / 4, np.full((8, 8, 3), ord(seen), np.uint8), np.zeros(8))
            output.observe(observation := Observation("door", "", moment, [answer], 16_000))
            starts += [observation.timestamp for x in events if x.event == "start"]
        events = archive.events(["door"], None, 9)[::-1]
        stills = [archive.still(x.caption.id) for x in events]
    pictures = [chr(Image.open(io.BytesIO(x.picture)).getpixel((0, 0))[0]) for x in stills]
    assert [x.label for x in events] == pictures == list("abc")
    assert [x.features["fused"].item() for x in stills] == [0, 4, 10]
    assert [x.caption.time for x in events] == starts


def test_old_clips_go_before_their_events_and_a_busy_cameras_first(tmp_path):
    with closing(Archive(path := tmp_path / "history.sqlite", 2e6)) as archive:
        for index in range(100):
            add(archive, index, feed="door" if index else "yard")
            archive.keep_clip([str(index)], bytes([index]) * 190_000)
            assert path.stat().st_size < 2.05e6
        events = archive.events(["door", "yard"], None, 1000)
        assert len(events) > 70
        assert [x.caption.id for x in events if x.has_clip] == ["99", "98", "97", "96", "0"]
        assert (archive.clip("99"), archive.clip("95")) == (bytes([99]) * 190_000, None)
        archive.keep_clip(["95"], bytes(1_100_000))
        assert (archive.clip("95"), "raise history_mb" in archive.trouble) == (None, True)
        assert archive.events(["door", "yard"], None, 1000) == events


def test_a_clip_goes_with_the_last_of_its_events(tmp_path):
    with closing(Archive(path := tmp_path / "history.sqlite", 1e7)) as archive:
        add(archive, "whole")
        add(archive, "part", feed="door/step")
        archive.keep_clip(["gone", "whole", "part"], video := b"v" * 1_000_000)
        archive.keep_clip(["gone too"], video)
        assert 1e6 < path.stat().st_size < 1.2e6
        archive.drop_feed("door")
        assert (archive.clip("whole"), archive.clip("part")) == (None, video)
        archive.drop_feed("door/step")
        assert path.stat().st_size < 1e5


def test_the_sizes_and_lists_stay_true_through_any_changes():
    rng, feeds = random.Random(0), ["a", "b", "c"]
    with closing(Archive(None, 0)) as archive:
        rows = archive._database.execute
        for index in range(400):
            add(archive, index, rng.random(), rng.choice(feeds), 200_000, rng.random() < 0.1)
            archive.keep_clip([str(index), str(index - 1)][: 1 + index % 2], bytes(500_000))
            if rng.random() < 0.05:
                archive.rename_feed(*rng.sample(feeds, 2))
            if rng.random() < 0.01:
                archive.drop_feed(rng.choice(feeds))
            for kind in ("stills", "clips"):
                true = dict(rows(f"SELECT feed, sum(size) FROM {kind} GROUP BY feed"))
                told = rows("SELECT feed, size FROM sizes WHERE kind = ? AND size", [kind])
                assert dict(told) == true
            query = "SELECT id FROM events JOIN stills ON still = id WHERE stills.feed != 'c'"
            listed = rows(f"{query} ORDER BY number DESC")
            assert names(archive, ["a", "b"]) == [x for (x,) in listed]


def write_first_format(path, count):
    """The first event is the yard's only one, and has a label of its own."""
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(f"PRAGMA auto_vacuum = FULL; {UPGRADES[0]} PRAGMA user_version = 1")
        for index in range(count):
            feed, label = ("door", "ab"[index % 2]) if index else ("yard", "rare")
            caption = msgspec.json.encode(Caption(str(index), feed, index, [], None, 1, False))
            still = str(index), feed, index, caption
            database.execute("INSERT INTO stills VALUES (?, ?, ?, 1000, 0, ?)", still)
            database.execute("INSERT INTO events VALUES (NULL, ?, ?, 1, 2, 0)", (still[0], label))
    return path


@pytest.mark.parametrize("is_damaged", [False, True])
def test_a_history_of_the_first_format_is_brought_up_to_date(tmp_path, is_damaged):
    path = write_first_format(tmp_path / "history.sqlite", 20)
    if is_damaged:
        with closing(sqlite3.connect(path)) as database:
            query = "SELECT rootpage FROM sqlite_master WHERE name = 'shares'"
            [page], whole = database.execute(query).fetchone(), path.read_bytes()
        path.write_bytes(whole[: (page - 1) * PAGE] + bytes(PAGE) + whole[page * PAGE :])
    with closing(Archive(path, 1e6)) as archive:
        archive.keep_clip(["0"], b"video")
        assert ("damaged" in archive.trouble) == is_damaged
    with closing(Archive(path, 1e6)) as archive:
        assert names(archive, ["door", "yard"]) == list(map(str, range(20)))[::-1]
        assert (archive.clip("0"), archive.number_at(["door"], "a", 7)) == (b"video", 7)
        assert archive._database.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)


@pytest.mark.parametrize("count", [3000, pytest.param(100_000, marks=pytest.mark.full)])
def test_opening_listing_and_pruning_take_no_more_work_in_a_long_history(
    tmp_path, monkeypatch, count
):
    def steps_with(count):
        """Count the steps of SQLite's virtual machine, which do not depend on the load."""
        Archive(path := write_first_format(tmp_path / f"{count}.sqlite", count), 1e9).close()
        steps, feeds = [], ["door", "yard"]

        def counted(*arguments, connect=sqlite3.connect, **options):
            database = connect(*arguments, **options)
            database.set_progress_handler(lambda: steps.append(1), 1)
            return database

        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counted)
            archive = Archive(path, 1000 * count)
        with closing(archive):
            add(archive, "new")
            archive.keep_clip(["new"], bytes(20_000))
            archive.end_event("new", "a", 1, 1)
            assert (archive.caption("1"), archive.labels(feeds)) == (None, ["a", "b", "rare"])
            assert [len(archive.events(feeds, x, 24)) for x in (None, "rare")] == [24, 1]
            assert len(archive.events(["yard"], None, 24) + archive.events(feeds, "c", 24)) == 1
            assert archive.number_at(feeds, None, 100.5) == 101
            assert archive.count_after(feeds, None, str(count - 5)) == 5
            assert archive.clip("new")
        return len(steps)

    assert steps_with(count) < 1.05 * steps_with(300)
