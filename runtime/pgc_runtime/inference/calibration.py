"""The calibrator's side of one camera: from features to results, and the state file."""

from collections.abc import Sequence
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

from pgc_core import (
    DEFAULT_METHOD,
    Calibrator,
    Example,
    InputError,
    create_calibrator,
    load_calibrator,
)
from pgc_core.arrays import to_numpy
from pgc_core.head import Head
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Manifest
from pgc_runtime.config.schema import Watch
from pgc_runtime.data.labels import label_key
from pgc_runtime.extras import gpu_name, require
from pgc_runtime.inference.example_media import ExampleMedia
from pgc_runtime.inference.result import Result
from pgc_runtime.inference.state import StateFile, continued
from pgc_runtime.sensors.sound import Floats

SIGNATURE_VALUES = 64  # of each view
FROZEN = "source"  # the method that gives the model's own answers
UNCALIBRATED = "this model is multi-label, so its answers are its own"


def fresh_calibrator(
    bundle: Bundle, method: str, arrays: str, options: dict[str, Any]
) -> Calibrator[Any]:
    """The signature is a probe's reference features, which no label or precision changes."""
    if arrays not in ("numpy", "cupy"):
        raise InputError(f"arrays is {arrays!r}; choose numpy or cupy")
    if bundle.manifest.multi_label:
        if method not in (DEFAULT_METHOD, FROZEN) or options:
            raise InputError(f"{UNCALIBRATED}; leave out the method and its options")
        method = FROZEN
    if arrays == "cupy":
        gpu_name()  # raises, with the fix, where there is no GPU
    manifest, probes, xp = bundle.manifest, bundle.arrays("probes"), require(arrays)
    features = [x.reshape(-1) for name, x in sorted(probes.items()) if name.startswith("view.")]
    weight: Any = {view: xp.asarray(head.weight) for view, head in bundle.heads.items()}
    bias: Any = {view: head.bias for view, head in bundle.heads.items()}
    if len(set(bundle.heads.values())) == 1:  # which a state file then holds once
        weight, bias = (next(iter(parts.values())) for parts in (weight, bias))
    return create_calibrator(
        method,
        weight,
        bias,
        manifest.network.views,
        model_id=manifest.model_id,
        labels=manifest.labels,
        signature=[value for x in features for value in x[:SIGNATURE_VALUES].tolist()],
        **options,
    )


def stored_calibrator(bundle: Bundle, state: Path) -> Calibrator[Any]:
    """Read a state with its own method. It takes no lock, so it works beside a run."""
    stored = load_calibrator(state)
    return continued(state, stored, fresh_calibrator(bundle, stored.method, "numpy", {}))


def usual_watch(manifest: Manifest, examples: Sequence[Example] = ()) -> Watch:
    """Subjects suit a model that only sees, has labels from text and was taught no scene."""
    sees_only = manifest.network.sees and not manifest.network.sound
    suits = sees_only and manifest.has_text_labels and all(x.is_subject for x in examples)
    return "subjects" if suits else "scene"


class Calibration:
    """Takes (1, width) features for each view. `close` writes the state file, if there is one."""

    def __init__(
        self,
        bundle: Bundle,
        method: str,
        arrays: str,
        state: str | PathLike[str] | StateFile | None,
        options: dict[str, Any],
    ) -> None:
        self._multi_label = bundle.manifest.multi_label
        self._pixels = bundle.manifest.network.picture
        self._state = state if state is None or isinstance(state, StateFile) else StateFile(state)
        try:
            self.calibrator = fresh_calibrator(bundle, method, arrays, options)
            if self._state:
                self.calibrator = self._state.resume(self.calibrator, options)
        except BaseException:
            self.abandon()
            raise

    def predict(self, features: dict[str, Floats]) -> Result:
        return self.result(features, self.calibrator.predict(features))

    def teach(
        self,
        features: dict[str, Floats],
        labels: Sequence[str],
        sources: Sequence[str],
        is_subject: bool = False,
        as_one: bool = False,
        media: Sequence[str] = (),
    ) -> None:
        """Take (n, width) features: n examples, or `as_one`, with one label and source.

        A label in another case or spacing is not a new one.
        """
        if self._multi_label:
            raise InputError(
                f"{UNCALIBRATED} and it cannot be taught; "
                "train another on your examples with pgc-train"
            )
        known = [*self.calibrator.labels, *(x.label for x in self.calibrator.examples)]
        exact, loose = set(known), {label_key(label): label for label in reversed(known)}
        names = []
        for label in labels:
            if not isinstance(label, str):
                raise InputError(f"the label is {label!r}; give it as text")
            tidy = " ".join(label.split())
            names.append(label if label in exact else loose.setdefault(label_key(label), tidy))
        rows = len(next(iter(features.values()))) if as_one else 1
        sources, media = [*sources] * rows, [*media] * rows
        self.calibrator.teach(features, names * rows, sources, is_subject, as_one, media)

    def keep(self, media: ExampleMedia) -> str:
        """Store an example's picture and sound beside the state file, and return their name."""
        if not self._state:
            return ""
        return self._state.keep(media.reduced(self._pixels).files())

    def for_crops(self, head: Head) -> Calibrator[Any]:
        """Start a calibrator for subjects' crops. The papers' methods are for scenes alone."""
        method = DEFAULT_METHOD if self.calibrator.method == DEFAULT_METHOD else FROZEN
        return create_calibrator(method, head.weight, head.bias)

    def cut(self) -> None:
        self.calibrator.cut()

    def reset(self) -> None:
        self.calibrator.reset()

    def save(self, path: str | PathLike[str]) -> None:
        self.calibrator.save(path)

    def close(self) -> None:
        if self._state:
            with closing(self._state):
                self._state.save(self.calibrator)

    def abandon(self) -> None:
        """Let go of the state file without writing it."""
        if self._state:
            self._state.close()

    def result(self, features: dict[str, Floats], logits: Floats) -> Result:
        on_device = {view: self.calibrator.xp.asarray(rows) for view, rows in features.items()}
        return Result(
            self.calibrator.labels,
            to_numpy(logits)[0],
            to_numpy(self.calibrator.source_logits(on_device))[0],
            {view: rows[0] for view, rows in features.items()},
            self.calibrator.reliability,
            multi_label=self._multi_label,
        )
