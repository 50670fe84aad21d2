"""From a folder of clips to a checkpoint, and its results on the recordings that were held out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_export.backbones import fingerprint
from pgc_export.backbones.cav_mae import open_checkpoint
from pgc_export.runs import LossLog, check_output, torch_device
from pgc_export.training.examples import Examples, split
from pgc_export.training.head import features_of, fit_head
from pgc_export.training.network import Schedule, fit_network
from pgc_export.training.resume import Progress
from pgc_models.adapgc_gradient import VIEWS
from pgc_models.cav_mae import PATCH, CavMae
from pgc_models.checkpoint import write_checkpoint
from pgc_models.resize import SIZES, audio_rows, resized
from pgc_runtime.evaluation.labelled import read_class_folders

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    start: str | None
    fine_tune: bool
    size: str | None
    audio_seconds: float | None
    image_size: int | None
    view_norms: str | None
    validation: float
    steps: int | None
    learning_rate: float | None
    seed: int
    device: str
    bfloat16: bool
    half: bool


def train(data: Path, output: Path, settings: Settings) -> list[list[str]]:
    """Return a table of each class's accuracy, which is empty if nothing was held out."""
    check_output(output, settings.start)
    clips = read_class_folders(data)
    labels = list(dict.fromkeys(clip.label for clip in clips))
    if len(labels) < 2:
        raise InputError(f"{data} has one class; add a subfolder of clips for at least one more")
    kept, held = split(clips, settings.validation, settings.seed)
    torch.manual_seed(settings.seed)
    model, knows_labels = _starting_model(settings, labels)
    files = [(x, x.stat().st_size, x.stat().st_mtime) for clip in clips for x in clip.paths]
    saved = Progress(output, (settings, files, fingerprint(model.state_dict())))
    model.to(torch_device(settings.device))
    with replacing(output) as draft:  # entered first, so that a bad path costs no training
        examples = Examples(kept, labels, model.size)
        checks = Examples(held, labels, model.size) if held else None
        log.info(
            f"{len(labels)} classes; {len(kept)} recordings to train on and {len(held)} held out"
        )
        if settings.start and not (settings.fine_tune and knows_labels):
            features = features_of(model, examples, saved, "training features")
            LossLog(1).add(1, {"head": fit_head(model, features, examples.pairs[:, 0])})
        if settings.fine_tune or not settings.start:
            schedule = Schedule(
                not settings.start, settings.steps, settings.learning_rate, settings.bfloat16
            )
            fit_network(model, examples, schedule, saved)
        table = []
        if checks:
            logits = model.head(
                features_of(model, checks, saved, "held-out features").to(settings.device)
            )
            table = _results(labels, logits.argmax(dim=2).cpu(), checks.pairs[:, 0])
        write_checkpoint(draft, model, labels, torch.float16 if settings.half else torch.float32)
    saved.discard()
    return table


def _starting_model(settings: Settings, labels: list[str]) -> tuple[CavMae, bool]:
    """Return the network, and whether its head is already for these labels."""
    if settings.start and settings.size:
        raise InputError(
            "--size is for a new network; shrink this one with --audio-seconds and --image-size"
        )
    if settings.image_size and settings.image_size % PATCH:
        raise InputError(f"--image-size is {settings.image_size}; give a multiple of {PATCH}")
    stored = (
        open_checkpoint(settings.start, settings.view_norms, any_head=True)
        if settings.start
        else None
    )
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


def _results(labels: Sequence[str], answers: Tensor, targets: Tensor) -> list[list[str]]:
    """Tabulate (n, views) answers against (n,) targets."""
    hits = (answers == targets[:, None]).float()
    groups = [(label, hits[targets == index]) for index, label in enumerate(labels)]
    rows = [
        [name, str(len(part)), *(f"{share:.0%}" for share in part.mean(dim=0))]
        for name, part in [*groups, ("all classes", hits)]
    ]
    return [["held out", "frames", *VIEWS], *rows]
