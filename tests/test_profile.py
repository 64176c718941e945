"""`snugfit profile`, and the advice of a sweep."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import snugfit
from support.cli import DIGITS, refusal, report, run
from support.hard_values import weight
from support.onnx_graphs import save

FIGURES = ("load_seconds", "first_run_seconds", "run_seconds", "peak_bytes")


def linear(path, inputs, outputs):
    text = f"g (float[N, {inputs}] x) => (float[N, {outputs}] y) {{ y = MatMul(x, w) }}"
    return save(text, path, w=weight(inputs, outputs))


def test_each_model_has_a_process_of_its_own():
    large, small = linear("large.onnx", 2048, 4096), linear("small.onnx", 2048, 16)
    snugfit.compress(large, "int8.onnx")
    np.savez("x.npz", x=weight(8, 2048))
    ballast = np.ones(100 << 20, np.uint8)  # the caller's memory must not count
    result = snugfit.profile([large, "int8.onnx", small], inputs="x.npz", threads=1)
    floats, compressed, tiny = result.profiles
    assert 32 << 20 <= floats.peak_bytes < ballast.size * 1.5
    assert tiny.peak_bytes < compressed.peak_bytes < floats.peak_bytes / 2
    assert 0 < tiny.run_seconds * 10 < floats.run_seconds
    assert floats.runtime.startswith("ONNX Runtime 1.")
    assert (floats.bytes, floats.samples) == (Path(large).stat().st_size, 1)
    assert "this machine's figures" in str(result)
    assert result.machine.endswith("1 thread")


def test_mnn_runs_in_both_modes():
    run("compress", linear("in.onnx", 2048, 4096), "-o", "out.mnn")
    usual, frugal = report("profile", "out.mnn")["profiles"]
    assert frugal["runtime"] == usual["runtime"] + ", low memory"
    assert all(profile[name] > 0 for profile in (usual, frugal) for name in FIGURES)
    assert max(frugal["peak_bytes"], 32 << 20) < usual["peak_bytes"]


def test_core_ml_gets_no_figures():
    profiles = report("profile", DIGITS)["profiles"]
    assert len(profiles) == 2
    assert all(profile[name] is None for profile in profiles for name in FIGURES)
    text = run("profile", DIGITS).stdout
    assert "only emulates Core ML" in text
    assert "this machine" not in text


def test_bad_input_names_the_file():
    linear("in.onnx", 64, 32)
    np.savez("wrong.npz", x=weight(2, 63))
    snugfit.save({"w": weight(8, 8)}, "w.safetensors")
    assert "w.safetensors: a checkpoint has no runtime" in refusal("profile", "w.safetensors")
    assert "wrong.npz" in refusal("profile", "in.onnx", "--inputs", "wrong.npz")
    assert "missing.onnx" in refusal("profile", "missing.onnx")
    assert "does not take --scheme" in refusal("profile", "in.onnx", "--scheme", "int8")


def test_a_part_that_does_not_take_the_inputs_gets_seeded_ones():
    Path("parts").mkdir()
    linear("parts/a.onnx", 64, 32)
    linear("parts/b.onnx", 32, 8)
    np.savez("x.npz", x=weight(2, 64))
    result = report("profile", "parts", "--inputs", "x.npz")
    assert [profile["run_seconds"] > 0 for profile in result["profiles"]] == [True, True]
    assert "b.onnx does not take the inputs" in result["warnings"][0]


def sweep(*options):
    schemes = ["--scheme", "float16,int8,int4,int2"]
    return report("sweep", "in.onnx", "-o", "variants", *schemes, *options)


def test_a_sweep_names_the_smallest_variant_that_passes():
    linear("in.onnx", 256, 128)
    np.savez("x.npz", x=weight(64, 256, seed=1))
    result = sweep("--inputs", "x.npz", "--report", "page.html")
    assert result["recommended"] == "int4"
    assert "Smaller, but failed: int2." in result["recommendation"]
    assert result["source_profiles"][0]["run_seconds"] > 0
    for variant in result["variants"]:
        [profile] = variant["profiles"]
        assert (profile["model"], profile["bytes"]) == (
            variant["models"][0]["output"],
            variant["bytes_after"],
        )
        assert all(profile[name] > 0 for name in FIGURES)
    summary = json.loads(Path(result["summary"]).read_text())
    assert [name for name, parts in summary.items() if parts["in"]["recommended"]] == ["int4"]
    page = Path("page.html").read_text()
    assert "Ship int4" in page
    assert "Peak memory" in page
    shutil.rmtree("variants")
    text = run("sweep", "in.onnx", "-o", "variants", "--scheme", "int2", "--inputs", "x.npz").stdout
    assert "latency" in text
    assert "No variant passes" in text


def test_a_sweep_without_data_gives_no_advice():
    linear("in.onnx", 256, 128)
    result = sweep()
    assert (result["recommended"], result["recommendation"]) == ("", "")
    assert not any(variant["profiles"] for variant in result["variants"])


def test_too_little_data_cannot_tell_the_variants_apart():
    text = "g (float[N, 64] x) => (int64[N] label) { y = MatMul(x, w) label = ArgMax<axis = 1, keepdims = 0>(y) }"
    w = weight(64, 4)
    save(text, w=w)
    np.savez("x.npz", x=w.T[:3])
    options = ["--scheme", "int8,int4", "--inputs", "x.npz"]
    result = report("sweep", "in.onnx", "-o", "variants", *options)
    assert result["recommended"] == ""
    assert "cannot tell these variants apart: int4, int8" in result["recommendation"]


@pytest.mark.parametrize(("scheme", "suits"), [("lut4", True), ("int8", True), ("int4", False)])
def test_a_core_ml_sweep_says_what_suits_the_neural_engine(scheme, suits):
    result = snugfit.sweep(DIGITS, "variants", scheme)
    assert result.variants[0].suits_neural_engine is suits
    assert ("not the Neural Engine" in str(result)) is not suits
