"""Evening out the channels of activations, for the runtimes that round them."""

import numpy as np
import onnx
import pytest

import snugfit
from support import onnx_models
from support.cli import by_name, report, run
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.mnn_runtime import Module
from support.onnx_graphs import ops, save
from support.onnx_node_cases import load_onnx, run_onnx

WIDTH = 128
#: Each has `h`, with a few large channels that come from the constant `large`.
PRODUCERS = {
    "layer norm": "h = LayerNormalization(x, large, shift)",
    "scaled": "t = Tanh(x)  h = Mul(large, t)",
    "gated layer": "u = MatMul(x, wide)  g = Sigmoid(x)  h = Mul(g, u)",
    "layer with a bias": "u = Gemm(x, wide, shift)  h = Relu(u)",
}


def model(producer, result="y = MatMul(h, w)"):
    large = np.ones(WIDTH, np.float32)
    large[[3, 70]] = 100
    constants = {"large": large, "shift": weight(WIDTH), "wide": weight(WIDTH, WIDTH) * large}
    # As in trained models, the weights that read a large channel are small.
    constants["w"] = weight(WIDTH, WIDTH, seed=1) / large[:, None]
    used = {name: value for name, value in constants.items() if name in producer + result}
    np.savez("data.npz", x=weight(256, WIDTH, seed=2) * 20)
    ports = f"(float[N, {WIDTH}] x) => (float[N, {WIDTH}] y)"
    return save(f"g {ports} {{ {producer} {result} }}", **used)


def error_of(path, source="in.onnx"):
    inputs = {"x": weight(64, WIDTH, seed=3) * 20}
    is_mnn = path.endswith(".mnn")
    actual = Module(path, "low memory")(inputs) if is_mnn else run_onnx(path, inputs)
    return relative_error(actual["y"], run_onnx(source, inputs)["y"])


def evened(output, *options):
    calibration = ["--scheme", "int8", "--calibrate", "data.npz"]
    return report("compress", "in.onnx", "-o", output, *calibration, *options)


def has_own_scaling(path):
    return any(t.name == "w.input_scales" for t in onnx.load(path).graph.initializer)


@pytest.mark.parametrize("producer", PRODUCERS)
def test_scales_go_into_the_layer_before(producer):
    run("compress", model(PRODUCERS[producer]), "-o", "plain.onnx", "--round-rows")
    assert evened("out.onnx")["evening"]["layers"] >= 1
    assert error_of("out.onnx") < error_of("plain.onnx") / 4
    assert not has_own_scaling("out.onnx")


@pytest.mark.parametrize(
    "result",
    [
        "p = MatMul(h, w)  r = Div(h, large)  y = Add(p, r)",
        """a = Constant<value_ints = [2]>()  i = Unsqueeze(h, a)  c = Conv(i, w)  y = Squeeze(c, a)""",
    ],
)
def test_a_residual_or_a_convolution_gets_a_scaling_of_its_own(result):
    source = onnx.load(model(PRODUCERS["layer norm"], result))
    if "Conv" in result:
        [w] = (t for t in source.graph.initializer if t.name == "w")
        w.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(w).T[..., None], "w"))
        onnx.save(source, "in.onnx")
    run("compress", "in.onnx", "-o", "plain.onnx", "--round-rows")
    evened("out.onnx")
    assert has_own_scaling("out.onnx")
    assert error_of("out.onnx") < error_of("plain.onnx") / 3


def test_mnn_gains_in_its_low_memory_mode():
    run("compress", model(PRODUCERS["layer norm"]), "-o", "plain.mnn")
    assert evened("out.mnn")["comparison"]["passed"]
    assert error_of("out.mnn") < error_of("plain.mnn") / 3


@pytest.mark.parametrize("output", ["out.onnx", "out.mnn"])
def test_a_large_value_that_wanders_among_the_channels_is_rotated(output):
    """No scale for a channel can even it out."""
    save(
        f"g (float[N, {WIDTH}] x) => (float[N, {WIDTH}] y) {{ y = MatMul(x, w) }}",
        w=weight(WIDTH, WIDTH),
    )
    generator = np.random.default_rng(0)
    x = np.float32(generator.normal(size=(512, WIDTH)))
    x[range(512), generator.integers(WIDTH, size=512)] = 30
    np.savez("data.npz", x=x[64:])
    result = report(
        "compress", "in.onnx", "-o", output, "--scheme", "int8", "--calibrate", "data.npz"
    )
    assert by_name(result)["snugfit.hadamard"]["encoding"] == "float32"
    assert result["float_bytes_in_memory"] == 0
    loaded = Module(output, "low memory") if output.endswith(".mnn") else load_onnx(output)
    assert relative_error(loaded({"x": x[:64]})["y"], x[:64] @ weight(WIDTH, WIDTH)) < 0.02


def test_nothing_is_scaled_where_no_activation_is_rounded_or_no_data_is_fitted():
    model(PRODUCERS["layer norm"])
    assert evened("out.onnx", "--weight-only")["evening"] is None
    assert evened("out.mlpackage", "--shape", "N=1..256")["evening"] is None
    job = ["compress", "in.onnx", "-o", "out.onnx", "--inputs", "data.npz"]
    assert report(*job, "--scheme", "int8")["evening"] is None
    assert (snugfit.load("out.onnx")["large"] == snugfit.load("in.onnx")["large"]).all()
    assert report(*job)["evening"]["layers"] == 1


def test_a_layer_that_still_suffers_keeps_float_activations():
    """Each row has a huge value in one of many channels, which the layer hardly reads. Its
    inputs are no whole blocks, so they cannot be rotated."""
    text = """g (float[N, 160] x) => (float[N, 2048] y) {
        h = MatMul(x, w)  t = Tanh(h)  y = MatMul(t, big) }"""
    w = weight(160, WIDTH)
    w[:64] *= 1e-3
    save(text, w=w, big=weight(WIDTH, 2048))
    x = weight(256, 160, seed=2) * 20
    x[:, :64] *= 1e-2
    x[np.arange(256), np.arange(256) % 64] = 3000
    np.savez("data.npz", x=x)
    result = evened("out.onnx")
    assert result["evening"]["float_activation_layers"] == 1
    assert result["float_bytes_in_memory"] == w.nbytes
    run("convert", "out.onnx", "-o", "again.onnx")
    assert ops("out.onnx").count("MatMulInteger") == ops("again.onnx").count("MatMulInteger") == 1


@pytest.mark.full
@pytest.mark.parametrize("output", ["out.mnn", "out.onnx"])
def test_calibrated_minilm_is_within_four_percent(output, tmp_path):
    source, samples = onnx_models.minilm(), onnx_models.minilm_samples(48)
    (tmp_path / "data").mkdir()
    for i, sample in enumerate(samples[16:]):
        np.savez(tmp_path / f"data/{i}.npz", **sample)
    run("compress", source, "-o", output, "--scheme", "int8", "--calibrate", tmp_path / "data")

    def hidden(loaded):
        return np.concatenate([loaded(each)["last_hidden_state"].ravel() for each in samples[:16]])

    actual = hidden(Module(output, "low memory") if output.endswith(".mnn") else load_onnx(output))
    assert relative_error(actual, hidden(load_onnx(source))) < 0.04
