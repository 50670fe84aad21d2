"""Run a site with its outputs and the signals, for `pgc serve` and a live `pgc run`."""

from collections.abc import Sequence
from contextlib import ExitStack, closing

from pgc_runtime.cli.live_printing import live_printer
from pgc_runtime.cli.reloading import Reloader
from pgc_runtime.cli.streams import Outlet, outlets
from pgc_runtime.cli.terminal import on_stop_signals
from pgc_runtime.cli.wiring import Wiring
from pgc_runtime.config.schema import SiteConfig
from pgc_runtime.limits import allow_open_files
from pgc_runtime.outputs.queued import Output
from pgc_runtime.outputs.systemd import Systemd
from pgc_runtime.pipeline.observation import Report
from pgc_runtime.pipeline.scheduler import Scheduler
from pgc_runtime.pipeline.site import Site


class EndWithReader(Output):
    """End when a reader such as head has had enough, if there is no other output."""

    takes_results = False

    def __init__(self, outlet: Outlet, site: Site) -> None:
        self._outlet, self._site = outlet, site

    def review(self, reports: Sequence[Report]) -> None:
        config = self._site.config
        if self._outlet.is_abandoned and not (config.mqtt or config.preview or config.webhook):
            self._site.scheduler.stop()


def serve(
    config: SiteConfig, form: str, events_only: bool, reloader: Reloader | None = None
) -> None:
    """Run until a signal to stop, or the end of the recordings."""
    allow_open_files()
    site = Site(config, scheduler := Scheduler())
    # Signals are let go last, so that a second one cannot cut the last save short.
    with ExitStack() as signals, ExitStack() as stack:
        outlet, wiring = stack.enter_context(outlets()), Wiring(site)
        with wiring.changing_to(config):
            stack.enter_context(site)
            stack.enter_context(closing(wiring))
            signals.enter_context(on_stop_signals(lambda _: scheduler.stop(), not reloader))
        has_subjects = any(x.pipeline.has_subjects for x in site.cameras.values())
        printer = live_printer(form, outlet, events_only, has_subjects)
        wiring.put("printer", printer, EndWithReader(outlet, site))
        wiring.put("systemd", systemd := Systemd())
        if reloader:
            stack.enter_context(reloader.serving(site, wiring, systemd))
        scheduler.run()
