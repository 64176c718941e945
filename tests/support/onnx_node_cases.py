"""ONNX's own test cases for single ops, from the `onnx` package."""

import functools
import pickle
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime

from .cache import cached

onnxruntime.set_default_logger_severity(4)


@dataclass
class Case:
    name: str
    model: bytes
    inputs: dict
    outputs: dict
    rtol: float
    atol: float


def _plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@cached(f"onnx-{onnx.__version__}-node-cases.pickle")
def _case_file(path):
    from onnx.backend.test.case.node import collect_testcases  # noqa: PLC0415

    np.random.seed(0)
    cases = []
    for case in collect_testcases(None):
        graph = case.model.graph
        named = [
            {port.name: _plain(value) for port, value in zip(ports, values, strict=False)}
            for ports, values in zip((graph.input, graph.output), case.data_sets[0], strict=True)
        ]
        cases.append((case.name, case.model.SerializeToString(), *named, case.rtol, case.atol))
    path.write_bytes(pickle.dumps(cases))


@functools.cache
def node_cases():
    cases = [Case(*fields) for fields in pickle.loads(_case_file().read_bytes())]
    for case in cases:
        # Where the result is 0, these expect the 2e-7 that rounding their input left there.
        if case.name.startswith("test_dft_inverse"):
            case.atol = 1e-6
    return cases


def load_onnx(model, optimize=True):
    """`model` is a path or bytes. The result maps inputs by name to outputs by name."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    if not optimize:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(
        model if isinstance(model, bytes) else str(model), options
    )
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


def run_onnx(model, inputs, optimize=True):
    return load_onnx(model, optimize)(inputs)


def is_close(actual, expected, rtol, atol):
    if isinstance(expected, list):
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(is_close(a, e, rtol, atol) for a, e in pairs)
    if expected is None or actual is None:
        return actual is expected
    if np.shape(actual) != np.shape(expected):
        return False
    if expected.dtype.kind in "OU":
        return np.array_equal(actual, expected)
    return np.allclose(actual.astype(float), expected.astype(float), rtol, atol, equal_nan=True)


def matches(case, outputs):
    return all(is_close(outputs[k], v, case.rtol, case.atol) for k, v in case.outputs.items())


def with_constant_inputs(case, keep=1):
    """The model with all but its first `keep` inputs as constants, as exporters write most
    parameters; and the inputs that remain."""
    model, inputs = onnx.load_from_string(case.model), dict(case.inputs)
    for port in list(model.graph.input)[keep:]:
        if port.type.HasField("tensor_type") and port.name in inputs:
            model.graph.input.remove(port)
            value = np.asarray(inputs.pop(port.name))
            model.graph.initializer.append(onnx.numpy_helper.from_array(value, port.name))
    model.ir_version = max(model.ir_version, 4)
    return model.SerializeToString(), inputs
