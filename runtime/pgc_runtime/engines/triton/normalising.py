"""The ONNX graph that turns a picture's bytes into pixels, written without the onnx library.

Each number that starts a pair is a field's, in onnx.proto.
"""

from collections.abc import Sequence

from pgc_runtime.bundle.manifest import BATCH_AXIS
from pgc_runtime.engines.triton.layout import levels
from pgc_runtime.sensors.picture import Pixels
from pgc_runtime.sensors.sound import Floats

FLOAT, UINT8 = 1, 2  # types of tensor
WHOLE_NUMBER = 2  # a type of attribute
IR_VERSION, OPSET = 8, 17


def normalising_graph(recipe: Pixels, source: str, target: str, batched: bool) -> bytes:
    """Map (frames, colours, height, width) bytes to the very floats that the recipe gives."""
    shape = [BATCH_AXIS if batched else 1, *recipe.shape]
    mean, deviation = levels(recipe)
    to_float = _message((1, "to"), (3, FLOAT), (20, WHOLE_NUMBER))
    graph = _message(
        (1, _message((1, source), (2, "/floats"), (4, "Cast"), (5, to_float))),
        (1, _message((1, "/floats"), (1, "/mean"), (2, "/centred"), (4, "Sub"))),
        (1, _message((1, "/centred"), (1, "/deviation"), (2, target), (4, "Div"))),
        (2, "normalising"),
        (5, _constant("/mean", mean)),
        (5, _constant("/deviation", deviation)),
        (11, _declaration(source, UINT8, shape)),
        (12, _declaration(target, FLOAT, shape)),
    )
    return _message((1, IR_VERSION), (7, graph), (8, _message((2, OPSET))))


def _constant(name: str, values: Floats) -> bytes:
    sides = [(1, side) for side in values.shape]
    return _message(*sides, (2, FLOAT), (8, name), (9, values.astype("<f4").tobytes()))


def _declaration(name: str, kind: int, shape: Sequence[object]) -> bytes:
    axes = [(1, _message((1, x) if isinstance(x, int) else (2, str(x)))) for x in shape]
    return _message((1, name), (2, _message((1, _message((1, kind), (2, _message(*axes)))))))


def _message(*fields: tuple[int, int | str | bytes]) -> bytes:
    parts = []
    for number, value in fields:
        if isinstance(value, int):
            parts += [_varint(number << 3), _varint(value)]
        else:
            content = value.encode() if isinstance(value, str) else value
            parts += [_varint(number << 3 | 2), _varint(len(content)), content]
    return b"".join(parts)


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
