"""How weights are stored in MNN files, judged by MNN's own runtime."""

import os
import sys
from pathlib import Path

import MNN
import numpy as np
import onnx
import pytest
import safetensors

import snugfit
from support.cli import by_name, contents, refusal, report, run, size_of
from support.hard_values import must_compress, must_stay_exact, weight
from support.mnn_node_cases import isolated
from support.mnn_runtime import MODES, Module, describe, mnnconvert, relative_error
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

SCHEMES = [
    "float32",
    "float16",
    *(f"int{bits}{form}" for bits in range(2, 9) for form in ("", "-asym")),
    *("int4-channel", "int4-b16-asym", "int8-b64", "int8-tensor", "ternary", "ternary-b32"),
    *("lut1", "lut2", "lut3", "lut4-scaled", "lut6", "lut8-scaled"),
]


def linear(w, path="in.onnx"):
    """`w` is [outputs, inputs]."""
    rows, columns = w.shape
    text = f"g (float[n,{columns}] x) => (float[n,{rows}] y) {{ y = Gemm<transB=1>(x, w) }}"
    return save(text, path, w=w)


def table(w):
    return save("g (int64[?,?] ids) => (float[?,?,?] rows) { rows = Gather(w, ids) }", w=w)


def tied(w):
    text = f"""g (int64[?,?] ids, float[n,{w.shape[1]}] x) => (float[?,?,?] rows, float[n,?] y) {{
        rows = Gather(w, ids)  t = Transpose(w)  y = MatMul(x, t) }}"""
    return save(text, w=w)


def as_mnn_sees(path, shape, mode="default"):
    """The weight of a `linear`, a `table` or both."""
    inputs = {"x": np.eye(shape[1], dtype="f"), "ids": np.arange(shape[0])[None]}
    outputs = Module(path, mode)(inputs)
    return [values.T if name == "y" else values[0] for name, values in outputs.items()]


@pytest.mark.parametrize("columns", [64, 33])
@pytest.mark.parametrize("model", [linear, table, tied])
def test_mnn_decodes_each_scheme_with_the_reported_error(model, columns):
    w = weight(21, columns)
    source = model(w)
    for scheme in SCHEMES:
        (tensor,) = snugfit.compress(source, "out.mnn", scheme=scheme).tensors
        ours = snugfit.load("out.mnn")["w"]
        for seen in as_mnn_sees("out.mnn", w.shape):
            assert relative_error(seen, w) == pytest.approx(tensor.error or 0, abs=2e-6), scheme
            assert relative_error(ours, seen) < 1e-5, scheme
        for seen in as_mnn_sees("out.mnn", w.shape, "low memory"):
            assert relative_error(seen, ours) < 0.01, scheme


@pytest.mark.parametrize("model", [linear, table, tied])
@pytest.mark.parametrize("scheme", ["int4", "int4-asym"])
def test_precision_chooses_the_type_of_scales(model, scheme):
    w = weight(512, 256)
    plain = snugfit.compress(model(w), "out.mnn", scheme=scheme, precision="float32")
    half = snugfit.compress("in.onnx", "out.mnn", scheme=scheme, precision="float16")
    assert half.bytes_after < plain.bytes_after or model is tied
    assert (round(plain.bits_per_weight), plain.minimum_os) == (6 if "asym" in scheme else 5, "")
    assert half.minimum_os == ("" if model is table else "MNN 3.6")
    for mode in MODES:
        for seen in as_mnn_sees("out.mnn", w.shape, mode):
            assert relative_error(seen, w) == pytest.approx(half.weight_error, rel=0.02)


def test_a_tied_table_is_stored_once_at_the_wider_scheme():
    w = weight(500, 128)
    text = """g (int64[?,?] ids, float[n,128] x) => (float[?,?,?] rows, float[n,?] y) {
        rows = Gather(w, ids)  y = MatMul(x, copy) }"""
    source = save(text, w=w, copy=w.T)
    result = report("compress", source, "-o", "out.mnn", "--scheme", "int4", "--set", "w=int8")
    (tensor,) = result["tensors"]
    assert tensor["encoding"] == "int8"
    assert "widest" in tensor["note"]
    assert Path("out.mnn").stat().st_size < 1.15 * w.size


def test_equal_weights_are_stored_once():
    text = "g (float[n,256] x) => (float[n,256] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    w = weight(256, 256)
    snugfit.compress(save(text, a=w, b=w), "out.mnn")
    assert Path("out.mnn").stat().st_size < 1.1 * w.size
    assert relative_error(as_mnn_sees("out.mnn", w.shape)[0].T, w @ w) < 0.03


def test_more_than_65535_blocks():
    w = weight(4200, 512)
    result = snugfit.compress(linear(w), "out.mnn", scheme="int4")
    seen = as_mnn_sees("out.mnn", w.shape, "low memory")[0]
    assert relative_error(seen, w) == pytest.approx(result.weight_error, rel=0.01)


@pytest.mark.parametrize("scheme", ["int8", "int8-asym", "int4", "int4-asym"])
def test_rows_that_are_zero_tiny_constant_or_huge(scheme):
    w = weight(5, 32) * np.float32([[0], [2e-5], [0], [1], [3000]])
    w[2] = 0.3
    snugfit.compress(linear(w), "out.mnn", scheme=scheme)
    for mode in MODES:
        (seen,) = as_mnn_sees("out.mnn", w.shape, mode)
        assert not seen[0].any()
        assert max(map(relative_error, seen, w)) < (0.02 if "8" in scheme else 0.15)


def test_a_pruned_weight_keeps_its_zeros_beside_free_offsets():
    w = must_compress()["pruned"]
    snugfit.compress(linear(w), "out.mnn", scheme="int4-asym")
    assert np.abs(as_mnn_sees("out.mnn", w.shape)[0][w == 0]).max() < 1e-8


def test_the_error_is_below_that_of_hqq_at_equal_bytes():
    w = weight(256, 256)
    mnnconvert(linear(w), "theirs.mnn", "--weightQuantBits", 4, "--weightQuantBlock", 32, "--hqq")
    result = snugfit.compress("in.onnx", "out.mnn", scheme="int4-asym")
    assert result.bytes_after <= Path("theirs.mnn").stat().st_size
    ours, theirs = (as_mnn_sees(path, w.shape)[0] for path in ("out.mnn", "theirs.mnn"))
    assert relative_error(ours, w) < relative_error(theirs, w)


@pytest.mark.parametrize("columns", [1, 31, 33, 172, 250, 80])
def test_rows_that_blocks_do_not_divide(columns):
    w = weight(24, columns)
    (tensor,) = snugfit.compress(linear(w), "out.mnn", scheme="int4").tensors
    assert "does not fit" in tensor.note
    assert tensor.encoding == ("int4-b16" if columns == 80 else "int4-channel")
    assert relative_error(as_mnn_sees("out.mnn", w.shape, "low memory")[0], w) < 0.2


@pytest.mark.parametrize(
    ("columns", "encoding"),
    [(80, "int4-channel-asym"), (144, "int4-channel-asym"), (96, "int4-b32-asym")],
)
@pytest.mark.parametrize("scheme", ["int4-asym", "int4-b16-asym"])
def test_four_bits_with_offsets_take_blocks_of_32(scheme, columns, encoding):
    (tensor,) = snugfit.compress(linear(weight(24, columns)), "out.mnn", scheme=scheme).tensors
    assert tensor.encoding == encoding


@pytest.mark.parametrize(
    ("nodes", "x", "shape"),
    [
        ("y = MatMul(x, w)", (1, 1, 5, 128), (4, 128, 32)),
        ("y = MatMul(x, w)", (2, 4, 5, 128), (1, 4, 128, 32)),
        ("y = MatMul(x, w)", (5, 128), (1, 128, 128)),
        ("y = MatMul(w, x)", (3, 128, 5), (2, 1, 64, 128)),
        ("t = Transpose<perm=[1,2,0]>(w)  y = MatMul(x, t)", (4, 5, 128), (32, 4, 128)),
        ('y = Einsum<equation="bhtd,hdk->bhtk">(x, w)', (2, 4, 5, 128), (4, 128, 32)),
        ("y = Gemm(w, x)", (128, 5), (128, 128)),
        ("y = Gemm<transA=1, transB=1>(w, x)", (5, 128), (128, 96)),
        ("i = ArgMax<axis=1>(x)  y = Gather(w, i)", (5, 128), (128, 4, 32)),
        ("i = ArgMax<axis=1>(x)  y = Gather<axis=1>(w, i)", (5, 128), (4, 128, 32)),
    ],
)
def test_weights_of_any_rank_and_on_either_side_are_compressed(nodes, x, shape):
    sizes = ",".join(map(str, x))
    source = save(f"g (float[{sizes}] x) => (y) {{ {nodes} }}", w=weight(*shape))
    inputs = {"x": weight(*x, seed=1)}
    Path("samples").mkdir()
    for seed in range(3):
        np.savez(f"samples/{seed}.npz", x=weight(*x, seed=seed))
    expected = run_onnx(source, inputs)["y"]
    snugfit.convert(source, "out.mnn")
    assert relative_error(Module("out.mnn")(inputs)["y"], expected) < 1e-5
    snugfit.compress(source, "out.mnn", scheme="int8", calibrate="samples")
    assert Path("out.mnn").stat().st_size < Path(source).stat().st_size / 2.5
    for mode in MODES:
        assert relative_error(Module("out.mnn", mode)(inputs)["y"], expected) < 0.03


def test_inspect_gives_the_size_on_disk():
    snugfit.convert(linear(weight(48, 64)), "ours.mnn")
    mnnconvert("in.onnx", "theirs.mnn", "--saveExternalData")
    for name in ("ours.mnn", "theirs.mnn"):
        assert report("inspect", name)["bytes"] == sum(map(size_of, Path().glob(f"{name}*")))


def runs_in_a_session(path, inputs, expected):
    """In a process of its own, since MNN may crash."""

    def run_session():
        net = MNN.Interpreter(path)
        session = net.createSession({"numThread": 1})
        for name in net.getSessionInputAll(session):
            values = inputs[name]
            kind = MNN.Halide_Type_Float if values.dtype.kind == "f" else MNN.Halide_Type_Int
            given = MNN.Tensor(values.shape, kind, values, MNN.Tensor_DimensionType_Caffe)
            net.getSessionInput(session, name).copyFrom(given)
        net.runSession(session)
        output, order = net.getSessionOutput(session, "y"), MNN.Tensor_DimensionType_Caffe
        host = MNN.Tensor(output.getShape(), MNN.Halide_Type_Float, order)
        output.copyToHostTensor(host)
        return relative_error(host.getNumpyData(), expected) < 0.02

    return bool(isolated(run_session))


@pytest.mark.parametrize(
    ("nodes", "precision", "needed"),
    [
        ("y = MatMul(x, w)", "float32", "MNN 3.2"),
        ("y = MatMul(x, w)", "float16", "MNN 3.6"),
        ("v, i = TopK(x, two)  y = GatherElements<axis=1>(x, i)", "float32", "MNN 3.2"),
        ("y = Tile(x, n)", "float32", "MNN 3.2, Module API"),
        ("p = Relu(x)  i = NonZero(p)  y = Cast<to=1>(i)", "float32", "MNN 3.2, Module API"),
        (
            "s = Unsqueeze(x, one)  y = RNN<hidden_size=32>(s, r, r)",
            "float32",
            "MNN 3.4, Module API",
        ),
    ],
)
def test_a_file_states_the_runtime_that_it_needs(nodes, precision, needed):
    constants = {"w": weight(32, 32), "r": weight(1, 32, 32)}
    constants |= {"one": np.int64([1]), "two": np.int64([2])}
    source = save(f"g (float[3,32] x, int64[2] n) => (y) {{ {nodes} }}", **constants)
    written = report(
        "compress" if precision == "float16" else "convert",
        source,
        "-o",
        "out.mnn",
        "--precision",
        precision,
    )
    assert written["minimum_runtime"] == report("inspect", "out.mnn")["minimum_runtime"] == needed
    inputs = {"x": weight(3, 32, seed=1), "n": np.int64([2, 1])}
    expected = run_onnx(source, inputs)["y"]
    inputs["n"] = inputs["n"].astype(np.int32)
    assert runs_in_a_session("out.mnn", inputs, expected) == ("Module API" not in needed)


def test_mnn_finds_the_metadata():
    model = onnx.load(linear(weight(8, 32)))
    metadata = {"model_type": "zipformer2", "tokens": "é ß " * 300}
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, "in.onnx")
    snugfit.compress("in.onnx", "ours.mnn")
    described = describe("ours.mnn")
    for key, value in metadata.items():
        assert f"{key} : {value}" in described
    for path in ("ours.mnn", mnnconvert("in.onnx", "theirs.mnn")):
        snugfit.convert(path, "weights.safetensors")
        assert (
            metadata.items()
            <= safetensors.safe_open("weights.safetensors", "np").metadata().items()
        )


def test_what_must_stay_exact_does():
    constants = must_stay_exact() | must_compress() | {"large": weight(64, 64) * 1e6}
    inputs = ", ".join(f"float[1,{len(w)}] x_{name}" for name, w in constants.items())
    outputs = ", ".join(f"float[1,?] y_{name}" for name in constants)
    nodes = " ".join(f"y_{name} = MatMul(x_{name}, {name})" for name in constants)
    source = save(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", **constants)
    tensors = by_name(report("compress", source, "-o", "out.mnn"))
    for name in must_stay_exact():
        assert tensors[name]["encoding"] == "float32"
        assert "exact" in tensors[name]["note"]
    assert {tensors[name]["encoding"] for name in must_compress()} == {"int8"}
    tensors = by_name(report("compress", source, "-o", "out.mnn", "--scheme", "float16"))
    assert tensors["large"]["encoding"] == "float32"


def test_a_float16_source_compresses_as_float32_does():
    w = (weight(16, 64) * 2000).astype(np.float16)
    text = "g (float16[n,64] x) => (float16[n,16] y) { y = Gemm<transB=1>(x, w) }"
    snugfit.compress(save(text, "half.onnx", w=w), "half.mnn", scheme="int4")
    snugfit.compress(linear(w.astype("f")), "full.mnn", scheme="int4")
    assert np.array_equal(as_mnn_sees("half.mnn", w.shape), as_mnn_sees("full.mnn", w.shape))


def test_masks_norms_and_lengths_survive_float16():
    text = """g (float[2,64] x, int64[1] n) => (float[2,64] y, float[2,64] normed, int64[1] frames) {
        p = MatMul(x, w)  masked = Add(p, mask)  y = Softmax(masked)
        squares = Mul(x, x)  mean = ReduceMean<axes=[0]>(squares)  root = Sqrt(mean)
        normed = Div(x, root)
        f = Cast<to=1>(n)  part = Div(f, eight)  whole = Ceil(part)  frames = Cast<to=7>(whole) }"""
    mask = np.float32([[0], [-3.4e38]]).repeat(64, 1)
    source = save(text, w=weight(64, 64) / 400, mask=mask, eight=np.float32(8))
    snugfit.convert(source, "out.mnn", precision="float16")
    inputs = {"x": 400 + weight(2, 64), "n": np.int64([3001])}
    actual, expected = Module("out.mnn")(inputs), run_onnx(source, inputs)
    assert actual["frames"] == [376]
    assert np.isfinite(actual["y"]).all()
    assert relative_error(actual["y"][0], expected["y"][0]) < 1e-3
    assert relative_error(actual["normed"], expected["normed"]) < 1e-5


def test_schemes_and_sources_that_cannot_be():
    source = linear(weight(8, 33))
    command = "compress", source, "-o", "out.mnn"
    assert "one palette" in refusal(*command, "--scheme", "lut4-g4")
    assert "multiple of 16" in refusal(*command, "--scheme", "int4-b25")
    assert '"w"' in refusal(*command, "--set", "w=int4-b32")
    assert "matches no weight" in refusal(*command, "--set", "other=int4")
    run(*command)
    assert "source" in refusal("compress", "out.mnn", "-o", "again.mnn")
    assert "source" in refusal("convert", "out.mnn", "-o", "back.onnx")


def test_the_same_bytes_at_any_thread_count():
    source = tied(weight(3000, 256))
    for threads in (1, 3):
        run(
            "compress",
            source,
            "-o",
            f"{threads}.mnn",
            "--scheme",
            "int3-asym",
            "--threads",
            threads,
        )
    assert contents("1.mnn") == contents("3.mnn")


@pytest.mark.parametrize(
    ("options", "encoding"),
    [
        ([], "float32"),
        (["--fp16"], "float16"),
        (["--weightQuantBits", 8], "int8-asym"),
        (["--weightQuantBits", 4, "--weightQuantBlock", 32, "--saveExternalData"], "int4-b32-asym"),
    ],
)
def test_mnnconverts_files_are_inspected_and_verified(options, encoding):
    w = weight(48, 64)
    mnnconvert(linear(w), "theirs.mnn", *options)
    info = report("inspect", "theirs.mnn")
    assert [(port["name"], port["shape"]) for port in info["inputs"]] == [("x", ["1", "64"])]
    (tensor,) = (tensor for tensor in info["tensors"] if tensor["is_weight"])
    assert (tensor["shape"], tensor["encoding"]) == ([48, 64], encoding)
    ours = snugfit.load("theirs.mnn")[tensor["name"]]
    assert relative_error(ours, as_mnn_sees("theirs.mnn", w.shape)[0]) < 1e-5
    assert snugfit.verify("in.onnx", "theirs.mnn").passed


def test_a_missing_or_short_weight_file_is_refused():
    mnnconvert(linear(weight(48, 64)), "theirs.mnn", "--saveExternalData")
    weights = Path("theirs.mnn.weight")
    size = weights.stat().st_size
    os.truncate(weights, size - 1)
    message = refusal("inspect", "theirs.mnn")
    assert "theirs.mnn.weight" in message
    assert str(size) in message
    weights.unlink()
    assert "theirs.mnn.weight: is missing" in refusal("run", "theirs.mnn", "-o", "out.npz")


def test_a_short_file_is_refused():
    snugfit.compress(tied(weight(8, 32)), "whole.mnn", scheme="int4")
    whole = Path("whole.mnn").read_bytes()
    for size in range(0, len(whole) - 1100, 37):
        Path("short.mnn").write_bytes(whole[:size])
        with pytest.raises(snugfit.Error, match=r"short\.mnn"):
            snugfit.inspect("short.mnn")


def test_verify_runs_both_modes_and_finds_what_only_one_gets_wrong():
    w, x = weight(64, 64), np.random.default_rng(0).standard_normal((4, 64)).astype("f")
    w[:, 0], x[:, 0] = 0, 300  # low memory rounds the inputs too, so this one drowns the others
    np.savez("inputs.npz", x=x)
    run("compress", linear(w), "-o", "out é.mnn")
    result = report("verify", "in.onnx", "out é.mnn", "--inputs", "inputs.npz", status=1)
    assert [output["error"] > 0.05 for output in result["outputs"]] == [False, True]
    assert "low memory" in result["failures"][0]
    run("run", "out é.mnn", "--inputs", "inputs.npz", "-o", "y.npz")
    assert np.array_equal(np.load("y.npz")["y"], Module("out é.mnn")({"x": x})["y"])
    checked = "compress", "in.onnx", "-o", "new.mnn", "--inputs", "inputs.npz", "--max-error", 0.05
    assert by_name(report(*checked))["w"]["encoding"] == "float16"


def test_verify_gives_both_sides_the_same_noise():
    text = """g (float[n,8] x) => (float[?,8] y) { a = RandomNormalLike(x)  b = Concat<axis=0>(a, x)
        c = RandomUniformLike<low=2.0, high=5.0>(b)  y = Add(b, c) }"""
    assert "same ones" in report("convert", save(text), "-o", "out.mnn")["warnings"][0]
    assert snugfit.verify("in.onnx", "out.mnn").error < 1e-6


def test_a_missing_runtime_says_how_to_get_it():
    run("convert", linear(weight(4, 4)), "-o", "out.mnn")
    Path("bare").write_text(f'#!/bin/sh\nexec "{sys.executable}" -I -S "$@"\n')
    Path("crashes").write_text("#!/bin/sh\nkill -s KILL $$\n")
    for script in ("bare", "crashes"):
        Path(script).chmod(0o755)

    def message(python, status):
        environment = os.environ | {"SNUGFIT_PYTHON": python}
        return refusal("verify", "in.onnx", "out.mnn", env=environment, status=status)

    assert "snugfit[mnn]" in message("./bare", 2)
    assert "snugfit[mnn]" in message("./absent", 2)
    assert "crashed" in message("./crashes", 1)


@pytest.mark.parametrize("scheme", ["int4", "int4-asym", "lut4"])
def test_calibration_lowers_the_error_in_mnn(scheme):
    w, mixing = weight(48, 64), weight(8, 64, seed=1)
    x = (weight(600, 8, seed=2) @ mixing + weight(600, 64, seed=3) / 100) * 100
    Path("samples").mkdir()
    for i, rows in enumerate(np.split(x[:500], 10)):
        np.savez(f"samples/{i}.npz", x=rows)
    run("compress", linear(w), "-o", "plain.mnn", "--scheme", scheme)
    run("compress", "in.onnx", "-o", "fitted.mnn", "--scheme", scheme, "--calibrate", "samples")
    plain, fitted = (Module(f"{name}.mnn")({"x": x[500:]})["y"] for name in ("plain", "fitted"))
    assert relative_error(fitted, x[500:] @ w.T) < relative_error(plain, x[500:] @ w.T) / 2
