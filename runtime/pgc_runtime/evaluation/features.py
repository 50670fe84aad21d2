"""Extract every clip's features once, a batch at a time, on all cores."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from pgc_core import InputError
from pgc_runtime.bundle.manifest import FBANK, PIXELS, Manifest
from pgc_runtime.engines import Engine
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.frame import Encoding, Reading
from pgc_runtime.media import Moment, read_clip
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import Floats

BATCH = 256
HOP = 1.0  # seconds, as in pgc run


@dataclass(frozen=True)
class Frame:
    """What `pgc run` would give its calibrator."""

    features: dict[str, Floats]  # (1, width) for each view that the clip has
    novelty: dict[str, float]
    starts_clip: bool


@dataclass
class Extractor:
    """`unreadable` collects the reason for each clip that gave no features."""

    manifest: Manifest
    engine: Engine
    workers: int
    corruption: Corruption
    seed: int
    unreadable: list[str] = field(default_factory=list)
    asked: int = 1  # so that each set of clips gets its own damage

    def __call__(self, clips: Sequence[tuple[Path, ...]], description: str) -> list[list[Frame]]:
        """Return each clip's frames: those that `pgc run` classifies. Unreadable is none."""
        found = []
        for frames in progress(self._in_batches(clips), description, len(clips)):
            if isinstance(frames, InputError):
                self.unreadable.append(str(frames))
            found.append([] if isinstance(frames, InputError) else frames)
        self.asked += 1
        return found

    def _in_batches(self, clips: Sequence[tuple[Path, ...]]) -> Iterator[list[Frame] | InputError]:
        window = self.manifest.network.window_samples

        def frames_of(index: int) -> list[Frame] | InputError:
            rng = np.random.default_rng([self.seed, self.asked, index])
            try:
                return list(self._frames(read_clip(clips[index], window, HOP), rng))
            except InputError as error:
                return error

        with ThreadPoolExecutor(self.workers) as pool:
            for start in range(0, len(clips), BATCH):
                yield from pool.map(frames_of, range(start, min(start + BATCH, len(clips))))

    def _frames(self, moments: Iterable[Moment], rng: np.random.Generator) -> Iterator[Frame]:
        encoder = Encoder(self.manifest.network, self.engine, self.manifest.precision)
        damage: dict[str, Any] = {
            PIXELS: self.corruption.of_picture,
            FBANK: self.corruption.of_sound,
        }
        last: dict[str, Reading] = {}
        for moment in moments:
            clean = encoder.read(moment.image, moment.audio)
            features = encoder.encode({name: damage[name](x, rng) for name, x in clean.items()})
            # Judged before the damage, which is drawn anew where two windows overlap.
            encoding = Encoding(features, {name: Reading(x) for name, x in clean.items()})
            yield Frame(features, encoding.novelty(last, encoder.sources), starts_clip=not last)
            last = encoding.readings
