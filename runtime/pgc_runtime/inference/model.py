"""A bundle on a device, which any number of cameras can share."""

import threading
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from os import PathLike

from pgc_runtime.bundle.files import Bundle
from pgc_runtime.engines import open_engine
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.inference.encoder import Encoder
from pgc_runtime.inference.frame import Encoding, Frame
from pgc_runtime.inference.gpu_encoder import GpuEncoder
from pgc_runtime.inference.launcher import Resident
from pgc_runtime.inference.parity import verify, verify_once
from pgc_runtime.inference.reuse import Reuse


@dataclass(frozen=True)
class Session:
    """One camera's reused tokens: in `encoder` if the CPU prepares frames, or else in `camera`."""

    encoder: Encoder
    camera: Resident
    reuse: Reuse | None


class Model:
    """Loads a bundle's graphs, and checks their parity if this device has not done so yet.

    A GPU runs `batch` cameras' frames at once. Above 1, it holds the weights twice. A server
    is sent that many at once, and is tried again for `patience` seconds if it is lost.
    """

    def __init__(
        self,
        bundle: str | PathLike[str] | Bundle,
        *,
        device: str | None = None,
        threads: int | None = None,
        batch: int = 1,
        patience: float | None = None,
    ) -> None:
        self.bundle = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
        manifest = self.bundle.manifest
        self.network, self.device = manifest.network, device or manifest.target
        self.engine = open_engine(self.bundle, device, threads, batch, verify=verify)
        if patience is not None:
            self.patience = patience
        verify_once(self.bundle, self.engine)
        self._pool = ThreadPoolExecutor(self.engine.batch, "pgc-frame")  # starts none until used
        self._running = threading.RLock()  # as most engines serve one thread at a time
        self._on_gpu = None
        if isinstance(self.engine, GpuEngine):
            self._on_gpu = GpuEncoder(self.network, self.engine, manifest.exact, threads)

    @property
    def patience(self) -> float:
        return self.engine.patience

    @patience.setter
    def patience(self, seconds: float) -> None:
        self.engine.patience = seconds

    def session(self, views: Sequence[str] | None = None, reuse: bool = True) -> Session:
        encoder = Encoder(self.network, self.engine, self.bundle.manifest.exact, views)
        held = Reuse.on(self.bundle, self.engine) if reuse else None
        return Session(encoder, Resident(encoder.sources), held)

    def encode(
        self, sessions: Sequence[Session], frames: Sequence[Frame], reuse: bool = False
    ) -> Generator[Encoding, None, None]:
        """Yield the views of one frame for each camera. A bad frame raises before the first.

        With `reuse`, a frame follows its session's last, whose features it may get.
        """
        each = [
            partial(x.encoder, frame, x.reuse if reuse else None)
            for x, frame in zip(sessions, frames, strict=True)
        ]
        with self._running:
            if self._on_gpu:
                yield from self._on_gpu.encode([session.camera for session in sessions], frames)
            elif self.engine.batch > 1 and len(frames) > 1:
                encodings = [self._pool.submit(encode) for encode in each]
                wait(encodings)  # no session is still at work when an error is raised
                yield from [x.result() for x in encodings]
            else:
                yield from [encode() for encode in each]
