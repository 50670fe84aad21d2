"""From recordings to a checkpoint, and its results on those that were held out."""

from dataclasses import replace
from pathlib import Path

import torch

from pgc_core import InputError
from pgc_export.runs import check_output
from pgc_export.stopping import Stop
from pgc_export.training.cav_mae import is_cav_mae, train_cav_mae
from pgc_export.training.encoders import train_encoders
from pgc_export.training.recordings import (
    NOUNS,
    check_classes,
    labelled_recordings,
    sensors_of,
    unlabelled_recordings,
)
from pgc_export.training.settings import Settings, Table
from pgc_export.training.teacher import STUDENTS, Teacher
from pgc_runtime.data.labels import Label


def train(data: Path, output: Path, settings: Settings, stop: Stop | None = None) -> Table:
    """Return a table of each class's accuracy, which is empty if nothing was held out."""
    check_output(output, *settings.starts)
    stop = stop or Stop()
    torch.manual_seed(settings.seed)
    if settings.teacher:
        settings.refuse("class folders", "background", "without")
        teacher = Teacher(settings.teacher, settings.state)
        recordings = teacher.usable(data, unlabelled_recordings(data))
        shared = sorted(sensors_of(recordings) & teacher.network.sensors.keys())
        settings = replace(settings, starts=settings.starts or [STUDENTS[x] for x in shared])
        return train_encoders(data, recordings, teacher, output, settings, stop)
    settings.refuse("a --teacher", "state", "watch")
    recordings, labels = labelled_recordings(data, settings.background)
    sensors = sensors_of(recordings)
    if len(sensors) == 2 and len(settings.starts) < 2 and all(map(is_cav_mae, settings.starts)):
        check_classes(data, labels)
        settings.refuse("an encoder of sound", "without")
        return train_cav_mae(recordings, labels, output, settings, stop)
    if not settings.starts:
        [sensor] = sensors
        raise InputError(
            f"{data} has only {NOUNS[sensor]}, and a new network takes sound and pictures; "
            f"start from a pretrained one, as with --from {STUDENTS[sensor]}"
        )
    return train_encoders(data, recordings, list(map(Label, labels)), output, settings, stop)
