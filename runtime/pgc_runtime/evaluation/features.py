"""Extract every clip's features once, a batch at a time, on all cores."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import Engine
from pgc_runtime.evaluation.corruptions import Corruption
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.frame import Encoding, Reading
from pgc_runtime.inference.reuse import Reuse
from pgc_runtime.media import Fit, Moment, read_clip
from pgc_runtime.progress import progress
from pgc_runtime.sensors import inputs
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

    bundle: Bundle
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
        network = self.bundle.manifest.network
        window, fit = network.window_samples, Fit(network.picture) if network.sees else None

        def frames_of(index: int) -> list[Frame] | InputError:
            rng = np.random.default_rng([self.seed, self.asked, index])
            try:
                moments = read_clip(clips[index], window, HOP, network.sample_rate, fit)
                frames = list(self._frames(moments, rng))
                return frames or InputError(f"{clips[index][0]} has nothing that this model takes")
            except InputError as error:
                return error

        # As in a Classifier, since NumPy's threads also decide how its products round.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.workers) as pool:
            for start in range(0, len(clips), BATCH):
                yield from pool.map(frames_of, range(start, min(start + BATCH, len(clips))))

    def _frames(self, moments: Iterable[Moment], rng: np.random.Generator) -> Iterator[Frame]:
        network = self.bundle.manifest.network
        encoder = Encoder(network, self.engine, self.bundle.manifest.exact)
        reuse = Reuse.on(self.bundle, self.engine)
        damage: dict[str, Any] = {
            inputs.PICTURE: self.corruption.of_picture,
            inputs.SOUND: partial(self.corruption.of_sound, sample_rate=network.sample_rate),
        }
        last: dict[str, Reading] = {}
        damaged: dict[str, Any] = {}
        for moment in moments:
            frame = inputs.Frame(moment.image, moment.audio, network.sample_rate)
            clean = {sensor: x.shown for sensor, x in (reuse or encoder).read(frame).items()}
            if not clean:
                continue
            damaged = {  # what is reused keeps its damage
                name: damaged[name]
                if name in last and last[name].values is x
                else damage[name](x, rng)
                for name, x in clean.items()
            }
            features = encoder.encode(damaged)
            if reuse:
                reuse.note(features)
            # Judged before the damage, which is drawn anew where two windows overlap.
            encoding = Encoding(features, {name: Reading(x) for name, x in clean.items()})
            yield Frame(features, encoding.novelty(last, encoder.sources), starts_clip=not last)
            last = encoding.readings
