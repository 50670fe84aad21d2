"""Run a backbone in PyTorch, with the reference's own preprocessing."""

import torch
from torch import Tensor

from pgc_export.backbones import Backbone
from pgc_runtime.bundle.manifest import FBANK, PIXELS
from pgc_runtime.media import Moment
from pgc_runtime.sensors.sound import Floats


@torch.no_grad()
def reference_tensors(backbone: Backbone, moment: Moment) -> dict[str, Tensor]:
    """Return every input and output of the graphs that the moment's sensors can feed."""
    readings = {PIXELS: moment.image, FBANK: moment.audio}
    tensors = {
        sensor: preprocess(reading)[None]
        for sensor, preprocess in backbone.preprocess.items()
        if (reading := readings[sensor]) is not None
    }
    for graph in backbone.network.graphs:
        if tensors.keys() >= set(graph.inputs):
            outputs = getattr(backbone.model, graph.name)(*(tensors[x] for x in graph.inputs))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            tensors.update(zip(graph.outputs, outputs, strict=True))
    return tensors


def reference_views(backbone: Backbone, moment: Moment) -> dict[str, Floats]:
    """Return (1, width) features for each view that the moment has."""
    tensors = reference_tensors(backbone, moment)
    return {view: tensors[view].numpy() for view in backbone.network.views if view in tensors}
