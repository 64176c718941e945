"""An ONNX model's conversion to each graph format, run by that format's own judge."""

import numpy as np

import snugfit

from . import coreml_export
from .mnn_runtime import Module
from .onnx_node_cases import run_onnx

TARGETS = ["onnx", "mnn", "mlpackage"]
LOWERED = TARGETS[1:]


def convert(source, target, **options):
    """The result, whose `output` is the file. Core ML computes in fp32 unless told otherwise."""
    if target == "mlpackage":
        options.setdefault("precision", "float32")
    return snugfit.convert(source, f"out.{target}", **options)


def outputs(path, inputs):
    """In the model's order."""
    path = str(path)
    if path.endswith(".onnx"):
        return list(run_onnx(path, inputs, optimize=False).values())
    inputs = {k: v.astype(np.int32) if v.dtype == np.int64 else v for k, v in inputs.items()}
    if path.endswith(".mnn"):
        return list(Module(path)(inputs).values())
    return list(coreml_export.judge(path, inputs).values())


def error(path, source, inputs):
    """The largest relative L2 error of an output. The shapes must be equal."""
    pairs = zip(outputs(path, inputs), outputs(source, inputs), strict=True)
    return max(coreml_export.error(*map(np.atleast_1d, pair)) for pair in pairs)
