"""Open a site's cameras and their zones, and close them with their states saved."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from difflib import get_close_matches

from pgc_core import InputError, PgcError
from pgc_runtime.capture.sensors import open_sources
from pgc_runtime.capture.source import Source
from pgc_runtime.config.choices import Choices
from pgc_runtime.config.file import blamed_on
from pgc_runtime.config.names import slug
from pgc_runtime.config.plan import CameraPlan, SitePlan, ZonePlan, state_beside
from pgc_runtime.data.labels import label_key
from pgc_runtime.extras import ServerLostError
from pgc_runtime.inference.classifier import Classifier
from pgc_runtime.inference.model import Model
from pgc_runtime.inference.state import StateFile
from pgc_runtime.pipeline.events import EventDetector
from pgc_runtime.pipeline.feed import Feed, Output
from pgc_runtime.pipeline.loop import Live, LiveResult
from pgc_runtime.pipeline.models import Models
from pgc_runtime.pipeline.saver import Saver
from pgc_runtime.pipeline.service import Service

log = logging.getLogger(__name__)

RETRY = 2.0  # seconds between tries of a server that was away at the start


@dataclass(eq=False)
class Camera:
    plan: CameraPlan
    model: Model
    sources: Sequence[Source]

    @property
    def key(self) -> str:
        return slug(self.plan.name or "camera")

    def drawn(self, name: str, region: Sequence[float]) -> ZonePlan:
        state = self.plan.state and state_beside(self.plan.state, name)
        return ZonePlan(name, region, self.plan.rules, state)


@dataclass(eq=False)
class Zone:
    """A camera's own picture, or a part of it."""

    camera: Camera
    plan: ZonePlan
    feed: Feed
    saver: Saver | None

    @property
    def is_drawn(self) -> bool:
        return self.plan not in self.camera.plan.zones

    def close(self, save: bool) -> None:
        with self.saver.writing if self.saver else ExitStack():
            self.feed.live.classifier.close(save)


class Cameras(Output):
    """A mistake in any camera is refused on entering. A server that is away is waited for."""

    def __init__(self, plan: SitePlan, service: Service) -> None:
        self.plan, self.service, self.choices = plan, service, Choices(plan.storage)
        self.zones: dict[str, Zone] = {}  # by the feed's key
        self.waiting: dict[str, str] = {}  # why each camera has not opened, by its name
        self._sources: list[Source] = []
        self._opening, self._is_closed = threading.RLock(), threading.Event()

    def __enter__(self) -> "Cameras":
        self._models = Models(self.plan.cameras, self.plan.threads)
        try:
            late = [camera for camera in self.plan.cameras if not self._try(camera)]
            if not late:
                self._check_labels()
        except BaseException as error:
            self.__exit__(type(error))
            raise
        self.service.is_expecting = bool(late)
        self.service.outputs.append(self)
        threading.Thread(target=self._await, args=[late], daemon=True).start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A run that fails before it is under way leaves the state as it found it."""
        self._is_closed.set()
        with self._opening, ExitStack() as closing:
            for source in self._sources:
                source.begin_stopping()
                closing.callback(source.stop)
            for zone in self.zones.values():
                live = zone.feed.live
                closing.callback(
                    zone.close, live.is_under_way or (live.has_answered and not failure)
                )

    def result(self, feed: Feed, result: LiveResult) -> None:
        if saver := self.zones[feed.key].saver:
            saver.save_if_due()

    def open_zone(self, camera: Camera, plan: ZonePlan) -> Zone:
        """Return it ready for the service."""
        own, rules = camera.plan, plan.rules
        file = StateFile(plan.state, self_healing=True) if plan.state else None
        with ExitStack() as undoing:
            if file:
                undoing.callback(file.close)
            classifier = Classifier(
                camera.model,
                own.method,
                arrays=own.arrays,
                views=own.views,
                region=plan.region,
                state=file,
                reuse=own.reuse,
            )
            live = Live(
                classifier,
                audio_hop=own.audio_hop,
                hop=own.hop,
                on_status=lambda _: None,  # the service reports it
                news=self._models.news[camera.model.device],
                sources=camera.sources,
            )
            detector = EventDetector([], rules.threshold, rules.hysteresis, rules.hold)
            undoing.pop_all()
        feed = Feed(live, detector, own.name, plan.name, leads=plan is own.zones[0])
        peers = sum(len(x.zones) for x in self.plan.cameras)
        saver = Saver(feed, file, self.plan.save_every, peers) if file else None
        zone = Zone(camera, plan, feed, saver)
        self.relabel(zone)
        with self._opening:
            self.zones = self.zones | {feed.key: zone}
        return zone

    def discard(self, zone: Zone) -> None:
        """Close one that the service does not have, without saving."""
        with self._opening:
            self.zones = {key: x for key, x in self.zones.items() if x is not zone}
        zone.close(save=False)

    def relabel(self, zone: Zone) -> None:
        """Bring a zone's events in line with its labels and the page. Call it on its worker."""
        feed, only = zone.feed, set(map(label_key, zone.plan.rules.only))
        labels, chosen = feed.live.classifier.labels, self.choices.now.events.get(feed.key, {})
        watched = {x for x in labels if chosen.get(x, not only or label_key(x) in only)}
        self.service.announce(feed, feed.detector.relabel(labels, watched, feed.live.elapsed))

    def _try(self, plan: CameraPlan) -> bool:
        try:
            with blamed_on(plan.place):
                model = self._models.of(plan)
                with self._opening:
                    if not self._is_closed.is_set():
                        self._open(plan, model)
        except ServerLostError as error:
            if plan.name not in self.waiting:
                log.warning(f"{error} (retrying)")
            self.waiting = self.waiting | {plan.name: str(error)}
            return False
        self.waiting = {name: why for name, why in self.waiting.items() if name != plan.name}
        return True

    def _open(self, plan: CameraPlan, model: Model) -> None:
        sources = open_sources(model.network, plan.camera, plan.microphone, plan.resolution)
        camera, written = Camera(plan, model, sources), {slug(x.name) for x in plan.zones}
        drawn = self.choices.now.zones.get(camera.key, {}).items() if model.network.sees else ()
        plans = [*plan.zones, *(camera.drawn(*x) for x in drawn if slug(x[0]) not in written)]
        feeds = [self.open_zone(camera, zone).feed for zone in plans]
        for source in sources:
            source.peers = len(self.plan.cameras)
            source.start(feeds[0].live.news.set)
            self._sources.append(source)
        self.service.add(feeds)

    def _await(self, late: Sequence[CameraPlan]) -> None:
        while late and not self._is_closed.wait(RETRY):
            for plan in list(late):
                try:
                    if not self._try(plan):
                        continue
                except (PgcError, OSError) as error:
                    log.error(str(error))
                    self.waiting = self.waiting | {plan.name: str(error)}
                    self.service.failures.append(error)
                late = [x for x in late if x is not plan]
        self.service.is_expecting = False

    def _check_labels(self) -> None:
        """A list that several zones inherit needs each of its labels in one of them."""
        known = defaultdict[str, set[str]](lambda: set(self.choices.now.retired))
        for zone in self.zones.values():
            known[zone.plan.rules.only_from].update(zone.feed.live.classifier.labels)
        lists = {zone.plan.rules.only_from: zone.plan.rules.only for zone in self.zones.values()}
        for place, only in lists.items():
            keys = set(map(label_key, known[place]))
            for label in (x for x in only if label_key(x) not in keys):
                close = get_close_matches(label, known[place], 1)
                fix = f"did you mean {close[0]!r}?" if close else "pgc inspect lists the labels"
                raise InputError(f"{place}: there is no label {label!r}; {fix}")
