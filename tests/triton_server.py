"""The real Triton server, from NVIDIA's nvidia-pytriton, which has only the Python backend."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import grpc
from filelock import FileLock
from platformdirs import user_cache_path
from tritonclient.grpc import service_pb2, service_pb2_grpc

from pgc_runtime.engines.triton import python_backend
from servers import free_port, unavailable, wait_for

PYTHON = "{}.{}".format(*sys.version_info)
HOME = user_cache_path("pgc-edge-tests") / f"triton-0.7.0-{PYTHON}"  # before tests move the cache
PACKAGES = HOME / f"lib/python{PYTHON}/site-packages"
PARTS = PACKAGES / "pytriton/tritonserver"


def install():
    """Once, and apart, as the server needs NumPy 1."""
    if sys.version_info >= (3, 13):
        unavailable("the Triton server needs Python 3.12 or older")
    HOME.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{HOME}.lock"):
        if not (HOME / "installed").exists():
            subprocess.run([sys.executable, "-m", "venv", "--clear", HOME], check=True)
            pip = [HOME / "bin/pip", "install", "--quiet", "--no-warn-conflicts"]
            subprocess.run([*pip, "--no-deps", "nvidia-pytriton==0.7.0"], check=True)
            subprocess.run([*pip, "numpy<2", "onnxruntime"], check=True)
            stubs = PARTS / "python_backend_stubs" / PYTHON
            shutil.copytree(stubs, PARTS / "backends/python", dirs_exist_ok=True)
            (HOME / "installed").touch()


class Triton:
    """With `stock`, it reads the configuration for the onnxruntime backend.

    Our Python model then stands in for that backend, under its name.
    """

    def __init__(self, repository, *options, port=None, stock=False):
        install()
        self.repository, self.options, self.stock = repository, options, stock
        self.port = port or free_port()
        self.device = f"triton://127.0.0.1:{self.port}"
        self.log = repository.with_name(f"server-{self.port}.log")

    def start(self):
        backends, chosen = PARTS / "backends", ["--model-config-name=python"]
        if self.stock:
            backends, chosen = self.repository.with_name("backends"), []
            (backends / "onnxruntime").mkdir(parents=True)
            (backends / "python").symlink_to(PARTS / "backends/python")
            shutil.copy(python_backend.__file__, backends / "onnxruntime/model.py")
        command = [
            PARTS / "bin/tritonserver",
            f"--model-repository={self.repository}",
            f"--backend-directory={backends}",
            f"--cache-directory={PARTS / 'caches'}",
            f"--grpc-port={self.port}",
            "--grpc-address=127.0.0.1",
            "--allow-http=false",
            "--allow-metrics=false",
            f"--backend-config=python,shm-region-prefix-name=pgc-test-{self.port}-",
        ]
        environment = os.environ | {
            "LD_LIBRARY_PATH": f"{PACKAGES / 'nvidia_pytriton.libs'}:{sys.base_prefix}/lib",
            "PATH": f"{HOME / 'bin'}:{os.environ['PATH']}",  # its models run in the first Python
            "CUDA_VISIBLE_DEVICES": "",
        }
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *chosen, *self.options],
                env=environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        wait_for(lambda: self.process.poll() is not None or "Started GRPC" in self._said(), 120)
        assert self.process.poll() is None, self._said()

    def stop(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)  # with its models' processes
        self.process.wait()
        for name in os.listdir("/dev/shm"):  # noqa: PTH208
            if name.startswith(f"pgc-test-{self.port}-"):
                os.unlink(f"/dev/shm/{name}")  # noqa: PTH108

    def statistics(self):
        """By what follows the bundle's prefix in each model's name."""
        with grpc.insecure_channel(f"127.0.0.1:{self.port}", [("grpc.enable_http_proxy", 0)]) as x:
            stub = service_pb2_grpc.GRPCInferenceServiceStub(x)
            answer = stub.ModelStatistics(service_pb2.ModelStatisticsRequest(), timeout=30)
        return {model.name.split("-", 2)[2]: model for model in answer.model_stats}

    def _said(self):
        return self.log.read_text(errors="replace")

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
