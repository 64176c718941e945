"""Whole models in MNN's own runtime, against ONNX Runtime."""

import functools
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import snugfit
from support import onnx_models
from support.cli import report, run
from support.mnn_runtime import MODES, Module, relative_error
from support.onnx_node_cases import run_onnx
from support.pocket_tts import STEMS, generate, pocket_tts, starting_states
from support.voices import KOKORO_VALUES, cut_kokoro, heard

SIZES = ["tiny", pytest.param("real", marks=pytest.mark.full)]


@functools.cache
def reference(size):
    """The starting states, and what ONNX Runtime generates from them."""
    sessions = {
        stem: onnxruntime.InferenceSession(pocket_tts(size) / f"{stem}.onnx") for stem in STEMS
    }

    def call(session, inputs):
        names = [output.name for output in session.get_outputs()]
        return dict(zip(names, session.run(None, inputs), strict=True))

    states = {stem: starting_states(session) for stem, session in sessions.items()}
    return states, generate({k: functools.partial(call, s) for k, s in sessions.items()}, states)


@pytest.mark.parametrize(
    ("size", "options"),
    [("tiny", ["--no-simplify"]), ("tiny", []), pytest.param("real", [], marks=pytest.mark.full)],
)
def test_pocket_tts_generates_what_onnx_runtime_does(size, options):
    run("convert", pocket_tts(size), "-o", "out/", "--format", "mnn", *options)
    states, expected = reference(size)
    actual = generate({stem: Module(f"out/{stem}.mnn") for stem in STEMS}, states)
    errors = {stage: relative_error(actual[stage], expected[stage]) for stage in expected}
    print(errors)
    assert max(errors.values()) < 1e-3


@pytest.mark.parametrize("size", SIZES)
def test_two_commands_give_pocket_tts_its_six_files(size):
    models = pocket_tts(size)
    common = "-o", "out/", "--format", "mnn", "--scheme", "int8-asym", "--name", "{stem}_{bits}"
    run("compress", models, *common, "--set", "text_conditioner/*=float32", "--biz-code", "Pocket")
    run("compress", models / "text_conditioner.onnx", *common)
    names = {path.name for path in Path("out").iterdir()}
    assert names == {"text_conditioner_fp32.mnn", *(f"{stem}_w8.mnn" for stem in STEMS)}
    assert Module("out/flow_lm_main_w8.mnn").module.get_info()["bizCode"] == "Pocket"
    states, expected = reference(size)
    for mode in MODES:
        actual = generate({stem: Module(f"out/{stem}_w8.mnn", mode) for stem in STEMS}, states)
        errors = {stage: relative_error(actual[stage], expected[stage]) for stage in expected}
        print(mode, errors)
        assert all(error < 0.15 for error in errors.values())  # which NaN is not


def test_verify_carries_states_through_mnn():
    source = pocket_tts("tiny") / "mimi_decoder.onnx"
    run("convert", source, "-o", "out.mnn")
    Path("frames").mkdir()
    for i in range(3):
        np.savez(f"frames/{i}.npz", latent=np.random.default_rng(i).normal(size=(1, i + 1, 32)))
    result = report(
        "verify", source, "out.mnn", "--inputs", "frames", "--carry", "out_state_=state_"
    )
    assert result["error"] < 1e-4


@pytest.mark.full
@pytest.mark.parametrize("name", sorted(set(onnx_models.MODELS) - {"kokoro"}))
def test_real_models_match_at_several_sizes(name):
    source, samples = (get() for get in onnx_models.MODELS[name])
    snugfit.convert(source, "out.mnn")
    module = Module("out.mnn")
    samples = list(samples)[:3]
    if name == "whisper_encoder":  # whose only open axis is the batch
        samples = [samples[0], {"features": np.concatenate([samples[-1]["features"]] * 2)}]
    for sample in samples:
        actual = module(sample)
        errors = [relative_error(actual[k], v) for k, v in run_onnx(source, sample).items()]
        print(name, errors)
        assert max(errors) < 1e-3


@pytest.mark.full
def test_pipers_int8_speech_says_what_the_float_models_does():
    snugfit.compress(onnx_models.piper(), "out.mnn")
    modules = [Module("out.mnn", mode) for mode in MODES]
    for text, sample in zip(onnx_models.SPOKEN, onnx_models.piper_samples(), strict=True):
        expected = heard(run_onnx(onnx_models.piper(), sample)["output"], 22_050)
        print(expected)
        assert expected[-1] == text.split()[-1].rstrip(".")
        for module in modules:
            assert heard(module(sample)["output"], 22_050) == expected


@pytest.mark.full
def test_kokoro_matches_on_both_sides_of_its_phases():
    spectrum, pitch, source = KOKORO_VALUES
    session = cut_kokoro("cut.onnx")
    snugfit.convert("cut.onnx", "cut.mnn")
    module = Module("cut.mnn")
    for sample in onnx_models.kokoro_samples()[:2]:
        names = ["waveform", spectrum, pitch, source]
        expected = dict(zip(names, session.run(names, sample), strict=True))
        actual = module(sample | {"given": expected[spectrum]})
        errors = {name: relative_error(actual[name], expected[name]) for name in names}
        magnitudes = relative_error(actual[spectrum][:, :11], expected[spectrum][:, :11])
        print(errors, magnitudes)
        assert max(errors["waveform"], errors[pitch]) < 1e-3
        assert max(errors[source], magnitudes) < 0.05  # sines of angles in the ten thousands

    snugfit.convert(onnx_models.kokoro(), "whole.mnn")
    waveform = Module("whole.mnn")(sample)["waveform"]
    assert waveform.shape == expected["waveform"].shape
    assert np.isfinite(waveform).all()
