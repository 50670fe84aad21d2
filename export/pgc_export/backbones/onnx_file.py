"""A user's own ONNX classifier, cut at its last linear layer. The reference is the whole file."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from pgc_core import InputError
from pgc_export.backbones import (
    TOWERS,
    Backbone,
    Preprocessor,
    Style,
    fingerprint,
    in_order_of,
    labelled_head,
    one_view,
)
from pgc_export.graphs import Feed, constant, insert, runner, tidy
from pgc_export.onnx_files.head import Ending, NoHeadError, find_ending, logits_of
from pgc_export.onnx_files.layout import Layout, declared_shape, layouts
from pgc_export.onnx_files.preprocessing import read_preprocessing
from pgc_export.onnx_files.reading import read_model
from pgc_export.onnx_files.simplifying import simplified
from pgc_export.onnx_files.statements import read_statement
from pgc_export.probes import make_probes
from pgc_export.reference import by_sensor
from pgc_models import AUDIOSET_CLASSES
from pgc_runtime.bundle.manifest import BATCH_AXIS, Graph, Network
from pgc_runtime.data.labels import read_labels
from pgc_runtime.sensors.inputs import SOUND

log = logging.getLogger(__name__)


def load(
    checkpoint: str | None,
    labels: Path | None,
    preprocess: str | None = None,
    audio_seconds: float | None = None,
    multi_label: bool = False,
) -> Backbone:
    if not checkpoint:
        raise InputError("no model is given; give --checkpoint your ONNX file")
    path = Path(checkpoint)
    # Optimum and Custom Vision write model.onnx, with the rest beside it.
    alone = not (path.is_dir() or path.name == "model.onnx")
    if path.is_dir():
        path = min(path.glob("*.onnx"), key=lambda x: len(x.name), default=path / "model.onnx")
    model, names = read_model(path)
    [given], said = model.graph.inputs, read_statement(path, model, names, alone)
    preprocessor = read_preprocessing(preprocess, given, said, audio_seconds).with_fixed_shape()
    tensors = _probe_tensors(preprocessor)
    layout = _layout(checkpoint, model, tensors)
    feeds: list[Feed] = [{str(given.name): layout(tensor)} for tensor in tensors]
    classes = len(read_labels(labels) if labels else said.labels)
    ending = _ending(checkpoint, model, feeds, layout, classes)
    head, named, remark = labelled_head(checkpoint, ending.head, labels, said.labels)
    if (ordered := in_order_of(said.labels, named)) != named:
        named, remark = ordered, f"{labels} has another order; the model's own order is kept."
    if multi_label and "Softmax" in ending.activation:
        raise InputError(
            f"{checkpoint} ends in a softmax, which picks one label; leave out --multi-label"
        )
    is_audioset = preprocessor.recipe.sensor == SOUND and len(named) == AUDIOSET_CLASSES
    multi_label |= said.multi_label or is_audioset
    multi_label = ending.activation == "Sigmoid" if ending.activation else multi_label
    arrays = {name: x.const_value for name, x in model.graph.initializers.items() if x.const_value}
    weights_id = fingerprint(arrays, [node.op_type for node in model.graph])
    parts = OnnxFile(model, layout, ending, tensors), preprocessor, head, named, weights_id
    multi_label &= len(ending.head.bias) > 1
    return one_view("onnx", *parts, remark=remark, multi_label=multi_label)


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
        copied = insert(graph, "Concat", [given] * copies, axis=0) if copies > 1 else given
        self._layout.connect(copied, old)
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


def _probe_tensors(preprocessor: Preprocessor) -> list[Any]:
    sensor = preprocessor.recipe.sensor
    probes = make_probes(Network({TOWERS[sensor][0]: preprocessor.recipe}, [], []))
    arrays = (preprocessor.reference(by_sensor(probes[index])[sensor]) for index in (0, 2))
    return [np.ascontiguousarray(x, np.float32)[None] for x in arrays]


def _layout(checkpoint: str, model: ir.Model, tensors: Sequence[Any]) -> Layout:
    [given], shape, cause = model.graph.inputs, tensors[0].shape[1:], ""
    are_bytes = np.min(tensors) > -0.5 and 2 < np.max(tensors) < 255.5
    if given.dtype and given.dtype.is_integer() and not are_bytes:
        raise InputError(
            f"{checkpoint} takes whole numbers; for pictures, give --preprocess a file with "
            '{"scale": 1}, and for sound, export it with a float input'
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
    checkpoint: str, model: ir.Model, feeds: list[Feed], layout: Layout, classes: int
) -> Ending:
    """Of several outputs, take the one with a score for each label, or else the first.

    Those with an activation come first: the others may be their logits, or an embedding.
    """
    endings, causes = [], []
    for output in sorted(model.graph.outputs, key=lambda x: not logits_of(x)[1]):
        try:
            endings.append(find_ending(model, output, feeds, layout.frames))
        except NoHeadError as error:
            causes.append(str(error))
        if endings and classes in (0, found := len(endings[-1].head.bias), max(found, 2)):
            return endings[-1]
    if not endings:
        raise InputError(
            f"{checkpoint} has no last linear layer to cut at: {causes[0]}; "
            "give a float classifier that ends in a Gemm, a MatMul or a 1 x 1 convolution"
        )
    return endings[0]
