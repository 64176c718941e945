"""A package with flexible inputs is right at every size that --shape allows."""

from pathlib import Path

import numpy as np
import pytest

import snugfit
from oracle import mlpackage_oracle as oracle
from support.cli import refusal, report
from support.coreml_export import OUT, assert_matches, checked, error, normal
from support.mil_programs import WEIGHTS, spec_of
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx


def arrays():
    return {port.name: port.type.multiArrayType for port in spec_of(OUT).description.input}


def listed():
    return {k: [list(s.shape) for s in a.enumeratedShapes.shapes] for k, a in arrays().items()}


def convert(*shapes, target="ios17"):
    """The warnings. The oracle has found that the default and each listed shape are valid."""
    options = [word for shape in shapes for word in ("--shape", shape)]
    result = report("convert", "in.onnx", "-o", OUT, "--target", target, *options)
    checked(OUT)
    return " ".join(result["warnings"])


@pytest.mark.parametrize("shapes", [["t=4|8", "b=1|2"], ["m=1|2x4|8x8|4"]])
def test_axes_with_one_symbol_are_listed_together(shapes):
    save("g (float[b,t,t] m) => (float[] y) { y = Relu(m) }")
    convert(*shapes)
    assert listed() == {"m": [[1, 4, 4], [1, 8, 8], [2, 4, 4], [2, 8, 8]]}


def test_only_shapes_that_can_run_are_listed():
    save("g (float[r,c] m) => (float[] y) { y = MatMul(m, m) }")
    assert "size 5 of c" in convert("m=4|8x5|8|4")
    assert listed() == {"m": [[4, 4], [8, 8]]}


def test_inputs_are_paired_only_if_their_sizes_go_together():
    save("g (float[a] x, float[b] z) => (float[] y) { y = Add(x, z) }")
    convert("a=4|8", "b=8|4", target="ios18")
    assert listed() == {"x": [[4], [8]], "z": [[4], [8]]}
    save("g (float[a] x, float[b] z) => (float[] y) { y = Concat <axis = 0> (x, z) }")
    assert "became ranges" in convert("a=4|8", "b=4|8", target="ios18")
    assert listed() == {"x": [], "z": []}


DECODER = """g (float[past,4] cache, float[new,4] x, float["{}"] mask) => (float[] y)
      <int64 zero = {{0}}, int64 one = {{1}}> {{
    keys = Concat <axis = 0> (cache, x)  t = Transpose(keys)  s = MatMul(x, t)  {} }}"""
MASKED = "y = Add(s, mask)"
MASKED_BY_COUNTING = """sizes = Shape(keys)  n = Gather(sizes, zero)  r = Range(zero, n, one)
    f = Cast <to = 1> (r)  y = Mul(f, mask)"""


@pytest.mark.parametrize("use", [MASKED, MASKED_BY_COUNTING])
@pytest.mark.parametrize(
    "shapes",
    [
        ["past=1..31", "new=1..8", "total=2..32"],
        ["past=1..8", "new=1..8", "total=2..64"],
        ["past=4|8", "new=1", "total=9|5"],
    ],
)
def test_default_shapes_agree(use, shapes):
    save(DECODER.format("total", use))
    convert(*shapes)
    past, new, total = (array.shape[0] for array in arrays().values())
    assert past + new == total


def test_a_cache_and_its_mask_are_listed_in_pairs():
    save(DECODER.format("total", MASKED))
    convert("past=4|8", "new=1", "total=9|5", target="ios18")
    assert listed() == {"cache": [[4, 4], [8, 4]], "x": [], "mask": [[5], [9]]}


def test_a_symbol_that_is_a_sum_follows_its_terms():
    save(DECODER.format("past + new", "y = Concat <axis = 0> (mask, mask) z = Relu(s)"))
    convert("past=1..6", "new=1..3")
    (sizes,) = arrays()["mask"].shapeRange.sizeRanges
    assert (sizes.lowerBound, sizes.upperBound, arrays()["mask"].shape) == (2, 9, [9])
    convert("past=1..6", "new=1..3", "mask=2..7")
    past, new, total = (array.shape[0] for array in arrays().values())
    assert past + new == total


def test_sizes_are_tried_as_the_runtime_rounds_them():
    save("""g (float[1,1,n] x) => (float[] y) {
        a = MaxPool <ceil_mode = 1, kernel_shape = [2], strides = [3]> (x)
        b = MaxPool <kernel_shape = [2], strides = [3]> (x)  y = Add(a, b) }""")
    assert convert("n=5|6") == ""
    assert listed() == {"x": [[1, 1, 5], [1, 1, 6]]}


def test_sizes_that_never_agree_are_refused():
    save(DECODER.format("total", MASKED))
    shapes = "--shape", "past=8..9", "--shape", "new=2..3", "--shape", "total=4..5"
    assert "sizes 12 and 5" in refusal("convert", "in.onnx", "-o", OUT, *shapes)


def test_the_sizes_that_still_lack_a_bound_are_named():
    save(DECODER.format("total", MASKED))
    assert "none for new, total" in refusal("convert", "in.onnx", "-o", OUT, "--shape", "past=1..4")


def test_a_range_may_start_at_zero_unless_it_is_sliced():
    save(DECODER.format("total", MASKED))
    samples = [{"cache": normal(n, 4), "x": normal(2, 4), "mask": normal(n + 2)} for n in (0, 3)]
    assert_matches(samples, shape=["past=0..3", "new=2", "total=2..5"])
    save("""g (float[n,4] x) => (float[] y) <int64[1] one = {1}, int64[1] three = {3}> {
        r = Relu(x)  y = Slice(r, one, three, one) }""")
    assert "start that size at 1" in refusal(
        "convert", "in.onnx", "-o", "o.mlpackage", "--shape", "n=0..4"
    )


def pool(op, **attributes):
    listing = ", ".join(f"{key} = {value}" for key, value in attributes.items())
    return f"{op} <ceil_mode = 1, {listing}> (x)"


def resizes(mode, grids, operands):
    return [
        f'Resize <{mode}, coordinate_transformation_mode = "{g}"> (x, , {operands})' for g in grids
    ]


GRIDS = "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
#: Nodes that read x [n, 4, h, w]. `sizes` is its shape, and `height` the h in it.
AT_ANY_SIZE = {
    "reshape": ["Reshape(x, copies)", "Reshape(x, copies_fewer)", "Reshape(x, computed)"],
    "slice": [
        "Slice(x, three, one, two)",
        "Slice(x, three, far, two, two)",
        "Slice(x, far, one, two, back)",
        "Slice(x, one, height, three)",
        "Slice(x, five_back, far_back, two, back)",
    ],
    "pad": [f'Pad <mode = "{m}"> (x, pads)' for m in ("constant", "edge", "wrap")]
    + ['Pad <mode = "reflect"> (across, small_pads)'],
    "computed pads": [
        f'Pad <mode = "{m}"> (x, to_even)' for m in ("constant", "edge", "reflect", "wrap")
    ],
    "pools": [
        pool("MaxPool", kernel_shape=[1, 2], strides=[2, 3]),
        pool("MaxPool", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
        pool("MaxPool", kernel_shape=[3, 2], strides=[2, 2], pads=[0, 1, 1, 0]),
        pool("AveragePool", kernel_shape=[2, 2], strides=[3, 2]),
        pool("AveragePool", kernel_shape=[3, 3], strides=[2, 3], pads=[1, 0, 0, 1]),
        pool(
            "AveragePool",
            kernel_shape=[3, 3],
            strides=[2, 3],
            pads=[1, 0, 0, 1],
            count_include_pad=1,
        ),
    ],
    "nearest": resizes('mode = "nearest"', GRIDS, "scales")
    + resizes('nearest_mode = "floor"', ["asymmetric"], ", target"),
    "linear": resizes('mode = "linear"', GRIDS, ", target")
    + resizes('mode = "linear"', GRIDS[:2], "scales"),
    "cubic": resizes('mode = "cubic"', GRIDS[:3], ", target"),
    "blocks": [
        "DepthToSpace <blocksize = 2> (doubled)",
        'DepthToSpace <blocksize = 2, mode = "CRD"> (doubled)',
        "SpaceToDepth <blocksize = 2> (doubled)",
    ],
    "indices that span less than the data": [
        "GatherElements <axis = 1> (doubled, best)",
        "ScatterElements <axis = 1> (doubled, best, top)",
    ],
    "broadcasting": ["Expand(top, sizes)", "Where(positive, top, first)", "Squeeze(top, one)"],
}
PROLOGUE = """sizes = Shape(x)  height = Slice(sizes, two, three)  lead = Slice(sizes, zero, two)
    computed = Concat <axis = 0> (zero, two, two, height, back)
    across = Transpose <perm = [2,3,0,1]> (x)  doubled = Tile(x, twice)
    odd = Mod(height, two)  less = Neg(odd)
    to_even = Concat <axis = 0> (zero, zero, odd, less, zero, zero, two, zero)
    taller = Add(height, three)  target = Concat <axis = 0> (lead, taller, three)
    top, best = TopK <axis = 1> (x, one)  first = Gather(x, zero)  positive = Greater(x, first)"""
CONSTANTS = {
    **{name: [i] for i, name in enumerate(["zero", "one", "two", "three"])},
    "back": [-1],
    "far": [2**62],
    "far_back": [-(2**62)],
    "five_back": [-5],
    "copies": [0, 0, -1, 0],
    "copies_fewer": [0, 0, -1],
    "pads": [1, 0, 2, 0, 1, 1, 1, 2],
    "small_pads": [2, 0, 0, 0, 1, 1, 0, 0],
    "twice": [1, 2, 2, 2],
    "scales": np.float32([1, 1, 1.5, 0.75]),
}


@pytest.mark.parametrize("kind", AT_ANY_SIZE)
def test_ops_are_right_at_every_size(kind):
    nodes = AT_ANY_SIZE[kind]
    outputs = ", ".join(f"float[] y{i}" for i in range(len(nodes)))
    body = "\n".join(f"y{i} = {node}" for i, node in enumerate(nodes))
    save(f"g (float[n,4,h,w] x) => ({outputs}) {{ {PROLOGUE} {body} }}", opset=19, **CONSTANTS)
    samples = [{"x": normal(1 + h % 2, 4, h, 12 - h)} for h in range(3, 9)]
    assert_matches(samples, "float32", shape="x=1..2x4x3..8x4..9")


def test_corners_are_not_aligned_to_a_fractional_size():
    resize = resizes('mode = "linear"', ["align_corners"], "s")[0]
    save(f"g (float[1,1,n,4] x) => (float[] y) {{ y = {resize} }}", s=np.float32([1, 1, 1.5, 1]))
    assert "whole sizes" in refusal("convert", "in.onnx", "-o", OUT, "--shape", "n=5")
    assert_matches({"x": normal(1, 1, 4, 4)}, shape="n=4")


def test_rank_6_with_a_flexible_batch():
    text = """g (float[n,4,4,3] x) => (float[] y, float[] z) <int64[6] apart = {0,2,2,2,2,3},
          int64[3] windows = {-1,4,3}, int64[2] places = {1,0}, int64[2] axes = {2,4}> {
        a = Reshape(x, apart)  t = Transpose <perm = [0,1,3,2,4,5]> (a)  y = Reshape(t, windows)
        m = Mul(t, w)  p = Gather <axis = 3> (m, places)  z = ReduceSum <keepdims = 0> (p, axes) }"""
    save(text, w=normal(2, 3))
    assert_matches([{"x": normal(n, 4, 4, 3)} for n in (1, 3)], shape="n=1..3")


def test_an_identity_matrix_of_flexible_size():
    save("g (float[n,3] x) => (float[] y) { y = EyeLike <k = -1> (x) }")
    assert_matches([{"x": normal(n, 3)} for n in (2, 5)], shape="n=2..5")


@pytest.mark.parametrize(("parts", "lengths"), [(2, range(2, 8)), (3, [3, 5, 6, 7, 8])])
def test_a_split_into_equal_parts_takes_any_length(parts, lengths):
    names = [f"y{i}" for i in range(parts)]
    outputs = ", ".join(f"float[] {name}" for name in names)
    split = f"{', '.join(names)} = Split <axis = 1, num_outputs = {parts}> (x)"
    save(f"g (float[2,n] x) => ({outputs}) {{ {split} }}", opset=18)
    assert_matches([{"x": normal(2, n)} for n in lengths], shape="n=2..8")


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_an_output_declared_at_the_example_size_stays_flexible(precision):
    save("""g (float[n,4] x) => (float[3,2,2] y) <int64[3] s = {-1,2,2}> {
        r = Relu(x)  y = Reshape(r, s) }""")
    assert_matches([{"x": normal(n, 4)} for n in (3, 5)], precision, shape="n=2..6")


def test_rank_6_with_several_flexible_sizes():
    text = """g (float[n,h,w,3] x) => (float[] y, float[] z, int64[] s) {
        sizes = Shape(x)  lead = Slice(sizes, zero, two)  rows = Div(lead, halve)
        apart = Concat <axis = 0> (rows, rest)  a = Reshape(x, apart)
        t = Transpose <perm = [0,1,3,2,4,5]> (a)  y = Reshape(t, windows)  s = Shape <start = 1> (t)
        u = Unsqueeze(t, two)  v = Transpose <perm = [6,0,4,2,1,5,3]> (u)  q = Squeeze(v, three)
        z = Flatten <axis = 3> (q) }"""
    constants = {"halve": [1, 2], "rest": [2, -1, 2, 3], "windows": [0, -1, 3]}
    save(text, zero=[0], two=[2], three=[3], **constants)
    samples = [{"x": normal(*sizes, 3)} for sizes in [(1, 2, 8), (2, 6, 4), (3, 4, 2)]]
    assert_matches(samples, "float32", shape="x=1..3x2..6x2..8x3")


def test_branches_of_different_sizes():
    save("""g (float[2,3] x) => (float[] y) <float zero = {0}> {
        s = ReduceSum <keepdims = 0> (x)  c = Greater(s, zero)
        r = If(c) <then_branch = t () => (float[] a) { a = Concat <axis = 0> (x, x) },
                   else_branch = e () => (float[] b) { b = Transpose(x) }>
        y = Relu(r) }""")
    assert_matches([{"x": normal(2, 3)}, {"x": -normal(2, 3)}])


def save_layer_with_a_mask():
    text = """g (float[1,n,64] x, float[1,n] mask) => (float[] y) {
        p = MatMul(x, w)  gate = Sigmoid(p)  a = Mul(p, gate)
        sizes = Shape <end = 2> (x)  column = Concat <axis = 0> (sizes, one)
        m = Reshape(mask, column)  y = Mul(a, m) }"""
    save(text, w=normal(64, 512) / 8, one=[1])
    return {n: {"x": normal(1, n, 64), "mask": normal(1, n)} for n in (8, 4, 16)}


STATIC = "--shape", "n=8|4|16", "--static-functions"


@pytest.mark.parametrize(
    ("command", "weight_bytes"), [(["convert"], 2), (["compress", "--scheme", "int8"], 1)]
)
def test_static_functions_share_their_weights(command, weight_bytes):
    samples = save_layer_with_a_mask()
    result = report(*command, "in.onnx", "-o", OUT, *STATIC)
    assert result["minimum_os"].startswith("iOS 18")
    assert 1 <= Path(OUT, WEIGHTS).stat().st_size / (64 * 512 * weight_bytes) < 1.1
    spec, package = spec_of(OUT), checked(OUT)
    assert spec.description.defaultFunctionName == "size_8"
    for n, sample in samples.items():
        (block,) = spec.mlProgram.functions[f"size_{n}"].block_specializations.values()
        assert "shape" not in {op.type for op in block.operations}
        expected = run_onnx("in.onnx", sample)["y"]
        assert error(oracle.run(package, sample, function=f"size_{n}")["y"], expected) < 0.02
        assert error(snugfit.run(OUT, sample)["y"], expected) < 0.02
    with pytest.raises(snugfit.Error, match="none of its 3 functions"):
        snugfit.run(OUT, {"x": normal(1, 5, 64), "mask": normal(1, 5)})


def test_static_functions_are_calibrated_compressed_and_verified():
    Path("data").mkdir()
    for n, sample in save_layer_with_a_mask().items():
        np.savez(f"data/{n}.npz", **sample)
    report("compress", "in.onnx", "-o", OUT, *STATIC, "--scheme", "int8", "--calibrate", "data")
    assert report("verify", "in.onnx", OUT, "--inputs", "data")["passed"]
    report("convert", "in.onnx", "-o", "plain.mlpackage", *STATIC)
    assert report("verify", "in.onnx", "plain.mlpackage", "--shape", "n=8")["passed"]
    report("compress", "plain.mlpackage", "-o", OUT, "--scheme", "lut8")
    checked(OUT)
    assert report("verify", "plain.mlpackage", OUT, "--inputs", "data")["passed"]
    assert report("verify", "plain.mlpackage", OUT)["passed"]


def test_static_functions_need_a_list_and_ios_18():
    save_layer_with_a_mask()
    command = "convert", "in.onnx", "-o", OUT
    assert "a list of sizes" in refusal(*command, "--shape", "n=4..8", "--static-functions")
    assert "ios18" in refusal(*command, *STATIC, "--target", "ios17")
