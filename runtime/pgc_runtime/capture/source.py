"""What every camera, microphone and stream shares: a thread that reopens it until told to stop."""

import math
import os
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_core import InputError
from pgc_runtime.capture.buffers import PictureSlot, SoundBuffer
from pgc_runtime.capture.health import CAMERA, MICROPHONE, STALL
from pgc_runtime.capture.packets import PacketBuffer
from pgc_runtime.config.secrets import redacted
from pgc_runtime.sensors.picture import Picture

FIRST_RETRY, SLOWEST_RETRY = 0.25, 8.0  # seconds
OPEN_TIMEOUT = 5.0
FULL_SHARES = 4  # decoders that get the processor as any thread does
NICE_STEP = 1.25  # by which Linux divides a thread's share for each point


class Source(ABC):
    """Fills `pictures` and `sound`, as far as it is given them.

    `faults` says why each sensor last failed. A recording is `finished` at its end, and anything
    that no retry can mend is finished with a `refusal`.
    """

    def __init__(self, name: str, pictures: PictureSlot | None, sound: SoundBuffer | None) -> None:
        self.name, self.pictures, self.sound = name, pictures, sound
        self.packets: PacketBuffer | None = None  # if clips are wanted, and it is a stream
        self.sensors = {CAMERA if pictures else MICROPHONE}  # that it is known to have
        self.faults: dict[str, str] = {}
        self.finished, self.refusal = False, ""
        self.usual_pause = 0.0  # seconds that the link may be silent for no fault
        self.opening_until = math.inf
        self.quarter_turns = 0  # clockwise, that make its pictures upright
        self.peers = 1  # the cameras in this process, itself among them
        self.sound_varied = -math.inf  # when the samples last varied, or came after a break
        self._stopping, self._is_stale = threading.Event(), False
        # A daemon, as closing a device blocks for as long as its driver is stalled.
        self._thread = threading.Thread(target=self._keep_capturing, name=name, daemon=True)
        self._announce: Callable[[], None] = lambda: None

    def start(self, announce: Callable[[], None]) -> None:
        """Begin capturing, and call `announce` whenever there is something new."""
        self._announce, self.opening_until = announce, time.monotonic() + OPEN_TIMEOUT
        self._thread.start()

    def reopen(self) -> None:
        self._is_stale = True

    def begin_stopping(self) -> None:
        self._stopping.set()

    def stop(self) -> None:
        self.begin_stopping()
        if self._thread.is_alive():
            self._thread.join(STALL)

    @abstractmethod
    def _capture(self) -> None:
        """Deliver while `_is_wanted`, or raise."""

    def _is_wanted(self) -> bool:
        return not (self._stopping.is_set() or self._is_stale)

    def _see(self, develop: Callable[[], Picture], delay: float = 0.0) -> None:
        assert self.pictures
        self.pictures.put(lambda: np.rot90(develop(), -self.quarter_turns), delay)
        self.faults.pop(CAMERA, None)
        self._announce()

    def _hear(self, chunk: NDArray[Any], sample_rate: int) -> None:
        assert self.sound
        now = time.monotonic()
        if now - self.sound.arrival > STALL or (chunk.size and chunk.min() != chunk.max()):
            self.sound_varied = now
        try:
            self.sound.append(chunk, sample_rate)
        except InputError as error:
            self.faults[MICROPHONE] = cause_of(error)
            self.sound.skip(max(chunk.shape) / sample_rate)
        else:
            self.faults.pop(MICROPHONE, None)
            self._announce()

    def _keep_capturing(self) -> None:
        if self.pictures and self.peers > FULL_SHARES and sys.platform == "linux":
            # Or in overload, many decoders would leave the model almost no time. On Linux this
            # lowers the calling thread alone.
            os.nice(round(math.log(self.peers / FULL_SHARES, NICE_STEP)))
        pause = FIRST_RETRY
        while not (self._stopping.is_set() or self.finished):
            opened, self._is_stale = time.monotonic(), False
            try:
                self._capture()
            except Exception as error:  # whatever a driver raises, the sensor is to be retried
                self.faults = dict.fromkeys(self.sensors, cause_of(error))
            if time.monotonic() - opened > SLOWEST_RETRY + OPEN_TIMEOUT:  # it worked for a while
                pause = FIRST_RETRY
            self._announce()
            self._stopping.wait(pause)
            pause = min(2 * pause, SLOWEST_RETRY)
            if self.sound and not self.finished:
                self.sound.clear()


def cause_of(error: Exception) -> str:
    # FFmpeg's full message repeats the URL.
    return redacted(getattr(error, "strerror", None) or str(error) or type(error).__name__)
