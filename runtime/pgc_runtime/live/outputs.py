"""Send each result, event and change of status to the outputs that were asked for."""

import json
import shutil
import sys
from dataclasses import asdict, dataclass, field

import click
from rich.cells import set_cell_size

from pgc_runtime.cli.printing import views_text
from pgc_runtime.cli.terminal import CLEAR_LINE, note, printable
from pgc_runtime.live.events import Event, EventDetector
from pgc_runtime.live.loop import Live, LiveResult, SensorStatus, utc_now
from pgc_runtime.live.mqtt import Mqtt
from pgc_runtime.live.preview import FrameRate, Preview

REDRAW = 0.1  # seconds between redrawings of the live line


@dataclass
class Outputs:
    """As text, a terminal gets one live line under the events, and a log gets each new label."""

    detector: EventDetector
    as_json: bool
    events_only: bool
    mqtt: Mqtt | None
    preview: Preview | None
    _rate: FrameRate = field(default_factory=FrameRate)
    _last_shown: LiveResult | None = None

    def result(self, live: Live, result: LiveResult) -> None:
        rate = self._rate.tick(result.time)
        if self.preview:
            self.preview.show(result, rate, live.status)
        self._events(live, self.detector.update(result, result.time))
        if self.events_only:
            return
        if self.as_json:
            click.echo(json.dumps({"input": live.name} | result.to_dict()))
        else:
            self._line(result, rate)

    def status(self, live: Live, status: SensorStatus) -> None:
        note(str(status))
        if self.mqtt:
            self.mqtt.publish_sensor(status.sensor, status.up)
        if not any(sensor.up for sensor in live.status.values()):
            self.finish(live)

    def finish(self, live: Live) -> None:
        """Nothing is seen or heard any more, so nothing may stay announced."""
        if self.preview:
            self.preview.show(None, 0.0, live.status)
        self._events(live, self.detector.end_all(live.elapsed))

    def _events(self, live: Live, events: list[Event]) -> None:
        for event in events:
            rounded = {"score": round(event.score, 4), "time": round(event.time, 3)}
            record = {"input": live.name} | asdict(event) | rounded | {"utc": utc_now()}
            if self.mqtt:
                self.mqtt.publish_event(record)
            if not self.as_json:
                line = f"{record['utc']}  {event.event:5}  {event.label} ({event.score:.0%})"
                click.echo(CLEAR_LINE * sys.stdout.isatty() + printable(line))
            elif self.events_only:
                click.echo(json.dumps(record))

    def _line(self, result: LiveResult, rate: float) -> None:
        line = printable(
            f"{result.label} ({result.score:.0%})  frozen {result.source_label} "
            f"({result.source_score:.0%})  {views_text(result)}  {rate:.1f} frames/s"
        )
        last = self._last_shown
        if sys.stdout.isatty() and (not last or result.time - last.time >= REDRAW):
            click.echo(
                CLEAR_LINE + set_cell_size(line, shutil.get_terminal_size().columns - 1), nl=False
            )
        elif not sys.stdout.isatty() and (
            not last or (result.label != last.label and result.time - last.time >= 1)
        ):
            click.echo(f"{result.utc}  {line}")
        else:
            return
        self._last_shown = result
