"""Write the class folders that the demo model is trained on: make_clips.py RAW FOLDER.

RAW holds fsdd.npz and mnist.npz. Their `test` rows are left out.
"""

import sys
from pathlib import Path

import av
import lettering
import numpy as np
import speech
from PIL import Image

from pgc_runtime.sensors.sound import SAMPLE_RATE

SOUNDS_PER_DIGIT, PICTURES_PER_DIGIT = 3000, 8000
WINDOW = 15_600
PIPER_VOICES = ("en_US-ljspeech-medium", "en_US-john-medium")


def write_wav(path: Path, sound: np.ndarray, floats: bool) -> None:
    """Both depths are used, as rounding to 16 bits fills the bands that are otherwise empty."""
    with av.open(str(path), "w") as file:
        stream = file.add_stream("pcm_f32le" if floats else "pcm_s16le", SAMPLE_RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(sound[None], format="flt", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        file.mux(stream.encode(frame) + stream.encode(None))


def main(raw: Path, output: Path) -> None:
    rng = np.random.default_rng(0)
    fsdd, mnist = dict(np.load(raw / "fsdd.npz")), dict(np.load(raw / "mnist.npz"))
    recordings = np.split(fsdd["samples"] / 32768, fsdd["offsets"][1:-1])
    for digit in range(10):
        folder = output / str(digit)
        folder.mkdir(parents=True)
        rows = np.flatnonzero((fsdd["digit"] == digit) & ~fsdd["test"])
        speakers = [
            [speech.resample(recordings[row], 8000) for row in rows],
            [speech.espeak(speech.WORDS[digit], rng) for _ in range(120)],
            [
                speech.piper(speech.WORDS[digit], rng, voice)
                for voice in PIPER_VOICES
                for _ in range(25)
            ],
        ]
        for index in range(SOUNDS_PER_DIGIT):
            words = speakers[rng.choice(3, p=[0.58, 0.22, 0.2])]
            sound = speech.record(words[rng.integers(len(words))], rng, WINDOW)
            write_wav(folder / f"sound{index}.wav", sound, floats=rng.random() < 0.5)
        written = mnist["images"][(mnist["digit"] == digit) & ~mnist["test"]]
        for index in range(PICTURES_PER_DIGIT):
            if rng.random() < 0.6:
                mask = lettering.handwritten(rng.choice(written), rng)
            else:
                mask = lettering.typeset(digit, rng)
            picture = lettering.photograph(mask, rng, plain=rng.random() < 0.25)
            Image.fromarray(picture).save(folder / f"picture{index}.png", compress_level=0)
        print(f"wrote {folder}", file=sys.stderr)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
