"""Recordings with broken clocks, damage and bad tracks give what the clean recording does.

Second n of a recording shows grey level 8 n and sounds a tone of 300 + 100 n Hz.
"""

import io
import itertools
import random
import subprocess

import av
import numpy as np
import pytest

from clips import write_clip
from pgc_core import InputError
from pgc_runtime.config.region import Region
from pgc_runtime.media import Fit, read_moments
from pgc_runtime.media.timeline import Heard, Seen, Timeline
from servers import program

WINDOW = 8000
ALL = list(range(20))
H264 = {"g": "10", "bf": "2", "x264-params": "b-adapt=0:scenecut=0"}


def record(path, seconds=ALL, start=0, size=(64, 64), rate=16_000, layout="mono", **options):
    grain = np.random.default_rng(0).integers(4, size=(10, *size, 1), dtype=np.uint8)
    pictures = [
        (start + index + tenth / 10, np.full((*size, 3), 8 * second, np.uint8) + grain[tenth])
        for index, second in enumerate(seconds)
        for tenth in range(10)
    ]
    tones = [np.sin(2 * np.pi * (300 + 100 * x) * np.arange(rate) / rate) / 2 for x in seconds]
    sound = np.tile(np.concatenate(tones), (av.AudioLayout(layout).nb_channels, 1))
    settings = {"video_codec": "libx264", "audio_codec": "aac", "video_options": H264} | options
    return write_clip(
        path,
        pictures if settings["video_codec"] else [],
        [(start, sound)] if settings["audio_codec"] else [],
        rate,
        layout,
        pixel_format="yuv420p",
        frame_rate=10,
        **settings,
    )


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return record(tmp_path_factory.mktemp("clean") / "clean.mp4")


def restamped(source, path, shift, kinds=("video", "audio"), options=None):
    """Copy the packets, each later by `shift(kind, seconds)`, or left out if that is None."""
    with av.open(source) as old, av.open(path, "w", options=options or {}) as new:
        streams = {x.index: new.add_stream_from_template(x) for x in old.streams if x.type in kinds}
        for packet in old.demux():
            if packet.size and packet.stream_index in streams:
                seconds = shift(packet.stream.type, float(packet.pts * packet.time_base))
                if seconds is not None:
                    packet.pts += round(seconds / packet.time_base)
                    packet.dts += round(seconds / packet.time_base)
                    packet.stream = streams[packet.stream_index]
                    new.mux(packet)
    return path


def joined(path, *parts):
    path.write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def content(moments):
    """Return the second that was seen, and the one that was heard, by the time of the result."""
    seen, heard = {}, {}
    for x in moments:
        if x.image is not None:
            seen[int(x.time)] = round((np.median(x.image) - 1) / 8)
        if x.audio is not None:
            pitch = np.abs(np.fft.rfft(x.audio, 16_000)).argmax()
            heard[int(x.time)] = round((pitch - 300) / 100)
    return seen, heard


def read(path):
    return content(read_moments(path, WINDOW))


def at_their_times(seconds=ALL):
    return {x: x for x in seconds}


WHOLE = at_their_times(), at_their_times()


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.flv", "a.avi", "a.mpg"])
def test_a_clean_recording_has_nothing_to_report(tmp_path, caplog, name):
    old = {"video_codec": "mpeg2video", "audio_codec": "mp2", "video_options": {"bf": "2"}}
    assert read(record(tmp_path / name, **(old if name[2:] in ("avi", "mpg") else {}))) == WHOLE
    assert not caplog.messages


@pytest.mark.parametrize(
    "starts",
    [(0, 0), (500, 3), (0, 8), (0, 13), (0, 4000), (0, 60_000), (0, 0, 0, 0, 0), (9, 99, 1, 50)],
)
def test_parts_on_any_clocks_follow_each_other(tmp_path, caplog, starts):
    length = 20 // len(starts)
    parts = [
        record(tmp_path / f"{index}.ts", ALL[index * length :][:length], start)
        for index, start in enumerate(starts)
    ]
    assert read(joined(tmp_path / "all.ts", *parts)) == WHOLE
    assert "timestamps jump" in caplog.text


def test_joined_parts_may_number_their_tracks_differently(tmp_path):
    parts = [
        record(tmp_path / f"{x}.ts", ALL[x : x + 10], options={"mpegts_start_pid": str(256 + x)})
        for x in (0, 10)
    ]
    assert read(joined(tmp_path / "all.ts", *parts)) == WHOLE


@pytest.mark.parametrize("mute", [0, 5, 15])
def test_a_joined_part_may_have_no_sound(tmp_path, mute):
    parts = [
        record(tmp_path / f"{x}.ts", ALL[x : x + 5], audio_codec=None if x == mute else "aac")
        for x in range(0, 20, 5)
    ]
    heard = at_their_times(ALL[:mute] + ALL[mute + 5 :])
    assert read(joined(tmp_path / "all.ts", *parts)) == (at_their_times(), heard)


def test_a_region_in_pixels_follows_a_picture_that_changes_size(tmp_path):
    picture = np.zeros((128, 128, 3), np.uint8)
    picture[64:, 64:] = 200
    parts = [
        write_clip(
            tmp_path / f"{step}.ts",
            [(x / 25, picture[::step, ::step]) for x in range(50)],
            video_codec="libx264",
            pixel_format="yuv420p",
        )
        for step in (1, 2)
    ]
    fit = Fit(region=Region(64, 64, 64, 64))
    found = read_moments(joined(tmp_path / "all.ts", *parts), None, fit=fit)
    assert [(len(x.image), x.image.mean() > 190) for x in found] == [(64, 1)] * 2 + [(32, 1)] * 2


def test_chained_ogg_files(tmp_path):
    codecs = {"video_codec": None, "audio_codec": "libopus"}
    parts = [record(tmp_path / f"{x}.ogg", ALL[x : x + 10], **codecs) for x in (0, 10)]
    assert read(joined(tmp_path / "all.ogg", *parts))[1] == at_their_times()


def test_many_joins_do_not_drift(tmp_path):
    part = record(tmp_path / "part.ts", [3, 4])
    wanted = dict(enumerate([3, 4] * 40))
    assert read(joined(tmp_path / "all.ts", *[part] * 40)) == (wanted, wanted)


SHIFTS = {
    "both jump": lambda kind, time: 3600 * (time >= 10),
    "both jump a little": lambda kind, time: 5 * (time >= 10),
    "sound jumps": lambda kind, time: 1000 * (kind == "audio" and time >= 10),
    "sound jumps a little": lambda kind, time: 3 * (kind == "audio" and time >= 10),
    "pictures jump": lambda kind, time: 1000 * (kind == "video" and time >= 10),
    "each jumps its own way": lambda kind, time: (900 if kind == "video" else 70) * (time >= 10),
    "each jumps in turn": lambda kind, time: 500 * (time >= (6 if kind == "video" else 13)),
    "sound is on another clock": lambda kind, time: 1000 * (kind == "audio"),
    "pictures are on another clock": lambda kind, time: 15 * (kind == "video"),
}


@pytest.mark.parametrize("name", ["a.ts", "a.mkv", "a.mp4"])
@pytest.mark.parametrize("shift", SHIFTS.values(), ids=SHIFTS)
def test_a_jump_of_either_track_is_undone(clean, tmp_path, name, shift):
    assert read(restamped(clean, tmp_path / name, shift)) == WHOLE


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
@pytest.mark.parametrize("kind", ["video", "audio"])
def test_a_jump_of_the_only_track_is_undone(clean, tmp_path, name, kind):
    path = restamped(clean, tmp_path / name, SHIFTS["both jump"], [kind])
    assert read(path)[kind == "audio"] == at_their_times()


@pytest.mark.parametrize("name", ["a.ts", "a.mp4"])
@pytest.mark.parametrize("b_frames", [1, 2, 3, 7])
def test_a_jump_among_frames_that_are_out_of_order(tmp_path, name, b_frames):
    options = {"audio_codec": None, "video_options": H264 | {"bf": str(b_frames)}}
    clean = record(tmp_path / "clean.mp4", ALL[:5], **options)
    for first in range(20, 30):  # each packet from one key frame to the next
        shifts = itertools.chain([0] * first, itertools.repeat(777))
        path = restamped(clean, tmp_path / name, lambda *_, shifts=shifts: next(shifts))
        found = [round((np.median(x.image) - 1) / 8) for x in read_moments(path, None, 0.1)]
        assert found == sorted(ALL[:5] * 10), first


def test_joined_parts_of_few_pictures_keep_their_length(tmp_path):
    pictures = [(x / 2, np.full((64, 64, 3), 8 * (x // 2) + 1, np.uint8)) for x in range(10)]
    part = write_clip(tmp_path / "a.ts", pictures, video_codec="libx264", pixel_format="yuv420p")
    assert read(joined(tmp_path / "all.ts", *[part] * 6))[0] == dict(enumerate(ALL[:5] * 6))


def test_what_follows_zeroed_pages_of_ogg_keeps_its_time(tmp_path):
    path = record(tmp_path / "a.ogg", video_codec=None, audio_codec="libopus")
    data, size = path.read_bytes(), path.stat().st_size // 5
    path.write_bytes(data[:size] + bytes(size) + data[2 * size :])
    assert at_their_times(ALL[11:]).items() <= read(path)[1].items()


def test_a_clock_that_wraps(clean, tmp_path):
    assert read(restamped(clean, tmp_path / "a.ts", lambda *_: 2**33 / 90_000 - 9)) == WHOLE


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_a_screen_recording_rests_on_its_picture(clean, tmp_path, caplog, name):
    path = restamped(clean, tmp_path / name, lambda _, time: 30 * (time >= 10), ["video"])
    assert list(read(path)[0].values()) == [*range(10), *[9] * 30, *range(10, 20)]
    assert not caplog.messages


def test_sound_that_drops_out_or_starts_late_keeps_its_place(clean, tmp_path, caplog):
    def shift(kind, time):
        return None if kind == "audio" and (time < 12 or 15 <= time < 17) else 0

    seen, heard = read(restamped(clean, tmp_path / "a.ts", shift))
    assert (seen, heard) == (at_their_times(), at_their_times([12, 13, 14, 17, 18, 19]))
    assert "2.0 s of the sound are missing" in caplog.text


def test_time_that_a_link_lost_has_no_results(clean, tmp_path):
    path = restamped(clean, tmp_path / "a.ts", lambda _, time: None if 5 <= time < 7.85 else 0)
    assert read(path) == (at_their_times([*range(5), *range(8, 20)]),) * 2


@pytest.mark.parametrize(
    ("name", "video", "audio"),
    [
        ("ts", "libx264", "aac"),
        ("aac", None, "aac"),
        ("mp3", None, "libmp3lame"),
        ("h264", "libx264", None),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_joined_files_may_change_size_rate_and_layout(tmp_path, name, video, audio, order):
    forms = [{}, {"size": (48, 80), "rate": 48_000, "layout": "stereo"}][::order]
    parts = [
        record(
            tmp_path / f"{x}.{name}", ALL[x : x + 10], video_codec=video, audio_codec=audio, **form
        )
        for x, form in zip((0, 10), forms, strict=True)
    ]
    found = read(joined(tmp_path / f"all.{name}", *parts))
    assert found == (at_their_times(ALL if video else []), at_their_times(ALL if audio else []))


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.h264", "libx264", H264), ("a.hevc", "libx265", {"x265-params": "log-level=none"})],
)
def test_a_bare_stream_is_timed_by_its_frame_rate(tmp_path, name, codec, options):
    path = record(tmp_path / name, video_codec=codec, audio_codec=None, video_options=options)
    assert read(path) == (at_their_times(), {})
    assert [round(x.time * 10) for x in Timeline(av.open(path))] == list(range(200))


@pytest.mark.parametrize("kind", ["video", "audio"])
@pytest.mark.parametrize("packets", [1, 30])
def test_reading_goes_on_past_damaged_packets(clean, tmp_path, caplog, kind, packets):
    data = bytearray(clean.read_bytes())
    with av.open(clean) as file:
        later = [x for x in file.demux(**{kind: 0}) if x.size and x.pts * x.time_base >= 5]
        for x in later[:packets]:
            data[x.pos : x.pos + x.size] = random.Random(0).randbytes(x.size)
    (tmp_path / "a.mp4").write_bytes(data)
    seen, heard = read(tmp_path / "a.mp4")
    hurt, whole = (seen, heard) if kind == "video" else (heard, seen)
    assert whole == at_their_times()
    assert at_their_times([*range(5), *range(8, 20)]).items() <= hurt.items()
    assert packets == 1 or 6 not in hurt
    assert "is damaged" in caplog.text


@pytest.mark.parametrize("name", ["a.ts", "a.mkv"])
@pytest.mark.parametrize("share", [0.1, 0.6])
def test_what_follows_a_zeroed_block_keeps_its_time(tmp_path, caplog, name, share):
    clusters = {"cluster_time_limit": "500"} if name == "a.mkv" else {}
    options = {"max_interleave_delta": "0"} | clusters
    path = record(tmp_path / name, rate=48_000, layout="stereo", options=options)
    data = bytearray(path.read_bytes())
    first, length = len(data) // 5, int(share * len(data))
    data[first : first + length] = bytes(length)
    path.write_bytes(data)
    for found in read(path):
        assert {0, 1, 18, 19} <= found.keys()
        assert 16 - 20 * share <= len(found) <= 21 - 20 * share
        assert sum(time != second for time, second in found.items()) <= 1  # at the edge
    assert "are missing" in caplog.text


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe"])
def test_a_fragmented_recording_gives_what_it_has_wherever_it_was_cut(clean, tmp_path, flags):
    path = restamped(clean, tmp_path / "a.mp4", lambda *_: 0, options={"movflags": flags})
    data = path.read_bytes()
    fragment = [x for x in range(len(data)) if data.startswith(b"moof", x)][10] - 4
    for cut in [*range(fragment, fragment + 420, 21), fragment + 2000]:
        path.write_bytes(data[:cut])
        for found in read(path):
            assert at_their_times(range(10)).items() <= found.items()


def test_a_copy_that_is_cut_short_gives_what_it_has_and_then_an_error(clean, tmp_path):
    path = restamped(clean, tmp_path / "a.mp4", lambda *_: 0, options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    found = []
    with pytest.raises(InputError, match="cut short after 1"):
        found.extend(read_moments(path, WINDOW))
    assert at_their_times(range(10)).items() <= content(found)[0].items()


@pytest.mark.parametrize("suffix", ["flv", "mp4", "wav"])
def test_a_second_recording_that_cannot_be_read_is_not_dropped_in_silence(clean, tmp_path, suffix):
    part, found = tmp_path / f"part.{suffix}", []
    convert = [program("ffmpeg"), "-v", "error", "-t", "3", "-i", clean, "-ar", "22050", part]
    subprocess.run(convert, check=True)
    (joined := tmp_path / f"joined.{suffix}").write_bytes(2 * part.read_bytes())
    with pytest.raises(InputError, match="another recording follows its first 3"):
        found.extend(read_moments(joined, WINDOW))
    assert len(found) == len(list(read_moments(part, WINDOW))) == 3


@pytest.mark.parametrize(("codec", "hurt"), [(b"A_AAC", 1), (b"V_MPEG4/ISO/AVC", 0)])
def test_a_track_with_no_decoder_fails_alone(clean, tmp_path, caplog, codec, hurt):
    path = restamped(clean, tmp_path / "a.mkv", lambda *_: 0)
    path.write_bytes(path.read_bytes().replace(codec, codec[:2] + b"X" * len(codec[2:])))
    found = read(path)
    assert (found[hurt], found[1 - hurt]) == ({}, at_their_times())
    assert "no decoder" in caplog.text


@pytest.mark.parametrize("name", ["a.mkv", "a.mp4"])
def test_the_default_sound_track_is_taken(clean, tmp_path, name):
    other = record(tmp_path / "other.mp4", ALL[::-1], video_codec=None)
    with av.open(other) as first, av.open(clean) as second, av.open(tmp_path / name, "w") as new:
        streams = [new.add_stream_from_template(x.streams.audio[0]) for x in (first, second)]
        streams[0].disposition, streams[1].disposition = 0, av.stream.Disposition.default.value
        for file, stream in zip((first, second), streams, strict=True):
            for packet in filter(lambda x: x.size, file.demux(audio=0)):
                packet.stream = stream
                new.mux(packet)
    assert read(tmp_path / name)[1] == at_their_times()


class Pipe:
    def __init__(self, data):
        self.read = io.BytesIO(data).read


@pytest.mark.parametrize("starts", [(0, 0), (700, 5), (0, 4000)])
def test_a_stream_is_repaired_as_it_arrives(tmp_path, starts):
    parts = [record(tmp_path / f"{x}.ts", ALL[x : x + 10], starts[x // 10]) for x in (0, 10)]
    troubles = []
    with av.open(Pipe(joined(tmp_path / "all.ts", *parts).read_bytes()), "r") as stream:
        items = list(Timeline(stream, report=troubles.append))
    seen, heard = ([x for x in items if isinstance(x, kind)] for kind in (Seen, Heard))
    assert len(seen) == 200
    np.testing.assert_allclose(
        [x.time - seen[0].time for x in seen], np.arange(200) / 10, atol=0.25
    )
    assert heard[-1].time - seen[-1].time == pytest.approx(0, abs=0.25)
    assert np.diff([x.time for x in heard]).min() > -0.25
    assert {x.what for x in troubles} == {"jump"}


@pytest.mark.parametrize("kinds", [["audio"], ["video", "audio"]])
def test_sound_that_a_stream_lost_is_counted(clean, tmp_path, kinds):
    path = restamped(clean, tmp_path / "a.ts", lambda _, time: None if 5 <= time < 8 else 0, kinds)
    with av.open(Pipe(path.read_bytes()), "r") as stream:
        heard = [x for x in Timeline(stream) if isinstance(x, Heard)]
    assert sum(x.lost for x in heard) == pytest.approx(3, abs=0.1)
    assert heard[-1].time - heard[0].time == pytest.approx(20, abs=0.2)
