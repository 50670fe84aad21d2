"""From several cameras' frames to views on a GPU.

The GPU starts on the pictures while the sound is being staged, and works on later batches while
the caller takes the views of the first.
"""

from collections.abc import Generator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from numpy.typing import NDArray

from pgc_runtime.bundle.manifest import Network
from pgc_runtime.engines.gpu import GpuEngine
from pgc_runtime.engines.onnx_runtime import usable_cores
from pgc_runtime.inference.frame import Encoding, Frame, given_arrays, possible_views
from pgc_runtime.inference.launcher import Job, Launcher, Resident
from pgc_runtime.inference.staging import STAGERS
from pgc_runtime.sensors.inputs import PICTURE

MOST_THREADS = 4  # that stage frames; more would only wait for the GIL

Arrays = Mapping[str, NDArray[Any]]  # by sensor


class GpuEncoder:
    def __init__(
        self, network: Network, engine: GpuEngine, exact: bool, threads: int | None = None
    ) -> None:
        self.network, self.engine, self._gpu = network, engine, engine.gpu
        self._exact = exact
        self._pool = ThreadPoolExecutor(threads or min(usable_cores(), MOST_THREADS), "pgc-stage")
        self._launcher = self._gpu.submit(Launcher, network, engine).result()

    def encode(
        self, cameras: Sequence[Resident], frames: Sequence[Frame]
    ) -> Generator[Encoding, None, None]:
        """Yield each frame's views in order. A bad frame raises before the first is yielded."""
        given = [given_arrays(self.network, frame) for frame in frames]
        jobs = [
            Job(
                camera,
                possible_views(self.network, camera.sources, arrays),
                {x: Future() for x in arrays},
            )
            for camera, arrays in zip(cameras, given, strict=True)
        ]
        size = self.engine.batch
        batches = [jobs[start : start + size] for start in range(0, len(jobs), size)]
        staging: list[Future[None]] = []
        try:
            if len(jobs) == 1:
                launches = [self._start_one(jobs[0], frames[0], given[0])]
            else:
                each = zip(jobs, frames, given, strict=True)
                staging = [self._pool.submit(self._stage, *arguments) for arguments in each]
                launches = [self._gpu.submit(self._launcher.launch, batch) for batch in batches]
            for task in staging:
                task.result()
            for batch, events in zip(batches, [x.result() for x in launches], strict=True):
                self._gpu.wait(events)
                for job in batch:
                    yield Encoding(
                        {view: job.camera.features[view].copy() for view in job.views},
                        {sensor: job.camera.staged[sensor].reading for sensor in job.staged},
                    )
        except BaseException:
            wait(staging)
            for future in (future for job in jobs for future in job.staged.values()):
                future.cancel()  # so that no launch waits for what will never be staged
            # Nothing may be freed while the GPU is still copying to or from it.
            self._gpu.wait(self._gpu.submit(self._launcher.events).result())
            for camera in cameras:
                camera.forget()
            raise

    def _start_one(self, job: Job, frame: Frame, arrays: Arrays) -> Future[list[Any]]:
        """The GPU's thread stages the picture, and the caller's the sound.

        Both stay busy while the GPU fetches. What a thread wrote just before it fell idle took
        seven times as long to fetch, presumably from its core's cache.
        """
        picture = {sensor: x for sensor, x in arrays.items() if sensor == PICTURE}

        def launch() -> list[Any]:
            self._stage(job, frame, picture)
            return self._launcher.launch([job])

        launched = self._gpu.submit(launch)
        self._stage(job, frame, {sensor: x for sensor, x in arrays.items() if sensor != PICTURE})
        return launched

    def _stage(self, job: Job, frame: Frame, arrays: Arrays) -> None:
        recipes, pinned = self.network.sensors, self._gpu.pinned
        for sensor, array in arrays.items():
            last = job.camera.staged.get(sensor)
            staged = STAGERS[sensor](recipes[sensor], pinned, last, array, frame, self._exact)
            job.staged[sensor].set_result(staged)
            if staged is not last:
                staged.check()  # while the GPU is already at work
