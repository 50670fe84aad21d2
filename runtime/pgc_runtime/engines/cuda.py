"""The GPU's streams and memory through CuPy, and the one thread that gives it work."""

import math
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array
from pgc_runtime.extras import require
from pgc_runtime.sensors.arrays import matrices_in_use

Answer = TypeVar("Answer")

PLAIN_CALLS = 1  # a folder of pictures, or a window that fills, has shapes that never return


def address(array: Array) -> int:
    return array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr


@dataclass(frozen=True)
class CudaGraph:
    """Calling it queues the captured work again. `owners` hold the memory that the work uses."""

    captured: Any
    stream: Any
    owners: list[Any]

    def __call__(self) -> None:
        self.captured.launch(self.stream)


class Cuda:
    """Streams last as long as the process, since sessions and CuPy's pools refer to them."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp
        self._allocating, self._waiting = threading.Lock(), threading.Lock()
        self._streams: dict[Hashable, Any] = {}
        # ONNX Runtime keeps a CUDA graph for the thread that captured it.
        self._thread = ThreadPoolExecutor(1, "pgc-gpu")

    def submit(self, work: Callable[..., Answer], *arguments: Any) -> Future[Answer]:
        """Do work on the GPU's thread. Only `pinned` and `wait` are for other threads."""
        return self._thread.submit(work, *arguments)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """While ONNX Runtime captures a CUDA graph, no other thread may allocate or wait."""
        with self._allocating, self._waiting:
            yield

    def stream(self, key: Hashable) -> Any:
        if key not in self._streams:
            self._streams[key] = self.xp.cuda.Stream(non_blocking=True)
        return self._streams[key]

    def pinned(self, shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
        """Return main memory that the GPU copies by itself. A pool hands out the same blocks."""
        with self._allocating:
            memory = self.xp.cuda.alloc_pinned_memory(math.prod(shape) * np.dtype(dtype).itemsize)
        return np.ndarray(shape, dtype, memory)

    def copy(self, target: Array, source: Array) -> None:
        """Queue a copy between two contiguous arrays of one size, each on either side."""
        runtime, stream = self.xp.cuda.runtime, self.xp.cuda.get_current_stream()
        runtime.memcpyAsync(
            address(target), address(source), target.nbytes, runtime.memcpyDefault, stream.ptr
        )

    def capture(
        self, work: Callable[[], Answer], *owners: Any
    ) -> tuple[Callable[[], None], Answer]:
        """Record work that has run before, without running it. Return its replay and its answer."""
        stream, pool = self.xp.cuda.get_current_stream(), self.xp.cuda.MemoryPool()
        held = [pool, *owners]
        listing = matrices_in_use.set(held)
        stream.begin_capture()  # in CuPy's relaxed mode, which leaves other threads free
        try:
            with self.xp.cuda.using_allocator(pool.malloc):
                answer = work()
        finally:
            matrices_in_use.reset(listing)
            captured = stream.end_capture()
        held += [entry.plan for _, entry in self.xp.fft.config.get_plan_cache()]
        return CudaGraph(captured, stream, held), answer

    def wait(self, events: Iterable[Any]) -> None:
        with self._waiting:
            for event in events:
                event.synchronize()


class Replayed:
    """A function of a fixed buffer, which becomes a CUDA graph once it proves to recur."""

    def __init__(self, gpu: Cuda, function: Callable[[Array], Array], source: Array) -> None:
        self.source, self._gpu, self._function = source, gpu, function
        self._replay: Callable[[], None] | None = None
        self._answer: Array = None
        self._calls = 0

    def __call__(self) -> Array:
        """Queue the function. A later call may overwrite its answer."""
        self._calls += 1
        if self._calls <= PLAIN_CALLS:
            return self._function(self.source)
        if self._replay is None:
            self._function(self.source)  # makes any constant or plan that has left its cache
            self._replay, self._answer = self._gpu.capture(lambda: self._function(self.source))
        self._replay()
        return self._answer


@cache
def cuda() -> Cuda:
    return Cuda(require("cupy"))
