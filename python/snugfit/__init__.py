"""Makes a trained model small enough for a device, and writes it in the device's format.

Each command of the `snugfit` program is a function here, with the same option names.
"""

from ._arrays import Quantized, dequantize, pack_trits, quantize, unpack_trits
from ._commands import compress, convert, inspect, load, save, sweep
from ._core import CheckFailed, Error
from ._core import version as __version__
from ._results import ModelInfo, Port, SweepResult, TensorInfo, TensorResult, Variant, WriteResult

__all__ = [
    "CheckFailed",
    "Error",
    "ModelInfo",
    "Port",
    "Quantized",
    "SweepResult",
    "TensorInfo",
    "TensorResult",
    "Variant",
    "WriteResult",
    "__version__",
    "compress",
    "convert",
    "dequantize",
    "inspect",
    "load",
    "pack_trits",
    "quantize",
    "save",
    "sweep",
    "unpack_trits",
]
