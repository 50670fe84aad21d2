"""Progress kept beside the output, so that the same command carries on where it stopped."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from pgc_core.atomic import replacing
from pgc_runtime.bundle.cache import digest
from pgc_runtime.cli.terminal import on_stop_signals

log = logging.getLogger(__name__)

INTERVAL = 30  # seconds, and never more than a twentieth of the time spent


class Progress:
    """`stages` holds what each stage stored, if it was for the same data and settings."""

    def __init__(self, output: Path, job: object) -> None:
        self._path, self._job = output.with_name(output.name + ".resume"), digest(job)
        self.stages: dict[str, Any] = {}
        if self._path.exists():
            try:
                self.stages = torch.load(self._path, "cpu", weights_only=True)[self._job]
                log.info(f"Resuming from {self._path}")
            except Exception:  # damaged, which can raise anything, or of another job
                log.info(f"{self._path} does not match this run; starting from the beginning")

    @contextmanager
    def stage(self, name: str) -> Iterator[Callable[[Callable[[], Any]], None]]:
        """Yield a call to make between steps, which stores the state when due or interrupted."""
        signals: list[int] = []
        due = time.monotonic() + INTERVAL

        def between_steps(state: Callable[[], Any]) -> None:
            nonlocal due
            if signals or time.monotonic() >= due:
                start, self.stages[name] = time.monotonic(), state()
                with replacing(self._path) as draft:
                    torch.save({self._job: self.stages}, draft)
                due = time.monotonic() + max(INTERVAL, 20 * (time.monotonic() - start))
            if signals:
                log.info("Stopped; run the same command again to carry on")
                raise SystemExit(128 + signals[0])

        with on_stop_signals(signals.append):
            yield between_steps

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)
