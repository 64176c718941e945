"""The forms in which ONNX Runtime computes with compressed weights, judged by that runtime."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import sherpa_onnx

import snugfit
from support import onnx_models
from support.cache import debian_package
from support.cli import ROOT, by_name, report, run, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import ops, save
from support.onnx_node_cases import run_onnx

OUT = "out.onnx"
LINEAR = "g (float[N, 256] x) => (float[N, 128] y) { y = MatMul(x, w) }"
INPUTS = {"ids": np.int64([[0, 199, -2], [5, 5, 7]]), "image": weight(1, 256, 2, 3) * 20}


def compress(source, *options):
    result = report("compress", source, "-o", OUT, *options)
    onnx.checker.check_model(OUT, full_check=True)
    return result


def every_layer(opset=17):
    """Each weight is large enough for a kernel."""
    text = """g (int64[B, T] ids, float[1, 256, 2, 3] image) => (float[B, T, 128] q, float[B, T, 200] logits,
            float[B, 64, U] up, float[B, 2, T, 64] states, float[1, 256, 2, 3] mixed, float[R, 160] rows) {
        e = Gather(table, ids)
        a = MatMul(e, query)
        k = MatMul(e, key)
        q = Add(a, k)
        head = Transpose(table)
        logits = MatMul(e, head)
        t = Transpose<perm = [0, 2, 1]>(e)
        p = Conv<kernel_shape = [1], pads = [0, 0]>(t, pointwise, bias)
        c = Conv<pads = [1, 1]>(p, conv)
        up = ConvTranspose<strides = [2]>(c, deconv)
        states = LSTM<hidden_size = 64, direction = "bidirectional", clip = 3.0>(e, lstm_w, lstm_r)
        mixed = Conv(image, wide)
        flat = Flatten<axis = 2>(q)
        rows = Gemm<transB = 1>(flat, gemm, gemm_bias)
    }"""
    shapes = {"table": (200, 128), "query": (128, 128), "pointwise": (160, 128, 1), "bias": (160,)}
    shapes |= {"conv": (96, 160, 3), "deconv": (96, 64, 3), "wide": (256, 256, 1, 1)}
    shapes |= {"lstm_w": (2, 256, 128), "lstm_r": (2, 256, 64)}
    shapes |= {"gemm": (160, 128), "gemm_bias": (160,), "key": (128, 128)}
    weights = {name: weight(*shape, seed=i) * 2 for i, (name, shape) in enumerate(shapes.items())}
    return save(text, opset=opset, **weights)


def with_decoded_weights(source, compressed=OUT):
    model, decoded = onnx.load(source), snugfit.load(compressed)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(decoded[tensor.name], tensor.name))
    return model.SerializeToString()


def largest_error(actual, expected):
    assert {k: v.shape for k, v in actual.items()} == {k: v.shape for k, v in expected.items()}
    return max(relative_error(actual[name], expected[name]) for name in expected)


def as_loaded(path):
    """The graph that ONNX Runtime runs, after its own folding and fusing."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "loaded.onnx"
    onnxruntime.InferenceSession(path, options)
    return onnx.load("loaded.onnx").graph


def largest_float_constant(graph):
    return max(np.prod(t.dims) for t in graph.initializer if t.data_type == onnx.TensorProto.FLOAT)


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(
    "scheme",
    ["int8", "int8-asym", "int8-tensor", "int8-b32", "int4", "int4-channel-asym", "ternary"],
)
@pytest.mark.parametrize("options", [[], ["--round-rows"]], ids=["default", "rows"])
def test_kernels_compute_with_the_weights_that_we_report(scheme, opset, options):
    source = every_layer(opset)
    result = compress(source, "--scheme", scheme, *options)
    assert sum(tensor["changed"] for tensor in result["tensors"]) == 10
    expected = run_onnx(with_decoded_weights(source), INPUTS)
    for optimize in (False, True):
        assert largest_error(run_onnx(OUT, INPUTS, optimize), expected) < 0.025
    run("compress", OUT, "-o", "floats.onnx", "--scheme", "float32", "--precision", "float32")
    assert largest_error(run_onnx("floats.onnx", INPUTS), expected) < 1e-5


def test_products_and_tables_are_no_floats_in_memory():
    assert "in memory" in run("compress", every_layer(), "-o", OUT, "--scheme", "lut4").stdout
    result = compress(every_layer())
    [lstm] = (node for node in onnx.load("in.onnx").graph.node if node.op_type == "LSTM")
    lstm_weights = sum(np.prod(by_name(result)[name]["shape"]) for name in lstm.input[1:3])
    assert result["float_bytes_in_memory"] == 4 * lstm_weights
    assert [node.op_type for node in as_loaded(OUT).node].count("MatMulIntegerToFloat") == 5
    assert compress(every_layer(), "--round-rows")["float_bytes_in_memory"] == 0
    graph = as_loaded(OUT)
    assert largest_float_constant(graph) <= 200 * 4  # the scales of the tied table's blocks
    loaded = [node.op_type for node in graph.node]
    assert loaded.count("MatMulIntegerToFloat") == 5
    assert loaded.count("DynamicQuantizeLSTM") == loaded.count("MatMulNBits") == 1
    assert ops(OUT).count("QuantizeLinear") == 4  # two products share an input


def test_without_data_one_large_channel_does_not_drown_the_others():
    w, x = weight(256, 128), weight(64, 256, seed=1)
    x[:, 0] = x.std() * 100
    errors = []
    for options in ([], ["--round-rows"]):
        compress(save(LINEAR, w=w), *options)
        errors.append(relative_error(run_onnx(OUT, {"x": x})["y"], x @ snugfit.load(OUT)["w"]))
    assert errors[0] < errors[1] / 2


@pytest.mark.parametrize("opset", [11, 14])
@pytest.mark.parametrize("shape", [(256,), (0, 256), (2, 0, 256), (2, 3, 1, 256)])
def test_inputs_of_any_rank_are_rotated(opset, shape):
    axes = [f"a{axis}" for axis in range(len(shape) - 1)]
    ports = [", ".join([*axes, str(size)]) for size in (256, 128)]
    text = "g (float[{}] x) => (float[{}] y) {{ y = MatMul(x, w) }}".format(*ports)
    compress(save(text, opset=opset, w=weight(256, 128)))
    x = np.float32(np.random.default_rng(0).normal(size=shape))
    expected = x @ weight(256, 128)
    actual = run_onnx(OUT, {"x": x})["y"]
    np.testing.assert_allclose(actual, expected, atol=0.03 * np.abs(expected).max(initial=0))
    assert actual.shape == expected.shape


@pytest.mark.parametrize("name", ["other.mnn", "other.mlpackage"])
def test_rotated_weights_are_rounded_again_for_another_format(name):
    compress(save(LINEAR, w=weight(256, 128)))
    result = report("convert", OUT, "-o", name, "--shape", "N=4")
    assert "rounded again" in result["warnings"][0]
    assert result["bits_per_weight"] < 8.5
    assert report("verify", "in.onnx", name)["error"] < 0.03


@pytest.mark.parametrize("option", ["--weight-only", "--standard-ops"])
def test_rotated_weights_are_turned_back_if_no_kernel_reads_them(option):
    source = every_layer()
    compress(source)
    run("convert", OUT, "-o", "again.onnx", option)
    expected = run_onnx(with_decoded_weights(source), INPUTS)
    assert largest_error(run_onnx("again.onnx", INPUTS), expected) < 1e-5


def test_a_rotated_weight_is_fitted_in_its_own_basis():
    mixing = weight(8, 256, seed=2)
    np.savez("data.npz", x=weight(2048, 8, seed=3) @ mixing)
    source, x = save(LINEAR, w=weight(256, 128)), weight(64, 8, seed=4) @ mixing
    errors = []
    for options in ([], ["--calibrate", "data.npz"]):
        run("sweep", source, "-o", "out", "--scheme", "int8,int4", *options)
        assert b'"rotated":true' in Path("out/int8/in.onnx").read_bytes()
        errors.append(
            relative_error(x @ snugfit.load("out/int8/in.onnx")["w"], x @ weight(256, 128))
        )
    assert errors[1] < errors[0] / 2


def test_weights_too_large_to_rotate_stay_finite():
    w = np.float16(np.full((256, 128), 3e4) * np.sign(weight(1, 128)) + weight(256, 128) * 1e4)
    compress(save(LINEAR.replace("float[", "float16["), w=w))
    assert relative_error(snugfit.load(OUT)["w"], w) < 0.01


def test_products_by_rows_need_only_standard_ops():
    result = compress(save(LINEAR, w=weight(256, 128)))
    assert "MatMulInteger" in ops(OUT)
    assert result["minimum_os"] == "opset 17"


@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("option", ["--weight-only", "--standard-ops"])
def test_no_activation_is_rounded_on_request_or_after_a_conversion(option, scheme):
    source = every_layer()
    compress(source, "--scheme", scheme, option)
    run("convert", OUT, "-o", "again.onnx")
    expected = run_onnx(with_decoded_weights(source), INPUTS)
    for path in (OUT, "again.onnx"):
        assert largest_error(run_onnx(path, INPUTS), expected) < 1e-5


@pytest.mark.parametrize("options", [[], ["--round-rows"]], ids=["default", "rows"])
def test_a_conversion_keeps_the_codes_and_the_kernels(options):
    compress(every_layer(), *options)
    run("convert", OUT, "-o", "again.onnx")
    assert largest_error(run_onnx("again.onnx", INPUTS), run_onnx(OUT, INPUTS)) < 1e-6
    stored = {t.name: t for t in onnx.load("again.onnx").graph.initializer}
    assert stored["query.q"].data_type == onnx.TensorProto.INT8
    run("compress", OUT, "-o", "narrower.onnx", "--set", "query=int4")
    assert ops("narrower.onnx").count("MatMulInteger") == 4


@pytest.mark.parametrize("options", [[], ["--round-rows"]], ids=["default", "rows"])
def test_a_row_depends_on_no_other(options):
    compress(save(LINEAR, w=weight(256, 128)), *options)
    x = weight(5, 256) * np.float32([[1], [1e-12], [1e12], [0], [np.nan]])
    together = run_onnx(OUT, {"x": x})["y"]
    for row in range(4):
        assert (run_onnx(OUT, {"x": x[row : row + 1]})["y"] == together[row]).all()
    for row in range(3):
        assert relative_error(together[row], x[row] @ weight(256, 128)) < 0.03
    assert not together[3].any()
    assert np.isnan(together[4]).all()
    assert run_onnx(OUT, {"x": x[:0]})["y"].shape == (0, 128)


@pytest.mark.parametrize(
    ("options", "kernel"), [([], "MatMulInteger"), (["--scheme", "int8-b32"], "MatMulNBits")]
)
def test_branches_round_their_own_inputs_and_fp16_stays_fp16(options, kernel):
    text = """g (float16[2, 256] x, bool flag) => (float16[2, 128] y) {
        chosen = If(flag) <then_branch = a () => (float16[2, 128] r) { r = MatMul(x, u) },
                           else_branch = b () => (float16[2, 128] s) { s = MatMul(x, v) }>
        narrowed = Cast<to = 10>(w)
        last = MatMul(x, narrowed)
        y = Add(chosen, last)
    }"""
    u, v = (weight(256, 128, seed=seed).astype(np.float16) for seed in (1, 2))
    source = save(text, u=u, v=v, w=weight(256, 128))
    compress(source, *options)
    assert ops(OUT).count(kernel) == 3
    for flag in (True, False):
        inputs = {"x": weight(2, 256).astype(np.float16), "flag": np.array(flag)}
        assert largest_error(run_onnx(OUT, inputs), run_onnx(source, inputs)) < 0.03
    assert by_name(report("inspect", OUT))["w"]["encoding"].startswith("int8")


def saturating_cases():
    """Neighbouring weights at their peak meet inputs at theirs. Gives the files and the results."""
    generator = np.random.default_rng(0)
    w = np.float32(generator.uniform(0.9, 1, (256, 128)) * generator.choice([-1, 1], 128))
    x = np.float32(generator.uniform(0.95, 1, (9, 256)))
    np.savez("data.npz", x=np.float32(generator.normal(size=(64, 256))))
    source = save(LINEAR, w=w)
    jobs = {
        "default.onnx": ["compress", source],
        "rows.onnx": ["compress", source, "--round-rows"],
        "fitted.onnx": ["compress", source, "--scheme", "int8", "--calibrate", "data.npz"],
        "asymmetric.onnx": ["compress", source, "--scheme", "int8-asym", "--round-rows"],
        "blocks.onnx": ["compress", source, "--scheme", "int8-b32"],
        "kept.onnx": ["convert", "others.onnx"],
    }
    codes = np.int8(np.round(w * 127))
    text = LINEAR.replace("y = MatMul", "w = DequantizeLinear(codes, scale) y = MatMul")
    save(text, "others.onnx", codes=codes, scale=np.float32(1 / 127))
    for name, job in jobs.items():
        run(*job, "-o", name)
    return list(jobs), x, x @ w


def test_no_pair_of_codes_can_saturate():
    paths, x, expected = saturating_cases()
    for path in paths:
        for rows in (x, x[:1]):
            for optimize in (False, True):
                actual = run_onnx(path, {"x": rows}, optimize)["y"]
                assert relative_error(actual, expected[: len(rows)]) < 0.01, path
    for path in ("default.onnx", "rows.onnx", "fitted.onnx"):
        [codes] = (t for t in onnx.load(path).graph.initializer if t.name == "w.q")
        steps = onnx.numpy_helper.to_array(codes).astype(int)
        assert np.abs(steps[::2] + steps[1::2]).max() <= 128


@pytest.mark.full
def test_a_cpu_without_vnni_is_as_accurate():
    paths, x, expected = saturating_cases()
    source, samples = onnx_models.minilm(), onnx_models.minilm_samples(1)
    run("compress", source, "-o", "minilm.onnx")
    jobs = [(path, {"x": x}) for path in paths] + [("minilm.onnx", samples[0])]
    Path("jobs.pickle").write_bytes(pickle.dumps(jobs))
    script = """import onnxruntime, pickle
jobs = pickle.load(open("jobs.pickle", "rb"))
results = [onnxruntime.InferenceSession(path).run(None, inputs)[0] for path, inputs in jobs]
pickle.dump(results, open("results.pickle", "wb"))"""
    qemu = debian_package("qemu-user-static") / "usr/bin/qemu-x86_64-static"
    subprocess.run([qemu, "-cpu", "Haswell", sys.executable, "-c", script], check=True)
    *products, hidden = pickle.loads(Path("results.pickle").read_bytes())
    assert max(relative_error(actual, expected) for actual in products) < 0.01
    exact, here = (next(iter(run_onnx(p, samples[0]).values())) for p in (source, "minilm.onnx"))
    assert relative_error(hidden, exact) < 1.15 * relative_error(here, exact)


@pytest.mark.parametrize("scheme", ["int8", "int4"])
def test_the_runtime_within_sherpa_onnx_agrees(scheme):
    compress(every_layer(), "--scheme", scheme)
    np.savez("inputs.npz", **INPUTS)
    [library] = (Path(sherpa_onnx.__file__).parent / "lib").glob("libonnxruntime.*")
    environment = os.environ | {"SNUGFIT_ONNXRUNTIME": str(library)}
    result = report("run", OUT, "--inputs", "inputs.npz", "-o", "theirs.npz", env=environment)
    assert result["runtime"] != f"ONNX Runtime {onnxruntime.__version__}"
    assert largest_error(dict(np.load("theirs.npz")), run_onnx(OUT, INPUTS)) < 0.01


@pytest.mark.parametrize("name", ["out.onnx", "out.mnn"])
def test_int4_takes_four_and_a_half_bits(name):
    result = report("compress", save(LINEAR, w=weight(256, 128)), "-o", name, "--scheme", "int4")
    assert result["bits_per_weight"] == pytest.approx(4.5, abs=0.07)


def test_a_table_and_its_transposed_copy_are_stored_once():
    text = """g (int64[T] ids) => (float[T, 500] y, float[T, 500] z) {
        e = Gather(table, ids)
        y = MatMul(e, copy)
        z = MatMul(e, other)
    }"""
    table = weight(500, 64)
    other = table.T.copy()
    other[-1, -1] += 1
    source = save(text, table=table, copy=table.T.copy(), other=other)
    tensors = by_name(compress(source))
    assert tensors["copy"] is tensors["table"] is not tensors["other"]
    assert size_of(OUT) < 2.4 * table.size
    inputs = {"ids": np.int64([1, 499])}
    assert largest_error(run_onnx(OUT, inputs), run_onnx(source, inputs)) < 0.03


def test_a_huge_channel_does_not_drown_the_inputs_of_a_tied_output_layer():
    text = """g (int64[T] ids, float[1, 512] x) => (float[T, 512] e, float[1, 64] y) {
        e = Gather(table, ids)
        y = Gemm<transB = 1>(x, table)
    }"""
    table, x = weight(64, 512), weight(1, 512)
    table[:, 7], x[0, 7] = 0, 100
    compress(save(text, table=table))
    # With one scale for the row, every other input would round to zero.
    assert relative_error(run_onnx(OUT, {"ids": np.int64([1]), "x": x})["y"], x @ table.T) < 0.35


def test_weights_that_are_decoded_in_several_passes_all_become_constants():
    count = 17
    text = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(count))
    weights = {f"w{i}": weight(512, 512, seed=i) * 0.7 for i in range(count)}
    source = save(f"g (float[1, 512] h0) => (float[1, 512] h{count}) {{ {text} }}", **weights)
    compress(source, "--scheme", "int8", "--weight-only")
    assert largest_float_constant(as_loaded(OUT)) == 512 * 512
    compress(source, "--scheme", "lut3")
    assert ops(OUT).count("If") == 7
    assert "Gather" not in {node.op_type for node in as_loaded(OUT).node}
    inputs = {"h0": weight(1, 512)}
    expected = run_onnx(with_decoded_weights(source), inputs)
    for optimize in (False, True):
        assert largest_error(run_onnx(OUT, inputs, optimize), expected) < 1e-5
    compress(source, "--scheme", "lut3", "--standard-ops")
    assert "If" not in ops(OUT)


def test_a_file_of_format_version_3_still_opens():
    stored = ROOT / "tests/data/version3.onnx"
    assert by_name(report("inspect", stored))["w"]["encoding"] == "int8"
    assert relative_error(snugfit.load(stored)["w"], weight(128, 128)) < 0.03


def test_a_large_model_declares_which_open_sizes_are_equal():
    """ONNX Runtime then reuses their buffers."""
    text = """g (float[N, 2048] x, int64[2] shape) => (float[A, B] y) {
        h = MatMul(x, w)  r = Reshape(h, shape)  s = Softmax(r)  y = Tanh(s) }"""
    source = save(text, w=weight(2048, 2048))
    compress(source)
    types = {value.name: value.type for value in onnx.load(OUT).graph.value_info}
    assert types["r"] == types["s"]
    assert all(size.dim_param for size in types["r"].tensor_type.shape.dim)
    inputs = {"x": weight(3, 2048), "shape": np.int64([6, -1])}
    assert largest_error(run_onnx(OUT, inputs), run_onnx(source, inputs)) < 0.01


def test_narrow_codes_are_unpacked_for_the_kernel_in_several_passes():
    text = " ".join(f"h{i + 1} = MatMul(h{i}, w{i})" for i in range(17))
    weights = {f"w{i}": weight(512, 512, seed=i) for i in range(17)}
    source = save(f"g (float[1, 512] h0) => (float[1, 512] h17) {{ {text} }}", **weights)
    compress(source, "--scheme", "ternary")
    assert ops(OUT).count("If") == 7
    loaded = [node.op_type for node in as_loaded(OUT).node]
    assert loaded.count("MatMulIntegerToFloat") == 17
    assert "Gather" not in loaded
    inputs = {"h0": weight(1, 512)}
    assert (
        largest_error(run_onnx(OUT, inputs), run_onnx(with_decoded_weights(source), inputs)) < 0.1
    )
