"""Graphs on a Triton server. It keeps nothing between requests, so any of several may answer."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pgc_core import InputError
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph, Manifest
from pgc_runtime.engines.options import Options
from pgc_runtime.engines.triton import layout
from pgc_runtime.engines.triton.connection import Connection, Server
from pgc_runtime.extras import ParityError, ServerLostError
from pgc_runtime.sensors.sound import Floats

log = logging.getLogger(__name__)

PATIENCE, PAUSE = 60.0, 1.0  # seconds of trying again, and between two tries

Infer = Callable[[str, Mapping[str, NDArray[Any]], Sequence[str]], dict[str, Floats]]


@dataclass(eq=False)
class _Run:
    """One graph's work, which waits until a view is fetched."""

    graph: Graph
    inputs: Sequence[Any]
    views: dict[str, Floats] = field(default_factory=dict)
    follower: "weakref.ref[_Run] | None" = None  # the latest run that takes its outputs

    def chain(self) -> Iterator["_Run"]:
        yield self
        for tensor in self.inputs:
            if isinstance(tensor, _Output):
                yield from tensor.run.chain()


class _Output(NamedTuple):
    run: _Run
    name: str


class Requests:
    """An engine that gathers a frame's graphs into one request."""

    batch, patience = 1, 0.0

    def __init__(self, manifest: Manifest, server: Server, infer: Infer) -> None:
        self.identity = str(server)
        self._network, self._prefix = manifest.network, layout.model_prefix(manifest)
        self._infer = infer

    def run(self, graph: Graph, inputs: Sequence[Any]) -> Sequence[Any]:
        run = _Run(graph, inputs)
        for name, tensor in zip(graph.inputs, inputs, strict=True):
            if isinstance(tensor, _Output):
                tensor.run.follower = weakref.ref(run)
            elif name not in self._network.inputs:
                raise InputError(f"{name} is made on the server; run the graph that makes it")
        return [_Output(run, name) for name in graph.outputs]

    def fetch(self, tensor: Any) -> Floats:
        if tensor.name not in self._network.views:
            raise InputError(f"{tensor.name} stays on the server; fetch a view")
        if tensor.name not in tensor.run.views:
            last = tensor.run
            while (later := last.follower and last.follower()) and self._missing(later):
                last = later
            self._request(last)
        return tensor.run.views[tensor.name].copy()

    def _missing(self, run: _Run) -> list[str]:
        return [x for x in run.graph.outputs if x in self._network.views and x not in run.views]

    def _request(self, last: _Run) -> None:
        network, runs = self._network, set(last.chain())
        inputs = {
            layout.sent_name(network, name): layout.sent_values(network, name, tensor)
            for run in runs
            for name, tensor in zip(run.graph.inputs, run.inputs, strict=True)
            if name in network.inputs
        }
        wanted = {view: run for run in runs for view in self._missing(run)}
        answer = self._infer(layout.ensemble_name(self._prefix, last.graph), inputs, list(wanted))
        for view, run in wanted.items():
            run.views[view] = answer[view]


class TritonEngine(Requests):
    targets = ("cuda", "tensorrt", "cpu", "openvino")
    addresses = ("//HOST:PORT",)

    def __init__(self, bundle: Bundle, options: Options) -> None:
        server = Server.at(options.address)
        assert options.verify, "a server's answers are used only once they have passed parity"
        self._link = _Link(bundle, server, options.verify)
        weakref.finalize(self, self._link.drop)
        self._link.connection()  # a wrong address is told at once, with no patience
        super().__init__(bundle.manifest, server, self._patiently)
        self.batch, self.patience = options.batch, PATIENCE

    @classmethod
    def open(cls, bundle: Bundle, options: Options) -> "TritonEngine":
        return cls(bundle, options)

    def _patiently(self, *request: Any) -> dict[str, Floats]:
        deadline = None
        while True:
            try:
                answer = self._link.connection().infer(*request)
            except ServerLostError as error:
                if not self.patience:
                    raise
                if deadline is None:
                    deadline = time.monotonic() + self.patience
                    log.warning(f"Trying again for {self.patience:g} s, as {error}")
                if time.monotonic() + PAUSE > deadline:
                    raise
                time.sleep(PAUSE)
            else:
                if deadline is not None:
                    log.info(f"Going on, as {self._link.server} is back")
                return answer


class _Link:
    """Hands out only connections that have passed parity."""

    def __init__(self, bundle: Bundle, server: Server, verify: Callable[..., object]) -> None:
        self._bundle, self.server, self._verify = bundle, server, verify
        self._lock = threading.Lock()
        self._current: Connection | None = None
        self._failure: tuple[float, str] = (0.0, "")  # of the last try to connect: when, and why

    def connection(self) -> Connection:
        asked = time.monotonic()
        with self._lock:
            if self._current is None or self._current.spent:
                if self._failure[0] > asked:  # so that threads do not each wait out a time-out
                    raise ServerLostError(self._failure[1])
                self.drop()
                try:
                    self._current = self._checked(Connection(self.server))
                except ServerLostError as error:
                    self._failure = time.monotonic(), str(error)
                    raise
            return self._current

    def drop(self) -> None:
        if self._current:
            self._current.drop()

    def _checked(self, connection: Connection) -> Connection:
        engine = Requests(self._bundle.manifest, self.server, connection.infer)
        try:
            self._verify(self._bundle, engine)
        except ParityError as miss:
            raise ServerLostError(
                f"{self.server} gives other answers than this bundle "
                f"({str(miss).partition(';')[0]}); write its repository again with "
                "pgc build --triton --force, and leave its precision alone"
            ) from miss
        connection.watch()
        return connection
