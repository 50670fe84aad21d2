"""Write a bundle's graphs as a model repository.

Each graph is a model, which batches requests by itself. An ensemble leads from the sensors to each
graph, so that a frame is one request and tokens never leave the server.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Any

from pgc_core import InputError
from pgc_core.atomic import flush_to_disk
from pgc_runtime.bundle.files import Bundle
from pgc_runtime.bundle.manifest import Graph
from pgc_runtime.engines.onnx_runtime import open_session, session_options
from pgc_runtime.engines.triton import layout
from pgc_runtime.engines.triton.normalising import normalising_graph
from pgc_runtime.extras import require
from pgc_runtime.sensors.inputs import SOUND
from pgc_runtime.sensors.picture import Pixels

log = logging.getLogger(__name__)

CONFIG, PYTHON_CONFIG, VERSION = "config.pbtxt", "configs/python.pbtxt", "1"
TYPES = {"tensor(float)": "TYPE_FP32", "tensor(uint8)": "TYPE_UINT8"}
# A frame waits this long for company. Under load, batches form while the one before runs.
QUEUE_MICROSECONDS = 500
NO_TF32 = {"name": "cuda", "parameters": {"use_tf32": "0"}}  # TF32 has only fp16's ten bits

Config = dict[str, Any]


def write_repository(bundle: Bundle, folder: Path, replace: bool = False) -> list[str]:
    """Add the bundle's models to a repository, all or none, and return their names.

    Those that are there already may have been tuned, so they stay unless `replace`.
    """
    layout.protocol()
    folder = folder.resolve()
    _check_destination(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    # A server takes any folder in its repository for a model, so the draft lies outside if it can.
    is_apart = folder.exists() and (folder.is_mount() or not os.access(folder.parent, os.W_OK))
    place = folder if is_apart else folder.parent
    with tempfile.TemporaryDirectory(prefix=".pgc-draft-", dir=place) as scratch:
        draft = Path(scratch, "models")
        names = _Writer(bundle, draft).write()
        for path in [*draft.rglob("*"), draft]:
            flush_to_disk(path)
        if folder.exists():
            kept = [name for name in names if (folder / name).exists() and not replace]
            _move([name for name in names if name not in kept], draft, folder, Path(scratch))
            if kept:
                log.info(f"{len(kept)} models were there already; --force writes them again")
        else:
            draft.rename(folder)
        flush_to_disk(folder.parent)
    return names


def _check_destination(folder: Path) -> None:
    if not folder.exists():
        return
    inner = [x for x in folder.glob("[!.]*") if x.is_dir()] if folder.is_dir() else [folder]
    if not all((x / CONFIG).exists() or any(x.glob("[0-9]*/")) for x in inner):
        raise InputError(
            f"{folder} exists and is not a model repository; give --triton a new or empty folder"
        )


def _move(names: Sequence[str], draft: Path, folder: Path, aside: Path) -> None:
    """Ensembles come last, so that even after a crash none lacks a step."""
    with ExitStack() as undo:
        for name in names:
            for source, target in (folder / name, aside / name), (draft / name, folder / name):
                if source.exists():
                    source.rename(target)
                    undo.callback(target.rename, source)
        flush_to_disk(folder)
        undo.pop_all()


class _Writer:
    def __init__(self, bundle: Bundle, folder: Path) -> None:
        self._bundle, self._folder = bundle, folder
        self._manifest, self._network = bundle.manifest, bundle.manifest.network
        self._prefix = layout.model_prefix(bundle.manifest)
        self._makers: dict[str, Config] = {}  # by each tensor that they make

    def write(self) -> list[str]:
        network, names = self._network, []
        for tensor, recipe in network.inputs.items():
            if isinstance(recipe, Pixels):
                names.append(f"{self._prefix}-normalise")
                sent, batched = layout.sent_name(network, tensor), self._manifest.batched
                content = normalising_graph(recipe, sent, tensor, batched)
                self._graph_path(names[-1]).write_bytes(content)
                self._write_step(names[-1], {"dynamic_batching": {}})
        for graph in network.graphs:
            names.append(f"{self._prefix}-graph-{graph.name}")
            shutil.copyfile(self._bundle.path(graph.name), self._graph_path(names[-1]))
            waiting = {"max_queue_delay_microseconds": QUEUE_MICROSECONDS}
            # Sound is sent again with each new picture, if a later graph needs both.
            is_fused = any({*graph.outputs} & {*later.inputs} for later in network.graphs)
            recurs = is_fused and network.sources(graph.outputs[0]) == {SOUND}
            cache = {"response_cache": {"enable": True}} if recurs else {}
            self._write_step(names[-1], {"dynamic_batching": waiting, **cache})
        ending = [graph for graph in network.graphs if {*graph.outputs} & {*network.views}]
        return names + [self._write_ensemble(graph) for graph in ending]

    def _graph_path(self, name: str) -> Path:
        (self._folder / name / VERSION).mkdir(parents=True, exist_ok=True)
        return self._folder / name / VERSION / "model.onnx"

    def _write_step(self, name: str, scheduling: Config) -> None:
        path = self._graph_path(name)
        config = self._basics(name) | self._tensors(path) | scheduling
        if not self._manifest.batched:
            del config["dynamic_batching"]
        if self._manifest.target not in ("cuda", "tensorrt"):  # a GPU lacks their int8 operators
            config["instance_group"] = [{"kind": "KIND_CPU"}]
        self._makers |= dict.fromkeys([tensor["name"] for tensor in config["output"]], config)
        exact = {"execution_accelerators": {"gpu_execution_accelerator": [NO_TF32]}}
        self._save(CONFIG, config | {"backend": "onnxruntime", "optimization": exact})
        self._save(PYTHON_CONFIG, config | {"backend": "python"})
        script = files(__package__) / "python_backend.py"
        path.with_name("model.py").write_bytes(script.read_bytes())

    def _write_ensemble(self, last: Graph) -> str:
        name, network = layout.ensemble_name(self._prefix, last), self._network
        graphs = layout.leading_to(network, last)
        wanted = [tensor for graph in graphs for tensor in graph.inputs + graph.outputs]
        steps = {self._makers[x]["name"]: self._makers[x] for x in wanted if x in self._makers}
        taken, made = (
            {tensor["name"]: tensor for step in steps.values() for tensor in step[side]}
            for side in ("input", "output")
        )
        # Steps give all their outputs, wanted or not, since the cache keeps only what was given.
        plan = [
            {
                "model_name": model,
                "model_version": int(VERSION),
                "input_map": {x["name"]: x["name"] for x in step["input"]},
                "output_map": {x["name"]: x["name"] for x in step["output"]},
            }
            for model, step in steps.items()
        ]
        config = self._basics(name) | {
            "platform": "ensemble",
            "input": [tensor for key, tensor in taken.items() if key not in made],
            "output": [x for key, x in made.items() if key in network.views or key not in taken],
            "ensemble_scheduling": {"step": plan},
        }
        self._save(CONFIG, config)
        # A server needs this folder, and git and object stores would drop an empty one.
        self._graph_path(name).with_name(".keep").touch()
        return name

    def _basics(self, name: str) -> Config:
        return {"name": name, "max_batch_size": layout.MOST_FRAMES * self._manifest.batched}

    def _tensors(self, graph: Path) -> Config:
        onnxruntime = require("onnxruntime")
        options = session_options(onnxruntime, 1)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = open_session(onnxruntime, graph, options, "CPUExecutionProvider")

        def declared(tensor: Any) -> Config:
            dims = [side if isinstance(side, int) else -1 for side in tensor.shape]
            first = int(self._manifest.batched)  # a server adds the batch axis itself
            return {"name": tensor.name, "data_type": TYPES[tensor.type], "dims": dims[first:]}

        sides = {"input": session.get_inputs(), "output": session.get_outputs()}
        return {side: list(map(declared, tensors)) for side, tensors in sides.items()}

    def _save(self, file: str, config: Config) -> None:
        path = self._folder / config["name"] / file
        path.parent.mkdir(parents=True, exist_ok=True)
        message = layout.protocol().model_config_pb2.ModelConfig(**config)
        path.write_text(str(message), encoding="utf-8")
