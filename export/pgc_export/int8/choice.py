"""Which layers go to int8: all that can, and then fewer, for as long as parity is missed."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from pgc_export.graphs import Feed, runner, tidy, weights
from pgc_export.int8.convolutions import Convolutions
from pgc_export.int8.linear import LinearLayers
from pgc_runtime.progress import progress

MOST_GROUPS, MOST_INPUTS = 24, 8  # that are tried by themselves, and that they are tried on
LEAST_SHARE = 0.2  # of the weights and the work; with less, it would be int8 in name only
SHRINKING = 0.6  # of the squared error, from one version to the next


def quantised(
    model: ir.Model, feeds: Sequence[Feed], linear: Any = LinearLayers, is_real: bool = True
) -> Iterator[ir.Model]:
    """Yield versions that leave more and more of the most sensitive layers in fp32.

    Unless `is_real`, none of the feeds is a real picture or sound.
    """
    for every in (False, True):  # layers that gain little are taken only if there are no others
        kinds = linear(model, feeds, every), Convolutions(model, feeds, every, is_real)
        if work := kinds[0].work | kinds[1].work:
            break
    else:
        model.meta["remark"] = "it has no layer that int8 can take, and stays as it is"
        yield model
        return
    nodes: list[Any] = [node for node in model.graph if node.name in work]
    sizes = {node.name: weights(node.inputs[1]).size for node in nodes}

    def version(names: Collection[str]) -> ir.Model:
        copy = model.clone()
        chosen: Any = {node.name: node for node in copy.graph if node.name in names}
        for kind in kinds:
            kind.write(chosen)
        copy.graph.sort()
        return tidy(copy)

    def share(names: Collection[str]) -> float:
        return sum(sum(x[name] for name in names) / sum(x.values()) for x in (sizes, work)) / 2

    yield version(work)
    # Neighbours go together, since each change between bytes and floats takes time.
    groups = [x.tolist() for x in np.array_split(list(sizes), min(len(sizes), MOST_GROUPS))]
    exact = list(map(runner(model), feeds))
    # A layer can be harmless on most inputs and ruin a few, so the worst inputs are the trials.
    misses = list(map(_squared_error, exact, map(runner(version(work)), feeds)))
    trials = np.argsort(misses)[-MOST_INPUTS:]
    errors = []
    for group in progress(groups, "Finding the sensitive layers"):
        run = runner(version(group))
        errors.append(sum(_squared_error(exact[x], run(feeds[x])) for x in trials))
    ranked = sorted(zip(errors, groups, strict=True), key=lambda x: x[0] / share(x[1]))
    while True:
        allowed = SHRINKING * sum(error for error, _ in ranked)
        ranked.pop()
        while sum(error for error, _ in ranked) > allowed:
            ranked.pop()
        names = {name for _, group in ranked for name in group}
        if share(names) < LEAST_SHARE:
            return
        copy = version(names)
        kept = sum(sizes[name] for name in names) / sum(sizes.values())
        copy.meta["remark"] = (
            f"{len(work) - len(names)} of {len(work)} layers stay in fp32 to keep parity; "
            f"the others hold {kept:.0%} of the weights"
        )
        yield copy


def _squared_error(exact: Feed, found: Feed) -> float:
    return sum(
        float(np.square(found[name] - wanted).sum() / (np.square(wanted).sum() + 1e-12))
        for name, wanted in exact.items()
    )
