"""Write the talk that pgc-train learns as background: make_talk.py talk.ogg.

It is five minutes of words in random order, from eSpeak NG and two public-domain Piper voices.
"""

import sys
from pathlib import Path

import av
import numpy as np
import speech

from pgc_runtime.sensors.sound import SAMPLE_RATE

SECONDS, BIT_RATE = 300, 16_000
VOICES = ["en_US-ljspeech-medium", "en_US-john-medium", None]  # the last is any of eSpeak NG's
TEXT = """
about after again ah all already always and another answer anybody apple are around ask away back
banana because bed before behind better big book both bottle boy breakfast bring brother but buy
call can careful chair change cheese children choose coffee cold come could cup dinner do doctor
door down drive early eat enjoy enough evening every family far father feel find finish floor food
for friday friend from funny garden get girl give go good goodbye great guess half happy have he
hear hello help here hi holiday home hot house how huge hungry hurry I idea in is it job join joke
just keep kitchen know large later laugh leave light like listen little long look love lunch make
maybe me measure minute money more morning mother move much music my near need never new next nice
night no noise now number of off oh on only open orange other our out outside over paper party
people perhaps phone picture place play please put question quick quiet ready really remember right
room round run say school see shall she shop should show shower sing sister sleep slowly so some
soon sorry start stop story street sugar sure table take talk tea tell thank that the there they
thing think this through time to today together tomorrow too town toy try turn under up usually very
visit voice wait walk want warm was watch water we weather well what when where which who why will
window with work would wow wrong yeah year yellow yes yesterday you young your zoo
"""


def phrase(rng: np.random.Generator, voice: str | None) -> np.ndarray:
    text = " ".join(rng.choice(TEXT.split(), rng.integers(1, 6)))
    sound = speech.piper(text, rng, voice) if voice else speech.espeak(text, rng)
    return np.pad(0.7 * sound / np.abs(sound).max(), (0, rng.integers(SAMPLE_RATE // 4)))


def main(path: Path) -> None:
    rng, written = np.random.default_rng(0), 0
    with av.open(str(path), "w") as file:
        audio = file.add_stream("libopus", SAMPLE_RATE, layout="mono", bit_rate=BIT_RATE)
        while written < SECONDS * SAMPLE_RATE:
            sound = phrase(rng, VOICES[rng.integers(len(VOICES))]).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(sound[None], format="flt", layout="mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, written
            file.mux(audio.encode(frame))
            written += len(sound)
        file.mux(audio.encode(None))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
