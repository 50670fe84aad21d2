"""What preprocessing needs so that one code serves NumPy and CuPy."""

import sys
from contextvars import ContextVar
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pgc_core.arrays import Array

# A CUDA graph that is being captured lists here the matrices that it must keep alive.
matrices_in_use: ContextVar[list[Any]] = ContextVar("matrices_in_use")


def library_of(array: Array) -> Any:
    return np if isinstance(array, np.ndarray) else sys.modules["cupy"]


def windows(samples: Array, width: int, step: int) -> Array:
    """View (..., samples) as (..., rows, width), with a row every `step` samples."""
    *others, length = samples.shape
    *strides, stride = samples.strides
    shape = (*others, (length - width) // step + 1, width)
    as_strided = library_of(samples).lib.stride_tricks.as_strided
    return as_strided(samples, shape, (*strides, step * stride, stride))


class Banded:
    """A filter's matrix: each column is zero outside a short band of rows."""

    def __init__(self, xp: Any, matrix: NDArray[Any]) -> None:
        self.matrix, used = xp.asarray(np.ascontiguousarray(matrix)), matrix != 0
        starts = used.argmax(axis=0)
        stops = np.where(used.any(axis=0), len(used) - used[::-1].argmax(axis=0), 0)
        self.starts, self.stops = (xp.asarray(x.astype(np.int32)) for x in (starts, stops))

    def times(self, rows: Array) -> Array:
        """Return rows @ matrix, for (..., length) of any real type, in the matrix's type."""
        xp, (length, columns) = library_of(rows), self.matrix.shape
        shape = (*rows.shape[:-1], columns)
        if xp is np:
            flat = np.ascontiguousarray(rows, self.matrix.dtype).reshape(-1, length)
            return (flat @ self.matrix).reshape(shape)
        matrices_in_use.get([]).append(self)
        product = xp.empty(shape, self.matrix.dtype)
        operands = xp.ascontiguousarray(rows), self.matrix, self.starts, self.stops
        return _banded_kernel(xp)(*operands, length, columns, product)


@cache
def _banded_kernel(cupy: Any) -> Any:
    """CuPy lets no cuBLAS call into a CUDA graph. This also skips the zeros, which are most."""
    return cupy.ElementwiseKernel(
        "raw R rows, raw T matrix, raw int32 starts, raw int32 stops, int32 length, int32 columns",
        "T product",
        """
        const int column = i % columns;
        const ptrdiff_t row = i / columns * length;
        T sum = 0;
        for (int k = starts[column]; k < stops[column]; ++k)
            sum += T(rows[row + k]) * matrix[k * columns + column];
        product = sum;
        """,
        "pgc_banded_product",
    )
