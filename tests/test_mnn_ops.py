"""Each lowering, judged by MNN's own runtime against ONNX Runtime, where MNN's ops go wrong."""

import collections
import itertools

import numpy as np
import onnx
import pytest
import scipy.stats

import snugfit
from support import mnn_node_cases
from support.cli import refusal, report
from support.hard_values import weight
from support.mnn_runtime import MODES, Module, relative_error
from support.onnx_graphs import save
from support.onnx_node_cases import node_cases, run_onnx

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def check(text, samples, opset=17, **constants):
    """One loaded model runs every sample in turn, as it would in an application."""
    source = save(text, opset=opset, **constants)
    snugfit.convert(source, "out.mnn")
    module = Module("out.mnn")
    for sample in samples:
        actual = module(sample)
        for name, expected in run_onnx(source, sample, optimize=False).items():
            assert actual[name].shape == expected.shape, (name, sample)
            if expected.dtype.kind == "f":
                np.testing.assert_allclose(actual[name], expected, 1e-4, 2e-5, err_msg=name)
            else:
                np.testing.assert_array_equal(actual[name], expected, err_msg=name)


def each(*arrays):
    return [{"x": array} for array in arrays]


def test_nan_marks_a_first_frame():
    text = "g (float[1,n,32] x) => (float[1,n,32] y) { nan = IsNaN(x)  y = Where(nan, c, x) }"
    partly = np.where(normal(1, 3, 32) > 0, np.nan, normal(1, 3, 32))
    check(text, each(np.full((1, 1, 32), np.nan, "f"), partly, normal(1, 0, 32)), c=normal(32))


@pytest.mark.parametrize("op", ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_comparisons_of_special_values(op, kind):
    floats = np.float32([np.nan, -np.inf, -1, -0.0, 0, 1, np.inf])
    values = floats if kind == "float" else np.int64([-(2**30), -1, 0, 1, 2**24, 2**24 + 1])
    a, b = (grid.ravel() for grid in np.meshgrid(values, values))
    samples = [{"a": a, "b": b}, *({"a": a, "b": one} for one in values[:, None])]
    check(f"g ({kind}[n] a, {kind}[m] b) => (bool[n] y) {{ y = {op}(a, b) }}", samples)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Mod", "Min", "Max"])
def test_integers_beyond_a_floats_precision(op):
    a, b = 2**24 + RANDOM.integers(1, 999, 37), RANDOM.integers(1, 60, 37) * (-1) ** np.arange(37)
    samples = [{"a": a, "b": b}, {"a": b, "b": a}, {"a": -a, "b": b[:1]}]
    kind = "int32" if op == "Mul" else "int64"  # a product of two int64 inputs is refused
    samples = [{name: values.astype(kind) for name, values in pair.items()} for pair in samples]
    check(f"g ({kind}[n] a, {kind}[m] b) => ({kind}[k] y) {{ y = {op}(a, b) }}", samples)


def test_integer_sums_and_infinities():
    text = """g (int64[n,m] x) => (int64[n,m] c, int64[n] s, int64[n] top, int64[n] at) {
        c = CumSum(x, one)  s = ReduceSum<keepdims=0>(x, ones)
        top = ReduceMax<axes=[1], keepdims=0>(x)  at = ArgMax<axis=1, keepdims=0>(x) }"""
    check(text, each(2**24 + RANDOM.integers(-3, 3, (9, 7))), one=np.int64(1), ones=np.int64([1]))
    text = "g (float[n] x) => (bool[n] y, bool[n] b) { y = IsInf(x)  b = Cast<to=9>(x) }"
    check(text, each(np.tile(np.float32([np.inf, -np.inf, np.nan, -0.0, 3e38]), 9)))


def test_where_broadcasts_each_input():
    text = "g (bool[?,?] c, float[?,?] a, float[?,?] b) => (float[?,?] y) { y = Where(c, a, b) }"
    shapes = itertools.product([(3, 4), (1, 4), (3, 1), (1, 1)], repeat=3)
    check(text, [{"c": normal(*c) > 0, "a": normal(*a), "b": normal(*b)} for c, a, b in shapes])


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("size", ["n", "5"])
def test_slices_beyond_their_axis(size, step):
    bounds = [-(2**63) + 1, -7, -2, 0, 3, 9, 2**63 - 2]
    pairs = list(itertools.product(range(len(bounds)), repeat=2))
    outputs = ", ".join(f"float[?,?] y{a}{b}" for a, b in pairs)
    nodes = " ".join(f"y{a}{b} = Slice(x, b{a}, b{b}, axes, steps)" for a, b in pairs)
    constants = {f"b{i}": np.int64([bound]) for i, bound in enumerate(bounds)}
    samples = each(*(normal(2, n) for n in ([5, 1, 0, 12] if size == "n" else [5])))
    text = f"g (float[2,{size}] x) => ({outputs}) {{ {nodes} }}"
    check(text, samples, axes=np.int64([-1]), steps=np.int64([step]), **constants)


def test_sizes_that_follow_from_values():
    text = """g (float[n] x, int64[1] a, int64[2] pads, float end) =>
        (float[?] y, float[?] padded, float[?] r, int64[1,?] places) {
        y = Slice(x, a, last)  padded = Pad(x, pads, end)  r = Range(zero, end, step)
        positive = Relu(x)  places = NonZero(positive) }"""
    cases = [(2, [1, 2], 3), (-9, [-1, 2], 5.5), (-2, [3, -2], 0), (7, [0, 0], 1)]
    samples = [
        {"x": normal(6), "a": np.int64([a]), "pads": np.int64(pads), "end": np.array(end, "f")}
        for a, pads, end in cases
    ]
    check(text, samples, last=np.int64([2**63 - 1]), zero=np.float32(0), step=np.float32(0.5))


def test_empty_inputs_and_states():
    text = """g (float[a,b,32] x, float[0] state) => (float[a,b,16] y, float[0] next, float[a,16] s,
        float[a,?,16] joined) {
        p = MatMul(x, w)  y = Add(p, bias)  next = Identity(state)
        s = ReduceSum<keepdims=0>(y, one)  joined = Concat<axis=1>(y, y) }"""
    shapes = [(2, 3), (1, 0), (2, 1), (3, 0), (0, 2)]
    samples = [{"x": normal(*shape, 32), "state": normal(0)} for shape in shapes]
    check(text, samples, w=weight(32, 16), bias=normal(16), one=np.int64([1]))


def test_negative_indices_and_scatters():
    text = """g (float[5,4,3] x, int64[n] i, int64[n,?] nd, float[n,?,?] rows, int64[2,1,2] deep) =>
        (float[n,8] t, float[5,n,3] y, float[5,4,3] s, float[2,1,3] z, float[5,4,3] d) {
        t = Gather(table, i)  y = Gather<axis=-2>(x, i)  s = ScatterND(x, nd, rows)
        z = GatherND(x, deep)  minus = Neg(z)  d = ScatterND(x, deep, minus) }"""
    i, deep = np.int64([-1, 0, -4]), np.int64([[[-1, 2]], [[1, -4]]])
    sample = {"x": normal(5, 4, 3), "i": i, "nd": i[:, None], "rows": normal(3, 4, 3), "deep": deep}
    check(text, [sample], table=weight(6, 8))


CONVOLUTIONS = [
    ("Conv", (24, 16, 3), "pads=[2,0], dilations=[2]"),
    ("Conv", (8, 16, 3, 3), "pads=[1,1,1,1]"),
    ("Conv", (8, 16, 1, 1), "strides=[2,2]"),
    ("Conv", (8, 16, 3, 2), 'strides=[2,3], auto_pad="SAME_UPPER"'),
    ("Conv", (8, 16, 4, 3), 'strides=[2,3], auto_pad="SAME_LOWER"'),
    ("Conv", (4, 16, 2, 3, 2), 'strides=[2,2,1], auto_pad="SAME_UPPER"'),
    ("Conv", (12, 4, 3, 3), "group=4, pads=[0,1,2,0]"),
    ("Conv", (16, 1, 9), "group=16, pads=[4,4]"),
    ("Conv", (32, 1, 3, 3), "group=16, strides=[2,1]"),
    ("Conv", (6, 8, 2, 3, 3), "group=2, strides=[2,1,2], pads=[1,0,1,0,1,1], dilations=[2,1,1]"),
    ("ConvTranspose", (16, 8, 8), "strides=[4], pads=[2,2]"),
    ("ConvTranspose", (16, 8, 4), "strides=[2], output_padding=[1]"),
    ("ConvTranspose", (16, 8, 4, 2), "strides=[2,2], pads=[1,0,1,1]"),
    ("ConvTranspose", (16, 8, 3, 3), "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]"),
    ("ConvTranspose", (16, 8, 3, 3), "strides=[3,2], output_padding=[2,1], dilations=[1,2]"),
    ("ConvTranspose", (16, 1, 3), "group=16, strides=[2], pads=[1,1], output_padding=[1]"),
    ("ConvTranspose", (16, 2, 4), "group=16, strides=[2]"),
    ("ConvTranspose", (16, 3, 3, 3), 'group=2, strides=[2,2], auto_pad="SAME_UPPER"'),
    ("ConvTranspose", (16, 3, 2, 3, 2), "group=2, strides=[2,2,1], pads=[0,1,0,0,1,1]"),
]


@pytest.mark.parametrize(("op", "shape", "attributes"), CONVOLUTIONS)
def test_convolutions(op, shape, attributes):
    """Their output channels differ 100 to 1 in size, and each keeps its precision in int8."""
    axes, is_transposed = len(shape) - 2, op == "ConvTranspose"
    groups = int(attributes.split("group=")[1].split(",")[0]) if "group" in attributes else 1
    spread = np.geomspace(1, 0.01, shape[is_transposed], dtype="f")
    w = weight(*shape) * spread.reshape(-1, *[1] * (axes + 1 - is_transposed))
    bias = normal(shape[1] * groups if is_transposed else shape[0]) / 1e4
    sizes = ",?" * axes
    text = (
        f"g (float[n,16{sizes}] x) => (float[n,?{sizes}] y) {{ y = {op}<{attributes}>(x, w, b) }}"
    )
    samples = each(normal(1, 16, *(9, 8, 7)[:axes]), normal(2, 16, *(12, 5, 6)[:axes]))
    check(text, samples, w=w, b=bias)
    expected = run_onnx("in.onnx", samples[0])["y"]
    for scheme, limit in (("int8", 0.03), ("int8-asym", 0.03), ("int4-b16", 0.25)):
        snugfit.compress("in.onnx", "small.mnn", scheme=scheme)
        for mode in MODES:
            actual = Module("small.mnn", mode)(samples[0])["y"]
            assert max(map(relative_error, actual[0], expected[0])) < limit, (scheme, mode)


@pytest.mark.parametrize("channels", [5, 16])
def test_chains_between_convolutions(channels):
    text = """g (float[n,4,?,?] x) => (float[n,?,?,?] y, float[n,?,?,?] early, float[n,?] z) {
        a = Conv(x, w)  early = Add(a, bias)  b = Relu(early)  c = Sigmoid(b)  d = Div(c, c)
        e = GlobalAveragePool(b)  f = Mul(d, e)  h = Concat<axis=1>(f, b)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(h)
        q = AveragePool<kernel_shape=[3,2], pads=[1,1,1,1]>(p)  r = Elu(q)  y = Conv(r, v)
        flat = Flatten(e)  z = Gemm<alpha=2.0>(flat, m, row) }"""
    weights = {"w": weight(channels, 4, 1, 1), "v": weight(3, 2 * channels, 2, 2)}
    weights |= {"bias": normal(channels, 1, 1), "m": weight(channels, 7), "row": normal(7)}
    check(text, each(normal(1, 4, 8, 9), normal(2, 4, 5, 4)), **weights)


@pytest.mark.parametrize(
    ("attributes", "scales"),
    [
        ('coordinate_transformation_mode="asymmetric", nearest_mode="floor"', [2, 4]),
        ('coordinate_transformation_mode="asymmetric", nearest_mode="floor"', [7, 1.5]),
        ('mode="linear"', [2, 3]),
        ('mode="linear"', [0.6, 1.7]),
        ('mode="linear", coordinate_transformation_mode="align_corners"', [2, 3]),
        ('mode="linear", coordinate_transformation_mode="align_corners"', [0.5, 1.5]),
        ('mode="cubic"', [1.5, 2]),
    ],
)
def test_resize(attributes, scales):
    text = f'g (float[1,3,?,?] x) => (float[1,3,?,?] y) {{ y = Resize<{attributes}>(x, "", s) }}'
    check(text, each(normal(1, 3, 5, 6), normal(1, 3, 9, 2)), s=np.float32([1, 1, *scales]))


@pytest.mark.parametrize(
    ("op", "gates", "more"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset=1"), ("RNN", 1, "")],
)
def test_recurrent_layers_with_only_their_first_output(op, gates, more):
    text = f"""g (float[t,n,32] x, int32[n] lengths) => (float[t,2,n,16] y) {{
        y = {op}<hidden_size=16, direction="bidirectional"{more}>(x, w, r, b, lengths) }}"""
    samples = [
        {"x": normal(5, 3, 32), "lengths": np.int32([5, 2, 4])},
        {"x": normal(9, 1, 32), "lengths": np.int32([9])},
    ]
    w, r = weight(2, gates * 16, 32), weight(2, gates * 16, 16)
    check(text, samples, w=w, r=r, b=normal(2, gates * 32))
    result = snugfit.compress("in.onnx", "small.mnn")
    assert [tensor.encoding for tensor in result.tensors] == ["int8", "int8"]
    expected = run_onnx("in.onnx", samples[0])["y"]
    assert relative_error(Module("small.mnn", "low memory")(samples[0])["y"], expected) < 0.02


def test_nested_control_flow_sees_the_values_around_it():
    text = """g (float[n,32] x, int64 steps, bool choice) => (float[n,32] y, float[?,n,32] all) {
        doubled = Add(x, x)
        y, all = Loop<body = body (int64 i, bool go, float[n,32] old) =>
            (bool on, float[n,32] new, float[n,32] each) {
            on = Less(i, three)
            new = If<then_branch = yes () => (float[n,32] p) { p = MatMul(old, w) },
                else_branch = no () => (float[n,32] q) { nan = IsNaN(old)  q = Where(nan, half, doubled) }
            >(choice)
            each = Add(new, x) }>(steps, true, x) }"""
    cases = [(2, 2, True), (1, 9, True), (3, 1, False), (3, 2, True)]
    samples = [
        {"x": normal(n, 32), "steps": np.array(steps), "choice": np.array(choice)}
        for n, steps, choice in cases
    ]
    constants = {"three": np.int64(3), "true": np.array(True), "half": np.float32(0.5)}
    check(text, samples, w=weight(32, 32), **constants)
    assert [t.encoding for t in snugfit.compress("in.onnx", "small.mnn").tensors] == ["int8"]


@pytest.mark.parametrize(
    ("equation", "a", "b"),
    [
        ("bhid,bhjd->bhij", (2, 3, 4, 5), (2, 3, 6, 5)),
        ("btd,dhk->bhtk", (2, 3, 4), (4, 5, 6)),
        ("abc,cb", (2, 3, 4), (4, 3)),
        ("i,j->ji", (3,), (4,)),
        ("...ii,...i->...", (2, 3, 3), (1, 3)),
    ],
)
def test_einsum(equation, a, b):
    sizes = ",".join("?" * len(a))
    text = f'g (float[{sizes}] x) => (float[] y) {{ y = Einsum<equation="{equation}">(x, w) }}'
    check(text, each(normal(*a)), w=normal(*b))


def test_products_with_a_weight_on_either_side():
    text = """g (float[n,8,8] x) => (float[n,5,8] left, float[n,8,5] right, float[n,8] v) {
        left = MatMul(w, x)  t = Transpose(w)  right = MatMul(x, t)  v = MatMul(x, vector) }"""
    check(text, each(normal(1, 8, 8), normal(3, 8, 8)), w=weight(5, 8), vector=normal(8))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("kind", ["float", "int64"])
@pytest.mark.parametrize(("shape", "k"), [((3, 6, 2), 1), ((3, 40, 2), 7), ((1, 50000, 1), 50000)])
def test_top_k_lists_ties_by_index(shape, k, kind, largest):
    x = RANDOM.integers(0, max(3, k // 3), shape)
    x = x.astype("f") - 1 if kind == "float" else x + 2**25
    text = f"""g ({kind}[?,?,?] x, int64[1] n) => (v, i, w, j) {{
        v, i = TopK<axis=1, largest={largest}>(x, k)  w, j = TopK<axis=1, largest={largest}>(x, n) }}"""
    check(text, [{"x": x, "n": np.int64([k])}], k=np.int64([k]))


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("kind", ["float", "int64"])
def test_arg_extremes_of_ties_and_near_ties(op, kind):
    x = RANDOM.integers(0, 3, (20, 37))
    x = np.where(x > 1, np.inf, -x).astype("f") if kind == "float" else x + 2**28
    text = f"""g ({kind}[?,?] x) => (a, b, c) {{
        a = {op}(x)  b = {op}<axis=1>(x)  c = {op}<axis=1, select_last_index=1>(x) }}"""
    check(text, each(x, -x))


@pytest.mark.parametrize("mode", ["wrap", "reflect", "edge"])
def test_padding_repeats_what_negative_amounts_leave(mode):
    text = f'g (float[2,n] x, int64[4] p) => (y) {{ y = Pad<mode="{mode}">(x, p) }}'
    snugfit.convert(save(text, opset=19), "given.mnn")
    for before, after in [(-2, 3), (3, -1), (-1, -2), (9, -3), (7, 8)]:
        x, pads = normal(2, 6), np.int64([0, before, 0, after])
        snugfit.convert(save(text.replace(", int64[4] p", ""), opset=19, p=pads), "fixed.mnn")
        kept = x[:, max(-before, 0) : 6 + min(after, 0)]
        expected = np.pad(kept, [(0, 0), (max(before, 0), max(after, 0))], mode)
        for path in ("given.mnn", "fixed.mnn"):
            np.testing.assert_array_equal(Module(path)({"x": x, "p": pads})["y"], expected)


def test_ranges_and_bounds_beyond_a_floats_precision():
    text = "g (int64 a, int64 b, int64 step) => (y) { y = Range(a, b, step) }"
    big = 2**26
    cases = [(big + 1, big + 4, 1), (big + 7, big, -3), (0, big + 1, big // 2), (5, 2, 1)]
    check(text, [dict(zip(("a", "b", "step"), map(np.array, c), strict=True)) for c in cases])


def test_a_float_range_has_the_length_that_doubles_give():
    text = "g (float end, float step) => (n) { r = Range(zero, end, step)  n = Shape(r) }"
    steps, counts = np.float32([0.1, 0.7, -0.3, 1 / 3, 2]), [*range(12), 1000, 4097, 50001]
    samples = [{"end": np.array(s * n), "step": np.array(s)} for s in steps for n in counts]
    check(text, samples, zero=np.float32(0))


@pytest.mark.full
def test_places_beyond_a_floats_precision():
    text = """g (int32[?,?] x, int64[n,2] nd, int32[n] values, int64[3,n] columns, int64[n,1] rows,
            int64[1] start) => (a, b, c, d, e, f) {
        a = GatherND(x, nd)  b = GatherElements<axis=1>(x, columns)  c = GatherElements(x, rows)
        d = ScatterND(x, nd, values)  minus = Neg(b)  e = ScatterElements<axis=1>(x, columns, minus)
        flat = Reshape(x, last)  f = Slice(flat, start, last) }"""
    width = 2**23 + 9
    columns = width - 1 - np.arange(3 * 33).reshape(3, 33)
    sample = {
        "x": np.arange(3 * width, dtype=np.int32).reshape(3, width),
        "nd": np.stack([np.full(33, 2), columns[0]], 1),
        "values": -np.arange(33, dtype=np.int32),
        "columns": columns,
        "rows": np.full((33, 1), -1),
        "start": np.int64([2**24 + 1]),
    }
    check(text, [sample], last=np.int64([-1]))


def test_a_recurrent_layer_with_no_steps_keeps_its_state():
    text = """g (float[t,2,4] x, float[1,2,3] first) => (y, last) {
        y, last = GRU<hidden_size=3>(x, w, r, "", "", first) }"""
    check(
        text,
        [{"x": normal(4, 2, 4), "first": normal(1, 2, 3)}],
        w=normal(1, 9, 4),
        r=normal(1, 9, 3),
    )
    first = normal(1, 2, 3)
    outputs = Module("out.mnn")({"x": normal(0, 2, 4), "first": first})
    assert outputs["y"].shape == (0, 1, 2, 3)
    np.testing.assert_array_equal(outputs["last"], first)


def test_no_two_draws_share_their_numbers():
    text = """g (float[n] x) => (a, b, c, d, steps) {
        a = RandomNormalLike(x)  b = RandomNormalLike<mean=3.0, scale=2.0>(x)
        c = RandomUniformLike(x)  d = RandomUniformLike<low=-1.0, high=3.0>(x)
        steps = Loop<body = each (int64 i, bool go) => (bool on, float[n] e) {
            on = Identity(go)  e = RandomNormalLike(x) }>(three, "") }"""
    snugfit.convert(save(text, three=np.int64(3)), "out.mnn")
    drawn = Module("out.mnn")({"x": normal(20000)})
    normals = [drawn["a"], (drawn["b"] - 3) / 2, *drawn["steps"]]
    uniforms = [drawn["c"], (drawn["d"] + 1) / 4]
    for name, rows in (("norm", normals), ("uniform", uniforms)):
        assert min(scipy.stats.kstest(row, name).pvalue for row in rows) > 1e-3
    shifted = [np.roll(row, lag) for row in normals + uniforms for lag in range(8)]
    assert np.abs(np.corrcoef(shifted) - np.eye(len(shifted))).max() < 0.04


DEFINED_OPS = {
    "Softsign(x)": 1,
    "Shrink<bias=0.25, lambd=0.75>(x)": 9,
    "ThresholdedRelu<alpha=0.5>(x)": 10,
    "MeanVarianceNormalization(x)": 9,
    "Celu(x)": 12,
    "CastLike(x, x)": 15,
    "Mish(x)": 18,
    "GroupNormalization<num_groups=2>(x, s, s)": 21,
}


@pytest.mark.parametrize(("call", "since"), DEFINED_OPS.items())
def test_ops_that_onnx_defines_by_others_convert_at_every_opset(call, since):
    for opset in range(max(since, 7), 24):
        text = f"g (float[2,4,3,n] x) => (y) {{ y = {call} }}"
        check(text, each(normal(2, 4, 3, 5)), opset, s=normal(4))


def test_outputs_that_are_inputs_constants_or_each_other():
    text = """g (uint8[n] x, float[2] unused) => (uint8[n] a, uint8[n] b, float[2] c, uint8[n] x) {
        a = Add(x, x)  b = Identity(a)  c = Identity(two) }"""
    check(text, [{"x": np.uint8([1, 200]), "unused": normal(2)}], two=normal(2))
    assert "unused" in report("convert", "in.onnx", "-o", "out.mnn")["warnings"][0]


def test_every_refusal_comes_at_once():
    text = """g (float[2,2] x, int64[2] i) => (float a, float[?] b, int64[2] c, float[2,2] d) {
        [first] a = Det(x)  [second] b = Unique(x)  [third] c = Add(i, huge)
        [fourth] d = Softmax<axis=0>(x) }"""
    model = onnx.load(save(text, huge=np.int64([1, 2**40])))
    model.graph.node[3].attribute.append(onnx.helper.make_attribute("novel", 1))
    onnx.save(model, "in.onnx")
    message = refusal("convert", "in.onnx", "-o", "out.mnn")
    for part in ('Det "first"', 'Unique "second"', 'Add "third"', '"huge"', '"novel"'):
        assert part in message


def test_what_only_the_lowering_refuses_comes_at_once_too():
    text = """g (float[2,2] x, int64[2] i) => (float a, float[?] b, bool[2] c, float[2,2] d) {
        [first] a = Det(x)  [second] b = Unique(x)  [third] c = Equal(i, huge)
        [fourth] d = RandomNormalLike<seed=1.0>(x) }"""
    message = refusal("convert", save(text, huge=np.int64([1, 2**40])), "-o", "out.mnn")
    for part in ('Det "first"', 'Unique "second"', 'Equal "third"', '"huge"', '"seed"'):
        assert part in message


def outcomes(**options):
    found = collections.defaultdict(list)
    for case in node_cases():
        if "bernoulli" in case.name:  # whose expected outputs are one random draw
            continue
        word, message = mnn_node_cases.outcome(case, **options)
        found[word].append((case.name, message[-200:]))
    return found


@pytest.mark.full
@pytest.mark.parametrize("constant_inputs", [False, True])
def test_node_cases_are_right_or_refused(constant_inputs):
    found = outcomes(constant_inputs=constant_inputs)
    assert found[mnn_node_cases.WRONG] == []
    assert found[mnn_node_cases.FAILS] == []
    assert len(found[mnn_node_cases.RIGHT]) >= 1320
