"""Progress kept beside the output, so that the same command carries on where it stopped."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from pgc_core.atomic import replacing
from pgc_export.stopping import Stop, Stopped
from pgc_runtime.bundle.cache import digest

log = logging.getLogger(__name__)

INTERVAL = 30  # seconds, and never more than a twentieth of the time spent


class Progress:
    """`stages` holds what each stage stored, if it was for the same job.

    A stage only adds finished work to its entry, or else runs within `steps`. The file is written
    now and then, and when the block is stopped or fails; it is removed when the block succeeds.
    """

    def __init__(self, output: Path, job: object, stop: Stop) -> None:
        self._path, self._job = output.with_name(output.name + ".resume"), digest(job)
        self._stop, self._is_whole, self._began = stop, True, time.monotonic()
        self._due = self._began + INTERVAL
        self.stages: dict[str, Any] = {}
        if self._path.exists():
            try:
                self.stages = torch.load(self._path, "cpu", weights_only=True)[self._job]
                log.info(f"Resuming from {self._path}")
            except Exception:  # damaged, which can raise anything, or of another job
                log.info(f"{self._path} does not match this run; starting from the beginning")

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        is_worth_keeping = isinstance(error, Stopped) or time.monotonic() > self._began + INTERVAL
        if error is None:
            self._path.unlink(missing_ok=True)
        elif is_worth_keeping and self._is_whole and any(self.stages.values()):
            self._store()

    def store_if_due(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self._store()
            self._due = time.monotonic() + max(INTERVAL, 20 * (time.monotonic() - start))

    @contextmanager
    def steps(self, name: str) -> Iterator[Callable[[Any], None]]:
        """For a state that changes in place. Yield a call that takes it between steps."""

        def between_steps(state: Any) -> None:
            self.stages[name], self._is_whole = state, True
            self.store_if_due()
            self._stop.check()
            self._is_whole = False

        with self._stop.deferred():
            self._is_whole = False
            yield between_steps
            self._is_whole = True

    def _store(self) -> None:
        with replacing(self._path) as draft:
            torch.save({self._job: self.stages}, draft)
