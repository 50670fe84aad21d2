"""What the repository and the client agree on: the models' names, and what each is sent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_runtime.bundle.cache import digest
from pgc_runtime.bundle.manifest import Graph, Manifest, Network
from pgc_runtime.extras import require
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Floats

LAYOUT_VERSION = 1
MOST_FRAMES = 16  # in one batch


def protocol() -> Any:
    require("grpc")  # without it, tritonclient's own error does not name the fix
    return require("tritonclient.grpc")


def model_prefix(manifest: Manifest) -> str:
    """Name all that a server computes, so that every request says which graphs it wants.

    Labels and heads stay with the client, so bundles that differ only in those share their models.
    """
    network = manifest.network
    graphs = [(x.name, x.inputs, x.outputs, manifest.files[x.name].sha256) for x in network.graphs]
    picture = network.picture and [x.tobytes() for x in levels(network.picture)]
    return f"pgc-{digest((LAYOUT_VERSION, graphs, network.views, picture))[:16]}"


def ensemble_name(prefix: str, graph: Graph) -> str:
    return f"{prefix}-to-{graph.name}"


def leading_to(network: Network, last: Graph) -> list[Graph]:
    """Return a graph, after all those that it depends on."""
    graphs, wanted = [], set(last.outputs)
    for graph in reversed(network.graphs):
        if wanted & {*graph.outputs}:
            graphs.append(graph)
            wanted.update(graph.inputs)
    return graphs[::-1]


def sent_name(network: Network, tensor: str) -> str:
    return f"{tensor}.bytes" if isinstance(network.inputs[tensor], Pixels) else tensor


def sent_values(network: Network, tensor: str, values: Floats) -> NDArray[Any]:
    """A picture travels as the bytes that it was made from, which are a quarter of the size."""
    recipe = network.inputs[tensor]
    if not isinstance(recipe, Pixels):
        return values
    mean, deviation = levels(recipe)
    return np.rint(values * deviation + mean).astype(np.uint8)


def levels(recipe: Pixels) -> list[Floats]:
    """Return the mean and the deviation of a picture's bytes, each (colours, 1, 1)."""
    return [255 * np.array(x, np.float32)[:, None, None] for x in (recipe.mean, recipe.deviation)]
