"""A bundle that labels recordings, for a smaller model to learn from."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pgc_core import InputError
from pgc_export.training.crops import gather_crops
from pgc_export.training.frames import Place
from pgc_export.training.recordings import NOUNS, Recording, count_frames, widened
from pgc_export.training.resume import Progress
from pgc_export.training.settings import Settings
from pgc_runtime import Classifier
from pgc_runtime.bundle.files import Bundle, sha256_of
from pgc_runtime.config.region import Region
from pgc_runtime.config.schema import Rules
from pgc_runtime.data.labels import Label
from pgc_runtime.inference.calibration import fresh_calibrator, stored_calibrator, usual_watch
from pgc_runtime.inference.frame import NoViewError
from pgc_runtime.inference.result import NOTHING
from pgc_runtime.inference.subjects.finder import picture_view
from pgc_runtime.inference.subjects.scores import Scorer
from pgc_runtime.inference.subjects.tracks import STEP
from pgc_runtime.media import Fit, read_clip
from pgc_runtime.progress import progress
from pgc_runtime.sensors.inputs import PICTURE, SOUND
from pgc_runtime.sensors.picture import Picture

log = logging.getLogger(__name__)

STUDENTS = {PICTURE: "timm/mobilenetv3_large_100.ra_in1k", SOUND: "openai/whisper-tiny"}
HOPS = {PICTURE: (0.1, 1.0), SOUND: (0.5, 1.0)}  # seconds, for short and for long recordings
ENOUGH_FRAMES, MOST_FRAMES = 400, 5000
MOST_NAMED = 10
SURE = Rules().threshold  # below it, a crop is mostly a blur or a fragment, and its label a guess


class NoSubjectsError(InputError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"{cause}; give other videos from a fixed camera, or --watch scene")
        self.cause = cause


class Teacher:
    """The frozen model, or with a state what `predict` answers. The state is only read."""

    def __init__(self, bundle: Path, state: Path | None) -> None:
        self._bundle = Bundle(bundle)
        manifest = self._bundle.manifest
        self.network = manifest.network
        self.identity = manifest.model_id, manifest.precision, state and sha256_of(state)
        if state:
            self._calibrator = stored_calibrator(self._bundle, state)
            self._calibrator.cut()
        else:
            self._calibrator = fresh_calibrator(self._bundle, "source", "numpy", {})
        ids = dict(zip(manifest.labels, manifest.label_ids, strict=True))
        self.labels = [Label(name, ids.get(name, "")) for name in self._calibrator.labels]
        self._answers: dict[str, tuple[Tensor, Tensor]] = {}  # times and classes
        self._crop_answers: dict[Place, int] = {}

    def usable(self, data: Path, recordings: Sequence[Recording]) -> list[Recording]:
        if usable := [x for x in recordings if x.sensors & self.network.sensors.keys()]:
            return usable
        takes = " or ".join(NOUNS[x] for x in self.network.sensors)
        raise InputError(f"the teacher takes {takes}, and {data} has none; give other recordings")

    def hop_for(self, recordings: Sequence[Recording]) -> float:
        return widened(self._closest_hop(recordings), recordings, MOST_FRAMES)

    def label(
        self,
        recordings: Sequence[Recording],
        hop: float,
        student_hears: bool,
        settings: Settings,
        saved: Progress,
    ) -> dict[Place, Picture]:
        """Label the crops of what moves and return them, or else label whole frames."""
        if settings.watch == "subjects":
            if student_hears:
                raise InputError("subjects are found in pictures; give --from a model that sees")
            return self._label_crops(recordings, settings, saved)
        if not settings.watch and self.network.sees and not student_hears:
            try:
                if self._suits_subjects(recordings):
                    return self._label_crops(recordings, settings, saved)
                log.info("Learning the scene; --watch subjects learns crops of what moves")
            except NoSubjectsError as error:
                log.info(f"Learning the scene, as {error.cause}")
        self._label_frames(recordings, hop, settings.region, saved)
        return {}

    def answers(
        self, recordings: Sequence[Recording], places: Sequence[Place], hop: float
    ) -> Tensor:
        """Return (n, classes) one-hot rows, which are all 0 where the teacher had nothing.

        Its probabilities teach worse: a label that only ever wins narrowly is lost.
        """
        reach = max(hop, (self.network.window_samples or 0) / self.network.sample_rate)
        wanted = torch.zeros(len(places), len(self.labels))
        for index, place in enumerate(places):
            if place in self._crop_answers:
                wanted[index, self._crop_answers[place]] = 1
            elif answered := self._answers.get(recordings[place.recording].key):
                gap, nearest = (answered[0] - place.time).abs().min(dim=0)
                wanted[index, answered[1][nearest]] = gap < 0.99 * reach
        return wanted

    def _closest_hop(self, recordings: Sequence[Recording]) -> float:
        shortest, usual = HOPS[PICTURE if self.network.sees else SOUND]
        return min(widened(shortest, recordings, ENOUGH_FRAMES), usual)

    def _suits_subjects(self, recordings: Sequence[Recording]) -> bool:
        watch = usual_watch(self._bundle.manifest, self._calibrator.examples)
        return watch == "subjects" and all(x.seconds for x in recordings)

    def _label_crops(
        self, recordings: Sequence[Recording], settings: Settings, saved: Progress
    ) -> dict[Place, Picture]:
        view, done = picture_view(self.network), saved.stages.setdefault("teacher", {})
        assert self.network.picture
        hop = settings.hop or max(self._closest_hop(recordings), STEP)
        crops = gather_crops(recordings, hop, max(self.network.picture.resized), settings)
        if not crops:
            raise NoSubjectsError("nothing moves in the recordings against a steady background")
        scorer = Scorer(self._bundle.heads[view], self._calibrator, view)
        nothing, pictures, answers = scorer.labels.index(NOTHING), {}, {}
        with Classifier(self._bundle.folder, "source", views=[view]) as model:
            for index, crop in progress(crops, "Labelling"):
                if (key := f"{recordings[index].key} {crop.time} {crop.box}") not in done:
                    pair = [model.features(x)[view][0] for x in (crop.picture, crop.background)]
                    chances = scorer(*pair)
                    done[key] = int(chances.argmax()), float(chances.max())
                    saved.store_if_due()
                (answer, score), place = done[key], Place(index, crop.time, box=crop.box)
                if score < SURE:
                    continue
                pictures[place], answers[place] = crop.picture, answer
                if answer != nothing:  # or else its background may hold someone who has since left
                    place = place._replace(is_background=True)
                    pictures[place], answers[place] = crop.background, nothing
        if set(answers.values()) <= {nothing}:
            raise NoSubjectsError("nothing that moves in the recordings fits the teacher's labels")
        log.info(
            f"Learning subjects, from {len(crops)} crops of what moves; give pgc run --watch "
            "subjects too." + " --watch scene learns whole pictures." * (not settings.watch)
        )
        ids = {x.name: x.mid for x in self.labels}
        self.labels = [Label(name, ids.get(name, "")) for name in scorer.labels]
        self._crop_answers = answers
        self._check(list(answers.values()))
        return pictures

    def _label_frames(
        self, recordings: Sequence[Recording], hop: float, region: Region, saved: Progress
    ) -> None:
        network, done = self.network, saved.stages.setdefault("teacher", {})
        window, rate = network.window_samples, network.sample_rate
        fit = Fit(network.picture, region) if network.sees else None
        moments = (
            (x, moment)
            for x in recordings
            for moment in read_clip(x.clip.paths, window, hop, rate, fit)
        )
        found: dict[str, dict[float, int]] = {}
        with Classifier(self._bundle.folder, "source") as model:
            for recording, moment in progress(moments, "Labelling", count_frames(recordings, hop)):
                if (key := f"{recording.key} {moment.time}") not in done:
                    try:
                        features = model.features(moment.image, moment.audio, rate)
                    except NoViewError:  # the teacher's sensor may start later
                        continue
                    done[key] = int(self._calibrator.predict(features).argmax())
                    saved.store_if_due()
                found.setdefault(recording.key, {})[moment.time] = done[key]
        self._answers = {
            key: (torch.tensor(list(x)), torch.tensor(list(x.values()))) for key, x in found.items()
        }
        self._check([answer for x in found.values() for answer in x.values()])

    def _check(self, answers: Sequence[int]) -> None:
        counts = np.bincount(np.array(answers, int), minlength=len(self.labels))
        if np.count_nonzero(counts) < 2:
            raise InputError(
                f"the teacher calls every frame {self.labels[counts.argmax()].name!r}, which "
                "leaves nothing to learn; add recordings of its other labels, or reword them"
            )
        if unseen := [repr(x.name) for x, n in zip(self.labels, counts, strict=True) if not n]:
            rest = f" and {len(unseen) - MOST_NAMED} more" if len(unseen) > MOST_NAMED else ""
            log.warning(
                f"The teacher never answered {', '.join(unseen[:MOST_NAMED])}{rest}, so the "
                "student will not know them. Add recordings of any that you need."
            )
