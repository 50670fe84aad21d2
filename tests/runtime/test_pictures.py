"""Photos, animations and video frames come out upright, in the right colours, and small.

The files in pictures/ show `SCENE` as a grid of six tiles, stored on its side, or one HLG green.
libheif and libavif wrote them, as Pillow cannot.
"""

import json
import os
import resource
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageOps

from clips import demo_moments, run_lines, write_clip
from pgc_core import InputError
from pgc_runtime import Classifier
from pgc_runtime.config.region import Region
from pgc_runtime.media import Fit, read_moments, tracks
from pgc_runtime.media.colour import HLG, PQ
from pgc_runtime.media.fitting import WHOLE
from pgc_runtime.media.frames import upright
from pgc_runtime.sensors.picture import Pixels
from servers import PGC

FILES = Path(__file__).with_name("pictures")
SCENE = np.zeros((128, 192, 3), np.uint8)
SCENE[:64, :64], SCENE[64:, 128:] = (200, 40, 40), (40, 40, 200)
GREEN = (30, 200, 60)
CROPPING = Pixels((32, 32), (36, 36), True, [0] * 3, [1] * 3)
SQUEEZING = Pixels((32, 32), (32, 32), False, [0] * 3, [1] * 3)
OBLONG = Pixels((20, 30), (24, 34), True, [0] * 3, [1] * 3)


def picture_of(path, fit=WHOLE):
    [moment] = read_moments(path, None, fit=fit)
    return moment.image


def error(found, wanted):
    assert found.shape == np.shape(wanted)
    return np.abs(found.astype(int) - wanted).mean()


def landscape(width, height):
    coarse = np.random.default_rng(0).integers(256, size=(9, 16, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height))


@pytest.mark.parametrize("name", ["grid.heic", "grid.avif"])
@pytest.mark.parametrize("saved_as", ["IMG.HEIC", "IMG.jpg", "IMG.mov", "IMG"])
def test_a_grid_of_tiles_is_whole_and_upright(tmp_path, name, saved_as):
    (tmp_path / saved_as).write_bytes((FILES / name).read_bytes())
    assert error(picture_of(tmp_path / saved_as), SCENE) < 3


@pytest.mark.parametrize("name", ["grid.heic", "grid.avif"])
@pytest.mark.parametrize("kept", [0.3, 0.9])
def test_part_of_a_grid_is_refused(tmp_path, name, kept):
    data = (FILES / name).read_bytes()
    (tmp_path / name).write_bytes(data[: int(kept * len(data))])
    with pytest.raises(InputError, match="cannot read"):
        picture_of(tmp_path / name)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
@pytest.mark.parametrize("tag", range(1, 9))
def test_every_exif_orientation(tmp_path, suffix, tag):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[0x0112] = tag
    landscape(403, 301).save(path, exif=exif, speed=10)
    with Image.open(path) as image:
        wanted = np.asarray(ImageOps.exif_transpose(image))
    np.testing.assert_array_equal(picture_of(path), wanted)
    small = picture_of(path, Fit(OBLONG, Region(10, 40, 260, 200)))
    assert error(OBLONG.crop(small), OBLONG.crop(wanted[40:240, 10:270])) < 1


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_every_display_matrix(tmp_path, degrees, mirrored):
    stored = np.rot90(SCENE[:, ::-1] if mirrored else SCENE, -degrees // 90)
    path = write_clip(
        tmp_path / "a.mov",
        [(0, stored)],
        video_codec="png",
        pixel_format="rgb24",
        prepare=lambda file: file.streams[0].set_display_rotation(degrees, hflip=mirrored),
    )
    np.testing.assert_array_equal(picture_of(path), SCENE)
    assert error(picture_of(path, Fit(SQUEEZING)), SQUEEZING.crop(SCENE)) < 1


def tagged(planes, matrix, transfer=2, primaries=2, full_range=True):
    """Return one colour as a frame, from its three components in 8-bit levels."""
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, level in zip(frame.planes, planes, strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(4 * level), np.uint16))
    frame.colorspace, frame.color_trc, frame.color_primaries = matrix, transfer, primaries
    frame.color_range = 2 if full_range else 1
    return frame


@pytest.mark.parametrize(
    ("transfer", "coded", "shown"),  # coded by FFmpeg's zscale, with white at 203 nits
    [
        (HLG, (561, 388, 438), GREEN),
        (HLG, (456, 512, 512), (128, 128, 128)),
        (PQ, (481, 445, 475), GREEN),
        (PQ, (429, 512, 512), (128, 128, 128)),
        (PQ, (940, 512, 512), (255, 255, 255)),
        (14, (647, 359, 411), GREEN),
    ],
)
def test_hdr_and_wide_colours_are_brought_to_ordinary_ones(transfer, coded, shown):
    frame = tagged(np.divide(coded, 4), 9, transfer, 9, full_range=False)
    for fit in (Fit(), Fit(OBLONG)):
        np.testing.assert_allclose(upright(frame, None, fit)[4, 4], shown, atol=6)


def test_an_hdr_photo():
    np.testing.assert_allclose(picture_of(FILES / "hlg.avif")[9, 9], GREEN, atol=10)


@pytest.mark.parametrize("full_range", [True, False])
def test_ycgco(full_range):
    luma, green, orange = 122.5, 77.5, -15
    planes = (luma, 128 + green, 128 + orange)
    if not full_range:
        planes = (16 + luma * 219 / 255, 128 + green * 224 / 255, 128 + orange * 224 / 255)
    frame = tagged(planes, 8, full_range=full_range)
    for fit in (WHOLE, Fit(CROPPING)):
        np.testing.assert_allclose(upright(frame, None, fit)[9, 9], GREEN, atol=2)


@pytest.mark.parametrize("matrix", range(18))
def test_grey_is_grey_whatever_the_matrix(matrix):
    np.testing.assert_allclose(upright(tagged((128, 128, 128), matrix), None), 128, atol=2)


@pytest.mark.parametrize("suffix", ["webp", "png", "gif", "avif"])
def test_an_animation_gives_a_result_for_each_hop(tmp_path, suffix):
    first, *rest = (Image.new("RGB", (64, 64), (60 * x,) * 3) for x in range(4))
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[1000, 2000, 200, 1800])
    found = [(x.time, round(x.image.mean() / 60)) for x in read_moments(path, None)]
    assert found == [(0.5, 0), (1.5, 1), (2.5, 1), (3.5, 3), (4.5, 3)]


@pytest.mark.parametrize("form", ["MPO", "TIFF"])
def test_a_photo_with_further_pictures_gives_its_first(tmp_path, form):
    extra = [Image.new("RGB", (192, 128))]
    Image.fromarray(SCENE).save(tmp_path / "a.jpg", form, save_all=True, append_images=extra)
    assert error(picture_of(tmp_path / "a.jpg"), SCENE) < 3


def test_jpeg_pictures_in_a_row_are_a_video(tmp_path):
    pictures = [(x / 25, SCENE) for x in range(75)]
    path = write_clip(tmp_path / "a.mjpeg", pictures, video_codec="mjpeg", pixel_format="yuvj420p")
    assert len(list(read_moments(path, None))) == 3


@pytest.mark.parametrize("pixels", [CROPPING, SQUEEZING, OBLONG])
@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L", "I;16", "1"])
@pytest.mark.parametrize("size", [(641, 479), (300, 700), (50, 40), (20, 30)])
def test_reading_small_shows_the_model_the_same(tmp_path, pixels, mode, size):
    image = landscape(*size)
    (image.convert("L") if mode == "I;16" else image).convert(mode).save(tmp_path / "a.png")
    whole, small = (picture_of(tmp_path / "a.png", fit) for fit in (Fit(), Fit(pixels)))
    assert error(pixels.crop(small), pixels.crop(whole)) < (2 if mode == "1" else 1)
    assert min(small.shape[:2]) <= 36


@pytest.mark.parametrize("resample", ["bicubic", "bilinear", "lanczos", "hamming"])
@pytest.mark.parametrize("form", ["yuv420p", "yuvj420p", "yuv422p", "nv12", "rgb24"])
@pytest.mark.parametrize(("matrix", "levels"), [(1, 1), (1, 2), (6, 1), (2, 0)])
def test_a_frame_shrunk_from_its_planes_shows_the_model_the_same(resample, form, matrix, levels):
    pixels = Pixels((128, 128), (144, 144), True, [0] * 3, [1] * 3, resample)
    muted = np.asarray(landscape(640, 360)) // 2 + 64  # so that no matrix clips it
    frame = av.VideoFrame.from_ndarray(muted, format="rgb24").reformat(format=form)
    if form != "rgb24":
        frame.colorspace, frame.color_range = matrix, 2 if "j" in form else levels
    small = upright(frame, None, Fit(pixels))
    # Straight to RGB at full size, the scaler's quickest code is over a level too dark.
    whole = upright(frame.reformat(format="rgb24" if form == "rgb24" else "yuv444p"), None)
    assert small.shape == (144, 256, 3)
    assert error(pixels.crop(small), pixels.crop(whole)) < 1


@pytest.mark.parametrize("keys", ["keyint=20", "keyint=20:open-gop=1", "keyint=20:intra-refresh=1"])
def test_decoders_that_take_turns_give_the_pictures_of_one(tmp_path, monkeypatch, caplog, keys):
    ground = np.asarray(landscape(700, 64))
    pictures = [(index / 25, ground[:, index : index + 96]) for index in range(600)]
    options = {"x264-params": keys}
    path = write_clip(
        tmp_path / "a.mp4",
        pictures,
        video_codec="libx264",
        pixel_format="yuv420p",
        video_options=options,
    )
    found = []
    for cores in (1, 3):
        monkeypatch.setattr(tracks, "reader_count", lambda cores=cores: cores)
        found.append([x.image for x in read_moments(path, None, 0.11, fit=Fit(CROPPING))])
    np.testing.assert_array_equal(*found)
    assert len(found[0]) == 218
    assert not caplog.messages


def test_a_region_in_pixels_is_of_the_original_picture(demo_bundle, tmp_path):
    scene = Image.new("RGB", (3000, 2000), "grey")
    moment, digit = demo_moments()[3]
    scene.paste(Image.fromarray(moment.image).resize((800, 600)), (2000, 1200))
    scene.save(tmp_path / "a.jpg")
    [line] = run_lines(demo_bundle, tmp_path / "a.jpg", "--region", "2000,1200,800,600")
    with Classifier(demo_bundle, region=(2000, 1200, 800, 600)) as classifier:
        whole = classifier.step(Image.open(tmp_path / "a.jpg"))
    assert (line["label"], line["score"]) == (digit, pytest.approx(whole.score, abs=0.01))


def test_108_megapixels_within_a_gigabyte(demo_bundle, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (12_000, 9000), GREEN).save(tmp_path / "a.jpg", exif=exif)
    assert picture_of(tmp_path / "a.jpg").shape == (6000, 4500, 3)
    ended = subprocess.run(
        [PGC, "run", demo_bundle, tmp_path / "a.jpg", "--format", "jsonl", "--threads", "1"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
    )
    assert json.loads(ended.stdout)["views"] == ["video"]
