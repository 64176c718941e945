"""int64 arithmetic in formats whose integers have 32 bits, judged by each format's runtime."""

import numpy as np
import pytest

from support.cli import refusal
from support.hard_values import weight
from support.onnx_graphs import save
from support.onnx_targets import LOWERED, convert, outputs

pytestmark = pytest.mark.parametrize("target", LOWERED)

NUMBERS = {"zero": 0, "one": 1, "prime": 31337, "knuth": 2654435761, "hop": 256, "width": 4096}
CONSTANTS = {name: np.int64(value) for name, value in NUMBERS.items()} | {"last": np.int64([-1])}
LARGE = {"a": np.int64([[5, 100001, 2**31 - 1, -70001]]), "b": np.int64([[0, 99991, 77, 2**30]])}


def model(nodes, result="int64", **constants):
    text = f"g (int64[1, 4] a, int64[1, 4] b) => ({result}[] y) {{ {nodes} }}"
    return save(text, opset=18, **CONSTANTS | constants)


def assert_equal(source, target, inputs, rtol=0, **options):
    written = convert(source, target, **options).output
    [actual], [expected] = outputs(written, inputs), outputs(source, inputs)
    np.testing.assert_allclose(actual, expected, rtol=rtol)


@pytest.mark.parametrize("modulus", [97, 46349, 1000003, 2**31 - 1])
@pytest.mark.parametrize(
    "nodes",
    [
        "h = Mul(a, prime)  y = Mod(h, m)",
        "h = Mul(knuth, a)  s = Sub(h, b)  y = Mod(s, m)",
        "h = Mul(a, b)  s = Add(h, one)  y = Mod<fmod = 1>(s, m)",
        "h = Mul(a, prime)  u = Unsqueeze(h, last)  s = ReduceSum(u, last)  y = Mod(s, m)",
    ],
)
def test_a_remainder_is_exact(nodes, modulus, target):
    assert_equal(model(nodes, m=np.int64(modulus)), target, LARGE)


@pytest.mark.parametrize(("rate", "other"), [(1000, 16000), (22050, 16000), (160, 44100)])
def test_a_length_at_another_rate_is_exact(rate, other, target):
    source = model("h = Mul(a, c)  y = Div(h, q)", c=np.int64(rate), q=np.int64([other]))
    lengths = np.int64([[5, 100_001, 48_000_123, -4_800_007]])
    assert_equal(source, target, LARGE | {"a": lengths})


@pytest.mark.parametrize(
    "nodes", ["y = Abs(a)", "y = Mod<fmod = 1>(a, hop)", "y = Pow(b, two)", "y = ReduceL1(a)"]
)
def test_integers_keep_the_digits_that_a_float_would_lose(nodes, target):
    text = f"g (int32[1, 2] a, int32[1, 2] b) => (int32[] y) {{ {nodes} }}"
    source = save(text, opset=18, hop=np.int32(320), two=np.int32(2))
    assert_equal(
        source,
        target,
        {"a": np.int32([[48_000_123, -(2**24) - 1]]), "b": np.int32([[40_001, -5001]])},
    )


def test_several_moduli(target):
    moduli = np.int64([[97], [65537]])
    assert_equal(model("h = Mul(a, prime)  y = Mod(h, m)", m=moduli), target, LARGE)


def test_a_product_that_becomes_a_float(target):
    assert_equal(model("h = Mul(a, b)  y = Cast<to = 1>(h)", "float"), target, LARGE, 1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Mul(a, prime)",
        "h = Mul(a, b)  y = Div(h, hop)",
        "h = Mul(a, prime)  y = Mod(h, b)",
        "h = Mul(a, prime)  x = BitwiseXor(h, b)  y = Mod(x, hop)",
        "h = Mul(a, prime)  c = Less(h, b)  y = Cast<to = 7>(c)",
        "y = ReduceProd(a)",
    ],
)
def test_what_may_wrap_is_refused(nodes, target):
    assert "may pass 2^31" in refusal("convert", model(nodes), "-o", f"out.{target}")


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Mul(a, hop)  s = Add(h, b)  y = Div(s, width)",
        "h = Mul(b, width)  s = Add(h, a)  y = Gather(numbers, s)",
        "m = Mul(a, b)  c = CumSum(m, one)  y = Gather(numbers, c)",
        "e = Gather(numbers, a)  h = Mul(a, prime)  y = Add(h, e)",
        "k = Greater(a, one)  m = Cast<to = 7>(k)  c = CumSum(m, one)  y = Mul(c, m)",
    ],
)
def test_ordinary_arithmetic_is_not(nodes, target):
    inputs = {"a": np.int64([[5, 1, 700, 3]]), "b": np.int64([[0, 1, 1, 0]])}
    assert_equal(model(nodes, numbers=np.arange(8192) % 1000), target, inputs)


def test_a_state_that_a_loop_multiplies(target):
    def loop(last):
        body = f"""step (int64 i, bool go, int64[1, 4] h) => (bool more, int64[1, 4] next) {{
            more = Identity(go)  p = Mul(h, factor)  s = Add(p, b)  next = {last}
        }}"""
        constants = {"factor": np.int64(31), "count": np.int64(8), "yes": np.array(True)}
        return model(f"y = Loop<body = {body}>(count, yes, a)", **constants)

    assert "may pass 2^31" in refusal("convert", loop("Identity(s)"), "-o", f"out.{target}")
    assert_equal(loop("Mod(s, prime)"), target, LARGE)


def test_sizes_and_masks_multiply(target):
    text = """g (float[B, T, D] x, int64[B, T] attention_mask) => (int64[B, T] y) {
        s = Shape(x)  b = Gather(s, zero)  t = Gather(s, one)  d = Gather(s, last)
        bt = Mul(b, t)  all = Mul(bt, d)  wide = Mul(all, hop)  n = Div(wide, t)
        c = CumSum(attention_mask, one)  p = Mul(c, attention_mask)  y = Mul(p, n)
    }"""
    inputs = {"x": weight(2, 3, 4), "attention_mask": np.int64([[1, 1, 0], [1, 1, 1]])}
    shape = {"B": "1..4", "T": "1..8", "D": "1..8"} if target == "mlpackage" else {}
    assert_equal(save(text, **CONSTANTS), target, inputs, shape=shape)
