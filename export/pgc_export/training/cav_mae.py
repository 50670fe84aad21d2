"""Train a CAV-MAE on both sensors: its head, its whole network, or a new one."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_export.backbones import fingerprint
from pgc_export.backbones.cav_mae import open_checkpoint, preprocessing
from pgc_export.registry import WEIGHTS_SUFFIXES, recognise
from pgc_export.runs import LossLog, check_memory, torch_device
from pgc_export.stopping import Stop
from pgc_export.training.examples import Examples, split
from pgc_export.training.head import features_of, fit_head
from pgc_export.training.network import fit_network
from pgc_export.training.recordings import Recording, count_frames
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings, Table
from pgc_models.adapgc_gradient import VIEWS
from pgc_models.cav_mae import PATCH, CavMae
from pgc_models.checkpoint import write_checkpoint
from pgc_models.preprocess import MEL_BINS
from pgc_models.resize import SIZES, audio_rows, resized
from pgc_runtime.sensors.sound import SAMPLE_RATE

log = logging.getLogger(__name__)


def is_cav_mae(start: str) -> bool:
    """Its reader is also the one to explain a file of weights that nobody recognises."""
    kind, path = recognise(start), Path(start)
    is_weights = path.is_file() or (path.suffix in WEIGHTS_SUFFIXES and not path.exists())
    return kind == "cav-mae" or (kind is None and is_weights)


def train_cav_mae(
    recordings: Sequence[Recording], labels: list[str], output: Path, settings: Settings, stop: Stop
) -> Table:
    settings.refuse("an encoder of one sensor", "layer")
    [start] = settings.starts or [""]
    kept, held = split([x.clip for x in recordings], settings.validation, settings.seed)
    model, knows_labels = starting_model(start, settings, labels)
    size, files = model.size, [x.key for x in recordings]
    hop = settings.hop or max(preprocessing(size)[0].samples / SAMPLE_RATE, 1)
    frame_bytes = 2 * size.audio_rows * MEL_BINS + 3 * size.image_size**2
    check_memory(count_frames(recordings, hop), 2 * frame_bytes)  # a list, and then one array
    job = settings, files, fingerprint(model.state_dict())
    model.to(torch_device(settings.device))
    # The draft comes first, so that a bad path costs no training.
    with Progress(output, job, stop) as saved, replacing(output) as draft:
        examples = Examples(kept, labels, size, hop, settings.region)
        checks = Examples(held, labels, size, hop, settings.region) if held else None
        log.info(
            f"{len(labels)} classes; {len(kept)} recordings to train on and {len(held)} held out"
        )
        if start and not (settings.fine_tune and knows_labels):
            features = features_of(model, examples, saved, "training features")
            LossLog(1).add(1, {"head": fit_head(model, features, examples.pairs[:, 0])})
        if settings.fine_tune or not start:
            fit_network(model, examples, settings, saved)
        table = []
        if checks:
            logits = model.head(
                features_of(model, checks, saved, "held-out features").to(settings.device)
            )
            table = _results(labels, logits.argmax(dim=2).cpu(), checks.pairs[:, 0])
        write_checkpoint(draft, model, labels, torch.float16 if settings.half else torch.float32)
    return table


def starting_model(start: str, settings: Settings, labels: list[str]) -> tuple[CavMae, bool]:
    """Return the network, and whether its head is already for these labels."""
    if start and settings.size:
        raise InputError(
            "--size is for a new network; shrink this one with --audio-seconds and --image-size"
        )
    if settings.image_size and settings.image_size % PATCH:
        raise InputError(f"--image-size is {settings.image_size}; give a multiple of {PATCH}")
    stored = open_checkpoint(start, settings.view_norms, any_head=True) if start else None
    size = stored.model.size if stored else SIZES[settings.size or "tiny"]
    rows = audio_rows(settings.audio_seconds) if settings.audio_seconds else size.audio_rows
    size = replace(
        size,
        classes=len(labels),
        audio_rows=rows,
        image_size=settings.image_size or size.image_size,
    )
    if stored is None:
        return CavMae(size, settings.view_norms == "separate"), False
    return resized(stored.model, size), stored.labels == labels


def _results(labels: Sequence[str], answers: Tensor, targets: Tensor) -> Table:
    """Tabulate (n, views) answers against (n,) targets."""
    hits = (answers == targets[:, None]).float()
    groups = [(label, hits[targets == index]) for index, label in enumerate(labels)]
    rows = [
        [name, str(len(part)), *(f"{share:.0%}" for share in part.mean(dim=0))]
        for name, part in [*groups, ("all classes", hits)]
    ]
    return [["held out", "frames", *VIEWS], *rows]
