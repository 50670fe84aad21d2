"""Run a backbone's source, with the model's own preprocessing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_export.backbones import Backbone
from pgc_runtime.media import Moment
from pgc_runtime.sensors.inputs import PICTURE, SOUND
from pgc_runtime.sensors.sound import Floats


def by_sensor(moment: Moment) -> dict[str, NDArray[Any]]:
    return {x: y for x, y in {PICTURE: moment.image, SOUND: moment.audio}.items() if y is not None}


def reference_tensors(
    backbone: Backbone, moment: Moment, inputs_only: bool = False
) -> dict[str, Floats]:
    """Return every input and output of the graphs that the moment's sensors can feed."""
    given, graphs = by_sensor(moment), backbone.network.graphs
    tensors = {
        name: np.ascontiguousarray(backbone.preprocess[name](given[x.sensor]), np.float32)[None]
        for name, x in backbone.network.inputs.items()
        if x.sensor in given
    }
    needed = {name for graph in graphs for name in graph.inputs}
    for graph in graphs:
        if tensors.keys() >= set(graph.inputs) and (needed & set(graph.outputs) or not inputs_only):
            tensors.update(backbone.source.run(graph, tensors))
    return tensors


def reference_views(backbone: Backbone, moment: Moment) -> dict[str, Floats]:
    """Return (1, width) features for each view that the moment has."""
    tensors = reference_tensors(backbone, moment)
    return {view: tensors[view] for view in backbone.network.views if view in tensors}
