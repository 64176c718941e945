"""The trial finds what a graph's structure does not show, and repairs it with few fp32 ops."""

import numpy as np
import pytest

import snugfit
from support.cli import run
from support.coreml_export import OUT, error, judge, normal, op_counts
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

W, V = normal(32, 32, seed=1) / 6, normal(32, 32, seed=2) / 6
TABLE = normal(100, 32, seed=3)
CONSTANTS = {
    "w": W,
    "v": V,
    "large": V * 5e4,
    "small": W / 1e3,
    "tiny": V * 1e-7,
    "inverse": W * 1e4,
    "gain": 1 + normal(32, seed=4) / 4,
    "offset": np.full(32, 130, np.float32),
    "table": np.concatenate([TABLE[:-1], TABLE[-1:] * 1e4]),
    "slopes": np.float32(2 ** -np.linspace(0.5, 4, 32)),
    "last": np.int64([-1]),
    "steps": np.int64(3),
    "go": np.bool_(True),
    "one": np.float32(1),
    "five": np.float32(5),
}
X = normal(1, 8, 32)
MEAN = "ReduceMean<axes = [-1]>"
#: Cases that powers of two cure, with the most ops that may stay in fp32.
RESCALED = {
    "a residual stream beyond the range": (
        "a = MatMul(x, w)  r = Relu(a)  b = MatMul(r, large)  c = Add(b, x)"
        "  n = LayerNormalization(c, gain)  d = MatMul(n, v)  e = Add(c, d)"
        "  y = LayerNormalization(e, gain)",
        0,
    ),
    "a hidden layer beyond the range": (
        "a = MatMul(x, large)  r = Relu(a)  y = MatMul(r, small)",
        0,
    ),
    "a gate on a large value": (
        "a = MatMul(x, large)  b = MatMul(x, w)  g = Sigmoid(b)  p = Mul(g, a)  y = MatMul(p, small)",
        0,
    ),
    "an output beyond the range": ("y = MatMul(x, large)", 1),
    "a hidden layer below the range": (
        "a = MatMul(x, tiny)  r = Relu(a)  y = MatMul(r, inverse)",
        0,
    ),
}
#: Cases that need fp32, with the reason and the most ops that may stay in it.
REPAIRED = {
    "an exponential that is divided again": (
        "a = MatMul(x, w)  b = Mul(a, five)  e = Exp(b)  s = ReduceSum(e, last)  y = Div(e, s)",
        {"x": X},
        "overflow",
        3,
    ),
    "an offset that a norm takes off": (
        "a = MatMul(x, w)  b = Add(a, offset)  n = LayerNormalization(b, gain)  y = MatMul(n, v)",
        {"x": X},
        "lost digits",
        2,
    ),
    "a level that is divided out": (
        f"a = MatMul(x, w)  b = Abs(a)  c = Mul(a, b)  d = Abs(c)  m = {MEAN}(d)  y = Div(c, m)",
        {"x": X * 1e-4},
        "underflow",
        4,
    ),
    "a bias that grows with the position": (
        "f = Cast<to = 1>(position)  u = Unsqueeze(f, last)  b = Add(x, u)  y = Softmax(b)",
        {"x": X, "position": np.arange(3000, 3008)[None]},
        "lost digits",
        3,
    ),
    "an offset within a loop": (
        """y = Loop<body = b (int64 i, bool c, float[1, 8, 32] s) => (bool k, float[1, 8, 32] t) {
            k = Identity(c)  a = MatMul(s, w)  h = Add(a, offset)  d = Sub(h, offset)  t = Tanh(d)
        }>(steps, go, x)""",
        {"x": X},
        "lost digits",
        2,
    ),
}
CHAOS = "  ".join(f"m{i} = MatMul(h{i}, strong)  h{i + 1} = Sin(m{i})" for i in range(8))


def source_of(nodes, inputs, output="float[] y", **more):
    kinds = {"f": "float", "i": "int64"}
    ports = ", ".join(f"{kinds[v.dtype.kind]}{list(v.shape)} {k}" for k, v in inputs.items())
    return save(f"g ({ports}) => ({output}) {{ {nodes} }}", **CONSTANTS | more)


def error_of(result, inputs):
    is_package = result.format == "mlpackage"
    found = judge(result.output, inputs) if is_package else snugfit.run(result.output, inputs)
    return error(found["y"], run_onnx("in.onnx", inputs)["y"])


@pytest.mark.parametrize("target", ["mlpackage", "onnx"])
@pytest.mark.parametrize("case", RESCALED)
def test_powers_of_two_keep_every_product_in_float16(case, target):
    nodes, most_ops = RESCALED[case]
    source, inputs = source_of(nodes, {"x": X}), {"x": normal(1, 8, 32, seed=9)}
    untried = snugfit.convert(source, f"untried.{target}", precision="float16", no_check=True)
    assert not error_of(untried, inputs) < 0.01
    assert untried.float16.trial_inputs == ""
    result = snugfit.convert(source, f"out.{target}", precision="float16")
    assert error_of(result, inputs) < 0.003
    assert result.float16.rescaled_values > 0
    assert (result.float16.float32_share, result.float16.float32_ops) == (0, most_ops)


@pytest.mark.parametrize("target", ["mlpackage", "onnx"])
@pytest.mark.parametrize("case", REPAIRED)
def test_few_ops_stay_in_float32(case, target):
    nodes, inputs, reason, most_ops = REPAIRED[case]
    source = source_of(nodes, inputs, "float[1, 8, 32] y")
    untried = snugfit.convert(source, f"untried.{target}", precision="float16", no_check=True)
    assert not error_of(untried, inputs) < 0.01
    result = snugfit.convert(source, f"out.{target}", precision="float16")
    assert error_of(result, inputs) < 0.01
    assert f"{reason} in the trial" in [group.reason for group in result.float16.in_float32]
    assert result.float16.float32_share == 0
    assert result.float16.float32_ops <= most_ops


def test_the_last_row_of_a_table_is_tried():
    inputs = {"ids": np.int64([[5, 99]])}
    nodes = "e = Gather(table, ids)  a = MatMul(e, wide)  y = LayerNormalization(a, gain)"
    result = snugfit.convert(source_of(nodes, inputs, wide=W * 10), OUT)
    assert error_of(result, inputs) < 0.003


def test_given_inputs_take_the_place_of_seeded_ones():
    inputs = {"x": X * 1e5}
    source = source_of("a = MatMul(x, w)  y = LayerNormalization(a, gain)", inputs)
    assert snugfit.convert(source, OUT).float16.rescaled_values == 0
    np.savez("loud.npz", **inputs)
    result = snugfit.convert(source, OUT, inputs="loud.npz")
    assert error_of(result, inputs) < 0.003
    assert result.float16.trial_inputs == "loud.npz"
    assert result.float16.float32_share == 0


def test_a_rescaled_weight_keeps_its_name_and_its_digits():
    source = source_of(RESCALED["a hidden layer beyond the range"][0], {"x": X})
    result = snugfit.compress(source, OUT, "int8", set={"large": "float16"})
    encodings = {tensor.name: tensor.encoding for tensor in result.tensors}
    assert encodings["large"] == "float16"
    assert error_of(result, {"x": X}) < 0.02


@pytest.mark.parametrize(
    ("nodes", "output"),
    [
        ("a = MatMul(x, w)  y = ArgMax<axis = -1>(a)", "int64[] y"),
        ("a = MatMul(x, w)  i = ArgMax<axis = -1>(a)  y = Gather(v, i)", "float[] y"),
        ("a = MatMul(x, w)  f = Sign(a)  y = MatMul(f, v)", "float[] y"),
        ("a = MatMul(x, w)  n = RandomNormalLike(a)  y = Add(a, n)", "float[] y"),
        (f"h0 = Identity(x)  {CHAOS}  y = Identity(h8)", "float[] y"),
    ],
    ids=["a label", "a code book", "signs", "noise", "chaos"],
)
def test_close_calls_and_chaos_are_no_faults(nodes, output):
    source = source_of(nodes, {"x": normal(1, 512, 32)}, output, strong=W * 4)
    result = snugfit.convert(source, OUT)
    assert not any("trial" in group.reason for group in result.float16.in_float32)
    assert result.float16.trial_inputs == "seeded inputs"
    assert result.warnings == []


def test_seeded_inputs_neither_hang_nor_divide_by_zero():
    text = """g (float[8, 32] x, int64[8, 1] n) => (float[8, 32] y, int64[8, 1] q) {
        q = Div(steps, n)
        y = Loop<body = b (int64 i, bool c, float[8, 32] s) => (bool k, float[8, 32] t) {
            t = Add(s, s)  m = ReduceMax<keepdims = 0>(t)  k = Less(m, five) }>("", go, x) }"""
    result = snugfit.convert(save(text, **CONSTANTS), "out.onnx", precision="float16")
    assert result.float16.trial_error < 0.01


def test_a_model_that_does_not_run_on_seeded_inputs_says_so():
    text = "g (float[6, 4] x, int64[1] sizes) => (float[a] y) { r = Relu(x) y = Reshape(r, sizes) }"
    result = snugfit.convert(save(text), "out.onnx", precision="float16")
    assert result.float16.trial_inputs == ""
    assert "fp16 was not tried" in result.warnings[0]


def test_a_fault_that_needs_most_of_the_work_in_float32_fails_and_says_where():
    first = normal(1024, 1024) / 32
    text = """g (float[4, 1024] x) => (float[4, 1024] y)
        { a = MatMul(x, first)  b = MatMul(x, second)  y = Sub(a, b) }"""
    source = save(text, first=first, second=first + normal(1024, 1024, seed=1) / 32e3)
    with pytest.raises(snugfit.CheckFailed, match=r'"y" is .*% off .* at Sub "y".*float32'):
        snugfit.convert(source, OUT)
    assert snugfit.convert(source, OUT, no_check=True).float16.float32_ops == 0


def test_the_summary_and_inspect_name_what_stays_in_float32():
    nodes, inputs, *_ = REPAIRED["an offset that a norm takes off"]
    summary = run("convert", source_of(nodes, inputs), "-o", OUT).stdout
    assert "2 of 4 ops, with 100% of the multiply-adds" in summary
    assert "2  lost digits in the trial" in summary
    info = snugfit.inspect(OUT)
    assert {kind.op: kind.count for kind in info.ops} == op_counts(OUT)
    assert [(group.reason, group.count) for group in info.off_neural_engine] == [("fp32 ops", 2)]
    assert "read from Apple's documents, and not measured" in run("inspect", OUT).stdout
    assert snugfit.inspect("in.onnx").ops[0].op == "MatMul"


@pytest.mark.parametrize(
    ("sizes", "scheme", "reasons"),
    [
        ("2x2x64", "int8", []),
        ("2x2x64", "int4-b32", ["blockwise scales"]),
        ("20000x2x64", "int8", ["an axis above 16,384"]),
        ("1..8x1..8x64", "int8", ["dynamic reshapes"]),
    ],
)
def test_inspect_names_what_leaves_the_neural_engine(sizes, scheme, reasons):
    text = """g (float[a, b, 64] x) => (float[a, b, 64] y)
        { f = Flatten<axis = 2>(x)  p = MatMul(f, k)  s = Shape(x)  y = Reshape(p, s) }"""
    source = save(text, k=normal(64, 64))
    snugfit.compress(source, OUT, scheme, shape={"x": sizes}, no_check=True)
    assert [group.reason for group in snugfit.inspect(OUT).off_neural_engine] == reasons
