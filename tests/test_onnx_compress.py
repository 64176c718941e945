"""Reading, compressing and writing ONNX, judged by onnx.checker and the onnxruntime package."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import snugfit
from support import onnx_models
from support.cli import ROOT, by_name, contents, refusal, report, run, size_of
from support.coreml_weights import relative_error
from support.hard_values import must_compress, must_stay_exact, weight
from support.onnx_graphs import ops, save
from support.onnx_node_cases import run_onnx

OUT = "out.onnx"
LINEAR = "g (float[N, 64] x) => (float[N, 32] y) { y = MatMul(x, w) }"


def compress(source, *options):
    result = report("compress", source, "-o", OUT, *options)
    onnx.checker.check_model(OUT, full_check=True)
    return result


def with_decoded_weights(source):
    """The source, with the weights that we say the output holds."""
    model, decoded = onnx.load(source), snugfit.load(OUT)
    for tensor in model.graph.initializer:
        if tensor.name in decoded:
            tensor.CopyFrom(onnx.numpy_helper.from_array(decoded[tensor.name], tensor.name))
    return model.SerializeToString()


def output_error(reference, inputs, **options):
    expected, actual = run_onnx(reference, inputs), run_onnx(OUT, inputs, **options)
    assert {k: v.shape for k, v in actual.items()} == {k: v.shape for k, v in expected.items()}
    return max(relative_error(actual[name], expected[name]) for name in expected)


def every_consumer(opset):
    text = """g (int64[B, T] ids, float[3, 96] v) => (float[B, T, 96] a, float[3, 7] b, float[B, 6, U] c, float[B, 2, T, 8] d) {
        e = Gather(table, ids)
        a = MatMul(e, product)
        b = Gemm<transB = 1>(v, gemm, bias)
        t = Transpose<perm = [0, 2, 1]>(e)
        u = Conv<pads = [1, 1]>(t, conv)
        c = ConvTranspose<strides = [2]>(u, deconv)
        d = LSTM<hidden_size = 8, direction = "bidirectional">(e, lstm_w, lstm_r)
    }"""
    shapes = {"table": (40, 160), "product": (160, 96), "gemm": (7, 96), "bias": (7,)}
    shapes |= {
        "conv": (33, 160, 3),
        "deconv": (33, 6, 3),
        "lstm_w": (2, 32, 160),
        "lstm_r": (2, 32, 8),
    }
    return save(text, opset=opset, **{name: weight(*shape) * 4 for name, shape in shapes.items()})


INPUTS = {"ids": np.int64([[0, 39, -2], [5, 5, 7]]), "v": weight(3, 96)}
SCHEMES = [
    "int8",
    "int8-asym",
    "int8-tensor-asym",
    "int8-b32",
    "int7-channel",
    "int6",
    "int5-asym",
    "int4",
    "int4-asym",
    "int4-channel-asym",
]
SCHEMES += [
    "int3-asym",
    "int2",
    "lut1",
    "lut3-scaled",
    "lut4-g4",
    "lut6",
    "ternary",
    "ternary-channel",
    "float16",
]


@pytest.mark.parametrize("standard", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_runtime_computes_with_the_weights_that_we_report(scheme, standard):
    source = every_consumer(11 if standard else 21)
    result = compress(source, "--scheme", scheme, *["--standard-ops"] * standard)
    assert result["bytes_after"] == size_of(OUT)
    assert sum(t["changed"] for t in result["tensors"]) == 7
    decoded, original = snugfit.load(OUT), snugfit.load(source)
    stored = by_name(report("inspect", OUT))
    for name, tensor in by_name(result).items():
        assert relative_error(decoded[name], original[name]) == pytest.approx(
            tensor["error"] or 0, 1e-3
        )
        assert (stored[name]["encoding"], stored[name]["bytes"]) == (
            tensor["encoding"],
            tensor["bytes"],
        )
    uses_kernel = "MatMulNBits" in ops(OUT)
    assert uses_kernel == (not standard and scheme in ("int8-b32", "int4", "int4-asym"))
    assert onnx.load(OUT).opset_import[0] == onnx.load(source).opset_import[0]
    for optimize in (False, True):  # the kernel rounds its activations to int8
        assert output_error(with_decoded_weights(source), INPUTS, optimize=optimize) < (
            0.015 if uses_kernel else 1e-5
        )


def test_a_table_is_gathered_before_it_is_decoded():
    text = "g (int64[B, T] ids) => (float[B, T, 64] y) { y = Gather(table, ids) }"
    compress(save(text, table=weight(100, 64)), "--scheme", "int4")
    readers = [n.op_type for n in onnx.load(OUT).graph.node if "table.q" in n.input]
    assert readers == ["Gather"]
    assert run_onnx(OUT, {"ids": np.zeros((1, 0), np.int64)})["y"].shape == (1, 0, 64)


def test_tied_and_equal_weights_are_stored_once():
    text = """g (int64[T] ids) => (float[T, 500] y, float[T, 64] z) {
        e = Gather(table, ids)
        t = Transpose(table)
        y = MatMul(e, t)
        again = Identity(copy)
        z = Gather(again, ids)
    }"""
    source = save(text, table=weight(500, 64), copy=weight(500, 64))
    [stored] = compress(source, "--scheme", "int4", "--set", "again=int8-b64")["tensors"]
    assert (stored["encoding"], len(stored["aliases"])) == ("int8-b64", 2)
    assert "widest" in stored["note"]
    assert size_of(OUT) < 500 * 64 * 1.2
    assert "Transpose" not in ops(OUT)
    assert output_error(source, {"ids": np.int64([1, 499])}) < 0.02
    run("convert", OUT, "-o", "back.onnx")
    assert output_error("back.onnx", {"ids": np.int64([1, 499])}) < 0.02


def test_branches_functions_and_nan_inputs():
    text = """g (float[1, 64] x, bool flag) => (float[1, 32] y) {
        y = If(flag) <
            then_branch = a () => (float[1, 32] r) { r = local.Project(x, w) },
            else_branch = b () => (float[1, 32] r) {
                n = IsNaN(x)
                one = Constant<value_float = 1.0>()
                c = Where(n, one, x)
                r = MatMul(c, v)
            }>
    }
    <domain: "local", opset_import: ["" : 17]>
    Project (a, b) => (c) { c = MatMul(a, b) }"""
    source = save(text, w=weight(64, 32), v=weight(64, 32, seed=1))
    assert sum(t["changed"] for t in compress(source, "--scheme", "int8-b32")["tensors"]) == 2
    assert ops(OUT).count("MatMulNBits") == 2
    assert output_error(source, {"x": weight(1, 64), "flag": np.array(True)}) < 0.02
    assert (
        output_error(source, {"x": np.full((1, 64), np.nan, np.float32), "flag": np.array(False)})
        < 0.02
    )


@pytest.mark.parametrize("scheme", ["int8", "int4", "lut4"])
def test_an_empty_sequence_runs(scheme):
    text = "g (float[1, S, 32] x) => (float[1, S, 8] y) { y = MatMul(x, w) }"
    compress(save(text, w=weight(32, 8)), "--scheme", scheme)
    assert run_onnx(OUT, {"x": np.zeros((1, 0, 32), np.float32)})["y"].shape == (1, 0, 8)


def test_an_fp16_graph():
    source = save(LINEAR.replace("float", "float16"), w=weight(64, 32).astype(np.float16))
    for options in ([], ["--standard-ops"]):
        compress(source, "--scheme", "int8-b32", *options)
        assert output_error(source, {"x": weight(2, 64).astype(np.float16)}) < 0.02


def test_special_constants_stay_exact():
    constants = must_stay_exact() | must_compress()
    ports = ", ".join(f"float[1, {len(c)}] x{name}" for name, c in constants.items())
    results = ", ".join(f"float[1, {c.shape[1]}] y{name}" for name, c in constants.items())
    nodes = "\n".join(f"y{name} = MatMul(x{name}, {name})" for name in constants)
    tensors = by_name(compress(save(f"g ({ports}) => ({results}) {{ {nodes} }}", **constants)))
    assert {name for name, tensor in tensors.items() if tensor["changed"]} == set(must_compress())


def test_unknown_ops_and_metadata_survive():
    model = onnx.load(save(LINEAR, w=weight(64, 32)))
    model.graph.node.append(
        onnx.helper.make_node("Mystery", ["y"], ["z"], "m", "kept", "acme", level=3)
    )
    model.graph.output[0].name = "z"
    model.opset_import.add(domain="acme", version=1)
    model.metadata_props.add(key="author", value="Zoë")
    model.doc_string = "about"
    onnx.save(model, "in.onnx")
    compress("in.onnx")
    written = onnx.load(OUT)
    assert written.graph.node[-1] == model.graph.node[-1]
    assert (written.doc_string, written.metadata_props[0]) == ("about", model.metadata_props[0])


def test_compressing_again_narrows_or_says_why_not():
    source = every_consumer(17)
    compress(source)
    Path(OUT).rename("int8.onnx")
    assert "compressed already" in refusal("compress", "int8.onnx", "-o", OUT)
    result = by_name(compress("int8.onnx", "--set", "product=int4"))
    assert [name for name, tensor in result.items() if tensor["changed"]] == ["product"]
    assert output_error(with_decoded_weights(source), INPUTS) < 0.015


def test_a_file_of_format_version_1_still_opens():
    stored = ROOT / "tests/data/version1.onnx"
    assert by_name(report("inspect", stored))["w"]["encoding"] == "int4-b32-asym"
    assert relative_error(snugfit.load(stored)["w"], weight(64, 32)) < 0.1


def test_widths_that_version_1_widened_still_open():
    stored = ROOT / "tests/data/version1_odd_widths.onnx"
    tensors = by_name(report("inspect", stored))
    assert [tensors[name]["encoding"] for name in "uvw"] == ["int8-b32-asym", "int4-b32", "lut4-g4"]
    u, v, w = (snugfit.load(stored)[name] for name in "uvw")
    x = weight(3, 64)
    assert relative_error(x @ u @ v @ w, run_onnx(stored, {"x": x})["y"]) < 0.02
    compress(stored, "--scheme", "int4")  # which keeps two of them as they are
    assert (snugfit.load(OUT)["w"] == w).all()
    decoded = snugfit.load(OUT)
    assert relative_error(x @ decoded["u"] @ v @ w, run_onnx(OUT, {"x": x})["y"]) < 0.02


def test_a_file_of_format_version_2_still_opens():
    stored = ROOT / "tests/data/version2.onnx"
    assert by_name(report("inspect", stored))["w"]["encoding"] == "int7-b32-asym"
    assert relative_error(snugfit.load(stored)["w"], weight(64, 32)) < 0.02


@pytest.mark.parametrize("bits", range(2, 9))
def test_each_width_takes_its_own_bits(bits):
    result = compress(save(LINEAR, w=weight(64, 32)), "--scheme", f"int{bits}-channel")
    assert result["bits_per_weight"] == bits + 32 / 64


def test_the_same_bytes_at_any_thread_count():
    for threads in (1, 3):
        run("compress", every_consumer(17), "-o", f"{threads}.onnx", "--threads", threads)
    assert contents("1.onnx") == contents("3.onnx")


@pytest.fixture
def external():
    text = "g (float[1, 64] x) => (float[1, 32] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    model = onnx.load(save(text, "whole.onnx", a=weight(64, 64), b=weight(64, 32)))
    Path("model").mkdir()
    onnx.save(model, "model/in.onnx", save_as_external_data=True, all_tensors_to_one_file=False)
    return Path("model/in.onnx")


def test_two_external_files_give_an_output_that_stands_alone(external):
    assert compress(external)["bytes_before"] == size_of("model")
    Path("model").rename("gone")
    assert output_error("whole.onnx", {"x": weight(1, 64)}) < 0.02


def test_external_data_that_is_short_missing_or_elsewhere(external):
    Path("model/a").write_bytes(b"short")
    assert "model/a: is cut short: expected at least 16384 bytes" in refusal("inspect", external)
    Path("model/a").unlink()
    assert "model/a: cannot open" in refusal("inspect", external)
    model = onnx.load(external, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../whole.onnx"
    external.write_bytes(model.SerializeToString())
    assert "outside" in refusal("inspect", external)


def test_a_short_file_and_an_unread_input():
    whole = Path(save(LINEAR.replace("x)", "x, float[1] idle)", 1), w=weight(64, 32)))
    assert 'nothing reads the input "idle"' in run("compress", whole, "-o", OUT).stderr
    whole.write_bytes(whole.read_bytes()[:-100])
    assert "in.onnx: is cut short" in refusal("inspect", whole)


@pytest.mark.full
def test_a_model_above_2_gb():
    count, block = 9, weight(64, 8192)
    text = "\n".join(f"y{i} = MatMul(x, w{i})" for i in range(count))
    model = onnx.load(
        save(
            f"g (float[1, 8192] x) => (float[1, 8192] y) {{ {text} y = Sum({', '.join(f'y{i}' for i in range(count))}) }}"
        )
    )
    with Path("big.data").open("wb") as data:
        for i in range(count):
            tensor = model.graph.initializer.add(
                name=f"w{i}", data_type=1, dims=[8192, 8192], data_location=1
            )
            for key, value in (("location", "big.data"), ("offset", data.tell())):
                tensor.external_data.add(key=key, value=str(value))
            np.tile(block * (i + 1), (128, 1)).tofile(data)
    Path("in.onnx").write_bytes(model.SerializeToString())
    Path("out").mkdir()
    run("convert", "in.onnx", "-o", "out/big.onnx")
    Path("big.data").unlink()
    onnx.checker.check_model("out/big.onnx")
    [data] = Path("out").glob("*.data")
    x = weight(1, 8192)
    expected = x @ np.tile(block, (128, 1)) * 45
    assert relative_error(run_onnx("out/big.onnx", {"x": x}, optimize=False)["y"], expected) < 1e-4
    assert relative_error(snugfit.run("out/big.onnx", {"x": x})["y"], expected) < 1e-4
    run("compress", "out/big.onnx", "-o", OUT)
    data.unlink()
    assert relative_error(run_onnx(OUT, {"x": x})["y"], expected) < 0.03
    Path(OUT).unlink()


@pytest.mark.full
@pytest.mark.parametrize("scheme", ["int8", "int4"])
@pytest.mark.parametrize("name", ["minilm", "piper", "kokoro"])
def test_real_models(name, scheme):
    source, samples = (function() for function in onnx_models.MODELS[name])
    result = report("compress", source, "-o", OUT, "--scheme", scheme)
    onnx.checker.check_model(OUT)
    assert result["bytes_after"] < result["bytes_before"] * (0.3 if scheme == "int8" else 0.19)
    expected, actual = (next(iter(run_onnx(path, samples[1]).values())) for path in (source, OUT))
    if name == "minilm":
        assert relative_error(actual, expected) < (0.05 if scheme == "int8" else 0.35)
    else:  # rounded durations shift a waveform, so only its length and loudness compare
        assert actual.size == pytest.approx(expected.size, rel=0.2)
        assert actual.std() == pytest.approx(expected.std(), rel=0.4)
