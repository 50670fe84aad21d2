"""Clips for a CAV-MAE, split by recording, and decoded once into pools of sounds and pictures."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pgc_core import InputError
from pgc_export.backbones.cav_mae import preprocessing
from pgc_export.training.recordings import too_few_recordings
from pgc_models.cav_mae import CavMaeSize
from pgc_runtime.config.region import Region
from pgc_runtime.media import Fit, read_clip
from pgc_runtime.media.files import PICTURE_SUFFIXES, SOUND_SUFFIXES
from pgc_runtime.media.labelled import Clip
from pgc_runtime.progress import progress


def split(clips: Sequence[Clip], share: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Hold out whole recordings: `share` of each class's videos, sound files and pictures."""
    kinds = defaultdict(list)
    for clip in clips:
        suffixes = {path.suffix.lower() for path in clip.paths}
        kinds[clip.label, suffixes <= SOUND_SUFFIXES, suffixes <= PICTURE_SUFFIXES].append(clip)
    rng, held = random.Random(seed), set()
    for group in kinds.values():
        held.update(rng.sample(group, min(math.ceil(share * len(group)), len(group) - 1)))
    if share and (short := {x.label for x in clips} - {x.label for x in held}):
        raise too_few_recordings(min(short))
    return [x for x in clips if x not in held], [x for x in clips if x in held]


@dataclass(frozen=True)
class Pool:
    """One sensor's inputs, ordered by class, and their (n,) class indices."""

    inputs: Tensor
    targets: Tensor

    def draw(self, targets: Tensor) -> Tensor:
        """Pick the index of one input of each given class, at random."""
        first = torch.searchsorted(self.targets, targets)
        count = torch.searchsorted(self.targets, targets, right=True) - first
        return first + torch.randint(2**31, targets.shape) % count


class Examples:
    """Holds (n, rows, 128) filterbanks and (n, size, size, 3) pictures.

    `pairs` is (n, 3): a class, a sound and a picture. What came alone gets a partner of its class.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        labels: Sequence[str],
        size: CavMaeSize,
        hop: float,
        region: Region,
    ) -> None:
        self.filterbank, self.pixels = preprocessing(size)
        indices = {label: index for index, label in enumerate(labels)}
        sounds: list[np.ndarray] = []
        pictures: list[np.ndarray] = []
        pairs = []
        window, fit = self.filterbank.samples, Fit(self.pixels, region)
        for clip in progress(sorted(clips, key=lambda clip: indices[clip.label]), "Reading clips"):
            for moment in read_clip(clip.paths, window, hop, fit=fit):
                pair = [indices[clip.label], -1, -1]
                if moment.audio is not None:
                    pair[1] = len(sounds)
                    sounds.append(self.filterbank(moment.audio).astype(np.float16))
                if moment.image is not None:
                    pair[2] = len(pictures)
                    pictures.append(self.pixels.crop(moment.image).copy())
                pairs.append(pair)
        self.pairs = torch.tensor(pairs)
        self.sounds = self._pool(sounds, 1, labels, "sound")
        self.pictures = self._pool(pictures, 2, labels, "pictures")

    def inputs(self, sounds: Tensor, pictures: Tensor) -> tuple[Tensor, Tensor]:
        """Return the network's inputs for (n,) indices into each pool."""
        squares = self.pictures.inputs[pictures].numpy()
        return self.sounds.inputs[sounds].float(), torch.from_numpy(self.pixels(squares))

    def batches(self, size: int, start: int = 0) -> Iterator[tuple[Tensor, Tensor]]:
        for pairs in self.pairs.split(size)[start:]:
            yield self.inputs(pairs[:, 1], pairs[:, 2])

    def _pool(
        self, inputs: list[np.ndarray], column: int, labels: Sequence[str], what: str
    ) -> Pool:
        present = self.pairs[:, column] >= 0
        targets = self.pairs[present, 0]
        counts = torch.bincount(targets, minlength=len(labels))
        if not counts.all():
            raise InputError(
                f"the class {labels[int(counts.argmin())]!r} lacks {what}; give every "
                "class several videos with sound, or several sound files and several pictures"
            )
        pool = Pool(torch.from_numpy(np.array(inputs)), targets)
        self.pairs[~present, column] = pool.draw(self.pairs[~present, 0])
        return pool
