"""Pictures, sounds and real media files for the tests."""

import json
from fractions import Fraction
from functools import cache

import av
import numpy as np
from click.testing import CliRunner
from PIL import Image, ImageDraw, ImageFont

from pgc_models import demo
from pgc_runtime.cli.main import main
from pgc_runtime.media import read_moments


@cache
def demo_moments():
    """The demo video as (moment, digit) pairs. Its first 40 seconds are clean."""
    return list(zip(read_moments(demo.VIDEO, 15_600), demo.video_labels(), strict=True))


def lettered(digit, rng, shape=(96, 128)):
    """Draw a digit in Pillow's own font, dark on light or light on dark."""
    paper, ink = rng.permutation([rng.integers(60), rng.integers(190, 256)]).tolist()
    image = Image.new("L", shape[::-1], paper)
    font = ImageFont.load_default(shape[0] * rng.uniform(0.7, 1.0))
    centre = np.array(shape[::-1]) / 2 + rng.uniform(-0.05, 0.05, 2) * shape[0]
    ImageDraw.Draw(image).text(centre.tolist(), str(digit), ink, font, anchor="mm")
    return np.array(image.convert("RGB"))


def chirps(rate, seconds=1.0):
    """The same sound at any rate of 16 kHz or more: many glides, all below 7 kHz."""
    time = np.arange(round(rate * seconds)) / rate
    rng = np.random.default_rng(0)
    starts, glides = rng.uniform(200, 6700, 150), rng.uniform(-100, 100, 150) / seconds
    sound = sum(
        np.sin(2 * np.pi * (f + g * time) * time + f) for f, g in zip(starts, glides, strict=True)
    )
    return (0.015 * sound).astype(np.float32)


def write_clip(
    path,
    pictures=(),
    sounds=(),
    rate=16_000,
    layout="mono",
    video_codec="ffv1",
    audio_codec="pcm_s16le",
    rotation=None,
    pixel_format="bgr0",
    options=None,
    video_options=None,
    audio_options=None,
    frame_rate=None,
    prepare=lambda file: None,
):
    """Write (time, picture) pairs and (time, (channels, samples)) pairs, timed in seconds."""
    with av.open(str(path), "w", options=options or {}) as file:
        if pictures:
            video = file.add_stream(video_codec, frame_rate or 25, video_options)
            video.codec_context.height, video.codec_context.width = pictures[0][1].shape[:2]
            video.codec_context.pix_fmt = pixel_format
            video.codec_context.time_base = video.time_base = Fraction(1, frame_rate or 1000)
            if rotation is not None:
                video.set_display_rotation(rotation)
        if sounds:
            audio = file.add_stream(audio_codec, rate, audio_options, layout=layout)
        prepare(file)
        file.start_encoding()
        for time, picture in pictures:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
            frame.pts, frame.time_base = round(1000 * time), Fraction(1, 1000)
            file.mux(video.encode(frame))
        if pictures:
            file.mux(video.encode(None))
        for time, sound in sounds:
            channels = np.atleast_2d(sound).astype(np.float32)
            for start in range(0, channels.shape[1], 1024):
                interleaved = channels[:, start : start + 1024].T.reshape(1, -1).copy()
                frame = av.AudioFrame.from_ndarray(interleaved, format="flt", layout=layout)
                frame.sample_rate, frame.time_base = rate, Fraction(1, rate)
                frame.pts = round(time * rate) + start
                file.mux(audio.encode(frame))
        if sounds:
            file.mux(audio.encode(None))
    return path


def edit_manifest(bundle, change):
    fields = json.loads((bundle / "manifest.json").read_text())
    change(fields)
    (bundle / "manifest.json").write_text(json.dumps(fields))


def invoke(command, *arguments):
    """Run a command in this process; a traceback fails the test."""
    return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


def run_lines(*arguments):
    """Return the results of `pgc run`."""
    result = invoke(main, "run", *arguments, "--format", "jsonl")
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def error_line(result):
    """Return the one line that a failed command ended with."""
    assert result.exit_code != 0
    errors = [line for line in result.stderr.splitlines() if line.startswith("Error")]
    assert errors == result.stderr.splitlines()[-1:]
    return errors[0]
