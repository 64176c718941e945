"""Simplifying, fusing and narrowing, judged by the onnxruntime package."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import snugfit
from support import onnx_models
from support.cli import refusal, report, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import ops, save
from support.onnx_node_cases import matches, node_cases, run_onnx, with_constant_inputs

OUT = "out.onnx"
X = {"x": weight(2, 8, 8) * 30}
F32 = np.float32


def convert(source, inputs=X, limit=1e-5, **options):
    """The ops that remain, once the result is shown to be the source's."""
    snugfit.convert(source, OUT, **options)
    onnx.checker.check_model(OUT, full_check=True)
    expected, actual = (
        run_onnx(source, inputs, optimize=False),
        run_onnx(OUT, inputs, optimize=False),
    )
    for name, value in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (value.dtype, value.shape)
        assert relative_error(actual[name], value) <= limit
    return ops(OUT)


def unary(nodes, opset=24, **constants):
    numbers = {"half": 0.5, "one": 1, "two": 2, "three": 3, "eps": 1e-5}
    constants = {k: F32(v) for k, v in numbers.items()} | {"last": np.int64([-1])} | constants
    return save(
        f"g (float[N, 8, 8] x) => (float[N, 8, 8] y) {{ {nodes} }}", opset=opset, **constants
    )


LAYER_NORM = """m = ReduceMean(x, last)  d = Sub(x, m)  s = Pow(d, two)  v = ReduceMean(s, last)
    e = Add(v, eps)  r = Sqrt(e)  n = Div(d, r)  g = Mul(n, gamma)  y = Add(g, beta)"""
RMS_NORM = """s = Mul(x, x)  v = ReduceMean(s, last)  e = Add(eps, v)  r = Sqrt(e)
    i = Reciprocal(r)  n = Mul(x, i)  y = Mul(gamma, n)"""
GELU = "a = Div(x, root)  e = Erf(a)  g = Add(e, one)  p = Mul(x, g)  y = Mul(p, half)"
TANH_GELU = """c = Pow(x, three)  k = Mul(c, cubic)  s = Add(x, k)  a = Mul(s, slope)  t = Tanh(a)
    g = Add(one, t)  h = Mul(half, x)  y = Mul(h, g)"""
CONSTANTS = {"gamma": weight(8) + 1, "beta": weight(8), "root": F32(2**0.5), "cubic": F32(0.044715)}
CONSTANTS["slope"] = F32((2 / np.pi) ** 0.5)


@pytest.mark.parametrize(
    ("nodes", "fused"),
    [
        (LAYER_NORM, "LayerNormalization"),
        (RMS_NORM, "RMSNormalization"),
        (GELU, "Gelu"),
        (TANH_GELU, "Gelu"),
        ("s = Sigmoid(x)  y = Mul(s, x)", "Swish"),
    ],
)
def test_exact_matches_are_fused(nodes, fused):
    assert convert(unary(nodes, **CONSTANTS)) == [fused]


@pytest.mark.parametrize(
    ("nodes", "changed"),
    [
        (LAYER_NORM, {"last": np.int64([1])}),
        (LAYER_NORM, {"two": F32(4)}),
        (RMS_NORM, {"last": np.int64([1, 2])}),
        (GELU, {"root": F32(1.5)}),
        (GELU, {"half": F32(0.51)}),
        (TANH_GELU, {"cubic": F32(0.045)}),
        ("a = Mul(x, root)  s = Sigmoid(a)  y = Mul(s, x)", {}),
    ],
)
def test_lookalikes_are_not(nodes, changed):
    source = unary(nodes, **CONSTANTS | changed)
    assert convert(source) == ops(source)


def test_nothing_is_fused_into_an_op_that_the_opset_lacks():
    source = unary(GELU, 18, **CONSTANTS)
    assert convert(source) == ops(source)


def test_shapes_fold_once_they_are_fixed():
    text = """g (float[N, 8, 8] x) => (float[N, 64] y) {
        s = Shape(x)  n = Slice(s, zero, one)  w = Slice(s, one, two)  ww = Mul(w, w)
        t = Concat<axis = 0>(n, ww)  r = Reshape(x, t)  unused = Relu(r)  d = Dropout(r)  y = Neg(d)
    }"""
    source = save(text, zero=np.int64([0]), one=np.int64([1]), two=np.int64([2]))
    assert convert(source) == ["Shape", "Slice", "Concat", "Reshape", "Neg"]
    for shape in ({"x": (2, 8, 8)}, "N=2"):
        assert convert(source, shape=shape) == ["Reshape", "Neg"]
        assert report("inspect", OUT)["outputs"][0]["shape"] == ["2", "64"]
    assert "fixes axis 1 at 8" in refusal("convert", source, "-o", OUT, "--shape", "x=2x9x8")
    assert "the inputs are x" in refusal("convert", source, "-o", OUT, "--shape", "z=2")


def test_a_wrongly_declared_size_is_not_trusted():
    text = "g (float[N, 8, 8] x) => (int64[3] y) <float[1, 8, 8] r> { r = Relu(x)  y = Shape(r) }"
    snugfit.convert(save(text), OUT)
    assert run_onnx(OUT, X)["y"].tolist() == [2, 8, 8]


def test_folding_does_not_blow_up_the_file():
    text = """g (float[1] x) => (float[1000, 1000] y, float[1000, 1000] z) {
        a = ConstantOfShape(size)  y = Add(a, x)  b = Mul(column, row)  z = Add(b, x)
    }"""
    source = save(text, size=np.int64([1000, 1000]), column=weight(1000, 1), row=weight(1, 1000))
    convert(source, {"x": F32([1])})
    assert size_of(OUT) < 10_000


def test_passes_reach_branches_and_a_known_branch_is_inlined():
    text = f"""g (float[N, 8, 8] x, bool flag) => (float[N, 8, 8] out) {{
        known = If(yes) <then_branch = a () => (float[N, 8, 8] p) {{ p = Abs(x) }},
                         else_branch = b () => (float[N, 8, 8] p) {{ p = Neg(x) }}>
        out = If(flag) <then_branch = c () => (float[N, 8, 8] y) {{ root = Sqrt(two)  {GELU} }},
                        else_branch = d () => (float[N, 8, 8] y) {{ y = Identity(known) }}>
    }}"""
    source = save(text, opset=21, yes=np.array(True), two=F32(2), one=F32(1), half=F32(0.5))
    for flag in (True, False):
        assert sorted(convert(source, X | {"flag": np.array(flag)})) == [
            "Abs",
            "Gelu",
            "Identity",
            "If",
        ]


@pytest.mark.parametrize(("op", "shape"), [("Conv", (4, 8, 3)), ("ConvTranspose", (8, 4, 3))])
def test_batch_norm_is_folded(op, shape):
    text = f"""g (float[N, 8, 8] x) => (float[N, 4, T] y) {{
        c = {op}(x, w)  y = BatchNormalization(c, scale, shift, mean, variance)
    }}"""
    vectors = {
        n: weight(4, seed=i) + 1 for i, n in enumerate(["scale", "shift", "mean", "variance"])
    }
    assert convert(save(text, w=weight(*shape), **vectors)) == [op]


def emulated(inputs):
    """With fp16 rounding, which the onnxruntime package's CPU would hide."""
    onnx.checker.check_model(OUT, full_check=True)
    return snugfit.run(OUT, inputs)["y"]


def test_float16_halves_the_weights_and_keeps_the_interface():
    text = "g (float[N, 8, 8] x) => (float[N, 8, 512] y) { h = MatMul(x, w)  y = Relu(h) }"
    convert(save(text, w=weight(8, 512)), limit=2e-3, precision="float16")
    assert size_of(OUT) < 0.55 * size_of("in.onnx")


@pytest.mark.parametrize(
    "masking",
    [
        "s = Where(keep, x, least)",
        "f = Cast<to = 1>(keep)  o = Sub(one, f)  m = Mul(o, least)  s = Add(x, m)",
    ],
)
def test_a_wholly_masked_row_stays_finite_in_float16(masking):
    text = f"g (float[2, 8] x, bool[2, 8] keep) => (float[2, 8] y) {{ {masking}  y = Softmax(s) }}"
    inputs = {"x": weight(2, 8) * 20, "keep": np.arange(16).reshape(2, 8) < 5}
    source = save(text, least=F32(-3.4e38), one=F32(1))
    snugfit.convert(source, OUT, precision="float16")
    assert relative_error(emulated(inputs), run_onnx(source, inputs)["y"]) < 2e-3


@pytest.mark.parametrize("opset", [18, 24])
def test_a_mean_of_large_squares_is_right_in_float16(opset):
    source, inputs = unary(RMS_NORM, opset, **CONSTANTS), {"x": weight(2, 8, 8) * 100 + 400}
    snugfit.convert(source, OUT, precision="float16")
    assert relative_error(emulated(inputs), run_onnx(source, inputs)["y"]) < 2e-3


def test_a_length_divided_in_floats_stays_exact_in_float16():
    steps = "  ".join(
        f"a{i} = Sub(n{i}, one)  b{i} = Div(a{i}, two)  c{i} = Floor(b{i})  n{i + 1} = Add(c{i}, one)"
        for i in range(3)
    )
    text = f"g (int32[N] length) => (int32[N] y) {{ n0 = Cast<to = 1>(length)  {steps}  y = Cast<to = 6>(n3) }}"
    snugfit.convert(save(text, one=F32(1), two=F32(2)), OUT, precision="float16")
    lengths = np.arange(1, 3002, dtype=np.int32)
    np.testing.assert_array_equal(emulated({"length": lengths}), (lengths + 7) // 8)


def test_a_constant_beyond_float16_stays_float32():
    source = unary("a = Mul(x, large)  y = Div(a, large)", large=F32(1e5))
    snugfit.convert(source, OUT, precision="float16")
    assert relative_error(emulated(X), X["x"]) < 1e-3


def test_inputs_reveal_the_ops_that_overflow():
    source = unary(
        "a = Mul(x, large)  b = Mul(a, large)  c = Div(b, large)  y = Div(c, large)",
        large=F32(1000),
    )
    np.savez("sample.npz", **X)
    snugfit.convert(source, OUT, precision="float16", no_check=True)
    assert 'made by Mul "b"' in snugfit.verify(source, OUT, inputs="sample.npz").first_layer
    assert (
        snugfit.convert(source, OUT, precision="float16", inputs="sample.npz").comparison.error
        < 2e-3
    )


@pytest.mark.full
@pytest.mark.parametrize("keep", [99, 1, 0], ids=["inputs", "one input", "constants"])
def test_onnx_node_cases_are_preserved(keep):
    tried, broken = 0, []
    for case in node_cases():
        try:
            model, inputs = with_constant_inputs(case, keep)
            if not matches(case, run_onnx(model, inputs)):
                continue
        except Exception:  # ONNX Runtime has no common type for what it cannot run
            continue
        tried += 1
        Path("in.onnx").write_bytes(model)
        try:
            snugfit.convert("in.onnx", OUT)
            if not matches(case, run_onnx(OUT, inputs)):
                broken.append(case.name)
        except Exception as error:
            broken.append(f"{case.name}: {error}")
    print(f"{tried} cases")
    assert not broken, "\n".join(broken)
    assert tried > 1000


@pytest.mark.full
@pytest.mark.parametrize("name", ["minilm", "piper", "gpt2", "resnet18"])
def test_real_models_are_preserved(name):
    source, samples = (function() for function in onnx_models.MODELS[name])
    assert len(convert(source, samples[1], 1e-3)) <= len(ops(source))
    if name != "piper":
        snugfit.convert(source, OUT, precision="float16")
        [expected], [actual] = (
            run_onnx(source, samples[1]).values(),
            snugfit.run(OUT, samples[1]).values(),
        )
        assert relative_error(actual, expected) < 1e-2
