"""One gRPC connection to a server, and what its failures mean."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import numpy as np
from numpy.typing import NDArray

from pgc_core import InputError
from pgc_runtime.engines.triton.layout import protocol
from pgc_runtime.extras import ServerLostError, require
from pgc_runtime.sensors.sound import Floats

GRPC_PORT = 8001
TIMEOUT, LONGEST_TIMEOUT = 10.0, 3600.0  # seconds for an answer
DATATYPES = {"float32": "FP32", "uint8": "UINT8"}
CHANNEL_OPTIONS = [
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel would share a dead socket
    ("grpc.enable_http_proxy", 0),  # pictures go only to the address that was given
]


@dataclass(frozen=True)
class Server:
    address: str
    timeout: float

    @classmethod
    def at(cls, text: str) -> "Server":
        """Read //HOST, with an optional :PORT and ?timeout=SECONDS."""
        fault = InputError(
            "the address of the Triton server is not valid; write triton://HOST:PORT, "
            "with ?timeout=SECONDS if you wish and nothing else"
        )
        try:
            url = urlsplit(text)
            query = dict(parse_qsl(url.query, keep_blank_values=True))
            port, timeout = url.port, float(query.pop("timeout", TIMEOUT))
        except ValueError as error:
            raise fault from error
        extra = query or url.path.strip("/") or url.fragment or "@" in url.netloc
        if extra or not url.hostname or port == 0 or not 0 < timeout < math.inf:
            raise fault
        host = f"[{url.hostname}]" if ":" in url.hostname else url.hostname
        return cls(f"{host}:{port or GRPC_PORT}", min(timeout, LONGEST_TIMEOUT))

    def __str__(self) -> str:
        return f"the Triton server at {self.address}"


class Connection:
    """It is `spent` after a failure or a break, as another server may be the next to answer."""

    def __init__(self, server: Server) -> None:
        self.server, self.spent = server, False
        self._grpc, self._messages = require("grpc"), protocol().service_pb2
        self._channel = self._grpc.insecure_channel(f"dns:///{server.address}", CHANNEL_OPTIONS)
        self._stub = protocol().service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def watch(self) -> None:
        """Notice a break between two requests, which gRPC would mend in silence."""
        self._channel.subscribe(self._changed)

    def drop(self) -> None:
        """The socket closes once no thread has a request on it."""
        self.spent = True
        self._channel.unsubscribe(self._changed)

    def infer(
        self, model: str, inputs: Mapping[str, NDArray[Any]], outputs: Sequence[str]
    ) -> dict[str, Floats]:
        request = self._messages.ModelInferRequest(model_name=model)
        for name, array in inputs.items():
            request.inputs.add(name=name, datatype=DATATYPES[array.dtype.name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        for name in outputs:
            request.outputs.add(name=name)
        try:
            answer = self._stub.ModelInfer(request, timeout=self.server.timeout)
        except self._grpc.RpcError as error:
            self.drop()
            raise ServerLostError(f"{self.server} {self._cause(error)}") from None
        return {
            tensor.name: np.frombuffer(content, np.float32).reshape(tensor.shape)
            for tensor, content in zip(answer.outputs, answer.raw_output_contents, strict=True)
        }

    def _changed(self, state: Any) -> None:
        self.spent |= state != self._grpc.ChannelConnectivity.READY

    def _cause(self, error: Any) -> str:
        code, details = error.code().name, " ".join((error.details() or "").split())
        if code == "NOT_FOUND" or "unknown model" in details:
            return (
                "does not hold this bundle's graphs; "
                "give it the repository that pgc build --triton writes for this bundle"
            )
        if code == "DEADLINE_EXCEEDED":
            return (
                f"gave no answer in {self.server.timeout:g} s; "
                "restart it, add a server, or put ?timeout=SECONDS after its address"
            )
        if code in ("UNAVAILABLE", "UNIMPLEMENTED", "CANCELLED"):
            return (
                f"cannot be reached ({details.rpartition(': ')[2][-120:]}); "
                f"start it, and give its gRPC port, usually {GRPC_PORT}"
            )
        return f"failed ({details[-200:]}); see its log"
