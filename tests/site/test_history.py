"""What is kept of events, through clocks that are wrong and disks that are damaged."""

import io
from contextlib import closing

import numpy as np
from PIL import Image

from pgc_runtime.config.schema import ZoneConfig
from pgc_runtime.inference.result import Result
from pgc_runtime.media import Moment
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.history import History
from pgc_runtime.outputs.onsets import Onsets
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.pipeline.observation import Answer, Observation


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
