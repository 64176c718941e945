"""The codecs, on single arrays."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._views import Array, Views, to_numpy


@dataclass(frozen=True, eq=False)
class Quantized:
    """A weight as `scales * (codes - zeros)`, or as `scales * palettes[group, codes]`.

    `scales` and `zeros` have the weight's rank, and each entry serves one block of it.
    """

    scheme: str
    """With the block or group size that fits this weight."""
    codes: NDArray[np.int8] | NDArray[np.uint8]
    """In the weight's shape: signed steps (trits, for "ternary"), or palette indices."""
    scales: NDArray[np.float32] | None = None
    zeros: NDArray[np.int8] | None = None
    palettes: NDArray[np.float32] | None = None
    """One row for each group of output channels."""


def quantize(
    weight: Array, scheme: str = "int8", *, absmean: bool = False, threads: int = 0
) -> Quantized:
    """Encodes a float array whose first axis is its output channels.

    With `absmean`, "ternary" uses BitNet b1.58's scale, mean |w|, as a .boopit does.
    """
    views = Views()
    name, codes, *tables = _core.quantize(views(weight), scheme, absmean, threads)
    scales, zeros, palettes = (None if table is None else to_numpy(table) for table in tables)
    return Quantized(name, to_numpy(codes), scales, zeros, palettes)


def dequantize(quantized: Quantized, *, threads: int = 0) -> NDArray[np.float32]:
    """The float32 values that `quantized` stands for."""
    views = Views()
    tables = quantized.scales, quantized.zeros, quantized.palettes
    scales, zeros, palettes = (None if table is None else views(table) for table in tables)
    return to_numpy(_core.dequantize(views(quantized.codes), scales, zeros, palettes, threads))


def pack_trits(trits: Array, *, threads: int = 0) -> memoryview:
    """Packs values of -1, 0 and 1 five to a byte, in row-major order. Raises on any other value."""
    views = Views()
    return _core.pack_trits(views(trits), threads).data.toreadonly()


def unpack_trits(
    data: bytes | bytearray | memoryview | NDArray[np.uint8], count: int, *, threads: int = 0
) -> NDArray[np.int8]:
    """The `count` trits in `data`. Raises if its length does not fit, or a byte exceeds 242."""
    views = Views()
    return _core.unpack_trits(views(np.frombuffer(data, np.uint8)), count, threads).view(np.int8)
