"""Fit a head on a pretrained encoder for each sensor, to folders' labels or to a teacher's."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from pgc_core import InputError
from pgc_core.atomic import replacing
from pgc_export.backbones import fingerprint
from pgc_export.backbones.trained import Tower, write_trained
from pgc_export.pretrained.encoder import joined
from pgc_export.runs import torch_device
from pgc_export.stopping import Stop
from pgc_export.training.frames import Frames, read_frames, recorded_frames
from pgc_export.training.mixing import Mixer
from pgc_export.training.probe import NEVER_HELD_OUT, Targets, best_gain, choose, dealt, ridge
from pgc_export.training.recordings import (
    NOUNS,
    Recording,
    check_classes,
    count_frames,
    too_few_recordings,
    widened,
)
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings, Table
from pgc_export.training.starts import open_towers, window_of
from pgc_export.training.teacher import Teacher
from pgc_export.training.trial import HEADER, Trial, run_trial
from pgc_export.training.tuning import fine_tune, logits_of
from pgc_runtime.bundle.cache import digest
from pgc_runtime.data.labels import Label
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.sensors.inputs import SOUND
from pgc_runtime.sensors.sound import Sound

log = logging.getLogger(__name__)

MOST_FRAMES = 20_000  # from long recordings, unless --hop is given
USUAL_FOLDS, MOST_FOLDS = 5, 10
STRETCHES = 2  # for each fold, into which the frames of unlabelled recordings are cut
WHAT_TO_RECORD = (
    "The background was all made up, so real noises may raise more false events than these did. "
    "Record 20 minutes or more at the microphone's place, with talk, the television, doors, dishes "
    "and other animals but none of your classes, and train again with --background FOLDER."
)


@dataclass(frozen=True)
class Checked:
    """The (n,) classes that were wanted of held-out frames, and those that were answered."""

    wanted: Tensor
    answered: Tensor
    trial: Trial | None


def train_encoders(
    data: Path,
    recordings: Sequence[Recording],
    truth: Sequence[Label] | Teacher,
    output: Path,
    settings: Settings,
    stop: Stop,
) -> Table:
    """`truth` is the labels of the class folders, or a teacher."""
    teacher, labels = (truth, ()) if isinstance(truth, Teacher) else (None, truth)
    device = torch_device(settings.device)
    towers = open_towers(data, recordings, settings)
    only_hears = not teacher and all(x.recipe.sensor == SOUND for x in towers)
    if only_hears and labels[-1].name != NOTHING:
        labels = [*labels, Label(NOTHING)]
    if not teacher:
        check_classes(data, labels)
    parts = {x: _having(x.recipe.sensor, recordings, bool(teacher), settings) for x in towers}
    weights = [fingerprint(tower.encoder.used_tensors()) for tower in towers]
    job, checks = (settings, weights, teacher and teacher.identity), {}
    # The draft comes first, so that a bad path costs no training.
    with Progress(output, job, stop) as saved, replacing(output) as draft:
        hop, crops = settings.hop, {}
        if teacher:
            hop = hop or teacher.hop_for(recordings)
            student_hears = any(x.recipe.sensor == SOUND for x in towers)
            crops = teacher.label(recordings, hop, student_hears, settings, saved)
            labels = teacher.labels
        names = [x.name for x in labels]
        for tower, part in parts.items():
            step = hop or widened(max(window_of(tower.encoder), 1), part, MOST_FRAMES)
            recipe, mixer = tower.recipe, None
            if isinstance(recipe, Sound) and not teacher:
                mixer = Mixer(recipe, part, NOTHING in names, step, settings)
            source = (
                mixer.windows() if mixer else recorded_frames(recipe, part, step, settings, crops)
            )
            expected = len(mixer or crops) or count_frames(part, step)
            frames = read_frames(tower.to(device), source, expected, settings, saved)
            if teacher:
                wanted = teacher.answers(part, frames.places, step)
                frames, wanted = _answered(frames, wanted)
            else:
                wanted = _one_hot(part, frames, names)
            targets = _targets(_groups(part, frames), wanted, not teacher, settings)
            trial = None
            if mixer and NOTHING in names:
                targets = replace(targets, has_background=True)
                trial = partial(run_trial, tower, names, mixer, settings=settings)
            stage = f"tuning {tower.recipe.sensor} {digest([x.key for x in part])}"
            checks[recipe.sensor] = _fit(tower, frames, targets, trial, settings, saved, stage)
        write_trained(draft, towers, labels, torch.float16 if settings.half else torch.float32)
    if only_hears and recordings[-1].clip.label != NOTHING:
        log.info(WHAT_TO_RECORD)
    return _table(names, checks, "agree" if teacher else "right") if settings.validation else []


def _having(
    sensor: str, recordings: Sequence[Recording], is_taught: bool, settings: Settings
) -> list[Recording]:
    part = [x for x in recordings if sensor in x.sensors]
    counts = Counter(label for label, _ in {(x.clip.label, x.original) for x in part})
    for label in () if is_taught else dict.fromkeys(x.clip.label for x in recordings):
        if not counts[label]:
            raise InputError(f"the class {label!r} lacks {NOUNS[sensor]}; add some, or remove it")
        if counts[label] == 1 and settings.validation and (sensor, label) != (SOUND, NOTHING):
            raise too_few_recordings(label)
    log.info(f"{len(part)} of {len(recordings)} recordings have {NOUNS[sensor]}")
    return part


def _one_hot(recordings: Sequence[Recording], frames: Frames, labels: Sequence[str]) -> Tensor:
    indices = {label: index for index, label in enumerate(labels)}
    classes = [
        indices[NOTHING if x.is_background else recordings[x.recording].clip.label]
        for x in frames.places
    ]
    return functional.one_hot(torch.tensor(classes), len(labels)).float()


def _answered(frames: Frames, wanted: Tensor) -> tuple[Frames, Tensor]:
    kept = wanted.any(dim=1)
    if len(wanted[kept].argmax(dim=1).unique()) < 2:
        raise InputError(
            "the teacher gives one label to all that the student can take; add other recordings"
        )
    places = list(compress(frames.places, kept.tolist()))
    shown = list(compress(frames.shown, kept.tolist()))
    summaries = {block: rows[kept] for block, rows in frames.summaries.items()}
    return Frames(places, summaries, shown), wanted[kept]


def _groups(recordings: Sequence[Recording], frames: Frames) -> Tensor:
    """Number each frame's recording. Altered copies take the number of the first."""
    first: dict[str, int] = {}
    numbers = {index: first.setdefault(x.original, index) for index, x in enumerate(recordings)}
    return torch.tensor([numbers.get(x.recording, x.recording) for x in frames.places])


def _targets(groups: Tensor, wanted: Tensor, by_class: bool, settings: Settings) -> Targets:
    """Frames of one recording share a fold. Of a long unlabelled one, those of a stretch do."""
    share = settings.validation
    folds = min(max(round(1 / share), 2), MOST_FOLDS) if share else USUAL_FOLDS
    # A recording's windows of background, which is the last class, go with its others.
    strata = torch.zeros(int(groups.max()) + 1, dtype=torch.long)
    strata = strata.scatter_reduce(0, groups, wanted.argmax(dim=1), "amin", include_self=False)[
        groups
    ]
    if not by_class:
        within = torch.arange(len(groups)) - torch.searchsorted(groups, groups)
        stretches = within // max(len(groups) // (STRETCHES * folds), 2)
        groups = (groups * len(groups) + stretches).unique(return_inverse=True)[1]
        strata = torch.zeros_like(strata)
    return Targets(wanted, groups, dealt(groups, strata, folds, settings.seed), not by_class)


def _fit(
    tower: Tower,
    frames: Frames,
    targets: Targets,
    run: Callable[[Collection[int]], Trial] | None,
    settings: Settings,
    saved: Progress,
    stage: str,
) -> Checked:
    """`run` tries the tower as it stands on the recordings with these numbers."""
    encoder = tower.encoder
    layers = [encoder.layer] if encoder.layer else [None, *range(encoder.depth, 0, -1)]
    choice = choose(partial(joined, frames.summaries), layers, targets)
    encoder.layer, features = choice.layer, joined(frames.summaries, choice.layer)
    where = f"layer {choice.layer} of {encoder.depth}" if choice.layer else "the model's own output"
    log.info(
        f"{len(features)} frames ({tower.recipe.summary}): a head on {where}, "
        f"with a penalty of {choice.penalty:g}"
    )
    checked = (targets.folds != NEVER_HELD_OUT) & bool(len(choice.logits))
    logits = torch.zeros_like(targets.wanted)
    logits[checked] = choice.logits
    keeps_a_fold = bool((settings.fine_tune or run) and settings.validation)
    held = checked & (targets.folds == 0) & keeps_a_fold

    def fit_head(rows: Tensor) -> None:
        weight, bias = ridge(features[rows], targets[rows])(choice.penalty)
        tower.set_head(features, choice.gain * weight, choice.gain * bias)

    fit_head(~held)
    if settings.fine_tune:
        taught, unseen = (list(compress(frames.shown, x.tolist())) for x in (~held, held))
        fine_tune(tower, taught, targets[~held], settings, saved, stage)
        checked = held
        if unseen:
            logits[held] = _recalibrated(tower, logits_of(tower, unseen, settings), targets[held])
            _compare(
                choice.logits[held[targets.folds != NEVER_HELD_OUT]], logits[held], targets[held]
            )
    trial = run(set(targets.groups[held].tolist())) if run and held.any() else None
    if held.any() and not settings.fine_tune:
        fit_head(torch.ones_like(held))
    checked &= torch.tensor([not place.is_varied for place in frames.places])
    return Checked(targets.wanted[checked].argmax(dim=1), logits[checked].argmax(dim=1), trial)


@torch.no_grad()
def _recalibrated(tower: Tower, logits: Tensor, targets: Targets) -> Tensor:
    """Training makes a head too sure. One fold is too little to show that it is not sure enough."""
    gain = min(best_gain(logits, targets), 1.0)
    for parameter in tower.head.parameters():
        parameter.mul_(gain)
    return gain * logits


def _compare(before: Tensor, after: Tensor, targets: Targets) -> None:
    old, new = (float(targets.losses(logits).mean()) for logits in (before, after))
    advice = ". The head alone did better; leave out --fine-tune" if new > old else ""
    log.info(f"Fine-tuning took the held-out log loss from {old:.3f} to {new:.3f}{advice}")


def _table(labels: Sequence[str], checks: dict[str, Checked], verb: str) -> Table:
    def cells(index: int | None) -> list[str]:
        row = []
        for check in checks.values():
            hits = check.wanted == check.answered
            hits = hits if index is None else hits[check.wanted == index]
            row += [str(len(hits)), f"{hits.float().mean():.0%}" if len(hits) else "-"]
            row += (
                check.trial.cells(None if index is None else labels[index]) if check.trial else []
            )
        return row

    present = torch.cat([check.wanted for check in checks.values()]).unique().tolist()
    header = []
    for sensor, check in checks.items():
        header += ["sounds" if sensor == SOUND else "pictures", verb, *HEADER * bool(check.trial)]
    rows = [[labels[index], *cells(index)] for index in present]
    return [["held out", *header], *rows, ["all classes", *cells(None)]] if rows else []
