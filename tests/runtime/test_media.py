import os
import random
import subprocess
import sys
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from clips import chirps, write_clip
from pgc_core import InputError
from pgc_runtime import Classifier, classify_file
from pgc_runtime.media import find_media, read_moments
from pgc_runtime.media.decoder import SparingDecoder
from pgc_runtime.media.timeline import Timeline
from pgc_runtime.sensors.sound import log_mel

WINDOW = 8000
ASYMMETRIC = np.zeros((32, 48, 3), np.uint8)
ASYMMETRIC[:16, :16], ASYMMETRIC[16:, 32:] = (200, 40, 40), (40, 40, 200)


def grey(level):
    return np.full((16, 16, 3), level, np.uint8)


def moments(path, hop=1.0, window=WINDOW):
    return list(read_moments(path, window, hop))


@pytest.mark.parametrize(
    ("name", "codec", "rate", "layout", "channels"),
    [
        ("a.wav", "pcm_s16le", 44_100, "stereo", 2),
        ("a.wav", "pcm_s24le", 48_000, "5.1", 6),
        ("a.wav", "pcm_f32le", 96_000, "7.1", 8),
        ("a.wav", "pcm_u8", 22_050, "mono", 1),
        ("a.flac", "flac", 48_000, "stereo", 2),
        ("a.m4a", "alac", 48_000, "7.1(wide)", 8),
        ("a.m4a", "aac", 44_100, "stereo", 2),
        ("a.mp3", "libmp3lame", 44_100, "stereo", 2),
        ("a.webm", "libopus", 48_000, "stereo", 2),
    ],
)
def test_one_sound_in_any_format(tmp_path, name, codec, rate, layout, channels):
    sound = np.tile(chirps(rate, 3), (channels, 1))
    # With its bit reservoir, the LAME in PyAV 19.2 fails to finish stereo at 44.1 kHz.
    encoder = {"audio_codec": codec, "audio_options": {"reservoir": "0"} if "mp3" in name else {}}
    path = write_clip(tmp_path / name, [], [(0, sound)], rate, layout, **encoder)
    plain = moments(write_clip(tmp_path / "plain.wav", [], [(0, chirps(16_000, 3))]))
    lossy = codec in ("aac", "libmp3lame", "libopus", "pcm_u8")
    for got, wanted in zip(moments(path), plain, strict=True):
        assert (got.time, got.image) == (wanted.time, None)
        error = np.abs(log_mel(got.audio) - log_mel(wanted.audio))[:, 12:120].mean()
        assert error < (0.6 if lossy else 0.02)


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_tags_give_the_upright_picture(tmp_path, degrees):
    stored = np.rot90(ASYMMETRIC, -degrees // 90)
    [moment] = moments(
        write_clip(
            tmp_path / "a.mov",
            [(0, stored)],
            video_codec="png",
            pixel_format="rgb24",
            rotation=degrees,
        )
    )
    np.testing.assert_array_equal(moment.image, ASYMMETRIC)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mp4", "libx265"), ("a.webm", "libvpx-vp9")]
)
def test_compressed_video_keeps_its_colours(tmp_path, name, codec):
    picture = ASYMMETRIC.repeat(4, 0).repeat(4, 1)
    frames = [(i / 25, picture) for i in range(50)]
    path = write_clip(tmp_path / name, frames, video_codec=codec, pixel_format="yuv420p")
    assert [np.abs(x.image.astype(int) - picture).mean() < 3 for x in moments(path)] == [True] * 2


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"g": "40"}),
        ("a.mkv", "libx264", {"x264-params": "keyint=37:open-gop=1:bframes=5:b-adapt=0"}),
        ("a.mp4", "libx264", {"x264-params": "keyint=40:intra-refresh=1"}),
        ("a.ts", "libx264", {"x264-params": "keyint=40:interlaced=1"}),
        ("a.mov", "libx265", {"x265-params": "keyint=37:b-adapt=0:log-level=none"}),
        ("a.webm", "libvpx-vp9", {"g": "40", "cpu-used": "8"}),
        ("a.avi", "mpeg4", {"g": "40", "bf": "2"}),
        ("a.mkv", "ffv1", {"g": "40"}),
    ],
)
def test_skipping_frames_gives_the_pictures_of_decoding_them_all(
    tmp_path, monkeypatch, caplog, name, codec, options
):
    ground = np.random.default_rng(0).integers(256, size=(16, 100, 3), dtype=np.uint8)
    ground = ground.repeat(4, axis=0).repeat(4, axis=1)
    pictures = [(index / 25, ground[:, index : index + 96]) for index in range(300)]
    path = write_clip(
        tmp_path / name, pictures, video_codec=codec, pixel_format="yuv420p", video_options=options
    )
    hops = (0.1, 0.37, 1.0, 2.9, 2.96, 6.4, None)
    spared = [moments(path, hop) for hop in hops]
    assert not caplog.messages
    with av.open(path) as file:
        every = list(Timeline(file))
    monkeypatch.setattr(SparingDecoder, "frames", lambda _: iter(every))
    for hop, found in zip(hops, spared, strict=True):
        np.testing.assert_array_equal(
            [x.image for x in found], [x.image for x in moments(path, hop)]
        )


def test_ffmpegs_own_log_stays_off_whatever_else_was_imported(tmp_path, caplog):
    pictures = [(index / 25, grey(index)) for index in range(50)]
    path = write_clip(tmp_path / "a.mp4", pictures, video_codec="libx264", pixel_format="yuv420p")
    caplog.set_level("DEBUG", "libav")
    av.logging.set_level(av.logging.DEBUG)
    assert len(moments(path)) == 2
    assert not caplog.messages


def test_a_long_hop_decodes_a_small_part_of_the_frames(tmp_path):
    pictures = [(index / 25, grey(index)) for index in range(250)]
    path = write_clip(tmp_path / "a.mkv", pictures, video_options={"g": "25"})
    with av.open(path) as file:
        decoder = SparingDecoder(Timeline(file), lambda start, stop: start <= 8.5 < stop)
        decoded = [round(25 * seen.time) for seen in decoder.frames()]
    assert decoded == [0, *range(200, 213), *range(225, 250)]


@pytest.mark.parametrize("offset", [0, 100])
def test_each_flash_meets_its_beep_at_an_uneven_frame_rate(tmp_path, offset):
    flashes = [1, 4, 5, 8]
    uneven = np.sort(np.r_[np.arange(11), np.random.default_rng(0).uniform(0.01, 3, 40).round(2)])
    pictures = [(offset + t, grey(255 * (int(t) in flashes))) for t in np.unique(uneven)]
    time = np.arange(10 * 44_100) / 44_100
    sound = np.sin(6000 * time) * np.isin(time.astype(int), flashes) / 2
    found = moments(write_clip(tmp_path / "a.mkv", pictures, [(offset, sound)], 44_100))
    assert [moment.time for moment in found] == [second + 0.5 for second in range(10)]
    assert [i for i, moment in enumerate(found) if moment.image.any()] == flashes
    assert [i for i, moment in enumerate(found) if moment.audio.std() > 0.01] == flashes


def test_where_a_track_is_absent_it_is_missing_rather_than_filled(tmp_path):
    pictures = [(i / 5, grey(9)) for i in range(35)]
    sounds = [(2, chirps(16_000, 2)), (6, chirps(16_000, 3))]
    found = moments(write_clip(tmp_path / "a.mkv", pictures, sounds))
    assert [i for i, moment in enumerate(found) if moment.audio is not None] == [2, 3, 6, 7, 8]
    assert [i for i, moment in enumerate(found) if moment.image is not None] == list(range(7))


@pytest.mark.parametrize("seed", range(8))
def test_windows_are_whole_and_centred_as_far_as_the_file_allows(tmp_path, seed):
    rng = np.random.default_rng(seed)
    sound = rng.uniform(-1, 1, rng.integers(60_000, 120_000)).astype(np.float32)
    hop, window = rng.choice([0.1, 0.5, 1, 2.5]), 2 * int(rng.integers(1000, 25_000))
    path = write_clip(tmp_path / "a.wav", [], [(0, sound)], audio_codec="pcm_f32le")
    found = moments(path, hop, window)
    assert len(found) == round(len(sound) / 16_000 / hop)
    for moment in found:
        first = np.clip(round(moment.time * 16_000) - window // 2, 0, len(sound) - window)
        np.testing.assert_array_equal(moment.audio, sound[first : first + window])


def test_a_clip_within_the_window_gives_its_middle_frame_and_all_its_sound(tmp_path):
    pictures = [(i / 10, grey(i)) for i in range(31)]
    path = write_clip(tmp_path / "a.mkv", pictures, [(0, chirps(16_000, 3))])
    [moment] = moments(path, window=160_000)
    assert (moment.image[0, 0, 0], len(moment.audio)) == (15, 48_000)


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = write_clip(tmp_path / "a.wav", [], [(0, np.zeros(16_000 * 300))])
    tracemalloc.start()
    count = sum(1 for _ in read_moments(path, WINDOW, 100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 3
    assert peak < 2e6


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "aac", {}),
        ("a.mp4", "aac", {"movflags": "faststart"}),
        ("a.mkv", "aac", {}),
        ("a.flac", "flac", {}),
        ("a.wav", "pcm_s16le", {}),
        ("a.mp3", "libmp3lame", {}),
    ],
)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_file_is_an_error(tmp_path, name, codec, options, kept):
    sounds = [(0, chirps(16_000, 5))]
    path = write_clip(tmp_path / name, [], sounds, audio_codec=codec, options=options)
    assert len(moments(path)) == 5
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"cannot read .*{name}"):
        moments(path)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_truncated_picture_is_refused(tmp_path, name):
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:1500])
    with pytest.raises(InputError, match="cannot read"):
        moments(tmp_path / name)


def test_pictures_as_cameras_and_editors_save_them(tmp_path):
    colour, plain = Image.fromarray(ASYMMETRIC), Image.fromarray(ASYMMETRIC).convert("L")
    exif = Image.Exif()
    exif[0x0112] = 6
    colour.rotate(90, expand=True).save(tmp_path / "turned é 日本: x.PNG", exif=exif)
    colour.convert("CMYK").save(tmp_path / "cmyk.tif")
    colour.quantize(4).save(tmp_path / "palette.png")
    Image.fromarray(np.asarray(plain).astype(np.uint16) * 257).save(tmp_path / "grey16.png")
    Image.new("RGBA", (48, 32), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    wanted = {"grey16.png": plain.convert("RGB"), "clear.png": np.full((32, 48, 3), 255)}
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(moments(path)[0].image, wanted.get(path.name, colour))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_picture_with_no_fixed_white_is_refused(tmp_path, dtype):
    Image.fromarray(np.ones((8, 8), dtype)).save(tmp_path / "a.tif")
    with pytest.raises(InputError, match="32-bit levels"):
        moments(tmp_path / "a.tif")


def test_a_name_with_a_colon_spaces_and_another_script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_clip(tmp_path / "дверь 12:30.mkv", [(0, ASYMMETRIC)])
    [moment] = moments(Path("дверь 12:30.mkv"))
    np.testing.assert_array_equal(moment.image, ASYMMETRIC)


def test_a_tag_that_is_not_utf8(tmp_path):
    path = write_clip(tmp_path / "a.wav", [], [(0, chirps(16_000))])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert b"caf\xe9" in path.read_bytes()
    assert len(moments(path)) == 1


def test_folders_are_listed_in_natural_order_without_hidden_files(tmp_path):
    for name in ["b/10.png", "b/2.PNG", "a.wav", "notes.txt", "._a.wav", ".cache/c.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = [str(path.relative_to(tmp_path)) for path in find_media(tmp_path)]
    assert found == ["a.wav", "b/2.PNG", "b/10.png"]


@pytest.mark.parametrize("kind", [str, Path])
def test_a_url_is_refused_without_its_password(demo_bundle, kind):
    with Classifier(demo_bundle) as classifier, pytest.raises(InputError, match="URL") as refusal:
        next(classify_file(classifier, kind("rtsp://admin:hunter2@127.0.0.1/door")))
    assert "hunter2" not in str(refusal.value)


def found_under(folder):
    return [str(path.relative_to(folder)) for path in find_media(folder)]


def test_content_decides_where_a_suffix_is_unknown_or_wrong(tmp_path, caplog):
    video = write_clip(tmp_path / "a.mkv", [(0, ASYMMETRIC)]).read_bytes()
    sound = write_clip(tmp_path / "a.wav", [], [(0, chirps(16_000))]).read_bytes()
    Image.fromarray(ASYMMETRIC).save(tmp_path / "a.png")
    picture, folder = (tmp_path / "a.png").read_bytes(), tmp_path / "card"
    media = {
        "a.dav": video,
        "b": video,
        "c.jpg": video,
        "d.rec": sound,
        "e.mp4": picture,
        "f": picture,
    }
    others = {f"{x}.dat": random.Random(x).randbytes(200_000) for x in range(20)}
    others |= {"notes.txt": b"a", "notes.nfo": b"Some words.\n" * 999, "empty": b""}
    folder.mkdir()
    for name, content in (media | others).items():
        (folder / name).write_bytes(content)
    os.mkfifo(folder / "pipe")
    assert found_under(folder) == list(media)
    assert "Passed over 24 files" in caplog.text
    for name in media.keys() - {"d.rec"}:
        np.testing.assert_array_equal(moments(folder / name)[0].image, ASYMMETRIC)
    for name in ("notes.nfo", "pipe"):
        with pytest.raises(InputError, match="it is no "):
            moments(folder / name)


def test_linked_folders_are_read_once(tmp_path):
    for name in ["top/z/a.png", "elsewhere/b.png", "c.png"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    links = {"disk": "../elsewhere", "alias": "z", "z/loop": "..", "up": "..", "self": "self"}
    for name, target in links.items():
        (tmp_path / "top" / name).symlink_to(target)
    assert found_under(tmp_path / "top") == ["disk/b.png", "z/a.png"]


def test_a_folder_that_cannot_be_read_is_counted(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "locked").mkdir(0)
    program = (
        "import os, pathlib; from pgc_runtime.media import find_media\n"
        "if not os.geteuid(): os.seteuid(65534)\n"
        "print(*find_media(pathlib.Path()))"
    )
    tmp_path.chmod(0o755)
    ended = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert ended.stdout == b"a.png\n"
    assert ended.stderr == b"Passed over 1 folder that could not be read: locked\n"


def test_sound_comes_at_the_rate_of_the_model(tmp_path):
    path = write_clip(tmp_path / "a.mkv", [(0, ASYMMETRIC)], [(0, chirps(16_000, 3))])
    found = list(read_moments(path, 48_000, sample_rate=48_000, fit=None))
    assert [x.image for x in found] == [None] * 3
    np.testing.assert_allclose(found[1].audio, chirps(48_000, 3)[48_000:96_000], atol=0.02)
