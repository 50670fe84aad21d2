"""Write the demo video and its labels: make_video.py VIDEO.

Each second shows and speaks one digit. After a clean start, fog and rain set in.
"""

import sys
from pathlib import Path

import av
import lettering
import numpy as np
import speech

from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.sensors.sound import SAMPLE_RATE

SECONDS, CLEAN_SECONDS, SECONDS_PER_SEVERITY = 240, 40, 4
SIZE, FRAME_RATE = 128, 2
WORST_SEVERITY = 4


def main(path: Path) -> None:
    rng = np.random.default_rng(1)
    digits = rng.integers(10, size=SECONDS)
    with av.open(str(path), "w", options={"movflags": "faststart"}) as file:
        video = file.add_stream("libx264", FRAME_RATE, {"crf": "24"}, width=SIZE, height=SIZE)
        audio = file.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=24_000)
        for second, digit in enumerate(digits):
            picture = lettering.photograph(lettering.typeset(digit, rng), rng, SIZE)
            word = speech.espeak(speech.WORDS[digit], rng)[: SAMPLE_RATE - 3200]
            sound = np.pad(0.3 * word / np.abs(word).max(), (1600, SAMPLE_RATE - 1600 - len(word)))
            if second >= CLEAN_SECONDS:
                severity = min(1 + (second - CLEAN_SECONDS) // SECONDS_PER_SEVERITY, WORST_SEVERITY)
                weather = Corruption("fog", "rain", severity)
                picture, sound = weather.of_picture(picture, rng), weather.of_sound(sound, rng)
            for _ in range(FRAME_RATE):
                file.mux(video.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))
            frame = av.AudioFrame.from_ndarray(sound[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, second * SAMPLE_RATE
            file.mux(audio.encode(frame))
        file.mux(video.encode(None) + audio.encode(None))
    rows = ("".join(map(str, row)) for row in digits.reshape(-1, 40))
    path.with_suffix(".txt").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
