"""One sensor's frames of the recordings, and every layer's features of them."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgc_core import InputError
from pgc_export.backbones.trained import Tower
from pgc_export.runs import check_memory
from pgc_export.training.augment import SHORT_SOUND, vary_waveform
from pgc_export.training.recordings import Recording
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings
from pgc_runtime.inference.result import Box
from pgc_runtime.media import Fit, read_clip
from pgc_runtime.media.ahead import Ahead
from pgc_runtime.progress import progress
from pgc_runtime.sensors.inputs import Input
from pgc_runtime.sensors.picture import Picture, Pixels
from pgc_runtime.sensors.sound import Sound

BATCHES = {"cpu": 4, "cuda": 32}  # more would leave a processor's cache
COPIES = 4  # of the features, while a head is fitted


class Place(NamedTuple):
    recording: int
    time: float = 0.0
    is_varied: bool = False  # a copy that we changed
    box: Box | None = None  # of a crop
    is_background: bool = False  # a crop without what moved, or a window with no class's sound


Source = Generator[tuple[Place, NDArray[Any]], None, None]


@dataclass(frozen=True)
class Frames:
    places: list[Place]
    summaries: dict[int | None, Tensor]  # (n, width) for each block, as `Encoder.layers` gives
    shown: list[NDArray[Any]]  # a picture's bytes or a window of sound; only for fine-tuning


@torch.no_grad()
def read_frames(
    tower: Tower, source: Source, expected: int, settings: Settings, saved: Progress
) -> Frames:
    """Decode on one thread while the encoder runs. Features that `saved` holds are not redone."""
    recipe, device = tower.recipe, torch.device(settings.device)

    def summaries_of(inputs: Tensor) -> dict[int | None, Tensor]:
        with torch.autocast(device.type, torch.bfloat16, enabled=settings.bfloat16):
            return tower.encoder.layers(inputs.to(device), tower.encoder.layer)

    blank = torch.zeros(1, *recipe.shape)
    widths = {block: x.shape[1] for block, x in summaries_of(blank).items()}
    kept = 4 * recipe.samples if isinstance(recipe, Sound) else blank.numel()
    check_memory(expected, 4 * COPIES * sum(widths.values()) + kept * settings.fine_tune)
    done: dict[str, Tensor] = saved.stages.setdefault(f"features {recipe}", {})
    places: list[Place] = []
    keys: list[str] = []
    shown: list[NDArray[Any]] = []
    with closing(Ahead(source, BATCHES[device.type])) as ahead:
        frames = iter(progress(ahead, "Computing features", expected))
        while batch := list(islice(frames, BATCHES[device.type])):
            named = [(sha256(x.tobytes()).hexdigest(), x) for _, x in batch]
            if new := {key: recipe(x) for key, x in named if key not in done}:
                found = summaries_of(torch.from_numpy(np.stack(list(new.values()))))
                rows = torch.cat(list(found.values()), dim=1).float().cpu()
                if not rows.isfinite().all():
                    raise InputError("the encoder gives NaN; check its weights")
                done.update(zip(new, rows, strict=True))
                saved.store_if_due()
            places += [place for place, _ in batch]
            keys += [key for key, _ in named]
            shown += [x for _, x in batch if settings.fine_tune]
    parts = torch.stack([done[key] for key in keys]).split(list(widths.values()), dim=1)
    return Frames(places, dict(zip(widths, parts, strict=True)), shown)


def recorded_frames(
    recipe: Input,
    recordings: Sequence[Recording],
    hop: float,
    settings: Settings,
    crops: Mapping[Place, Picture],
) -> Source:
    """If there are `crops`, they are the frames."""
    if crops and isinstance(recipe, Pixels):
        yield from ((place, recipe.crop(picture)) for place, picture in crops.items())
        return
    for index, recording in enumerate(recordings):
        if isinstance(recipe, Pixels):
            fit = Fit(recipe, settings.region)
            for moment in read_clip(recording.clip.paths, None, hop, fit=fit):
                if moment.image is not None:
                    yield Place(index, moment.time), recipe.crop(moment.image)
        elif isinstance(recipe, Sound):
            rng, window = np.random.default_rng([settings.seed, index]), recipe.samples
            for moment in read_clip(recording.clip.paths, window, hop, recipe.sample_rate, None):
                if (sound := moment.audio) is None:
                    continue
                yield Place(index, moment.time), sound.copy()
                if len(sound) < SHORT_SOUND * window:  # a live window has no padding to go by
                    yield Place(index, moment.time, True), vary_waveform(sound, window, rng)
