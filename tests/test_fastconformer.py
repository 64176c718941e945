"""FastConformers built from checkpoints, judged by transformers and the oracle."""

import json
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
import torch
import transformers as hf
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file

import snugfit
from support import fastconformer as fc
from support.cli import refusal, report, run
from support.coreml_export import TOLERANCE, error, judge
from support.coreml_models import export
from support.mnn_runtime import Module
from support.onnx_node_cases import run_onnx
from support.real_inputs import speech_windows

ENCODER, DECODER = "parakeet_ctc_mel_encoder.mlpackage", "parakeet_ctc_decoder.mlpackage"


@pytest.fixture(scope="module")
def cohere():
    torch.manual_seed(0)
    return fc.seeded(fc.Cohere(24, **fc.TINY))


@pytest.fixture(scope="module")
def parakeet():
    torch.manual_seed(0)
    return fc.tiny_parakeet()


def cohere_error(model, sample, hidden):
    expected = fc.cohere_reference(model, sample)
    frames = expected.shape[1]
    assert not hidden[:, frames:].any()
    return error(hidden[:, :frames], expected)


def parakeet_errors(model, folder, audio, samples=240_000):
    encoded, length = judge(Path(folder, ENCODER), fc.parakeet_sample(audio, samples)).values()
    (log_probs,) = judge(Path(folder, DECODER), {"encoded": encoded}).values()
    expected = fc.parakeet_reference(model, audio)
    frames = len(expected[0])
    assert length == [frames]
    assert np.isfinite(log_probs).all()
    return error(encoded[0].T[:frames], expected[0]), error(log_probs[0, :frames], expected[1])


def export_frames(cohere, sizes):
    shape = f"input_features=1x128x{sizes}"
    run("convert", cohere.save(Path("in")), "-o", "out.mlpackage", "--shape", shape)


def speech(samples):
    return speech_windows(15)[0][-samples:] if samples > 8000 else speech_windows(1)[1][:samples]


@pytest.mark.parametrize(
    ("precision", "naming"), [("float32", "nemo"), ("float16", "transformers")]
)
def test_cohere_matches_at_every_length_whatever_the_padding_holds(cohere, precision, naming):
    run("convert", cohere.save(Path("in"), naming), "-o", "out.mlpackage", "--precision", precision)
    for length in (1, 1000, 3000, 3001):
        sample = fc.cohere_sample(length)
        hidden = judge("out.mlpackage", sample)["hidden_states"]
        assert cohere_error(cohere, sample, hidden) < TOLERANCE[precision]


def test_cohere_has_the_interface_of_the_script(cohere):
    run("convert", cohere.save(Path("in")), "-o", "out.mlpackage")
    info = report("inspect", "out.mlpackage")
    ports = [
        (p["name"], p["dtype"], "x".join(map(str, p["shape"])))
        for p in info["inputs"] + info["outputs"]
    ]
    assert ports == [
        ("input_features", "float32", "1x128x3001"),
        ("feature_length", "int32", "1"),
        ("hidden_states", "float32", "1x376x24"),
    ]
    assert info["minimum_os"].startswith("iOS 17")


def test_a_length_of_zero_and_padding_of_nans_give_no_nan(cohere):
    export_frames(cohere, 100)
    for length in (0, 37):
        sample = fc.cohere_sample(length, 100)
        sample["input_features"][..., length:] = np.nan
        assert np.isfinite(judge("out.mlpackage", sample)["hidden_states"]).all()


@pytest.mark.parametrize("sizes", ["200", "200|57", "9..200"])
def test_shape_changes_the_frame_count(cohere, sizes):
    export_frames(cohere, sizes)
    for frames in [200] if sizes == "200" else [200, 57]:
        sample = fc.cohere_sample(frames - 10, frames)
        assert cohere_error(cohere, sample, judge("out.mlpackage", sample)["hidden_states"]) < 1e-2
    np.savez("sample.npz", **sample)
    assert report("verify", "in", "out.mlpackage", "--inputs", "sample.npz")["passed"]


def test_cohere_exports_to_onnx_and_runs_from_its_checkpoint(cohere):
    run("convert", cohere.save(Path("in")), "-o", "out.onnx")
    sample = fc.cohere_sample(1001)
    assert cohere_error(cohere, sample, run_onnx("out.onnx", sample)["hidden_states"]) < 1e-4
    assert cohere_error(cohere, sample, snugfit.run("in", sample)["hidden_states"]) < 1e-4


@pytest.mark.linux
def test_both_export_to_mnn(cohere, parakeet):
    run("convert", cohere.save(Path("cohere")), "-o", "cohere.mnn")
    sample = fc.cohere_sample(1001)
    assert cohere_error(cohere, sample, Module("cohere.mnn")(sample)["hidden_states"]) < 1e-4
    run("convert", fc.save_parakeet(parakeet, Path("parakeet")), "-o", "parakeet.mnn")
    log_probs = Module("parakeet.mnn")(fc.parakeet_sample(speech(20_000)))["log_probs"]
    expected = fc.parakeet_reference(parakeet, speech(20_000))[1]
    assert error(log_probs[0, : len(expected)], expected) < 1e-4


def test_compress_converts_in_one_pass_and_knows_the_checkpoints_names(cohere):
    rule = "model.encoder.layers.1.*=lut6"
    result = report("compress", cohere.save(Path("in")), "-o", "out.mlpackage", "--set", rule)
    encodings = {t["name"]: t["encoding"] for t in result["tensors"]}
    assert encodings["model.encoder.layers.0.feed_forward1.linear1.weight"] == "int8"
    assert encodings["model.encoder.layers.1.feed_forward1.linear1.weight"] == "lut6"
    sample = fc.cohere_sample(1000)
    assert cohere_error(cohere, sample, judge("out.mlpackage", sample)["hidden_states"]) < 0.1


@pytest.mark.parametrize(("precision", "source"), [("float32", "in.nemo"), ("float16", "in")])
@pytest.mark.linux
def test_parakeet_matches_from_the_shortest_audio_to_the_longest(parakeet, precision, source):
    (fc.save_nemo if source.endswith("nemo") else fc.save_parakeet)(parakeet, Path(source))
    run("convert", source, "-o", "out/", "--format", "mlpackage", "--precision", precision)
    assert {p.name for p in Path("out").iterdir()} == {
        ENCODER,
        DECODER,
        "vocab.json",
        "metadata.json",
    }
    assert json.loads(Path("out/vocab.json").read_text()) == fc.TOKENS
    assert json.loads(Path("out/metadata.json").read_text())["blank_id"] == 10
    for samples in (320, 16_001, 239_999, 240_000):
        assert max(parakeet_errors(parakeet, "out", speech(samples))) < TOLERANCE[precision]
    for samples in (0, 1, 160):  # too short for a variance, so transformers gives NaN
        assert np.isfinite(
            judge(f"out/{ENCODER}", fc.parakeet_sample(speech(samples)))["encoded"]
        ).all()


@pytest.mark.linux
def test_the_parakeet_folder_is_verified_and_swept(parakeet):
    fc.save_parakeet(parakeet, Path("in"))
    np.savez("sample.npz", **fc.parakeet_sample(speech(20_000), 32_000))
    options = "--format", "mlpackage", "--shape", "audio=1x32000|16000", "--inputs", "sample.npz"
    run("convert", "in", "-o", "out", *options)
    assert max(parakeet_errors(parakeet, "out", speech(9000), 16_000)) < 1e-2
    for candidate in ("out", f"out/{ENCODER}"):
        assert report("verify", "in", candidate, "--inputs", "sample.npz")["passed"]
    assert report("verify", "in", f"out/{DECODER}")["passed"]
    swept = report("sweep", "out", "-o", "swept", "--scheme", "int8")
    assert Path("swept/int8/vocab.json").exists()
    changed = {
        t["name"]
        for m in swept["variants"][0]["models"]
        for t in m["tensors"]
        if t["encoding"] == "int8"
    }
    assert changed
    assert not changed & {"mel_dft", "mel_filter_bank"}


def test_a_parakeet_folder_of_another_length_is_verified(parakeet):
    parakeet.save_pretrained("in")
    shape = "--shape", "audio=1x16000"
    run("convert", "in", "-o", "out", "--format", "mlpackage", *shape)
    assert report("verify", "in", "out", *shape)["passed_units"] == 2


@pytest.mark.linux
def test_parakeet_in_one_file_maps_audio_to_log_probabilities(parakeet):
    run("convert", fc.save_parakeet(parakeet, Path("in")), "-o", "out.onnx")
    outputs = run_onnx("out.onnx", fc.parakeet_sample(speech(20_000)))
    expected = fc.parakeet_reference(parakeet, speech(20_000))[1]
    assert error(outputs["log_probs"][0, : outputs["encoded_length"][0]], expected) < 1e-4


def test_an_fp8_checkpoint_is_built_with_its_scales(parakeet):
    fc.save_parakeet(parakeet, Path("in"))
    state, expected = load_file("in/model.safetensors"), {}
    for name in [name for name in state if name.endswith(("linear1.weight", "ctc_head.weight"))]:
        scales = state[name].abs().amax(1, keepdim=True) / 448
        state[name] = (state[name] / scales).to(torch.float8_e4m3fn)
        state[f"{name}_scale"], expected[name] = scales, state[name].float() * scales
    save_file(state, "in/model.safetensors")
    run("convert", "in", "-o", "fp8.onnx", "--shape", "audio=1x16000")
    floats = {name: tensor for name, tensor in state.items() if not name.endswith("_scale")}
    save_file(floats | expected, "in/model.safetensors")
    run("convert", "in", "-o", "floats.onnx", "--shape", "audio=1x16000")
    assert len(expected) > 2
    assert Path("fp8.onnx").read_bytes() == Path("floats.onnx").read_bytes()


def test_settings_that_are_unknown_or_unsupported_are_all_named(cohere, parakeet):
    path = cohere.save(Path("in"), "nemo") / "config.json"
    config = json.loads(path.read_text())
    config["encoder"] |= {
        "att_context_size": [70, 13],
        "rotary": True,
        "conv_norm_type": "layer_norm",
    }
    path.write_text(json.dumps(config))
    message = refusal("convert", "in", "-o", "out.mlpackage")
    for part in ("att_context_size is [70,13]", "rotary is unknown", '"layer_norm"'):
        assert part in message
    run("convert", "in", "-o", "weights.safetensors")  # which needs no architecture
    fc.save_nemo(parakeet, "in.nemo", normalize="all_features")
    assert "preprocessor.normalize" in refusal("convert", "in.nemo", "-o", "out.onnx")


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("model.encoder.layers.1.norm_out.bias", None, "lacks the tensor"),
        ("model.encoder.layers.1.norm_out.bias", torch.zeros(5), "shape 5"),
        ("model.encoder.layers.2.norm_out.bias", torch.zeros(32), "no place for"),
    ],
)
def test_a_checkpoint_that_contradicts_its_config_is_refused(cohere, name, tensor, cause):
    path = cohere.save(Path("in")) / "model.safetensors"
    state = {k: v.clone() for k, v in (load_file(path) | {name: tensor}).items() if v is not None}
    save_file(state, path)
    assert cause in refusal("convert", "in", "-o", "out.mlpackage")


def export_by_tracing(cohere, uses_length, **options):
    inputs = {name: torch.from_numpy(v) for name, v in fc.cohere_sample(3001).items()}
    export(
        fc.traced_cohere(cohere, 3001, uses_length),
        inputs,
        ["hidden_states"],
        "traced.mlpackage",
        **options,
    )
    return cohere.save(Path("in")), "traced.mlpackage"


def test_verify_catches_a_traced_package_that_ignores_its_length(cohere):
    pair = export_by_tracing(cohere, uses_length=False)
    np.savez("whole.npz", **fc.cohere_sample(3001))
    assert report("verify", *pair, "--inputs", "whole.npz")["passed"]
    sample = fc.cohere_sample(3001) | {"feature_length": np.int32([1000])}
    np.savez("padded.npz", **sample)
    assert not report("verify", *pair, "--inputs", "padded.npz", status=1)["passed"]
    assert not report("verify", *pair, status=1)["passed"]


@pytest.mark.parametrize(("precision", "status"), [("FLOAT16", 1), ("FLOAT32", 0)])
def test_verify_catches_a_traced_package_that_divides_its_length_in_fp16(cohere, precision, status):
    pair = export_by_tracing(cohere, uses_length=True, compute_precision=ct.precision[precision])
    np.savez("sample.npz", **fc.cohere_sample(3001))
    result = report("verify", *pair, "--inputs", "sample.npz", status=status)
    assert (result["error"] > 0.01) == (precision == "FLOAT16")


@pytest.mark.full
@pytest.mark.parametrize("precision", TOLERANCE)
def test_cohere_matches_at_its_real_width(precision):
    folder = fc.cohere_checkpoint(2)
    run("convert", folder, "-o", "out.mlpackage", "--precision", precision)
    model = fc.load_cohere(folder)
    for length in (1, 1000, 3000, 3001):
        sample = fc.cohere_sample(length)
        hidden = judge("out.mlpackage", sample)["hidden_states"]
        assert cohere_error(model, sample, hidden) < TOLERANCE[precision]


@pytest.mark.full
@pytest.mark.parametrize("precision", TOLERANCE)
def test_the_trained_parakeet_matches_on_speech(precision):
    folder = snapshot_download(
        "nvidia/parakeet-ctc-0.6b", allow_patterns=["*.json", "*.safetensors"]
    )
    run("convert", folder, "-o", "out", "--format", "mlpackage", "--precision", precision)
    model = hf.ParakeetForCTC.from_pretrained(folder, dtype=torch.float32).eval()
    for samples in (320, 80_001, 240_000):
        errors = parakeet_errors(model, "out", speech(samples))
        print(samples, errors)
        assert max(errors) < TOLERANCE[precision]
