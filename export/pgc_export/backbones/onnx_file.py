"""A user's own ONNX classifier, cut at its last linear layer. The reference is the whole file."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from pgc_core import InputError
from pgc_core.head import Head
from pgc_export.backbones import (
    TOWERS,
    Backbone,
    Preprocessor,
    Style,
    class_labels,
    fingerprint,
    one_view,
)
from pgc_export.graphs import Feed, constant, insert, runner, tidy
from pgc_export.onnx_files.head import Ending, NoHeadError, find_ending
from pgc_export.onnx_files.layout import Layout, declared_shape, layouts, picture_hints
from pgc_export.onnx_files.preprocessing import read_preprocessing
from pgc_export.onnx_files.simplifying import in_our_opset, simplified
from pgc_export.probes import make_probes
from pgc_export.reference import by_sensor
from pgc_export.registry import read_config
from pgc_runtime.bundle.manifest import BATCH_AXIS, Graph, Network
from pgc_runtime.data.labels import Label, read_labels

log = logging.getLogger(__name__)

OLDEST_OPSET = 7  # that ONNX Runtime runs


def load(
    checkpoint: str | None,
    labels: Path | None,
    preprocess: str | None = None,
    audio_seconds: float | None = None,
) -> Backbone:
    if not checkpoint:
        raise InputError("no model is given; give --checkpoint your ONNX file")
    path, own = Path(checkpoint), read_config(checkpoint).get("id2label") or {}
    if path.is_dir():  # as Optimum writes one
        settings = path / "preprocessor_config.json"
        preprocess = preprocess or (str(settings) if settings.is_file() else None)
        path = min(path.glob("*.onnx"), key=lambda x: len(x.name), default=path / "model.onnx")
    model = _read(path)
    if not preprocess:
        raise InputError(
            f"{checkpoint} does not say how its input is prepared; give --preprocess imagenet, "
            "or a JSON file as in docs/models.md"
        )
    [given] = model.graph.inputs
    preprocessor = read_preprocessing(preprocess, *picture_hints(given), audio_seconds)
    preprocessor = preprocessor.with_fixed_shape()
    tensors = _probe_tensors(preprocessor)
    layout = _layout(checkpoint, model, tensors)
    feeds: list[Feed] = [{str(given.name): layout(tensor)} for tensor in tensors]
    ending = _ending(checkpoint, model, feeds, layout, len(read_labels(labels)) if labels else None)
    head = ending.head
    if len(head.bias) == 1:  # the logit of the second of two classes
        head = Head(*(np.concatenate([np.zeros_like(x), x]) for x in (head.weight, head.bias)))
    own_labels = [Label(str(own[key])) for key in sorted(own, key=int)]
    names, remark = class_labels(checkpoint, len(head.bias), labels, own_labels)
    if "Sigmoid" in ending.squashing and len(ending.head.bias) > 1:
        remark = f"{checkpoint} scores each label alone; here a softmax picks one. {remark}".strip()
    arrays = {name: x.const_value for name, x in model.graph.initializers.items() if x.const_value}
    weights_id = fingerprint(arrays, [node.op_type for node in model.graph])
    source = OnnxFile(model, layout, ending, tensors)
    return one_view("onnx", source, preprocessor, head, names, weights_id, remark=remark)


class OnnxFile:
    def __init__(
        self, model: ir.Model, layout: Layout, ending: Ending, probes: Sequence[Any]
    ) -> None:
        self._model, self._layout, self._ending, self._probes = model, layout, ending, probes
        wanted = [ending.logits, *(cut.name for cut in ending.cuts)]
        self._original = runner(model, wanted, layout.frames, optimised=False)

    def run(self, graph: Graph, feed: Feed) -> Feed:
        given = {str(self._model.graph.inputs[0].name): self._layout(feed[graph.inputs[0]])}
        return {graph.outputs[0]: self._ending.features(self._original(given))}

    def to_onnx(self, graph: Graph, feeds: Sequence[Feed], style: Style) -> ir.Model:
        """A graph that was written for a fixed batch is freed of it, if it then still agrees."""
        frames = self._layout.frames
        for batched in dict.fromkeys([style.batched, False]):
            for frees_reshapes in (False, True):
                model = self._cut(graph, batched, frees_reshapes)
                if (frames == 1 and not batched) or self._agrees(graph, model, 2 if batched else 1):
                    return simplified(model)
        log.warning(f"The graph runs only on {frames} frames at once, so one costs as much as that")
        return simplified(self._cut(graph, False, False, copies=frames))

    def _cut(self, names: Graph, batched: bool, frees_reshapes: bool, copies: int = 1) -> ir.Model:
        model, shape = self._model.clone(), self._probes[0].shape[1:]
        graph: Any = model.graph
        values, batch = ir.convenience.create_value_mapping(graph), BATCH_AXIS if batched else 1
        for node in graph if frees_reshapes else []:
            tensor = node.inputs[1].const_value if node.op_type == "Reshape" else None
            if tensor and tensor.size > 1 and tensor.numpy()[0] == self._layout.frames:
                node.replace_input_with(1, constant(graph, np.array([0, *tensor.numpy()[1:]])))
                node.attributes.pop("allowzero", None)
        old, new = graph.inputs.pop(), ir.val("pgc.input", ir.DataType.FLOAT, (batch, *shape))
        graph.inputs.append(new)
        given = self._layout.write(graph, new, shape)
        old.replace_all_uses_with(
            insert(graph, "Concat", [given] * copies, axis=0) if copies > 1 else given
        )
        values[old.name] = given
        parts = [cut.write(graph, values[cut.name]) for cut in self._ending.cuts]
        features = insert(graph, "Concat", parts, axis=1) if parts[1:] else parts[0]
        if copies > 1:
            features = insert(graph, "Gather", [features, constant(graph, np.array([0]))])
        features.dtype = ir.DataType.FLOAT
        features.shape = ir.Shape([batch, self._ending.head.weight.shape[1]])
        graph.outputs.clear()
        graph.outputs.append(features)
        graph.sort()
        new.name, features.name = names.inputs[0], names.outputs[0]
        return tidy(model)

    def _agrees(self, graph: Graph, model: ir.Model, frames: int) -> bool:
        [name], [view], probes = graph.inputs, graph.outputs, self._probes[:frames]
        expected = np.concatenate([self.run(graph, {name: x})[view] for x in probes])
        with suppress(Exception):  # ONNX Runtime's errors share no narrower base
            found = runner(model, frames=frames)({name: np.concatenate(probes)})[view]
            return bool(np.linalg.norm(found - expected) <= 1e-3 * np.linalg.norm(expected))
        return False


def _read(path: Path) -> ir.Model:
    path.open("rb").close()  # raises, if it cannot be read at all
    try:
        model = ir.load(path, format="protobuf")
        ir.external_data.load_to_model(model)
        if model.opset_imports[""] < OLDEST_OPSET:
            model = in_our_opset(model)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{path} keeps its weights in {error.filename}; put that beside it"
        ) from error
    except Exception as error:  # protobuf and onnx each have their own
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{path} is not a whole ONNX model ({cause}); copy it again") from error
    passes.InlinePass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    if not model.graph.outputs:
        raise InputError(f"{path} has no output; export it again")
    if len(model.graph.inputs) != 1:
        names = ", ".join(str(x.name) for x in model.graph.inputs)
        raise InputError(f"{path} has the inputs {names}; export it with one, the picture or sound")
    for node in model.graph.all_nodes():  # they may be stale, or hold the batch's size
        for value in node.outputs if node.graph is model.graph else []:
            value.shape = None
    model.graph.sort()
    return tidy(model)


def _probe_tensors(preprocessor: Preprocessor) -> list[Any]:
    sensor = preprocessor.recipe.sensor
    probes = make_probes(Network({TOWERS[sensor][0]: preprocessor.recipe}, [], []))
    arrays = (preprocessor.reference(by_sensor(probes[index])[sensor]) for index in (0, 2))
    return [np.ascontiguousarray(x, np.float32)[None] for x in arrays]


def _layout(checkpoint: str, model: ir.Model, tensors: Sequence[Any]) -> Layout:
    [given], shape, cause = model.graph.inputs, tensors[0].shape[1:], ""
    if (
        given.dtype
        and given.dtype.is_integer()
        and not -0.5 < tensors[0].min() < 2 < tensors[0].max() < 255.5
    ):
        raise InputError(
            f'{checkpoint} takes levels from 0 to 255; give --preprocess a file with {{"scale": 1}}'
        )
    for layout in layouts(given, shape):
        try:
            runner(model, frames=layout.frames, optimised=False)(
                {str(given.name): layout(tensors[0])}
            )
            return layout
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            cause = cause or f" ({' '.join(str(error).split())[-200:]})"
    wanted = " x ".join(str(x or "any") for x in declared_shape(given)[1:])
    raise InputError(
        f"{checkpoint} takes {wanted}, and does not run on the {' x '.join(map(str, shape))} of "
        f"this preprocessing{cause}; check the file and --preprocess"
    )


def _ending(
    checkpoint: str, model: ir.Model, feeds: list[Feed], layout: Layout, classes: int | None
) -> Ending:
    """Of several outputs, take the one with a score for each label, or else the first."""
    endings, causes = [], []
    for output in model.graph.outputs:
        try:
            endings.append(find_ending(model, output, feeds, layout.frames))
        except NoHeadError as error:
            causes.append(str(error))
        if endings and classes in (None, max(len(endings[-1].head.bias), 2)):
            return endings[-1]
    if not endings:
        raise InputError(
            f"{checkpoint} has no last linear layer to cut at: {causes[0]}; "
            "give a float classifier that ends in a Gemm, a MatMul or a 1 x 1 convolution"
        )
    return endings[0]
