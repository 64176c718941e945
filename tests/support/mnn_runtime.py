"""MNN's own runtime and converter, which judge our files.

`MNN.tools` and the `mnnconvert` command are never used: they install a package and send usage data.
"""

import subprocess
import sys
from pathlib import Path

import MNN
import numpy as np

MODES = {"default": 0, "low memory": 2}
TYPES = {
    "float32": MNN.expr.float,
    "int32": MNN.expr.int,
    "uint8": MNN.expr.uint8,
}


def in_mnn_type(array):
    array = np.asarray(array)
    if array.dtype.name in TYPES:
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int32)


def variable(array):
    array = in_mnn_type(array)
    flat = np.ascontiguousarray(array).reshape(-1)
    return MNN.expr.const(flat, list(array.shape), MNN.expr.NCHW, TYPES[array.dtype.name])


def _array(result):
    return np.zeros(result.shape) if 0 in result.shape else np.array(result.read())


class Module:
    """Maps inputs by name to outputs by name.

    Tests keep to one thread. More start a pool for the whole process, on which a later fork hangs.
    """

    def __init__(self, path, mode="default", threads=1, **settings):
        self.path = str(path)
        self.runtime = MNN.nn.create_runtime_manager(
            ({"backend": 0, "memory": MODES[mode], "numThread": threads} | settings,)
        )
        self.module = MNN.nn.load_module_from_file(self.path, [], [], runtime_manager=self.runtime)
        info = self.module.get_info()
        self.inputs, self.outputs = info["inputNames"], info["outputNames"]

    def __call__(self, inputs):
        results = self.module.onForward([variable(inputs[name]) for name in self.inputs])
        if len(results) != len(self.outputs):
            raise RuntimeError(f"MNN cannot run {self.path}")
        return dict(zip(self.outputs, map(_array, results), strict=True))


def relative_error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    actual, expected = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def converter_arguments(source, output, *options):
    files = ["--modelFile", source, "--MNNModel", output]
    return [str(word) for word in ("mnnconvert", "-f", "ONNX", *files, *options)]


def _converter(arguments):
    code = "import sys, _tools; _tools.mnnconvert(sys.argv[1:])"
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def describe(path):
    """What MNN prints about a model that it has loaded."""
    return _converter(["mnnconvert", "-f", "MNN", "--modelFile", str(path), "--info"]).stdout


def mnnconvert(source, output, *options):
    done = _converter(converter_arguments(source, output, *options))
    assert Path(output).exists(), done.stdout + done.stderr
    return output
