"""The clips of events: cut from real packets, and read back."""

import base64
import io
import json
import random
import re
from contextlib import closing
from functools import cache

import av
import numpy as np
import pytest
from PIL import Image

from clips import write_clip
from pgc_runtime.capture import packets as buffering
from pgc_runtime.capture.packets import PacketBuffer
from pgc_runtime.media.timeline import Timeline, open_container
from pgc_runtime.outputs.archive import Archive
from servers import RtspServer, Serve, receiving, wait_for

RATE = 10
ENCODERS = {
    "h264": ("libx264", "x264-params", "bframes=3:b-adapt=0:threads=1"),
    "open groups": ("libx264", "x264-params", "bframes=3:b-adapt=0:open-gop=1:threads=1"),
    "hevc": ("libx265", "x265-params", "bframes=3:b-adapt=0:log-level=none:pools=none"),
}


def numbered(number, width=96):
    """Draw a frame's number as 12 bars."""
    bits = (number >> np.arange(12) & 1).astype(np.uint8) * 255
    return np.broadcast_to(bits.repeat(width // 12)[None, :, None], (64, width, 3))


def number_of(picture):
    bars = picture[32, :, 1].reshape(12, -1).mean(axis=1) > 128
    return int(bars @ 2 ** np.arange(12))


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    """Return a film whose frames show their numbers."""
    folder = tmp_path_factory.mktemp("counting")

    @cache
    def make(kind="h264", suffix="ts", seconds=20, keys=2, width=96, sound=None, more=""):
        codec, option, values = ENCODERS[kind]
        return write_clip(
            folder / f"{len(list(folder.iterdir()))}.{suffix}",
            [(x / RATE, numbered(x, width)) for x in range(seconds * RATE)],
            [(0, 0.3 * np.sin(np.arange(16_000 * seconds) / 5))] * bool(sound),
            video_codec=codec,
            audio_codec=sound,
            pixel_format="yuv420p",
            video_options={option: f"{values}:keyint={keys * RATE}:scenecut=0{more}"},
            frame_rate=RATE,
            options={"max_interleave_delta": "0"},
        )

    return make


def feed(buffer, path, start=0.0, until=1e9, skip=0, turns=0):
    """Give it a file's packets as one connection would, a picture each tenth of a second."""
    with open_container(path) as container:
        timeline, count = Timeline(container), 0
        keep = buffer.begin(timeline.streams, turns)
        for packet in timeline.packets():
            count += packet.stream.type == "video"
            if keep and count > skip and (now := start + (count - 1) / RATE) <= until:
                keep(packet, now)
    return buffer


def played(clip):
    """Check what phones need of a file, and return its frames' numbers and times."""
    assert re.findall(b"ftyp|moov|mdat", clip)[:3] == [b"ftyp", b"moov", b"mdat"]
    with av.open(io.BytesIO(clip)) as file:
        assert file.streams.video[0].codec_context.codec_tag in ("avc1", "hvc1")
        packets = list(file.demux(video=0))
        frames = [frame for packet in packets for frame in packet.decode()]
    assert packets[0].is_keyframe
    assert (frames[0].time, len(frames)) == (0, len(packets) - 1)
    assert not any(x.is_corrupt for x in frames)
    return [number_of(x.to_ndarray(format="rgb24")) for x in frames], [x.time for x in frames]


@pytest.mark.parametrize("suffix", ["ts", "mp4", "mkv"])
@pytest.mark.parametrize("kind", ENCODERS)
def test_a_clip_runs_from_the_key_frame_before_its_start(counting, kind, suffix):
    buffer = feed(PacketBuffer(6), counting(kind, suffix), until=16, skip=3)
    numbers, times = played(buffer.clip(12))
    assert numbers[:65] == list(range(80, 145))
    assert abs(numbers[-1] - 150) <= 4
    assert times == pytest.approx([(x - 80) / RATE for x in numbers])


def test_a_long_key_frame_interval_gives_a_longer_clip(counting):
    buffer = feed(PacketBuffer(4), counting(seconds=40, keys=30), until=28)
    assert played(buffer.clip(25))[0][:265] == list(range(265))


def test_the_buffer_is_bounded_in_time_and_in_bytes(counting, monkeypatch):
    film, endless = counting(seconds=40), counting(seconds=40, keys=30)
    whole = feed(PacketBuffer(60), film).size
    assert whole / 5 < (buffer := feed(PacketBuffer(4), film)).size < whole / 3
    assert buffer.clip(20) is None
    with monkeypatch.context() as patch:
        patch.setattr(buffering, "LONGEST_KEY_INTERVAL", 10)
        assert feed(PacketBuffer(4), endless, until=28).size == 0
    monkeypatch.setattr(buffering, "BYTES_A_SECOND", 2000)
    assert (buffer := feed(PacketBuffer(4), film)).size <= 2000 * 9
    assert played(buffer.clip(39))[0][-1] == 399
    assert feed(PacketBuffer(4), endless, until=28).clip(27) is None
    assert played(feed(PacketBuffer(4), endless, until=33).clip(31))[0][0] == 300


def test_each_side_of_a_reconnection_has_its_own_clip(counting):
    buffer = feed(PacketBuffer(10), counting(), until=7.95)
    assert buffer.clip(14) is None  # as for a sound, while the camera is down
    feed(buffer, counting("hevc", "mp4"), start=9, until=14)
    assert played(buffer.clip(7))[0] == list(range(20, 80))
    assert played(buffer.clip(10))[0][:45] == list(range(45))


@pytest.mark.parametrize("kind", ["h264", "hevc"])
def test_a_clip_plays_through_a_jump_of_the_timestamps_and_not_a_change_of_size(
    counting, tmp_path, kind
):
    parts = [counting(kind, seconds=4)] * 2 + [counting(kind, seconds=4, width=192)]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(x.read_bytes() for x in parts))
    buffer = feed(PacketBuffer(20), joined)
    numbers, times = played(buffer.clip(5))
    assert numbers == list(range(40)) * 2
    assert times == pytest.approx(np.arange(80) / RATE)
    clip = buffer.clip(9)
    assert played(clip)[0] == list(range(40))
    with av.open(io.BytesIO(clip)) as file:
        assert file.streams.video[0].codec_context.width == 192


@pytest.mark.parametrize(
    ("kind", "change", "parts"), [("h264", ":sps-id=1", 2), ("hevc", ":cbqpoffs=3", 1)]
)
def test_a_clip_ends_at_new_parameters_only_if_its_file_cannot_hold_them(
    counting, tmp_path, kind, change, parts
):
    films = counting(kind, seconds=4), counting(kind, seconds=4, more=change)
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(x.read_bytes() for x in films))
    assert played(feed(PacketBuffer(20), joined).clip(3))[0] == list(range(40)) * parts


def test_any_timestamps_give_a_file_with_every_picture(counting):
    rng = random.Random(0)
    for _ in range(10):
        buffer = PacketBuffer(60)
        with open_container(counting(seconds=4)) as container:
            keep = buffer.begin({"video": container.streams.video[0]})
            for index, packet in enumerate(x for x in container.demux() if x.size):
                packet.pts = index and rng.choice([0, 9000 * index, rng.randrange(400_000)])
                packet.dts = None
                keep(packet, 0.0)
        with av.open(io.BytesIO(buffer.clip(0))) as file:
            assert len({x.pts for x in file.demux() if x.size}) == 40


@pytest.mark.parametrize(
    ("suffix", "sound", "is_kept"),
    [("ts", "aac", True), ("mp4", "aac", True), ("mkv", "pcm_s16le", False)],
)
def test_aac_sound_is_kept_and_other_sound_is_left_out(counting, suffix, sound, is_kept):
    clip = feed(PacketBuffer(4), counting(suffix=suffix, seconds=8, sound=sound)).clip(5)
    assert played(clip)[0][0] == 20
    with av.open(io.BytesIO(clip)) as file:
        assert bool(file.streams.audio) == is_kept
        if is_kept:
            frames = list(file.decode(audio=0))
            assert (frames[0].time, frames[-1].time) == pytest.approx((0, 5), abs=0.5)
            assert np.hstack([x.to_ndarray() for x in frames]).std() == pytest.approx(0.21, 0.1)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_clip_is_turned_as_the_cameras_pictures_are(counting, turns):
    clip = feed(PacketBuffer(4), counting(seconds=4), turns=turns).clip(1)
    with av.open(io.BytesIO(clip)) as file:
        picture = list(Timeline(file))[5].picture()
    assert number_of(np.rot90(picture, turns)) == 5


def test_a_camera_whose_packets_no_phone_plays_keeps_none(tmp_path):
    pictures = [(x / RATE, numbered(x)) for x in range(20)]
    film = write_clip(tmp_path / "a.mkv", pictures, video_codec="mjpeg", pixel_format="yuvj420p")
    assert ((buffer := feed(PacketBuffer(4), film)).size, buffer.clip(1)) == (0, None)


# Plays a file to its end, and returns its first and last pictures and its length.
PLAY = """async encoded => {
    const video = Object.assign(document.createElement("video"), {muted: true});
    const canvas = new OffscreenCanvas(96, 128).getContext("2d");
    const next = name => new Promise((resolve, reject) => {
        video.addEventListener(name, resolve);
        video.onerror = () => reject(new Error(video.error.message));
    });
    const pixels = () => {
        canvas.drawImage(video, 0, 0);
        return [...canvas.getImageData(0, 0, 96, 128).data];
    };
    video.src = `data:video/mp4;base64,${encoded}`;
    document.body.append(video);
    await new Promise(resolve => video.requestVideoFrameCallback(resolve));
    const first = pixels();
    video.playbackRate = 4;
    await Promise.all([video.play(), next("ended")]);
    return [first, pixels(), video.duration];
}"""


@pytest.mark.parametrize("kind", ["h264", pytest.param("hevc", marks=pytest.mark.full)])
def test_an_rtsp_cameras_event_is_posted_and_its_clip_shows_what_led_to_it(
    colours, site_file, tmp_path, page, kind
):
    def picture(number):  # it turns from green to red, every six seconds
        colour = (255, 0, 0) if number % 60 >= 40 else (0, 255, 0)
        return np.vstack([numbered(number), np.full((64, 96, 3), colour, np.uint8)])

    def red_starts():
        """Return those that came once the camera had been open for half a clip."""
        posts = [json.loads(x.body) for x in requests]
        late = [x for x in posts if x["time"] > posts[0]["time"] + 2]
        return [x for x in late if (x["event"], x["label"]) == ("start", "red")]

    codec, option, values = ENCODERS[kind]
    film = write_clip(
        tmp_path / "film.mp4",
        [(x / RATE, picture(x)) for x in range(600)],
        video_codec=codec,
        pixel_format="yuv420p",
        video_options={option: f"{values}:keyint=7:scenecut=0"},
        frame_rate=RATE,
    )
    with RtspServer(tmp_path, film) as server, receiving(tmp_path) as (url, requests):
        settings = 'preview = 0\nmethod = "source"\nclip_seconds = 4\nhold = 0\nwebhook_pause = 0\n'
        camera = f'webhook = "${{HOOK}}"\n[cameras.door]\nsource = "{server.url}"'
        with Serve(site_file(settings + camera, colours), environment={"HOOK": url}) as run:
            event = wait_for(red_starts, 60)[0]
            with closing(Archive(tmp_path / "site-state/history.sqlite", 1e8)) as archive:
                clip = wait_for(lambda: archive.clip(event["event_id"]))
            assert run.end() == 0
    assert not re.search("front-door|sesame|hunter2", repr([run.notes, run.lines, event]))
    start = number_of(np.asarray(Image.open(io.BytesIO(base64.b64decode(event["snapshot"])))))
    numbers, _ = played(clip)
    assert start % 60 >= 40
    assert numbers[0] <= start - 10
    assert numbers[0] < start - start % 60 + 40  # while it was still green
    assert numbers[: start + 1 - numbers[0]] == list(range(numbers[0], start + 1))
    if kind == "h264":  # Chromium has no software decoder for H.265
        *ends, seconds = page.evaluate(PLAY, base64.b64encode(clip).decode())
        shown = [number_of(np.reshape(x, (128, 96, 4))) for x in ends]
        assert shown == [numbers[0], numbers[-1]]
        assert seconds == pytest.approx((numbers[-1] + 1 - numbers[0]) / RATE, abs=0.35)
