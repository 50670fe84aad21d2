"""A still as an example."""

import io
import wave

import numpy as np

from pgc_core import InputError
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.outputs.stills import Still
from pgc_runtime.sensors.inputs import SOUND


def teach_still(
    classifier: Classifier, calibration: Calibration, still: Still, label: str, source: str
) -> None:
    """Call it from the camera's thread, as a sound is encoded again at other places."""
    features, is_subject = still.features, still.caption.box is not None
    if still.sound and not is_subject:
        with wave.open(io.BytesIO(still.sound)) as file:
            rate, sound = file.getframerate(), np.frombuffer(file.readframes(-1), np.int16)
        if len(sound) >= (classifier.network.window_samples or 0):
            features = classifier.example_rows(features, sound, rate)
        else:  # the window was not yet full, so only the picture is taught
            sources = classifier.network.sources
            features = {view: x for view, x in features.items() if SOUND not in sources(view)}
        if not features:
            raise InputError("the microphone had only just started; choose a later frame")
    calibration.teach(features, [label], [source], is_subject, as_one=True)
