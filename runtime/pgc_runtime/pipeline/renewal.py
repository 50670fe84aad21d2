"""After a change of network, make a state's examples anew from their pictures and sound."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pgc_core import Example, InputError, PgcError, load_calibrator
from pgc_runtime.config.region import Region
from pgc_runtime.data.labels import label_key
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.examples import CopiedExample, teach_copies
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.state import StateFile
from pgc_runtime.inference.teaching import MOST_MOVED, encoded, read_example
from pgc_runtime.pipeline.sharing import is_borrowed
from pgc_runtime.pipeline.stored_media import StoredMedia

log = logging.getLogger(__name__)


def renew(
    calibration: Calibration,
    file: StateFile,
    model: Model,
    views: Sequence[str] | None,
    storage: Path | None,
) -> None:
    """Give a calibration that was just opened the examples of the file that it had to refuse.

    If it resumed its own earlier state instead, it takes what was taught and removed since.
    """
    calibrator = calibration.calibrator
    if not (file.refusal and calibrator.learns_examples):
        return
    try:
        refused = load_calibrator(file.path)
    except (PgcError, OSError):
        return
    if refused.model_id == calibrator.model_id or not refused.learns_examples:
        return
    latest = [x for x in refused.examples if not is_borrowed(x)]
    wanted, passed_on = set(map(_identity, latest)), file.passed_on
    earlier = (x for x in calibrator.examples if x.number in passed_on)
    if removed := [x.number for x in earlier if _identity(x) not in wanted]:
        calibrator.forget(removed)

    held, stored = set(map(_identity, calibrator.examples)), StoredMedia(storage, [file.path])
    has_shifts = len(refused.catalogue.examples) > len(refused.examples)
    classifier, moves_sound = (
        Classifier(model, views=views),
        has_shifts or len(latest) <= MOST_MOVED,
    )
    copies, failures = [], {}
    for example in (x for x in latest if _identity(x) not in held):
        try:
            copies.append(_made_anew(example, stored, file, classifier, moves_sound))
        except (InputError, OSError) as error:
            failures[example.number] = f"example {example.number} ({example.label!r}): {error}"
    try:
        teach_copies(calibration, copies)
    except InputError as error:  # the site runs on, and the refused file is listed as unused
        log.warning(f"The examples of {file.path} could not be made anew: {error}")
        return
    file.renewed = [x.number for x in latest if x.number not in failures]
    if copies:
        log.info(f"Made {len(copies)} of the examples in {file.path} anew for this model")
    if failures:
        log.warning(
            f"{len(failures)} of the {len(latest)} examples in {file.path} could not be made anew "
            f"for this model, and stay in the old state, such as {next(iter(failures.values()))}"
        )


def _made_anew(
    example: Example, stored: StoredMedia, file: StateFile, classifier: Classifier, moves: bool
) -> CopiedExample:
    if example.index is None and not example.is_subject:
        raise InputError("its label had been dropped from the bundle; teach it again to use it")
    if not (files := stored.files(example)):
        raise InputError("it has no stored picture or sound; teach it again")
    name = file.keep(files)  # whole, also if this model takes only a part of it
    media = read_example(classifier.network, file.media.paths(name), Region(), example.is_subject)
    return CopiedExample(replace(example, media=name), encoded(classifier, media, moves)[1])


def _identity(example: Example) -> tuple[object, ...]:
    return label_key(example.label), example.source, example.media, example.is_subject
