"""What is kept of events, through clocks that are wrong and disks that are damaged."""

import io
import resource
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Moment
from pgc_runtime.outputs.archive import Archive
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
