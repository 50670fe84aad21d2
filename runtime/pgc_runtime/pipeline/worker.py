"""The one live loop, which serves the cameras of a device in turn."""

import math
import threading
import time
from collections.abc import Collection
from contextlib import ExitStack

from pgc_runtime.capture.moments import LiveMoment
from pgc_runtime.pipeline.live_camera import POLL, LiveCamera, answer_all


class Worker:
    """A camera that has had its turn goes to the back, and gives its newest frame at the next.

    So overload lowers every camera's rate alike, and nothing waits in a queue. A camera that
    another thread holds is passed over.
    """

    def __init__(self, *cameras: LiveCamera) -> None:
        self.cameras, self.news, self._watched = list(cameras), threading.Event(), -math.inf

    def serve(self, cameras: Collection[LiveCamera]) -> None:
        """Go on with these, of which the known ones keep their places."""
        places = {camera: place for place, camera in enumerate(self.cameras)}
        self.cameras = sorted(cameras, key=lambda x: places.get(x, len(places)))

    def turn(self, patience: float = POLL) -> None:
        """Answer what is due, or else wait that many seconds for news."""
        self.news.clear()
        if time.monotonic() - self._watched >= POLL:
            self._watched = time.monotonic()
            for camera in (x for x in self.cameras if x.owner.borrow()):
                try:
                    camera.watch()
                finally:
                    camera.owner.give_back()
        with ExitStack() as borrowed:
            if batch := self._next_batch(borrowed):
                return answer_all(batch)
        self.news.wait(patience)

    def _next_batch(self, borrowed: ExitStack) -> dict[LiveCamera, LiveMoment]:
        """Take the first camera that has a frame, and as many more as its model runs at once."""
        batch: dict[LiveCamera, LiveMoment] = {}
        model = None
        for camera in self.cameras:
            if model in (None, own := camera.pipeline.classifier.model) and camera.owner.borrow():
                if not (due := camera.take()):
                    camera.owner.give_back()
                    continue
                borrowed.callback(camera.owner.give_back)
                batch[camera], model = due, own
                if len(batch) >= model.engine.batch:
                    break
        self.cameras.sort(key=batch.__contains__)
        return batch
