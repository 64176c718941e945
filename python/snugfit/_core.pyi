import os
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Path: TypeAlias = str | os.PathLike[str]
_View: TypeAlias = tuple[str, Sequence[int], Sequence[int], int]
_Data: TypeAlias = tuple[str, list[int], NDArray[np.uint8]]
_Progress: TypeAlias = Callable[[str, int, int], None] | None
_Reply: TypeAlias = tuple[str, str]

version: str

class Error(Exception): ...
class CheckFailed(Error): ...

def load(path: _Path, options: str, /) -> tuple[list[tuple[list[str], _Data]], list[str]]: ...
def inspect(model: _Path, options: str, /) -> _Reply: ...
def write(
    model: _Path, output: _Path, compress: bool, options: str, progress: _Progress, /
) -> _Reply: ...
def write_arrays(
    arrays: Sequence[tuple[str, _View]],
    output: _Path,
    compress: bool,
    options: str,
    progress: _Progress,
    /,
) -> _Reply: ...
def sweep(
    models: Sequence[_Path], output: _Path, options: str, progress: _Progress, /
) -> _Reply: ...
def quantize(
    weight: _View, scheme: str, absmean: bool, threads: int, /
) -> tuple[str, _Data, _Data | None, _Data | None, _Data | None]: ...
def dequantize(
    codes: _View, scales: _View | None, zeros: _View | None, palettes: _View | None, threads: int, /
) -> _Data: ...
def to_float32(array: _View, /) -> _Data: ...
def pack_trits(trits: _View, threads: int, /) -> NDArray[np.uint8]: ...
def unpack_trits(data: _View, count: int, threads: int, /) -> NDArray[np.uint8]: ...
