"""What ONNX files may hold beyond a tidy graph, judged by the onnxruntime package."""

import itertools

import numpy as np
import onnx
import pytest

import snugfit
from support.cli import refusal, report, size_of
from support.hard_values import weight
from support.onnx_graphs import ops, save
from support.onnx_targets import LOWERED, TARGETS, convert, error, outputs

F32, I64 = np.float32, np.int64
LINEAR = "g (float[2, 64] x) => (float[2, 32] y) { y = MatMul(x, w) }"
X = {"x": weight(2, 64) * 30}


def edited(path, edit):
    model = onnx.load(path)
    edit(model)
    onnx.save(model, path)
    return path


def sized(nodes, shape, opset=17, **constants):
    """The nodes make `p`, and the result also depends on its number of elements. Returns the model
    with open sizes, for which the runtime infers nothing; the --shape that fixes them; and inputs."""
    axes = ", ".join(f"S{axis}" for axis in range(len(shape)))
    text = f"""g (float[{axes}] x) => (float[] y) {{
        {nodes}  n = Size(p)  f = Cast<to = 1>(n)  y = Div(p, f)
    }}"""
    return save(text, opset=opset, **constants), {"x": shape}, {"x": weight(*shape) * 30}


def assert_converts(source, shape, inputs, targets=TARGETS):
    for target in targets:
        assert error(convert(source, target, shape=shape).output, source, inputs) < 1e-5, target


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "attributes",
    [
        "kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1",
        "kernel_shape = [3, 2], strides = [3, 2], pads = [0, 1, 0, 1], ceil_mode = 1",
        "kernel_shape = [1, 1], strides = [3, 3], ceil_mode = 1",
        'kernel_shape = [1, 2], strides = [3, 2], auto_pad = "VALID", ceil_mode = 1',
        'kernel_shape = [2, 2], strides = [3, 3], auto_pad = "SAME_UPPER", ceil_mode = 1',
        'kernel_shape = [1, 1], strides = [4, 4], auto_pad = "SAME_UPPER"',
    ],
)
def test_pools_have_the_runtimes_sizes(op, attributes):
    assert_converts(*sized(f"p = {op}<{attributes}>(x)", (1, 2, 8, 5)))


def test_an_average_that_counts_padding_and_rounds_up():
    attributes = "kernel_shape = [3, 2], strides = [3, 2], pads = [0, 1, 0, 1], ceil_mode = 1"
    assert_converts(
        *sized(f"p = AveragePool<{attributes}, count_include_pad = 1>(x)", (1, 2, 8, 5))
    )


def test_a_dilated_pool_with_auto_pad():
    pool = 'p = MaxPool<kernel_shape = [3], strides = [2], dilations = [2], auto_pad = "SAME_LOWER">(x)'
    source, shape, inputs = sized(pool, (1, 2, 9))
    assert_converts(source, shape, inputs, ["onnx", "mnn"])
    assert "--shape" in refusal("convert", source, "-o", "open.mnn")


@pytest.mark.parametrize(("kernel", "extra"), [(3, 1), (1, 0), (2, 2)])
@pytest.mark.parametrize("side", ["UPPER", "LOWER"])
def test_transposed_convolutions_have_the_runtimes_sizes(kernel, extra, side):
    attributes = f'strides = [3], output_padding = [{extra}], auto_pad = "SAME_{side}"'
    nodes = f"p = ConvTranspose<{attributes}>(x, w)"
    assert_converts(*sized(nodes, (1, 2, 5), w=weight(2, 3, kernel)))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(0.7, 1.4), (1.3, 2), (0.9, 0.6)])
def test_resizes_have_the_runtimes_sizes(mode, scales):
    nodes = f'p = Resize<mode = "{mode}">(x, "", s)'
    assert_converts(*sized(nodes, (1, 2, 10, 5), s=F32([1, 1, *scales])))


def test_other_ops_have_the_runtimes_sizes():
    bounds = {"a": I64([3]), "b": I64([2**63 - 1]), "c": I64([1]), "d": I64([-1])}
    assert_converts(*sized("p = Slice(x, a, b, c, d)", (2, 6), **bounds))
    assert_converts(*sized("p = Squeeze(x, none)", (1, 6, 1), none=I64([])))
    assert_converts(*sized("p = STFT(x, hop, w)", (1, 32, 1), hop=I64(4), w=weight(8)))
    nodes = 'p = Einsum<equation = "...ij,...kj->...ik">(w, x)'
    assert_converts(*sized(nodes, (2, 3, 5, 4), w=weight(1, 3, 1, 4)))


def test_ellipses_of_unequal_ranks_are_refused_before_the_runtime_sees_them():
    text = """g (float[3, 4] x, float[1, 5, 4] k) => (float[] y) {
        y = Einsum<equation = "...ij,...kj->...ik">(x, k)
    }"""
    np.savez("in.npz", x=weight(3, 4), k=weight(1, 5, 4))
    assert "ellipses" in refusal("run", save(text), "--inputs", "in.npz", "-o", "out.npz")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("no_simplify", [False, True])
def test_declared_sizes_are_never_built_on(target, no_simplify):
    text = """g (float[N, 4] x) => (float[1, 4] r, float[1, 4] y) <float[1, 4] a> {
        a = Abs(x)  r = Relu(a)  s = Shape(r)  b = Reshape(a, s)  y = Add(b, r)
    }"""
    shape = {"x": "1..8x4"} if target == "mlpackage" else {}
    result = convert(save(text), target, no_simplify=no_simplify, shape=shape)
    x = weight(3, 4)
    np.testing.assert_allclose(outputs(result.output, {"x": x})[1], 2 * abs(x))


@pytest.mark.parametrize(
    ("declared", "nodes"),
    [
        ("float[1, 4] g", "g = com.microsoft.Gelu(x)"),
        ("seq(float[1, 4]) q", "q = SequenceConstruct(x)  g = SequenceAt(q, zero)"),
    ],
)
def test_stale_sizes_that_cannot_be_inferred_are_not_folded(declared, nodes):
    text = f"g (float[N, 4] x) => (int64[2] y) <{declared}> {{ {nodes}  y = Shape(g) }}"
    convert(save(text, zero=I64(0)), "onnx")
    assert outputs("out.onnx", {"x": weight(3, 4)})[0].tolist() == [3, 4]


@pytest.mark.parametrize("target", LOWERED)
def test_what_we_do_not_know_is_not_lowered(target):
    text = "g (float[2, 4] x) => (float[2, 4] y) { y = Mish<sharpness = 2.0>(x) }"
    assert "sharpness" in refusal("convert", save(text, opset=18), "-o", f"out.{target}")
    source = save(LINEAR, opset=99, w=weight(64, 32))
    assert "opset 99" in refusal("convert", source, "-o", f"out.{target}")


@pytest.mark.parametrize("opset", [21, 99])
def test_what_we_do_not_know_is_kept_in_onnx(opset):
    text = """g (float[N, 64] x) => (float[N, 32] y) {
        b = Neg<twice = 1>(bias)  i = Identity<gain = 2.0>(x)  h = MatMul(i, w)  y = Add(h, b)
    }"""
    source = save(text, opset=opset, w=weight(64, 32), bias=weight(32))
    for command, options in [(snugfit.convert, {"shape": "N=2"}), (snugfit.compress, {})]:
        command(source, "out.onnx", **options)
        nodes = [node for node in onnx.load("out.onnx").graph.node if not node.name]
        kept = [(n.domain, n.op_type, a.name) for n in nodes for a in n.attribute]
        assert kept == [("", "Neg", "twice"), ("", "Identity", "gain")]
    assert size_of("out.onnx") < size_of(source) / 2


def with_default():
    text = """g (float[2, 64] x, float[1] speed, int64[2] shape) => (float[A, B] y) {
        h = MatMul(x, w)  s = Mul(h, speed)  y = Reshape(s, shape)
    }"""
    return save(text, w=weight(64, 32), speed=F32([1.5]), shape=I64([2, 32]))


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}])
@pytest.mark.parametrize("command", [snugfit.convert, snugfit.compress])
def test_an_input_keeps_its_default_value(command, options):
    source = with_default()
    command(source, "out.onnx", **options)
    onnx.checker.check_model("out.onnx")
    for inputs in (X, X | {"speed": F32([-2]), "shape": I64([4, 16])}):
        assert error("out.onnx", source, inputs) < 0.01
        np.testing.assert_allclose(
            snugfit.run(source, inputs)["y"], outputs(source, inputs)[0], atol=1e-5
        )


@pytest.mark.parametrize("target", LOWERED)
def test_an_input_with_a_default_stays_an_input(target):
    source, inputs = with_default(), X | {"speed": F32([-2]), "shape": I64([2, 32])}
    result = convert(source, target)
    assert any('"speed" must always be given' in warning for warning in result.warnings)
    assert error(result.output, source, inputs) < 1e-5
    assert snugfit.verify(source, result.output).passed


@pytest.mark.parametrize("ir_version", [3, 8])
def test_an_export_that_lists_every_weight_as_an_input(ir_version):
    text = """g (float[2, 64] x, float[64, 32] w, float[32] b) => (float[2, 32] y) {
        y = Gemm(x, w, b)
    }"""
    source = save(text, opset=9, w=weight(64, 32), b=weight(32))
    edited(source, lambda model: setattr(model, "ir_version", ir_version))
    for target in TARGETS:
        result = snugfit.compress(source, f"out.{target}")
        assert [port["name"] for port in report("inspect", result.output)["inputs"]] == ["x"]
        assert error(result.output, source, X) < 0.01


def reverse_nodes(graph):
    nodes = list(graph.node)[::-1]
    graph.ClearField("node")
    graph.node.extend(nodes)
    for attribute in itertools.chain.from_iterable(node.attribute for node in graph.node):
        if attribute.HasField("g"):
            reverse_nodes(attribute.g)


def test_unsorted_nodes():
    text = """g (float[2, 64] x, bool flag) => (float[2, 32] y) {
        h = MatMul(x, w)
        y = If(flag) <then_branch = a () => (float[2, 32] r) { t = Abs(h)  r = Neg(t) },
                      else_branch = b () => (float[2, 32] r) { t = Relu(h)  r = Exp(t) }>
    }"""
    reference = save(text, "sorted.onnx", w=weight(64, 32))
    source = edited(save(text, w=weight(64, 32)), lambda model: reverse_nodes(model.graph))
    snugfit.compress(source, "out.onnx")
    onnx.checker.check_model("out.onnx")
    for flag in (True, False):
        assert error("out.onnx", reference, X | {"flag": np.array(flag)}) < 0.02


def test_a_cycle_and_an_undefined_name_are_refused():
    start = "g (float[2] x) => (float[2] y) "
    assert "cycle" in refusal("inspect", save(start + "{ a = Add(x, y)  y = Neg(a) }"))
    assert '"absent"' in refusal("inspect", save(start + "{ y = Neg(a)  a = Add(x, absent) }"))


def test_a_newer_stamp_on_an_old_opset():
    reference = save(LINEAR, "old.onnx", w=weight(64, 32))
    source = edited(save(LINEAR, w=weight(64, 32)), lambda model: setattr(model, "ir_version", 14))
    snugfit.compress(source, "out.onnx")
    assert snugfit.verify(source, "out.onnx").passed
    assert error("out.onnx", reference, X) < 0.01


OLD_OPS = [
    (7, 'y = Upsample<mode = "nearest", scales = [1.0, 1.0, 2.0, 3.0]>(c)'),
    (8, "y = BatchNormalization<spatial = 1>(c, v, v, v, v)"),
    (8, "y = ImageScaler<scale = 0.5, bias = [1.0, 2.0, 3.0, 4.0]>(c)"),
    (9, 'y = Upsample<mode = "linear">(c, up)'),
    (9, 'y = Upsample<mode = "nearest">(c, up)'),
    (9, "y = Slice<starts = [1], ends = [9999], axes = [3]>(c)"),
    (9, "y, i = TopK<k = 2, axis = 3>(c)"),
    (9, "d, mask = Dropout(c)  y = Neg(d)"),
    (10, 'y = Resize<mode = "nearest">(c, mixed)'),
    (10, 'y = Resize<mode = "linear">(c, mixed)'),
    (10, "y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], value = 1.5>(c)"),
    (10, 'y = Pad<pads = [0, 0, 1, 0, 0, 0, 2, 1], mode = "reflect">(c)'),
    (10, "a = Clip<max = 0.1>(c)  y = Clip<min = -0.1>(a)"),
    (10, "t = ThresholdedRelu<alpha = 0.1>(c)  y = Shrink<lambd = 0.2, bias = 0.1>(t)"),
    (11, "y = Softmax(c)"),
    (12, "a, b = Split<axis = 1, split = [1, 3]>(c)  s = Squeeze<axes = [1]>(a)  y = Add(b, s)"),
]


@pytest.mark.parametrize(("opset", "nodes"), OLD_OPS)
def test_old_opsets(opset, nodes):
    text = f"g (float[1, 32, 5, 7] x) => (float[] y) {{ c = Conv(x, w)  {nodes} }}"
    constants = {"up": F32([1, 1, 2, 1.5]), "mixed": F32([1, 1, 0.6, 1.5]), "v": F32([1, 2, 3, 4])}
    source = save(text, opset=opset, w=weight(4, 32, 1, 1), **constants)
    inputs = {"x": weight(1, 32, 5, 7) * 30}
    assert_converts(source, {}, inputs)
    snugfit.compress(source, "out.onnx")
    assert onnx.load("out.onnx").opset_import[0].version == max(opset, 11)
    assert error("out.onnx", source, inputs) < 0.02


def test_float16_reaches_past_another_domains_op():
    nodes = "g = com.microsoft.Gelu(x)  r = Relu(g)  h = MatMul(r, w)  y = com.microsoft.Gelu(h)"
    source = save(LINEAR.replace("y = MatMul(x, w)", nodes), w=weight(64, 32))
    convert(source, "onnx", precision="float16")
    assert size_of("out.onnx") < 0.6 * size_of(source)
    assert error("out.onnx", source, X) < 2e-3


@pytest.mark.parametrize(
    ("opset", "scheme", "version"),
    [
        (17, "int8", 12),
        (17, "int4", 17),
        (21, "int4", 18),
        (17, "int8-b32", 22),
        (17, "int8-b128", 23),
    ],
)
def test_the_least_runtime(opset, scheme, version):
    source = save(LINEAR.replace("64", "128"), opset=opset, w=weight(128, 32))
    expected = f"ONNX Runtime 1.{version}"
    assert snugfit.compress(source, "out.onnx", scheme=scheme).minimum_runtime == expected
    assert report("inspect", "out.onnx")["minimum_runtime"] == expected


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}])
@pytest.mark.parametrize("command", [snugfit.convert, snugfit.compress])
def test_metadata_and_doc_strings_survive(command, options):
    def annotate(model):
        model.metadata_props.add(key="labels", value="cat,dog")
        model.doc_string, model.graph.doc_string, model.model_version = "model", "graph", 7
        model.graph.input[0].doc_string, model.graph.output[0].doc_string = "in", "out"

    command(edited(save(LINEAR, w=weight(64, 32)), annotate), "out.onnx", **options)
    model = onnx.load("out.onnx")
    parts = (model, model.graph, model.graph.input[0], model.graph.output[0])
    assert [part.doc_string for part in parts] == ["model", "graph", "in", "out"]
    assert (model.metadata_props[0].value, model.model_version) == ("cat,dog", 7)
    assert "MatMul" in ops("out.onnx")


@pytest.mark.parametrize("target", ["mnn", "mlpackage"])
def test_an_old_average_pool_counts_its_overhang_at_open_sizes(target):
    text = """g (float[1, 1, T] x) => (float[1, 1, U] y) {{ y = AveragePool
        <kernel_shape = [3], strides = [{}], pads = [1, 1], ceil_mode = 1, count_include_pad = 1>(x) }}"""
    options = {"shape": "T=4..9"} if target == "mlpackage" else {}
    written = convert(save(text.format(2)), target, **options).output
    for length in range(4, 10):
        assert error(written, "in.onnx", {"x": weight(1, 1, length)}) < 1e-5
    with pytest.raises(snugfit.Error, match="opset 19 or later"):
        convert(save(text.format(3)), target, **options)
