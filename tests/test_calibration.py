"""`--calibrate`, judged on inputs that the fit never saw. Weights and inputs here are synthetic."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import snugfit
from support.cli import contents, refusal, report, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

OUT = "out.onnx"
LINEAR = "g (float[N, 64] x) => (float[N, 48] y) { p = MatMul(x, w)  y = Add(p, b) }"
LAYERS = {
    "linear": ("t = Transpose<perm = [0, 2, 1]>(x)  p = MatMul(t, w)  y = Add(b, p)", (64, 48)),
    "conv": ("y = Conv<strides = [2], pads = [2, 1], dilations = [2]>(x, w, b)", (48, 64, 3)),
    "grouped": ('y = Conv<group = 2, auto_pad = "SAME_LOWER">(x, w, b)', (48, 32, 2)),
    "transposed": ("y = ConvTranspose<strides = [2], pads = [1, 1]>(x, w, b)", (64, 48, 4)),
}


def correlated(rows, seed):
    """64 features that vary along 8 directions, about a mean that is not zero."""
    generator = np.random.default_rng(seed)
    signal = generator.normal(size=(rows, 8)) @ weight(8, 64) * 20 + 1
    return np.float32(signal + 0.05 * generator.normal(size=(rows, 64)))


def sequences(count, seed):
    return np.ascontiguousarray(correlated(count * 40, seed).reshape(count, 40, 64).swapaxes(1, 2))


def error(source, inputs, output=OUT):
    return relative_error(run_onnx(output, inputs)["y"], run_onnx(source, inputs)["y"])


@pytest.mark.parametrize(
    "scheme",
    ["int4", "int3-channel-asym", "int4-tensor", "lut4", "lut3-scaled", "lut4-b16", "ternary"],
)
@pytest.mark.parametrize("layer", LAYERS)
def test_it_lowers_the_error_at_the_same_size(layer, scheme):
    nodes, shape = LAYERS[layer]
    source = save(
        f"g (float[N, 64, T] x) => (float[N, A, B] y) {{ {nodes} }}", w=weight(*shape), b=weight(48)
    )
    np.savez("data.npz", x=sequences(64, 1))
    unseen = {"x": sequences(8, 2)}
    plain = report("compress", source, "-o", "plain.onnx", "--scheme", scheme)
    result = report("compress", source, "-o", OUT, "--scheme", scheme, "--calibrate", "data.npz")
    onnx.checker.check_model(OUT, full_check=True)
    assert result["calibration"]["used"]
    assert size_of(OUT) == plain["bytes_after"]
    assert error(source, unseen) < error(source, unseen, "plain.onnx") / 1.5
    assert result["comparison"]["error"] == pytest.approx(error(source, unseen), rel=0.3)


def test_a_later_layer_undoes_an_earlier_ones_error():
    text = "g (float[N, 64] x) => (float[N, 48] y) { h = MatMul(x, a)  y = MatMul(h, w) }"
    source = save(text, a=weight(64, 64), w=weight(64, 48, seed=1))
    np.savez("data.npz", x=correlated(2000, 1))
    for second in ("float32", "int8"):
        snugfit.compress(
            source, f"{second}.onnx", "ternary", set={"w": second}, calibrate="data.npz"
        )
    unseen = {"x": correlated(200, 2)}
    assert error(source, unseen, "int8.onnx") < error(source, unseen, "float32.onnx") / 1.5


def test_a_checkpoint_with_a_graph_and_a_sweep():
    snugfit.save({"weight": weight(48, 64), "bias": weight(48)}, "in.safetensors")
    np.savez("data.npz", input=correlated(2000, 1))
    result = snugfit.sweep(
        "in.safetensors", "out", ["int3", "lut3"], mlp="relu", calibrate="data.npz"
    )
    x, exact = correlated(100, 2), snugfit.load("in.safetensors")
    for variant in result.variants:
        fitted = snugfit.load(variant.models[0].output)
        assert relative_error(*(x @ t["weight"].T + t["bias"] for t in (fitted, exact))) < 0.06


def test_inputs_that_are_always_zero_get_plain_rounding():
    source = save(LINEAR, w=weight(64, 48), b=weight(48))
    np.savez("data.npz", x=correlated(500, 1) * (np.arange(64) < 32))
    snugfit.compress(source, OUT, "int4", calibrate="data.npz")
    snugfit.compress(source, "plain.onnx", "int4")
    fitted, plain = (snugfit.load(path)["w"] for path in (OUT, "plain.onnx"))
    assert np.isfinite(fitted).all()
    assert relative_error(fitted[32:], plain[32:]) < 0.01


def test_a_fit_that_is_worse_on_held_out_samples_is_not_shipped():
    source = save(LINEAR, w=weight(64, 48), b=weight(48))
    Path("data").mkdir()
    for i in range(8):  # the last, which is held out, is unlike the others
        np.savez(f"data/{i}.npz", x=correlated(200, i) if i < 7 else weight(200, 64) * 20)
    result = snugfit.compress(source, OUT, "int4", calibrate="data")
    snugfit.compress(source, "plain.onnx", "int4")
    assert not result.calibration.used
    assert "not used" in str(result)
    assert contents(OUT) == contents("plain.onnx")


def test_only_the_layer_whose_fit_does_not_hold_is_rounded_plainly():
    text = """g (float[N, 64] x, float[N, 64] z) => (float[N, 48] y)
        { p = MatMul(x, a)  q = MatMul(z, w)  s = Add(q, b)  y = Add(p, s) }"""
    source = save(text, a=weight(64, 48), w=weight(64, 48, seed=1), b=weight(48))
    Path("data").mkdir()
    for i in range(8):  # only in the last, which is held out, is z far from the others' mean
        z = correlated(200, i + 8) + 20 if i < 7 else weight(200, 64)
        np.savez(f"data/{i}.npz", x=correlated(200, i), z=z)
    result = snugfit.compress(source, OUT, "int4", calibrate="data")
    snugfit.compress(source, "plain.onnx", "int4")
    assert (result.calibration.used, result.calibration.layers) == (True, 2)
    assert [t.name for t in result.tensors if "rounded plainly" in t.note] == ["w"]
    fitted, plain = snugfit.load(OUT), snugfit.load("plain.onnx")
    assert [np.array_equal(fitted[name], plain[name]) for name in "awb"] == [False, True, True]


def test_free_offsets_are_fitted_in_a_grouped_convolution():
    text = "g (float[N, 64, 40] x) => (float[N, 64, 32] y) { y = Conv<group = 64>(x, k) }"
    source = save(text, k=weight(64, 1, 9))
    np.savez("data.npz", x=sequences(64, 1).cumsum(2))
    result = snugfit.compress(source, "out.mnn", "int4-asym", calibrate="data.npz")
    assert result.calibration.error_after < result.calibration.error_before / 1.3
    assert result.comparison.error**2 == pytest.approx(result.calibration.error_after, rel=0.1)


def test_one_sample_is_too_few():
    np.savez("data.npz", x=correlated(1, 1))
    assert "two or more" in refusal(
        "compress",
        save(LINEAR, w=weight(64, 48), b=weight(48)),
        "-o",
        OUT,
        "--calibrate",
        "data.npz",
    )


def test_groups_whose_moments_would_take_gigabytes_are_rounded_plainly():
    text = """g (float[1, 768, 130] x) => (float[1, 16, 48] y)
        { c = Conv<group = 16>(x, k)  y = MatMul(c, w) }"""
    save(text, k=weight(16, 48, 128), w=weight(3, 48))
    np.savez("data.npz", x=weight(8 * 768, 130).reshape(8, 768, 130))
    result = snugfit.compress("in.onnx", OUT, calibrate="data.npz", set={"k": "int4", "w": "int4"})
    assert result.calibration.layers == 1


@pytest.mark.linux
def test_memory_does_not_grow_with_the_samples():
    text = (
        "g (float[N, 64] x) => (float[N, 8] y) { h = MatMul(x, a)  r = Relu(h)  y = MatMul(r, w) }"
    )
    source = save(text, a=weight(64, 256), w=weight(256, 8))
    measure = "import os, sys; print(os.wait4(os.posix_spawnp('snugfit', sys.argv[1:], os.environ), 0)[2].ru_maxrss)"
    peaks = []
    for count in (10, 1000):
        Path(f"data{count}").mkdir()
        for i in range(count):
            np.savez(f"data{count}/{i}.npz", x=correlated(1000, 1))
        command = [
            "snugfit",
            "compress",
            source,
            "-q",
            "-o",
            f"{count}.onnx",
            "--calibrate",
            f"data{count}",
        ]
        peaks.append(int(subprocess.check_output([sys.executable, "-S", "-c", measure, *command])))
        assert Path(f"{count}.onnx").exists()
    assert peaks[1] < 1.25 * peaks[0]  # the samples and their activations take 1.3 GB
