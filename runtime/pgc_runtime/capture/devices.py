"""Local cameras by OpenCV, and local microphones by PortAudio."""

import atexit
import ctypes
import importlib.util
import sys
import threading
import time
from functools import partial
from typing import Any, ClassVar

from pgc_runtime.capture.buffers import PictureSlot, SoundBuffer
from pgc_runtime.capture.health import STALL
from pgc_runtime.capture.source import OPEN_TIMEOUT, Source
from pgc_runtime.config.secrets import concealed, is_pipeline
from pgc_runtime.extras import DeviceError, require

CHUNKS_A_SECOND = 40
# Seconds that the driver keeps while another thread holds the GIL. PortAudio's own "high" latency
# is 35 ms on an ALSA card, which a small processor overruns.
SOUND_LATENCY = 0.25


class LocalCamera(Source):
    """A camera's number, a device such as /dev/video0, or a GStreamer pipeline."""

    def __init__(self, address: str, resolution: tuple[int, int]) -> None:
        super().__init__(concealed(address), PictureSlot(), None)
        self._address, self._resolution = address, resolution
        self._cv2 = cv2 = require("cv2")
        # Its warnings quote the pipeline. The function moved in OpenCV 4.13.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
        self._is_pipeline = is_pipeline(address)
        if self._is_pipeline and not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
            raise DeviceError(
                "this OpenCV has no GStreamer; uninstall opencv-python and use the system's "
                "(JetPack's, or apt's python3-opencv) from a venv with --system-site-packages"
            )

    def _capture(self) -> None:
        cv2 = self._cv2
        camera = self._open_pipeline() if self._is_pipeline else self._open_device()
        try:
            if not camera.isOpened():
                raise DeviceError("it cannot be opened; run pgc doctor")
            while self._is_wanted():
                delivered, frame = camera.read()
                if not delivered:
                    raise DeviceError("it stopped delivering")
                if frame.ndim == 2 and self._is_pipeline and "GRAY8" not in self._address:
                    raise DeviceError(
                        "end the pipeline with videoconvert ! video/x-raw,format=BGR ! appsink"
                    )
                order = cv2.COLOR_GRAY2RGB if frame.ndim == 2 else cv2.COLOR_BGR2RGB
                self._see(partial(cv2.cvtColor, frame, order))
        finally:
            camera.release()

    def _open_pipeline(self) -> Any:
        cv2 = self._cv2
        timeouts = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, int(1e3 * OPEN_TIMEOUT)]
        timeouts += [cv2.CAP_PROP_READ_TIMEOUT_MSEC, int(1e3 * OPEN_TIMEOUT)]
        # Before 4.7, OpenCV refuses to open a pipeline that is given timeouts.
        is_recent = (cv2.getVersionMajor(), cv2.getVersionMinor()) >= (4, 7)
        return cv2.VideoCapture(self._address, cv2.CAP_GSTREAMER, timeouts if is_recent else [])

    def _open_device(self) -> Any:
        """V4L2 gives the nearest size that it has, and gives up on a silent camera by itself."""
        cv2, address = self._cv2, self._address
        backend = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
        camera = cv2.VideoCapture(int(address) if address.isdigit() else address, backend)
        # Uncompressed 720p is slow over USB 2. A camera without MJPEG keeps its format.
        camera.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter_fourcc(*"MJPG"))
        camera.set(cv2.CAP_PROP_FRAME_WIDTH, self._resolution[0])
        camera.set(cv2.CAP_PROP_FRAME_HEIGHT, self._resolution[1])
        return camera


def load_sounddevice() -> Any:
    """Import it even if PortAudio cannot start yet, which is the last thing that it tries."""
    if "sounddevice" not in sys.modules and (spec := importlib.util.find_spec("sounddevice")):
        assert spec.loader
        module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception:
            if not hasattr(module, "_exit_handler"):  # it failed earlier, which `require` explains
                return require("sounddevice")
        sys.modules["sounddevice"] = module
    return require("sounddevice")


class Microphone(Source):
    """`default`, a device's number or part of its name."""

    # PortAudio lists the devices only when it starts, and a restart closes every stream.
    _opening: ClassVar[threading.Lock] = threading.Lock()
    _listening: ClassVar[set["Microphone"]] = set()

    def __init__(self, address: str, sound: SoundBuffer) -> None:
        super().__init__(concealed(address), None, sound)
        self._device = (
            None if address == "default" else int(address) if address.isdigit() else address
        )
        self._sounddevice = load_sounddevice()
        self._is_retry = False
        self._last_call = 0.0

    def stop(self) -> None:
        super().stop()
        if self._thread.is_alive():
            # It is stuck in a stalled driver. At exit, shutting PortAudio down would hang too, and
            # unloading it would crash, which a handle from ctypes prevents.
            atexit.unregister(self._sounddevice._exit_handler)
            ctypes.CDLL(self._sounddevice._libname)

    def _capture(self) -> None:
        try:
            with self._opening:
                stream = self._open()
                self._listening.add(self)
            self._last_call = time.monotonic()
            with stream:
                # A stalled sound server sets no flag: the calls just stop.
                while not self._stopping.wait(STALL / 8):
                    if time.monotonic() - self._last_call > STALL:
                        raise DeviceError("it stopped delivering")
        finally:
            self._is_retry = True
            self._listening.discard(self)

    def _open(self) -> Any:
        sounddevice = self._sounddevice
        if sounddevice._initialized and self._is_retry and not self._listening:
            sounddevice._terminate()
        if not sounddevice._initialized:
            sounddevice._initialize()
        traits = sounddevice.query_devices(self._device, "input")
        rate, channels = round(traits["default_samplerate"]), min(traits["max_input_channels"], 2)
        receive = partial(self._receive, rate)
        return sounddevice.InputStream(
            rate,
            rate // CHUNKS_A_SECOND,
            self._device,
            channels,
            latency=SOUND_LATENCY,
            callback=receive,
        )

    def _receive(self, rate: int, chunk: Any, frames: int, _clock: Any, flags: Any) -> None:
        assert self.sound
        now = time.monotonic()
        if flags.input_overflow:  # PortAudio does not say how much
            self.sound.skip(now - self._last_call - frames / rate)
        self._last_call = now
        self._hear(chunk, rate)
