"""A site in this process, with the page's side of it and no browser."""

import threading
from contextlib import closing, contextmanager

from pgc_runtime.config.file import read_site
from pgc_runtime.config.schema import SiteConfig
from pgc_runtime.outputs.archive import Archive
from pgc_runtime.outputs.doubts import Doubts
from pgc_runtime.outputs.queued import Output
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site
from pgc_runtime.web.corrections import Corrections
from pgc_runtime.web.site_views import SiteViews
from pgc_runtime.web.zone_changes import ZoneChanges
from servers import wait_for


class Tally(Output):
    def __init__(self):
        self.order, self.events = [], []

    def observe(self, observation):
        self.order += [observation.key()] * bool(observation.moment)
        self.events += [
            (observation.key(x.zone.name), y.event, y.label) for x, y in observation.events
        ]

    def await_results(self, *keys, count=3):
        start = len(self.order)
        wait_for(lambda: all(self.order[start:].count(key) >= count for key in keys))


class Running:
    def __init__(self, site, tally, archive):
        self.site, self.tally, self.archive = site, tally, archive
        self.corrections = Corrections(site, archive, Doubts())
        self.views, self.zones = SiteViews(self.corrections), ZoneChanges(self.corrections)

    def pipeline(self, key):
        return self.site.cameras[key].pipeline

    def answer(self, key):
        return self.corrections.find(key)[1]

    def label(self, key):
        return (result := self.answer(key).result) and result.label

    def examples(self, key=""):
        return sorted(x["label"] for x in self.views.examples(key, "", 99)["items"])

    def open_events(self):
        return {key: x.active[0] for key, x in self.views.answers("").items() if x.active}

    def still(self, key):
        wait_for(lambda: self.label(key))
        return self.corrections.hold_live(key)[0].caption.id

    def teach(self, key, label):
        return self.corrections.teach(self.still(key), label, True)[0]

    def readiness(self, key):
        def verdict():
            [found] = (x["readiness"] for x in self.views.now({})["feeds"] if x["key"] == key)
            return found["verdict"] != "pending" and found

        return wait_for(verdict)


@contextmanager
def running(settings, prepare=lambda pipeline: None):
    """Run a site file or a `SiteConfig`. `prepare` gets what gives a camera's pipeline."""
    config = settings if isinstance(settings, SiteConfig) else read_site(settings)
    scheduler = Scheduler([tally := Tally()])
    with (
        Site(config, scheduler) as site,
        closing(Archive(config.storage / "history.sqlite", 1e8)) as archive,
    ):
        prepare((run := Running(site, tally, archive)).pipeline)
        runner = threading.Thread(target=scheduler.run)
        runner.start()
        try:
            yield run
        finally:
            scheduler.stop()
            runner.join()


def tables(**sources):
    return "".join(f'[cameras.{name}]\nsource = "{path}"\n' for name, path in sources.items())
