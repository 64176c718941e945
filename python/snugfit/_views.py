"""Passing NumPy arrays and torch tensors to the library and back, without copies."""

import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core

#: A NumPy array, a torch tensor, or anything that `numpy.asarray` takes.
Array: TypeAlias = Any
View: TypeAlias = tuple[str, Sequence[int], Sequence[int], int]
Data: TypeAlias = tuple[str, list[int], NDArray[np.uint8]]


def is_torch(value: object, kind: str = "Tensor") -> bool:
    """Never imports torch: if it is not loaded, nothing is one of its objects."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, getattr(torch, kind))


class Views:
    """Describes arrays by their addresses, and keeps them alive for as long as it lives."""

    def __init__(self) -> None:
        self._alive: list[Array] = []

    def __call__(self, value: Array) -> View:
        if is_torch(value):
            if value.is_quantized:
                value = value.dequantize()
            tensor = value.detach().to_dense().cpu().resolve_conj().resolve_neg()
            self._alive.append(tensor)
            dtype = str(tensor.dtype).removeprefix("torch.")
            return dtype, tuple(tensor.shape), tensor.stride(), tensor.data_ptr()
        array = np.asarray(value)
        size = array.itemsize or 1
        if not array.dtype.isnative or any(step < 0 or step % size for step in array.strides):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        self._alive.append(array)
        strides = [step // size for step in array.strides]
        return array.dtype.name, array.shape, strides, array.ctypes.data


def to_numpy(data: Data) -> NDArray[Any]:
    """NumPy has no bfloat16, so that is widened to float32."""
    dtype, shape, raw = data
    if dtype == "bfloat16":
        return to_numpy(_core.to_float32((dtype, [raw.size // 2], [1], raw.ctypes.data))).reshape(
            shape
        )
    if not hasattr(np, dtype) and dtype != "bool":
        raise _core.Error(f'NumPy has no {dtype} type; load with framework="torch"')
    return raw.view(dtype).reshape(shape)


def to_torch(data: Data) -> Array:
    """A copy, since torch has no read-only tensors."""
    import torch  # noqa: PLC0415

    dtype, shape, raw = data
    tensor = torch.empty(shape, dtype=getattr(torch, dtype))
    tensor.view(-1).view(torch.uint8).numpy()[:] = raw
    return tensor
