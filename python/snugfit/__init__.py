"""Makes a trained model small enough for a device, and writes it in the device's format.

Each command of the `snugfit` program is a function here, with the same option names.
"""

from snugfit_launcher import announce_runtimes

from ._arrays import Quantized, dequantize, pack_trits, quantize, unpack_trits
from ._commands import compress, convert, inspect, load, profile, run, save, sweep, verify
from ._core import CheckFailed, Error
from ._core import version as __version__
from ._model import Model
from ._result_types import (
    CalibrationResult,
    Comparison,
    Counterexample,
    EveningResult,
    Measure,
    ModelInfo,
    ModelProfile,
    Port,
    ProfileResult,
    RunResult,
    SampleError,
    SweepResult,
    TensorInfo,
    TensorResult,
    Transcript,
    Transcripts,
    TrueWordErrors,
    Variant,
    VerifyResult,
    WordChange,
    WordErrorRates,
    WriteResult,
)

announce_runtimes()

__all__ = [
    "CalibrationResult",
    "CheckFailed",
    "Comparison",
    "Counterexample",
    "Error",
    "EveningResult",
    "Measure",
    "Model",
    "ModelInfo",
    "ModelProfile",
    "Port",
    "ProfileResult",
    "Quantized",
    "RunResult",
    "SampleError",
    "SweepResult",
    "TensorInfo",
    "TensorResult",
    "Transcript",
    "Transcripts",
    "TrueWordErrors",
    "Variant",
    "VerifyResult",
    "WordChange",
    "WordErrorRates",
    "WriteResult",
    "__version__",
    "compress",
    "convert",
    "dequantize",
    "inspect",
    "load",
    "pack_trits",
    "profile",
    "quantize",
    "run",
    "save",
    "sweep",
    "unpack_trits",
    "verify",
]
