"""Refuse a model that gives one answer whatever it is shown, as one that is fed wrongly does.

Parity cannot see that: the export then agrees with a reference that is just as wrong.
"""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np

from pgc_core import InputError
from pgc_export.backbones import Backbone
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.parity import Views
from pgc_runtime.media import find_media

FEWEST_VARIED = 4  # files, where no folders say that they differ


def check_variety(
    backbone: Backbone, path: Path, probes: Iterable[Views], samples: Iterable[Views]
) -> None:
    """Samples in the folders of several labels are known to differ.

    Others may all be of one class. They count only against an ONNX file, whose preprocessing is
    in doubt, and only if the probes get that answer too.
    """
    files, names = find_media(path), {label_key(x.name) for x in backbone.labels}
    folders = {label_key(file.parent.name) for file in files} & names
    if len(folders) < 2:
        if folders or backbone.name != "onnx" or len(files) < FEWEST_VARIED:
            return
        samples = chain(samples, probes)
    answers = set()
    for views in samples:
        for view, rows in views.items():
            logits = backbone.heads[view](rows)[0]
            holding = np.flatnonzero(logits > 0) if backbone.multi_label else ()
            answers.add((best := int(logits.argmax()), *holding))
        if len(answers) > 1:
            return
    label = backbone.labels[best].name
    cause = "check the checkpoint, and that the samples are of its classes"
    if backbone.name == "onnx":
        cause = "check --preprocess: it may take another scale, such as levels from 0 to 255"
    other = "" if folders else f". If they all are {label!r}, add one of another class"
    raise InputError(f"the model answers {label!r} to everything in {path}; {cause}{other}")
