"""From a checkpoint and unlabelled recordings to an adapted checkpoint."""

import logging
import math
from pathlib import Path

import numpy as np
import torch

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_export.adaptation.fast import FastAdaPgc
from pgc_export.backbones.cav_mae import open_checkpoint, preprocessing
from pgc_export.registry import recognise
from pgc_export.runs import LossLog, check_output, torch_device
from pgc_export.sampling import sample_moments
from pgc_models.adapgc_gradient import Parts
from pgc_models.checkpoint import write_checkpoint
from pgc_runtime.media import Moment
from pgc_runtime.progress import progress
from pgc_runtime.sensors.picture import Picture
from pgc_runtime.sensors.sound import Floats

log = logging.getLogger(__name__)

BATCH = 16
MOST_FRAMES = 4096


def adapt(
    data: Path,
    checkpoint: str,
    output: Path,
    parts: Parts,
    steps: int | None = None,
    seed: int = 0,
    device: str = "cpu",
    view_norms: str | None = None,
) -> None:
    """Take `steps` batches, by default one pass. They are shuffled, as the method assumes."""
    if not (parts.fusion or parts.rectification):
        raise InputError("with both losses switched off nothing would be learned; keep one")
    check_output(output, checkpoint)
    if recognise(checkpoint) not in ("cav-mae", None):
        raise InputError(
            f"{checkpoint} is no CAV-MAE, which AdaPGC needs; export it, and let pgc run adapt it"
        )
    place = torch_device(device)
    stored = open_checkpoint(checkpoint, view_norms)
    if stored.is_multi_label:
        raise InputError(
            f"{checkpoint} is multi-label, and AdaPGC needs one label a clip; use vggsound"
        )
    filterbank, pixels = preprocessing(stored.model.size)

    def prepared(moment: Moment) -> tuple[Floats, Picture] | None:
        if moment.audio is None or moment.image is None:
            return None
        return filterbank(moment.audio), pixels.crop(moment.image)

    with replacing(output) as draft:  # entered first, so that a bad path costs no work
        most = min(BATCH * steps, MOST_FRAMES) if steps else MOST_FRAMES
        frames = sample_moments(data, filterbank.samples, most, prepared, seed)
        if len(frames) < BATCH:
            raise InputError(
                f"{data} gives {len(frames)} frames with both sound and picture, and one batch "
                f"takes {BATCH}; record more"
            )
        steps = steps or len(frames) // BATCH
        log.info(f"Adapting on {len(frames)} frames, in {steps} steps")
        rng, passes = np.random.default_rng(seed), math.ceil(steps / (len(frames) // BATCH))
        order = [rng.permutation(len(frames))[len(frames) % BATCH :] for _ in range(passes)]
        method, losses = FastAdaPgc(stored.model.to(place), parts), LossLog(steps)
        for step, batch in enumerate(
            progress(np.reshape(order, (-1, BATCH))[:steps], "Adapting"), 1
        ):
            fbank, squares = (np.array(x) for x in zip(*(frames[i] for i in batch), strict=True))
            inputs = (torch.from_numpy(x).to(place) for x in (fbank, pixels(squares)))
            losses.add(step, method.adapt(*inputs))
        write_checkpoint(draft, method.averaged, stored.labels)
