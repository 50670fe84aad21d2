"""Open a site's cameras, change them while they run, and close them with their states saved."""

import copy
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from pgc_core import Calibrator, PgcError
from pgc_runtime.capture.health import SensorStatus
from pgc_runtime.capture.moments import Capture
from pgc_runtime.capture.source import cause_of
from pgc_runtime.config.choices import Choices, read_choices, write_choices
from pgc_runtime.config.keys import blamed_on
from pgc_runtime.config.schema import CameraConfig, SiteConfig
from pgc_runtime.config.storage import Storage
from pgc_runtime.extras import ServerLostError
from pgc_runtime.inference.calibration import Calibration
from pgc_runtime.pipeline.camera import Pipeline
from pgc_runtime.pipeline.labels import unknown_labels
from pgc_runtime.pipeline.live_camera import LiveCamera
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.moves import settle
from pgc_runtime.pipeline.observation import Observation
from pgc_runtime.pipeline.plan import Plan
from pgc_runtime.pipeline.saver import frozen
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.sharing import borrow
from pgc_runtime.pipeline.state_files import StateFiles
from pgc_runtime.pipeline.unused import Unused

log = logging.getLogger(__name__)

RETRY = 2.0  # seconds between tries of a server that is away

Outcome = TypeVar("Outcome")


class Site:
    """Entering it applies its first settings. A server that is away is waited for.

    Any thread but the loop's may change it. One does at a time, and holds `changing`.
    """

    def __init__(self, config: SiteConfig, scheduler: Scheduler) -> None:
        self.config, self.scheduler = config, scheduler
        self.cameras: dict[str, LiveCamera] = {}  # by key
        self.waiting: dict[str, str] = {}  # why each camera has not opened, by its name
        self.revision, self.refusal = 0, ""  # the reloads that were applied; why the last was not
        self.changing, self._is_closed = threading.RLock(), threading.Event()
        self._loading = threading.Lock()  # taken first, and for as long as models load
        self._examiner = ThreadPoolExecutor(1, "pgc-examine")
        self._late: list[CameraConfig] = []
        self._missing_labels: Sequence[str] = ()
        self._unused_keys: set[str] = set()  # that have been logged

    def __enter__(self) -> "Site":
        models = Models(self.config.cameras, self.config.threads)
        self.storage = Storage(self.config.storage, self.config.identity)
        self.files = StateFiles(self.config, self.storage)
        try:
            self._stored = read_choices(self.config.storage)
            self._plan = Plan(self.config, self._stored, models)
            self._run(self._plan, self._load(self._plan))
        except BaseException as error:
            self.__exit__(type(error))
            raise
        threading.Thread(target=self._await_servers, daemon=True).start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A run that fails before it is under way leaves the state as it found it."""
        self._is_closed.set()
        with self.changing, ExitStack() as closing:
            closing.callback(self.storage.close)
            for camera in self.cameras.values():
                _stop(camera.capture, closing)
            closing.callback(self.files.close, self._worth_saving(has_failed=bool(failure)))

    @property
    def choices(self) -> Choices:
        return self._plan.choices

    @property
    def notices(self) -> list[str]:
        """Say what does not work as the user meant it to."""
        of_states = (x for saver in self.files.savers.values() for x in saver.notices)
        of_zones = (x for camera in self.cameras.values() for x in camera.pipeline.notices)
        return [*filter(None, [self.refusal]), *of_states, *of_zones, *self._missing_labels]

    def unused(self) -> list[Unused]:
        return self._plan.unused()

    def apply(self, written: SiteConfig) -> None:
        """Go on with these settings and the bundles as they are on the disk, or else raise.

        The cameras run on while models load, and only those that have to change are touched.
        """
        with self._loading:
            models = Models(written.cameras, written.threads, earlier=self._plan.models)
            away = self._load(Plan(written, self.choices, models))
            with self.changing:
                if self.scheduler.is_stopped or self._is_closed.is_set():
                    raise PgcError("pgc is stopping")
                earlier, plan = self._plan, Plan(written, self.choices, models)  # as chosen by now
                plan.rehearse(self.storage, self.files.paths)
                for key in (x for x in plan.cameras if self._keeps_capture(plan, x)):
                    with blamed_on(plan.cameras[key].place):
                        self.cameras[key].pipeline.check_regions(plan.cameras[key])
                reasons, self.scheduler.outlives_failures = self.waiting, True
                try:
                    self._run(plan, away)
                except Exception:
                    if self._plan is plan:
                        self._return_to(earlier, reasons)
                    raise
                self.revision += 1

    def change(self, camera: LiveCamera, task: Callable[[], Outcome]) -> Outcome:
        """Run a task between two of a camera's frames, and then apply what has been chosen."""
        with self.changing:
            outcome = self._change(camera, task)
            self._review_labels()
            return outcome

    def examine(
        self,
        camera: LiveCamera,
        calibration: Calibration,
        task: Callable[[Calibrator[Any]], Outcome],
    ) -> "Future[Outcome]":
        """Give a slow task a copy of a calibrator, in the background."""
        return self._examiner.submit(lambda: task(_copy_of(camera, calibration)))

    @contextmanager
    def choosing(self, *cameras: LiveCamera) -> Iterator[Choices]:
        """Yield a copy to change, which holds only if it is stored and applied."""
        with self.changing:
            yield (draft := copy.deepcopy(self.choices))
            self.choose(draft, *cameras)

    def choose(self, choices: Choices, *cameras: LiveCamera) -> None:
        with self.changing:
            before = self.choices
            self._store(choices)
            self._plan.choices = choices
            try:
                self._bring_up_to_date(cameras)
            except BaseException:
                self._plan.choices = before
                self._store(before)
                raise
            finally:
                self._close_unused_states()
            self._review_labels()

    def change_examples(
        self, camera: LiveCamera, calibration: Calibration, edit: Callable[[Calibration], object]
    ) -> None:
        """`edit` gets a copy, so no camera waits for it. That is saved before it takes effect."""
        with self.changing:
            self._refit(camera, calibration, edit, saves=True)
            for each in self.cameras.values() if calibration in self.files.shared.values() else ():
                for zone in each.pipeline.config.all_zones():
                    own = each.pipeline.classifiers.get(zone.key)
                    if own and self.files.shared_with(zone) is calibration:
                        lend = partial(borrow, lender=calibration.calibrator)
                        with suppress(PgcError):  # one that is stuck catches up at its next change
                            self._refit(each, own.calibration, lend, saves=False)
            self._review_labels()

    def _refit(
        self,
        camera: LiveCamera,
        calibration: Calibration,
        edit: Callable[[Calibration], object],
        saves: bool,
    ) -> None:
        """What the camera learns from its frames meanwhile is dropped."""
        saver, draft = self.files.savers.get(calibration), copy.copy(calibration)
        with saver.writing if saver else ExitStack():
            draft.calibrator = _copy_of(camera, calibration)
            edit(draft)
            if saves and saver:
                saver.file.save(draft.calibrator)
            if calibration in self.files.shared.values():  # which no camera steps
                calibration.calibrator = draft.calibrator
            else:
                self._change(camera, partial(setattr, calibration, "calibrator", draft.calibrator))

    def _change(self, camera: LiveCamera, task: Callable[[], Outcome]) -> Outcome:
        with camera.owner.held():
            if camera.owner.is_retired:
                raise PgcError("that camera's settings have just changed; try again")
            outcome = task()
            camera.apply(self._plan.chosen(camera.pipeline.config.key))
            return outcome

    def _bring_up_to_date(self, cameras: Iterable[LiveCamera]) -> None:
        for camera in cameras:
            if self._plan.chosen((config := camera.pipeline.config).key) != config:
                self._change(camera, lambda: None)

    def _load(self, plan: Plan) -> dict[str, str]:
        """Load the models, and return why each camera's server is away, by the camera's name."""
        plan.check_labels()
        away = {}
        for camera in plan.config.cameras:
            try:
                with blamed_on(camera.place):
                    plan.models.of(camera)
            except ServerLostError as error:
                away[camera.name] = str(error)
        return away

    def _keeps_capture(self, plan: Plan, key: str) -> bool:
        """A camera that has stopped for a fault gets another chance."""
        camera = self.cameras.get(key)
        if not camera or camera.owner.is_retired or (camera.fault and not camera.running):
            return False
        return camera.capture_settings == plan.capture_settings(key)

    def _keeps_pipeline(self, plan: Plan, key: str) -> bool:
        return (
            key in plan.cameras
            and self._keeps_capture(plan, key)
            and self.cameras[key].pipeline.can_apply(
                plan.chosen(key), plan.models.loaded(plan.cameras[key])
            )
        )

    def _run(self, plan: Plan, away: dict[str, str]) -> None:
        """Make the cameras those of a plan: at the start, at a reload, and when a server comes."""
        kept = {x: y for x, y in self.cameras.items() if self._keeps_pipeline(plan, x)}
        captures = {
            key: self.cameras[key].capture if self._keeps_capture(plan, key) else plan.capture(key)
            for key, config in plan.cameras.items()
            if key not in kept and plan.models.loaded(config)
        }
        leaving = {key: x for key, x in self.cameras.items() if key not in kept}
        with ExitStack() as closing:
            self._plan, self.config, self.scheduler.is_expecting = plan, plan.config, True
            worthy = self._worth_saving()
            for key, camera in leaving.items():
                camera.retire()
                if camera.capture is not captures.get(key):
                    _stop(camera.capture, closing)
            self.files.follow(plan.config)
            self._close_unused_states(worthy)
            for key, camera in kept.items():
                with blamed_on(plan.cameras[key].place):
                    self._bring_up_to_date([camera])
            self._close_unused_states(worthy)
            for key, capture in captures.items():
                self._open(key, capture)
            self._late = [x for x in plan.config.cameras if x.key not in {*kept, *captures}]
            self.cameras = {x: self.cameras[x] for x in plan.cameras if x in kept or x in captures}
            self.scheduler.keep_only(self.cameras.values())
            for config in (x for x in self._late if x.name not in self.waiting):
                log.warning(f"{away[config.name]} (retrying)")
            self.waiting = {x.name: away[x.name] for x in self._late}
            self.scheduler.is_expecting, self.scheduler.failures = bool(self._late), []
            self._settle()

    def _return_to(self, plan: Plan, away: dict[str, str]) -> None:
        """A camera that cannot be opened again shows as stopped, until the next reload."""
        try:
            self._run(plan, away)
        except Exception as error:
            for camera in (x for x in self.cameras.values() if x.owner.is_retired):
                camera.fault, camera.running = error, False

    def _open(self, key: str, capture: Capture) -> None:
        config, earlier = self._plan.chosen(key), self.cameras.get(key)
        try:
            with blamed_on(config.place):
                model, files = self._plan.models.of(config), self.files
                pipeline = Pipeline(
                    config,
                    capture.name,
                    lambda zone: files.open_classifier(model, self._plan.cameras[key], zone),
                    lambda zone: files.open_shared(model, self._plan.cameras[key], zone),
                )
        except BaseException:
            self._close_unused_states()
            raise
        settings = self._plan.capture_settings(key)
        camera = LiveCamera(pipeline, capture, self._deliver, partial(_log, pipeline), settings)
        if earlier and earlier.capture is capture:
            camera.status = earlier.status
            camera.tune_capture()
        self.cameras = self.cameras | {key: camera}
        self.scheduler.emit(pipeline.latest)
        self.scheduler.add(camera)

    def _settle(self) -> None:
        try:
            if self.config.storage:
                settle(self, *self.cameras.values())
        except OSError as error:
            log.warning(f"The names and places of the cameras were not saved ({error}); running on")
        self._review_labels()
        unused = [x for x in self.unused() if not x.is_deliberate]
        for each in (x for x in unused if x.key not in self._unused_keys):
            log.warning(f"{each}. The page can take it up again, or delete it")
        self._unused_keys = {x.key for x in unused}

    def _worth_saving(self, has_failed: bool = False) -> set[Calibration]:
        return {
            zone.classifier.calibration
            for camera in self.cameras.values()
            if camera.is_under_way or (camera.has_answered and not has_failed)
            for zone in camera.pipeline.zones.values()
        }

    def _close_unused_states(self, worthy: set[Calibration] | None = None) -> None:
        in_use: set[Calibration | None] = set()
        for pipeline in (x.pipeline for x in self.cameras.values() if not x.owner.is_retired):
            in_use.update(x.calibration for x in pipeline.classifiers.values())
            in_use.update(map(self.files.shared_with, pipeline.config.all_zones()))
        self.files.keep_only(in_use, worthy or ())

    def _store(self, choices: Choices) -> None:
        if self.config.storage and choices != self._stored:
            write_choices(self.config.storage, choices)
            self._stored = choices

    def _review_labels(self) -> None:
        """Report the labels that are missing for now, as after a state was refused."""
        if len(self.cameras) < len(self.config.cameras):
            return
        zones = [x for camera in self.cameras.values() for x in camera.pipeline.zones.values()]
        limited = (x for x in zones if x.finds_subjects and x.config.among)
        missing = [
            *unknown_labels(((x.config, x.answer.labels) for x in zones), "only"),
            *unknown_labels(((x.config, x.classifier.subject_labels) for x in limited), "among"),
        ]
        for notice in (x for x in missing if x not in self._missing_labels):
            log.warning(notice)
        self._missing_labels = missing

    def _deliver(self, observation: Observation) -> None:
        self.scheduler.emit(observation)
        if observation.moment and observation.is_new:
            camera = self.cameras[observation.key()]
            for zone in camera.pipeline.zones.values():
                if saver := self.files.savers.get(zone.classifier.calibration):
                    saver.save_if_due(camera.is_under_way)

    def _await_servers(self) -> None:
        while not self._is_closed.wait(RETRY):
            with self._loading:
                if self._late:
                    self._late = list(filter(self._is_still_late, self._late))
                    self.scheduler.is_expecting = bool(self._late)

    def _is_still_late(self, config: CameraConfig) -> bool:
        is_late = True
        try:
            with blamed_on(config.place):
                self._plan.models.of(config)
            with self.changing:
                if not self._is_closed.is_set():
                    self._open(config.key, self._plan.capture(config.key))
                    self.waiting = {x: y for x, y in self.waiting.items() if x != config.name}
                    self._settle()
            return False
        except ServerLostError as error:
            reason = str(error)
        except (PgcError, OSError) as error:
            log.error(reason := str(error))
            self.scheduler.failures.append(error)
            is_late = False
        except Exception as error:  # a server that is starting up may answer anything
            reason = f"{config.place or 'The model'}: {cause_of(error)}"
        self.waiting = self.waiting | {config.name: reason}
        return is_late and config.key not in self.cameras


def _copy_of(camera: LiveCamera, calibration: Calibration) -> Calibrator[Any]:
    with camera.owner.held():
        return frozen(calibration.calibrator)


def _stop(capture: Capture, closing: ExitStack) -> None:
    """All sources stop at once, and `closing` waits for them."""
    for source in capture.sources:
        source.begin_stopping()
        closing.callback(source.stop)


def _log(pipeline: Pipeline, status: SensorStatus) -> None:
    log.log(logging.INFO if status.up else logging.WARNING, pipeline.origin.about(str(status)))
