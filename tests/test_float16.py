"""What fp16 gets wrong only on some inputs is kept in fp32 by default, with no data given."""

import numpy as np
import onnx
import pytest
import scipy.fft

import snugfit
from support.coreml_export import error, judge, normal, op_counts
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

FREQUENCIES = np.float32(1e4 ** -(np.arange(32) / 32))
WAVES = scipy.fft.dct(np.eye(32, dtype=np.float32), norm="ortho")
CONSTANTS = {
    "waves": WAVES,
    "column": FREQUENCIES.reshape(1, 32, 1),
    "row": FREQUENCIES,
    "table": np.float32(np.outer(np.arange(4096), FREQUENCIES)),
    "last": np.int64([-1]),
    "one": np.int64(1),
    "floor": np.float32(1e-10),
    "bank": np.abs(normal(32, 32, seed=1)),
    "two": np.float32(2),
    "count": np.float32(2**20),
    "thousand": np.float32(1000),
}
SHAPE = 1, 8, 32
X, QUIET, LATE = normal(*SHAPE), normal(*SHAPE) * 1e-4, np.arange(4000, 4008)[None]
QUIET[0, 0] = 0
MASK = np.where(np.arange(8)[:, None] > np.arange(32), 0, np.finfo(np.float32).min)[None]
TO_FLOAT = "f = Cast<to = 1>(p)"
CASES = {
    "rotary angles by a product": (
        f"{TO_FLOAT}  u = Unsqueeze(f, last)  t = Transpose<perm = [0, 2, 1]>(u)  a = MatMul(column, t)"
        "  b = Transpose<perm = [0, 2, 1]>(a)  c = Cos(b)  y = Mul(x, c)",
        {"x": X, "p": LATE},
    ),
    "rotary angles by broadcasting": (
        f"{TO_FLOAT}  u = Unsqueeze(f, last)  a = Mul(u, row)  c = Sin(a)  y = Mul(x, c)",
        {"x": X, "p": LATE},
    ),
    "a table of angles": ("a = Gather(table, p)  c = Sin(a)  y = Mul(x, c)", {"x": X, "p": LATE}),
    "a time step": ("s = Mul(x, thousand)  a = Mul(s, row)  y = Cos(a)", {"x": X}),
    "a running phase": (
        "s = Mul(x, thousand)  a = CumSum(s, one)  b = Mul(a, two)  y = Sin(b)",
        {"x": X},
    ),
    "a log-mel floor": (
        "s = Mul(x, x)  m = MatMul(s, bank)  g = Max(m, floor)  y = Log(g)",
        {"x": QUIET},
    ),
    "a spectrum with empty bands": (
        "f = MatMul(x, waves)  s = Mul(f, f)  g = Add(s, floor)  y = Log(g)",
        {"x": np.float32((X * 10.0 ** -np.linspace(0, 5, 32)) @ WAVES.T)},
    ),
    "a clipped power": ("s = Pow(x, two)  g = Clip(s, floor)  y = Log(g)", {"x": QUIET}),
    "an epsilon in a divisor": ("r = Relu(x)  g = Add(r, floor)  y = Div(r, g)", {"x": X}),
    "an inverse root": (
        "s = Mul(x, x)  g = Add(s, floor)  r = Sqrt(g)  i = Reciprocal(r)  y = Mul(x, i)",
        {"x": QUIET * 10},
    ),
    "the log of a softmax": ("s = Softmax(x)  y = Log(s)", {"x": X * 8}),
    "the log of a sigmoid": ("s = Sigmoid(x)  g = Add(s, floor)  y = Log(g)", {"x": X * 4}),
    "a mask as an input": (
        "i = Identity(m)  a = Add(x, i)  y = Softmax(a)",
        {"x": X, "m": np.float32(MASK)},
    ),
    "a Gram matrix": (
        "t = Transpose<perm = [0, 2, 1]>(x)  g = MatMul(x, t)  y = Div(g, count)",
        {"x": X / 20},
    ),
}


@pytest.mark.parametrize("target", ["mlpackage", "onnx"])
@pytest.mark.parametrize("case", CASES)
def test_it_is_within_a_percent(case, target):
    nodes, inputs = CASES[case]
    ports = ", ".join(
        f"{'int64' if k == 'p' else 'float'}{list(v.shape)} {k}" for k, v in inputs.items()
    )
    source = save(f"g ({ports}) => (float[] y) {{ {nodes} }}", **CONSTANTS)
    out = snugfit.convert(source, f"out.{target}", precision="float16").output
    # The CPU of ONNX Runtime computes fp16 graphs in fp32, so ours rounds after each op.
    found = judge(out, inputs) if target == "mlpackage" else snugfit.run(out, inputs)
    assert error(found["y"], run_onnx(source, inputs)["y"]) < 0.01


def test_the_sine_of_an_activation_stays_in_float16():
    text = """g (float[1, 8, 32] x) => (float[1, 8, 32] y)
        { h = MatMul(x, bank)  a = Mul(h, row)  s = Sin(a)  y = Add(h, s) }"""
    snugfit.convert(save(text, **CONSTANTS), "out.mlpackage")
    assert op_counts("out.mlpackage")["cast"] == 2


@pytest.mark.parametrize("epsilon", [1e-5, 1e-6, 1e-12])
def test_an_rms_norm_stays_in_float16_and_is_right_at_every_level(epsilon):
    text = """g (float[1, 8, 32] x) => (float[1, 8, 32] y) {
        s = Pow(x, two)  m = ReduceMean<axes = [-1]>(s)  e = Add(m, epsilon)  r = Sqrt(e)
        u = Div(x, r)  y = Mul(u, row) }"""
    source = save(text, epsilon=np.float32(epsilon), **CONSTANTS)
    snugfit.convert(source, "out.mlpackage")
    assert op_counts("out.mlpackage")["cast"] == 2
    x = X * np.float32([0, 1e-4, 1e-3, 1e-2, 1, 400, 1e4, 1])[:, None]
    x[0, -1, 0] = 6e4
    found, expected = judge("out.mlpackage", {"x": x})["y"], run_onnx(source, {"x": x})["y"]
    assert not found[0, 0].any()
    assert max(error(found[0, row], expected[0, row]) for row in range(1, 8)) < 0.003


@pytest.mark.parametrize("no_simplify", [False, True])
def test_attention_is_reordered_only_when_the_graph_may_be_simplified(no_simplify):
    text = """g (float[1, 8, 32] x) => (float[1, 8, 8] y) {
        t = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(x, t)  s = Div(p, two)  y = Softmax(s) }"""
    snugfit.convert(
        save(text, **CONSTANTS), "out.onnx", precision="float16", no_simplify=no_simplify
    )
    ops = [node.op_type for node in onnx.load("out.onnx").graph.node]
    assert (ops.index("MatMul") < ops.index("Div")) == no_simplify
