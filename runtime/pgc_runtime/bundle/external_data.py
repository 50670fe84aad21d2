"""Find tensors that an ONNX file keeps in other files, without the onnx library."""

import mmap
from collections.abc import Iterator
from pathlib import Path

# Every field of onnx.proto that leads to a tensor: its number, and its type of message.
LEADS_TO = {
    "model": {7: "graph", 20: "training", 25: "function"},
    "training": {1: "graph", 2: "graph"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse tensor"},
    "node": {5: "attribute"},
    "attribute": {
        5: "tensor",
        6: "graph",
        10: "tensor",
        11: "graph",
        22: "sparse tensor",
        23: "sparse tensor",
    },
    "sparse tensor": {1: "tensor", 2: "tensor"},
    "tensor": {13: "external data"},
}
VARINT, DELIMITED, FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types


def has_external_data(graph: Path) -> bool:
    """Raise ValueError if the file is not protobuf."""
    with graph.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        waiting = [("model", 0, len(content))]
        while waiting:
            kind, start, end = waiting.pop()
            if kind == "external data":
                return True
            inner, fields = LEADS_TO[kind], _delimited_fields(content, start, end)
            waiting += [(inner[number], *span) for number, span in fields if number in inner]
    return False


def _delimited_fields(
    content: mmap.mmap, place: int, end: int
) -> Iterator[tuple[int, tuple[int, int]]]:
    while place < end:
        tag, place = _varint(content, place)
        number, wire_type = divmod(tag & 0xFFFFFFFF, 8)
        if wire_type == VARINT:
            _, place = _varint(content, place)
        elif wire_type in FIXED_BYTES:
            place += FIXED_BYTES[wire_type]
        elif wire_type == DELIMITED:
            length, start = _varint(content, place)
            place = start + length
            yield number, (start, place)
        else:
            raise ValueError(f"there is no wire type {wire_type}")
    if place > end:
        raise ValueError("a field runs past its message")


def _varint(content: mmap.mmap, place: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(content[place : place + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, place + index + 1
    raise ValueError("a number does not end")
