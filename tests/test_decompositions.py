"""The ops that a target lacks are decomposed, and are then right in MNN and in the oracle."""

import numpy as np
import pytest

import snugfit
from support.conversions import RIGHT, outcome
from support.coreml_export import normal
from support.mnn_runtime import Module
from support.onnx_graphs import save

WEIGHTS = {"w": normal(2, 16, 3), "r": normal(2, 16, 4, seed=1), "b": normal(2, 32)}
SCAN = """y, z = Scan <num_scan_inputs = 1, scan_input_directions = [1],
    body = step (float[2,3] old, float[2,3] row) => (float[2,3] new, float[2,3] shown) {
        new = Add(old, row)  shown = Tanh(new) }> (first, x)"""
#: Nodes that read x [n, 2, 3], with their opset and their constants.
CASES = {
    "an LSTM with peepholes and a clip": (
        'y, z = LSTM <hidden_size = 4, direction = "bidirectional", clip = 0.9> (x, w, r, b, , , , p)',
        17,
        WEIGHTS | {"p": normal(2, 12)},
    ),
    "an LSTM over sequences of different lengths": (
        'y, z = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, lengths)',
        17,
        WEIGHTS | {"lengths": np.int32([3, 1])},
    ),
    "a scan": (SCAN, 17, {"first": normal(2, 3)}),
    "softmaxes of opset 11": ("y = Softmax <axis = 1> (x)  z = Hardmax <axis = 1> (x)", 11, {}),
    "inverse hyperbolic functions": (
        "s = Mul(x, spread)  y = Asinh(s)  a = Cosh(x)  z = Acosh(a)",
        17,
        {"spread": np.float32([1e-3, 1, 1e25])},
    ),
    "Fourier transforms": (
        "u = Unsqueeze(x, last)  y = DFT <axis = 2> (u, length)  z = DFT <inverse = 1> (y)",
        17,
        {"last": [3], "length": np.int64(5)},
    ),
    "pools": (
        """t = Transpose <perm = [1,2,0]> (x)  z = LpPool <kernel_shape = [2]> (t)
        y = MaxPool <kernel_shape = [2], dilations = [2], pads = [1,0]> (t)""",
        18,
        {},
    ),
    "norms of groups": (
        "y = GroupNormalization <num_groups = 1> (x, s, s)  z = LpNormalization <axis = 0> (x)",
        21,
        {"s": normal(2)},
    ),
}


@pytest.mark.parametrize("extension", ["mnn", "mlpackage"])
@pytest.mark.parametrize("name", CASES)
def test_decompositions_are_right_at_several_sizes(name, extension):
    nodes, opset, constants = CASES[name]
    text = f"g (float[n,2,3] x) => (float[] y, float[] z) {{ {nodes} }}"
    samples = [{"x": normal(n, 2, 3)} for n in (3, 6)]
    found = outcome(save(text, opset=opset, **constants), samples, extension)
    assert found.word == RIGHT, found.message


PHASE = """g (float[1,n] x) => (float[] y) { s = STFT(x, step, window)
    real = Gather <axis = 3> (s, zero)  imaginary = Gather <axis = 3> (s, one)
    slope = Div(imaginary, real)  y = Atan(slope) }"""


@pytest.mark.parametrize("length", [16, 20, 64, 400])
def test_a_fourier_basis_stays_exact_and_silence_has_a_phase(length):
    scalars = {"step": np.int64(5), "zero": np.int64(0), "one": np.int64(1)}
    source = save(PHASE, window=np.hanning(length).astype("f"), **scalars)
    snugfit.convert(source, "plain.mnn")
    assert not Module("plain.mnn")({"x": np.zeros((1, 500), "f")})["y"].any()
    with pytest.raises(snugfit.Error, match="stays exact"):
        snugfit.compress(source, "small.mnn", scheme="int4")
