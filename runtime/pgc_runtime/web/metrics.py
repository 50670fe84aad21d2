"""The figures that Prometheus scrapes. The only labels are cameras, zones and sensors."""

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from pgc_runtime.outputs import poster
from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.observation import Observation, Report
from pgc_runtime.web.corrections import Corrections

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
# Each one's labels and meaning. A name that ends in _total is a counter's.
FIGURES = {
    "camera_up": (["camera"], "Whether the camera has opened and all its sensors work"),
    "sensor_up": (["camera", "sensor"], "Whether a camera, a microphone or the model works"),
    "camera_stalled": (["camera"], "Whether the camera's loop is stuck"),
    "result_age_seconds": (["camera"], "Time since the last result"),
    "results_total": (["camera"], "Frames that were classified"),
    "events_total": (["camera", "zone"], "Events that have started"),
    "active_events": (["camera", "zone"], "Events that last now"),
    "examples": (["camera", "zone"], "Examples that the camera or zone uses"),
    "webhook_failures_total": ([], "Attempts to post an event that have failed"),
    "webhook_lost_total": ([], "Events that were given up"),
    "notices": ([], "Faults that the page shows, such as a state that was not saved"),
    "last_reload_successful": ([], "Whether the last reload was applied, or none was tried"),
    "history_ok": ([], "Whether the history has been whole and writable since the start"),
}


class Counts(Output):
    """Counts by key, for as long as a camera or zone is part of the site."""

    def __init__(self) -> None:
        self.results, self.events = Counter[str](), Counter[str]()

    def observe(self, observation: Observation) -> None:
        self.results[observation.key()] += bool(observation.moment and observation.is_new)
        for answer, event in observation.events:
            self.events[answer.zone.key] += event.event == "start"

    def review(self, reports: Sequence[Report]) -> None:
        keys = {key for report in reports for key in report.keys.values()}
        for counter in (self.results, self.events):
            for key in counter.keys() - keys:
                del counter[key]


class Metrics(Collector):
    def __init__(self, corrections: Corrections, counts: Counts) -> None:
        self._corrections, self._counts = corrections, counts
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, (labels, meaning) in FIGURES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            families[name] = kind(f"pgc_{name}", meaning, labels=labels)
        for name, labels, value in self._samples():
            families[name].add_metric(labels, value)
        yield from families.values()

    def _samples(self) -> Iterator[tuple[str, list[str], float]]:
        site = self._corrections.site
        config, cameras = site.config, site.cameras
        yield "webhook_failures_total", [], poster.totals["failed"]
        yield "webhook_lost_total", [], poster.totals["lost"]
        yield "notices", [], len(site.notices)
        yield "last_reload_successful", [], not site.refusal
        yield "history_ok", [], not self._corrections.archive.trouble
        for planned in config.cameras:
            name = planned.name or planned.key
            if not (camera := cameras.get(planned.key)):
                yield "camera_up", [name], False
                continue
            report = camera.report()
            health = report.health
            sensors = dict.fromkeys(report.sensors, False) | {
                x.sensor: x.up for x in health.sensors
            }
            yield "camera_up", [name], all(sensors.values())
            yield from (("sensor_up", [name, sensor], up) for sensor, up in sensors.items())
            yield "camera_stalled", [name], health.stalled
            if health.result_age is not None:
                yield "result_age_seconds", [name], health.result_age
            yield "results_total", [name], self._counts.results[planned.key]
            for answer in camera.pipeline.latest.answers:
                labels = [name, answer.zone.name]
                yield "events_total", labels, self._counts.events[answer.zone.key]
                yield "active_events", labels, len(answer.active)
                yield "examples", labels, len(answer.examples)
