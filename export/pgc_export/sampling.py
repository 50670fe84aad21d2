"""Draw a bounded number of moments evenly from any amount of recordings."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from pgc_runtime.media import Moment, find_media, read_clip
from pgc_runtime.media.labelled import paired
from pgc_runtime.progress import progress
from pgc_runtime.sensors.sound import SAMPLE_RATE

Kept = TypeVar("Kept")


def sample_moments(
    path: Path,
    window: int | None,
    most: int,
    prepare: Callable[[Moment], Kept | None],
    seed: int = 0,
    sample_rate: int = SAMPLE_RATE,
) -> list[Kept]:
    """Return what `prepare` makes of up to `most` moments, shuffled; it answers None to pass."""
    rng = random.Random(seed)
    clips = paired(find_media(path))
    rng.shuffle(clips)
    kept: list[Kept] = []
    seen = useful_clips = 0
    for clip in progress(clips, "Reading clips"):
        before = seen
        for item in filter(None, map(prepare, read_clip(clip, window, sample_rate=sample_rate))):
            seen += 1
            if len(kept) < most:
                kept.append(item)
            elif (place := rng.randrange(seen)) < most:
                kept[place] = item
        useful_clips += seen > before
        if useful_clips == most:
            break
    rng.shuffle(kept)
    return kept
