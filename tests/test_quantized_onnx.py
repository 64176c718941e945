"""Compressed weights, ours and other tools', keep their codes through every graph format."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import snugfit
from support.cli import by_name, refusal, report, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import ops, save
from support.onnx_targets import LOWERED, TARGETS, convert, error, outputs

F32 = np.float32
X = {"x": weight(3, 128, seed=5) * 30}


def linear(nodes, opset=21, inputs=128, **constants):
    text = f"g (float[3, {inputs}] x) => (float[3, 96] y) {{ {nodes} }}"
    return save(text, opset=opset, **constants)


def integers(low, high, dtype, *shape):
    return np.random.default_rng(len(shape)).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return np.random.default_rng(1).uniform(0.001, 0.004, shape).astype(F32)


def weights_of(path):
    return [tensor for tensor in report("inspect", path)["tensors"] if tensor["is_weight"]]


def most_bits(path):
    return max(tensor["bits_per_weight"] for tensor in weights_of(path))


def qdq(attributes="", zero=", z"):
    return f"d = DequantizeLinear{attributes}(w, s{zero})  y = MatMul(x, d)"


def n_bits(bits, block, inputs=128, zero=None):
    blocks = -(-inputs // block)
    constants = {"w": integers(0, 256, np.uint8, 96, blocks, block * bits // 8)}
    constants |= {"s": scales(96 * blocks), "b": weight(96)}
    if zero:
        constants["z"] = integers(0, 256, np.uint8, 96 * -(-blocks * bits // 8))
    attributes = f"K = {inputs}, N = 96, bits = {bits}, block_size = {block}"
    nodes = f'y = com.microsoft.MatMulNBits<{attributes}>(x, w, s, {zero or chr(34) * 2}, "", b)'
    return linear(nodes, inputs=inputs, **constants)


INT8 = integers(-127, 128, np.int8, 128, 96)
FLOAT8 = (weight(128, 96) * 2000).clip(-448, 448).astype(ml_dtypes.float8_e4m3fn)
FORMS = {
    "int8-tensor-asym": lambda: linear(qdq(), w=INT8.view(np.uint8), s=F32(0.01), z=np.uint8(119)),
    "int8": lambda: linear(qdq(zero=""), 13, w=INT8, s=scales(96)),
    "int8-asym": lambda: linear(
        "t = Transpose(w)  d = DequantizeLinear<axis = -1>(t, s, z)  y = MatMul(x, d)",
        w=INT8.T,
        s=scales(96),
        z=integers(-9, 9, np.int8, 96),
    ),
    "int8-tensor": lambda: linear(
        "c = Cast<to = 1>(w)  d = Mul(c, s)  y = MatMul(x, d)", w=INT8, s=F32(0.01)
    ),
    "int4-b32": lambda: linear(
        qdq("<axis = 0, block_size = 32>", ""),
        w=integers(-8, 8, ml_dtypes.int4, 128, 96),
        s=scales(4, 96) * np.sign(weight(4, 96)),
    ),
    "int4-b64-asym": lambda: linear(
        qdq("<axis = 0, block_size = 64>"),
        w=integers(0, 16, ml_dtypes.uint4, 128, 96),
        s=scales(2, 96),
        z=integers(0, 16, ml_dtypes.uint4, 2, 96),
    ),
    "int4-b64": lambda: n_bits(4, 64),
    "int4-b128-asym": lambda: n_bits(4, 128, 384, "z"),
    "int8-b32": lambda: n_bits(8, 32),
    "int4-b32-asym": lambda: n_bits(4, 64, 160, "z"),  # whose last block is short
}


def sample(source):
    shape = onnx.load(source).graph.input[0].type.tensor_type.shape
    return {"x": weight(*(dim.dim_value for dim in shape.dim), seed=5) * 30}


@pytest.mark.parametrize("label", FORMS)
def test_each_form_is_listed_and_keeps_its_codes(label):
    source = FORMS[label]()
    [listed] = weights_of(source)
    assert (listed["name"], listed["encoding"]) == ("w", label)
    assert "s" not in by_name(report("inspect", source))
    for target in TARGETS:
        result = convert(source, target)
        assert result.warnings == []
        assert error(result.output, source, sample(source)) < 1e-5
        assert most_bits(result.output) < listed["bits_per_weight"] + 2.1
    assert set(ops("out.onnx")) == set(ops(source)) - {"Transpose"}


def test_float8_weights():
    source = linear(qdq(zero=""), w=FLOAT8, s=F32(0.001))
    assert weights_of(source)[0]["encoding"].startswith("float8")
    np.testing.assert_array_equal(snugfit.load(source)["w"], FLOAT8.astype(F32) * F32(0.001))
    for target in TARGETS:
        result = convert(source, target)
        assert bool(result.warnings) == (target == "mnn")
        assert error(result.output, source, X) < (0.01 if target == "mnn" else 1e-5)
        assert most_bits(result.output) < 9


@pytest.mark.parametrize("target", LOWERED)
def test_scales_that_no_target_holds_give_int8_and_a_warning(target):
    source = linear(qdq("<axis = 0>", ""), w=INT8, s=scales(128))
    result = convert(source, target)
    assert "rounded to int8" in result.warnings[0]
    assert error(result.output, source, X) < 0.01
    assert most_bits(result.output) < 9


def network():
    text = """g (int64[1, 6] ids) => (float[1, 32, 6] a, float[6, 2, 1, 16] b, float[6, 40] c) {
        e = Gather(table, ids)
        p = MatMul(e, product)
        t = Transpose<perm = [0, 2, 1]>(p)
        a = Conv<pads = [1, 1]>(t, conv, conv_bias)
        steps = Transpose<perm = [1, 0, 2]>(e)
        b = LSTM<hidden_size = 16, direction = "bidirectional">(steps, lstm_w, lstm_r)
        rows = Flatten<axis = 2>(e)
        c = Gemm<transB = 1>(rows, gemm, gemm_bias)
    }"""
    shapes = {"table": (50, 64), "product": (64, 64), "conv": (32, 64, 3), "conv_bias": (32,)}
    shapes |= {"lstm_w": (2, 64, 64), "lstm_r": (2, 64, 16), "gemm": (40, 64), "gemm_bias": (40,)}
    constants = {k: weight(*v, seed=i) * 4 for i, (k, v) in enumerate(shapes.items())}
    return save(text, "float.onnx", **constants)


IDS = {"ids": np.int64([[0, 49, 3, 7, 7, 21]])}


@pytest.mark.parametrize("per_channel", [False, True])
def test_a_dynamically_quantized_model(per_channel):
    source = network()
    quantization.quantize_dynamic(source, "in.onnx", per_channel=per_channel, reduce_range=True)
    assert {"ConvInteger", "DynamicQuantizeLSTM", "MatMulInteger"} <= set(ops("in.onnx"))
    listed = weights_of("in.onnx")
    assert len(listed) == 6
    assert all(tensor["encoding"].startswith("int8") for tensor in listed)
    for target in TARGETS:
        result = convert("in.onnx", target)
        assert result.warnings == []
        assert error(result.output, source, IDS) < 0.08
        assert error(result.output, "in.onnx", IDS) < (1e-6 if target == "onnx" else 0.03)
        assert all("int8" in tensor["encoding"] for tensor in weights_of(result.output))
    assert error("out.mnn", "out.mlpackage", IDS) < 1e-4


def test_another_tools_int8_is_judged_as_int8():
    source = linear("y = MatMul(x, w)", 17, w=weight(128, 96))
    quantization.quantize_dynamic(source, "q.onnx", per_channel=True, reduce_range=True)
    assert snugfit.verify(source, "q.onnx").passed


def test_float16_keeps_dynamic_scales_exact():
    quantization.quantize_dynamic(linear("y = MatMul(x, w)", 17, w=weight(128, 96) / 100), "q.onnx")
    convert("q.onnx", "onnx", precision="float16")
    quiet = {"x": X["x"] / 20}
    assert relative_error(snugfit.run("out.onnx", quiet)["y"], outputs("q.onnx", quiet)[0]) < 2e-3


@pytest.mark.parametrize(
    "nodes",
    [
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)",
        "q, qs, qz = DynamicQuantizeLinear(x)  y = com.microsoft.MatMulIntegerToFloat(q, w, qs, s, qz, z, b)",
        """q, qs, qz = DynamicQuantizeLinear(x)  i = MatMulInteger(q, w, qz, z)  f = Cast<to = 1>(i)
           h = Mul(f, qs)  p = Mul(h, s)  y = Add(p, b)""",
    ],
)
@pytest.mark.parametrize("target", LOWERED)
def test_other_dynamic_forms(nodes, target):
    constants = {"w": INT8 // 2, "s": scales(96), "z": np.zeros(96, np.int8), "b": weight(96)}
    source = linear(nodes, **constants)
    result = convert(source, target)
    assert error(result.output, source, X) < 0.015
    assert most_bits(result.output) < 9


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
def test_a_table_in_blocks(dtype):
    text = """g (int64[1, 6] ids) => (float[1, 6, D] y) {
        y = com.microsoft.GatherBlockQuantized<block_size = 32>(w, ids, s)
    }"""
    codes = integers(0, 256 if dtype == np.uint8 else 8, dtype, 500, 64)
    source = save(text, opset=21, w=codes, s=scales(500, 4 if dtype == np.uint8 else 2))
    for target in TARGETS:
        result = convert(source, target)
        assert error(result.output, source, IDS) < 1e-6
        assert most_bits(result.output) < 6.7


def test_a_table_whose_scales_are_looked_up_too():
    text = """g (int64[1, 6] ids) => (float[1, 6, 96] y) {
        q = Gather(w, ids)  r = Gather(s, ids)  f = Cast<to = 1>(q)  y = Mul(f, r)
    }"""
    source = save(text, w=INT8, s=scales(128, 1))
    assert [(t["name"], t["encoding"]) for t in weights_of(source)] == [("w", "int8")]
    for target in TARGETS:
        result = convert(source, target)
        assert error(result.output, source, IDS) < 1e-6
        assert most_bits(result.output) < 9.1


def test_scales_that_are_looked_up_are_no_weight():
    text = """g (int64[6] ids) => (float[6, 96] y) {
        q = Gather(w, ids)  r = Gather(s, ids)  y = DequantizeLinear<block_size = 32>(q, r)
    }"""
    assert weights_of(save(text, opset=21, w=INT8, s=scales(128, 3))) == []


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_statically_quantized_model(form):
    text = """g (float[1, 8, 6, 6] x) => (float[1, 24] y) {
        c = Conv<pads = [1, 1, 1, 1]>(x, conv, conv_bias)  r = Relu(c)  s = Sigmoid(r)
        m = Mul(r, s)  a = Add(m, c)  j = Concat<axis = 1>(a, r)  p = GlobalAveragePool(j)
        f = Flatten(p)  g = Gemm<transB = 1>(f, gemm, gemm_bias)  l = LeakyRelu(g)  y = MatMul(l, product)
    }"""
    shapes = {"conv": (32, 8, 3, 3), "conv_bias": (32,), "gemm": (48, 64), "gemm_bias": (48,)}
    constants = {k: weight(*v) * 4 for k, v in (shapes | {"product": (48, 24)}).items()}
    samples = [{"x": weight(1, 8, 6, 6, seed=seed) * 30} for seed in range(4)]

    class Reader(quantization.CalibrationDataReader):
        rest = iter(samples)

        def get_next(self):
            return next(self.rest, None)

    options = {"quant_format": quantization.QuantFormat[form], "per_channel": True}
    options |= {"activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    quantization.quantize_static(save(text, **constants), "q.onnx", Reader(), **options)
    assert [tensor["encoding"] for tensor in weights_of("q.onnx")] == ["int8"] * 3
    for target in TARGETS:
        result = convert("q.onnx", target)
        assert error(result.output, "q.onnx", samples[0]) < 0.01
        assert [tensor["encoding"] for tensor in weights_of(result.output)] == ["int8"] * 3
    assert sorted(ops("out.onnx")) == sorted(ops("q.onnx"))
    snugfit.compress("q.onnx", "narrow.onnx", scheme="int6")
    assert error("narrow.onnx", "q.onnx", samples[0]) < 0.08


def test_compress_narrows_another_tools_weights_or_says_why_not():
    quantization.quantize_dynamic(network(), "in.onnx", reduce_range=True)
    assert "compressed already" in refusal("compress", "in.onnx", "-o", "out.onnx")
    result = snugfit.compress("in.onnx", "out.onnx", set={"product*": "int4"})
    assert [tensor.name for tensor in result.tensors if tensor.changed] == ["product_quantized"]
    assert {"MatMulNBits", "ConvInteger"} <= set(ops("out.onnx"))
    snugfit.compress("in.onnx", "out.onnx", scheme="int6")
    onnx.checker.check_model("out.onnx")
    assert not any("Quantize" in op for op in ops("out.onnx"))
    assert error("out.onnx", "in.onnx", IDS) < 0.08
    for target in LOWERED:
        assert snugfit.compress("in.onnx", f"out.{target}").weight_error < 1e-3


@pytest.mark.parametrize(
    ("attributes", "scale", "zero"),
    [
        ("<axis = 1>", scales(96) / 4, np.zeros(96, np.int8)),
        ("<axis = 0>", scales(128) / 4, integers(100, 150, np.uint8, 128)),
        ("<axis = 0, block_size = 32>", scales(4, 96) * 4, np.zeros((4, 96), ml_dtypes.int4)),
        ("", F32(1e-4), np.zeros((), ml_dtypes.float8_e4m3fn)),
    ],
)
def test_a_fake_quantized_weight_is_stored_as_its_codes(attributes, scale, zero):
    nodes = f"q = QuantizeLinear{attributes}(w, s, z)  d = DequantizeLinear{attributes}(q, s, z)"
    source = linear(f"{nodes}  y = MatMul(x, d)", w=weight(128, 96), s=scale, z=zero)
    snugfit.compress(source, "out.onnx")
    assert ops("out.onnx") == ["DequantizeLinear", "MatMul"]
    assert size_of("out.onnx") < size_of(source) / 3
    assert error("out.onnx", source, X) == 0


def test_fake_quantized_codes_that_are_clipped():
    nodes = "q = QuantizeLinear(w, s, z)  c = Clip(q, low, high)  d = DequantizeLinear(c, s, z)"
    grid = {"s": F32(0.01), "z": np.int8(0), "low": np.int8(-7), "high": np.int8(7)}
    source = linear(f"{nodes}  y = MatMul(x, d)", w=weight(128, 96), **grid)
    snugfit.compress(source, "out.onnx")
    assert ops("out.onnx") == ["DequantizeLinear", "MatMul"]
    assert error("out.onnx", source, X) == 0


@pytest.mark.parametrize("target", LOWERED)
@pytest.mark.parametrize(
    "parts",
    [
        "a, b = Split<axis = 1, num_outputs = 2>(d)",
        "a = Slice(d, back, end, axis)  b = Slice(d, start, back, axis)",
    ],
)
def test_the_parts_of_a_weight_keep_its_codes(parts, target):
    nodes = f"""d = DequantizeLinear(w, s)  {parts}
        p = MatMul(x, a)  q = MatMul(x, b)  y = Concat<axis = 1>(p, q)"""
    bounds = {"start": [0], "back": [-40], "end": [999], "axis": [-1]}
    source = linear(nodes, w=INT8, s=scales(96), **bounds)
    result = convert(source, target)
    assert error(result.output, source, X) < 1e-5
    assert [tensor["encoding"] for tensor in weights_of(result.output)] == ["int8"] * 2


@pytest.mark.parametrize("target", LOWERED)
def test_a_weight_is_never_decoded_in_silence(target):
    source = linear(qdq(zero=""), w=INT8.astype(np.int16) * 100, s=F32(1e-4))
    result = convert(source, target)
    assert '"w", so that weight is decoded' in result.warnings[0]
    assert error(result.output, source, X) < 1e-5


def test_blocks_before_ios_18_become_int8():
    source = n_bits(4, 64)
    result = snugfit.convert(source, "out.mlpackage", target="ios17")
    assert (result.minimum_os[:6], "rounded to int8" in result.warnings[0]) == ("iOS 17", True)
    assert error(result.output, source, X) < 0.01


SCHEMES = ["int8", "int8-asym", "int4", "int4-asym", "int3", "lut4", "lut3-scaled", "lut4-g4"]


@pytest.mark.parametrize("scheme", [*SCHEMES, "ternary", "float16"])
def test_our_own_weights_stay_compressed(scheme):
    text = """g (int64[1, T] ids) => (float[1, T, 96] y) {
        e = Gather(table, ids)  y = MatMul(e, product)
    }"""
    source = save(text, table=weight(200, 128), product=weight(128, 96))
    snugfit.compress(source, "small.onnx", scheme=scheme, standard_ops=True)
    for target in TARGETS:
        result = convert("small.onnx", target, shape="T=6")
        rounds_palettes = target == "mnn" and "lut" in scheme
        assert error(result.output, "small.onnx", IDS) < (0.03 if rounds_palettes else 1e-5)
        assert bool(result.warnings) == (rounds_palettes and "-g" in scheme)
        assert most_bits(result.output) <= (16 if scheme == "float16" else 8.7)
    assert "MatMulNBits" not in ops("out.onnx")
    assert size_of("out.onnx") < size_of("small.onnx") * 1.02
    convert("small.onnx", "onnx", precision="float16")
    assert size_of("out.onnx") < size_of("small.onnx") * 1.05
    snugfit.compress("small.onnx", "out.onnx", scheme="float32", precision="float32")
    assert ops("out.onnx") == ["Gather", "MatMul"]
    assert error("out.onnx", "small.onnx", IDS) < 1e-6


@pytest.mark.parametrize("scheme", ["int8", "int4", "int4-asym", "lut4", "ternary"])
@pytest.mark.parametrize("target", ["onnx", "mnn"])
def test_a_packages_weights_stay_compressed(scheme, target):
    source = linear("y = MatMul(x, w)", w=weight(128, 96))
    snugfit.compress(source, "small.mlpackage", scheme=scheme, precision="float32")
    result = convert("small.mlpackage", target, standard_ops=target == "onnx")
    assert most_bits(result.output) < most_bits("small.mlpackage") + 1
    limit = 0.02 if (scheme, target) == ("lut4", "mnn") else 1e-5
    assert error(result.output, "small.mlpackage", X) < limit


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
def test_a_folded_batch_norm_changes_only_the_scales(op, target):
    text = f"""g (float[1, 32, 8] x) => (float[1, 32, T] y) {{
        c = {op}<strides = [2]>(x, w)  y = BatchNormalization(c, gain, shift, mean, variance)
    }}"""
    vectors = {"gain": weight(32) * 30, "shift": weight(32), "mean": weight(32, seed=1)}
    source = save(text, w=weight(32, 32, 6), variance=scales(32) * 100, **vectors)
    snugfit.compress(source, "small.onnx")
    result = convert("small.onnx", target)
    assert result.warnings == []
    assert error(result.output, "small.onnx", {"x": weight(1, 32, 8)}) < 1e-5
    assert most_bits(result.output) < 9
