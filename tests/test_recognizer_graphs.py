"""Transducers, Whisper and Cohere Transcribe with seeded weights. Each written part runs in its own
runtime, and transformers gives the expected values."""

import json
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from oracle import mlpackage_oracle as oracle
from support import fastconformer as fc
from support import seeded_recognizers as seeded
from support.cli import refusal, report, run
from support.coreml_export import checked, error
from support.mnn_runtime import Module
from support.onnx_node_cases import load_onnx
from support.real_inputs import speech_windows

LOADERS = {
    "onnx": lambda path: load_onnx(str(path), True),
    "mnn": Module,
    "mlpackage": lambda path: partial(oracle.run, checked(path)),
}
#: Core ML computes in fp16.
TOLERANCE = {"onnx": 2e-4, "mnn": 2e-4, "mlpackage": 2e-2}
transducer, whisper, cohere = map(cache, (seeded.transducer, seeded.whisper, seeded.cohere))


def speech(samples, start=8000):
    return speech_windows(15)[0][start : start + samples]


def convert(source, extension, *options):
    """The written parts, by the last words of their names."""
    run("convert", source, "-o", "out", "--format", extension, *options)
    paths = Path("out").glob(f"*.{extension}")
    return {path.stem.split("_", 1)[1]: LOADERS[extension](path) for path in paths}


def padded_batch(clips, samples):
    rows = [fc.parakeet_sample(audio, samples) for audio in clips]
    return {name: np.concatenate([row[name] for row in rows]) for name in rows[0]}


def transducer_error(model, parts, clips, samples):
    """Of the logits along a path of tokens, on the last frame of each clip."""
    encoded, lengths = parts["mel_encoder"](padded_batch(clips, samples)).values()
    frames = np.stack([item[:, n - 1 : n] for item, n in zip(encoded, lengths, strict=True)])
    path = [model.config.blank_token_id, 3, 1, 7]
    state = dict.fromkeys(("hidden", "cell"), np.zeros((2, len(clips), 16), np.float32))
    logits = []
    for token in path:
        step = parts["decoder"]({"token": np.int32([[token]] * len(clips)), **state})
        state = {name: step[f"out_{name}"] for name in state}
        logits.append(parts["joint"]({"frame": frames, "predicted": step["predicted"]})["logits"])
    with torch.no_grad():
        expected = [
            model(seeded.parakeet_features(audio), decoder_input_ids=torch.tensor([path])).logits
            for audio in clips
        ]
    assert list(lengths) == [item.shape[1] for item in expected]
    return error(np.concatenate(logits, 2), torch.cat([item[:, -1:] for item in expected]))


@pytest.mark.parametrize(
    ("kind", "extension", "shape"),
    [
        ("tdt", "onnx", "?x?"),
        ("tdt", "mnn", "?x?"),
        ("tdt", "mlpackage", "2x24000"),
        ("rnnt", "mlpackage", "1..3x8000..24000"),
    ],
)
@pytest.mark.linux
def test_transducers_match_on_a_padded_batch(kind, extension, shape):
    model = transducer(kind)
    parts = convert(fc.save_parakeet(model, Path("in")), extension, "--shape", f"audio={shape}")
    assert set(parts) == {"mel_encoder", "decoder", "joint"}
    clips = [speech(24_000), speech(9001, 30_000)]
    assert transducer_error(model, parts, clips, 24_000) < TOLERANCE[extension]
    if shape != "2x24000":
        assert transducer_error(model, parts, clips[1:], 10_000) < TOLERANCE[extension]


@pytest.mark.parametrize("kind", ["tdt", "rnnt"])
@pytest.mark.linux
def test_a_transducer_is_built_from_a_nemo(kind):
    model = transducer(kind)
    fc.save_nemo(model, "in.nemo", seeded.nemo_transducer_config(model))
    Path("out").mkdir()
    parts = convert("in.nemo", "onnx", "--shape", "audio=1x16000")
    assert transducer_error(model, parts, [speech(12_000)], 16_000) < TOLERANCE["onnx"]
    assert json.loads(Path("out/vocab.json").read_text()) == fc.TOKENS
    durations = json.loads(Path("out/metadata.json").read_text())["durations"]
    assert durations == ([0, 1, 2, 3, 4] if kind == "tdt" else [])


@pytest.mark.linux
def test_a_stored_filter_bank_and_window_are_used():
    model, extractor = fc.tiny_parakeet(), fc.hf.ParakeetFeatureExtractor()
    extractor.mel_filters = extractor.mel_filters.roll(9, 1)
    stored = {"preprocessor.featurizer.fb": extractor.mel_filters[None]}
    with torch.no_grad():
        expected = model.ctc_head(
            model.encoder(seeded.parakeet_features(speech(9000), extractor))[0]
        )

    def log_probs(window):
        fc.save_nemo(model, "in.nemo", tensors=stored | {"preprocessor.featurizer.window": window})
        run("convert", "in.nemo", "-o", "out.onnx", "--shape", "audio=1x9000")
        outputs = LOADERS["onnx"]("out.onnx")(fc.parakeet_sample(speech(9000), 9000))
        return outputs["log_probs"][:, : expected.shape[1]]

    assert error(log_probs(torch.hann_window(400, periodic=False)), expected.log_softmax(-1)) < 1e-4
    assert error(log_probs(torch.ones(400)), expected.log_softmax(-1)) > 1e-2
    assert "usual_mel_tables" in refusal(
        "convert", "in.nemo", "-o", "app", "--layout", "sherpa-onnx"
    )


def teacher_forced(decoder, given, tokens, cache_shape):
    """The logits of a decoder that gets one token at a time. Its caches start as noise."""
    noise = np.random.default_rng(0).normal(size=cache_shape).astype(np.float32)
    caches = {f"self_{kind}_{layer}": noise for kind in ("keys", "values") for layer in (0, 1)}
    logits = []
    for position, token in enumerate(np.int32(tokens).T):
        step = decoder({"token": token[:, None], "position": np.int32([position])} | given | caches)
        caches = {name: step[f"out_{name}"] for name in caches}
        logits.append(step["logits"])
    return np.concatenate(logits, 1)


@pytest.mark.parametrize(
    ("extension", "shape", "settings"),
    [
        ("onnx", "?x48000", {}),
        ("mnn", "?x48000", {"num_mel_bins": 128, "tie_word_embeddings": False}),
        ("mlpackage", "1..2x48000", {"encoder_layers": 3, "encoder_attention_heads": 2}),
    ],
)
@pytest.mark.linux
def test_whisper_matches_until_its_cache_is_full(extension, shape, settings):
    model = whisper(**settings)
    parts = convert(seeded.save_whisper(model, "in"), extension, "--shape", f"audio={shape}")
    audio = np.stack([speech(48_000), np.pad(speech(20_000, 60_000), (0, 28_000))])
    features = seeded.whisper_features(model, audio)
    mel = parts["mel"]({"audio": audio})
    assert error(mel["input_features"], features) < 1e-3
    tokens = torch.randint(256, (2, 24))
    with torch.no_grad():
        expected = model(features, decoder_input_ids=tokens).logits
    logits = teacher_forced(parts["decoder"], parts["encoder"](mel), tokens, (2, 24, 32))
    assert error(logits, expected) < TOLERANCE[extension]


def test_caches_are_states_in_core_ml():
    run("convert", seeded.save_whisper(whisper(), "in"), "-o", "out", "--format", "mlpackage")
    checked("out/whisper_decoder.mlpackage")
    info = report("inspect", "out/whisper_decoder.mlpackage")
    names = {f"self_{kind}_{layer}" for kind in ("keys", "values") for layer in (0, 1)}
    assert {state["name"] for state in info["states"]} == names
    assert report("inspect", "out/whisper_encoder.mlpackage")["minimum_os"].startswith("iOS 17")


@pytest.mark.parametrize(
    ("extension", "nemo_names"), [("onnx", True), ("mnn", False), ("mlpackage", False)]
)
def test_coheres_decoder_matches_and_ignores_padding(extension, nemo_names):
    model = cohere()
    seeded.save_cohere(model, "in", save_original_format=nemo_names)
    assert any("transf_decoder" in name for name in load_file("in/model.safetensors")) == nemo_names
    parts = convert("in", extension, "--shape", "input_features=1..2x128x200")
    sample, tokens = fc.cohere_sample(130, 200), torch.randint(len(seeded.COHERE_TOKENS), (1, 12))
    given = parts["cross_attention"](parts["encoder"](sample))
    given["feature_length"] = sample["feature_length"]
    features = torch.from_numpy(sample["input_features"][..., :130]).transpose(1, 2)
    with torch.no_grad():
        expected = model(features, decoder_input_ids=tokens).logits
    logits = teacher_forced(parts["decoder"], given, tokens, (1, 24, 24))
    assert error(logits, expected) < TOLERANCE[extension]


def test_coheres_encoder_still_goes_to_one_file_whatever_its_decoder_is():
    edit_json(seeded.save_cohere(cohere(), Path("in")) / "config.json", hidden_act="gelu")
    run("convert", "in", "-o", "encoder.onnx")
    assert [p["name"] for p in report("inspect", "encoder.onnx")["outputs"]] == ["hidden_states"]
    assert "hidden_act" in refusal("convert", "in", "-o", "out", "--format", "onnx")


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


SAVERS = {
    "tdt": lambda: fc.save_parakeet(transducer("tdt"), Path("in")),
    "whisper": lambda: seeded.save_whisper(whisper(), Path("in")),
    "cohere": lambda: seeded.save_cohere(cohere(), Path("in")),
}


@pytest.mark.parametrize("name", SAVERS)
def test_unknown_settings_and_tensors_are_refused(name):
    path = SAVERS[name]() / "model.safetensors"
    state = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(state | {"adapter.weight": torch.ones(2, 2)}, path)
    assert '"adapter.weight"' in refusal("convert", "in", "-o", "out", "--format", "onnx")
    edit_json(Path("in/config.json"), sliding_window=8)
    assert "sliding_window is unknown" in refusal("convert", "in", "-o", "out", "--format", "onnx")


@pytest.mark.parametrize(
    ("name", "file", "changes", "cause"),
    [
        ("tdt", "config.json", {"blank_token_id": 0}, "blank_token_id is 0"),
        ("tdt", "config.json", {"num_decoder_layers": 10**6}, "lacks the tensor"),
        ("tdt", "config.json", {"durations": [1, 2]}, "joint.head.weight"),
        ("whisper", "config.json", {"decoder_attention_heads": 5}, "multiple of its heads"),
        ("whisper", "preprocessor_config.json", {"hop_length": 320}, "hop_length is 320"),
        ("whisper", "generation_config.json", {"eos_token_id": 9999}, "special token"),
        ("whisper", "generation_config.json", {"no_timestamps_token_id": None}, "copy it from"),
        ("cohere", "tokenizer.json", {"model": {"vocab": {"a": 0}}}, "has no token 1"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused(name, file, changes, cause):
    edit_json(SAVERS[name]() / file, **changes)
    assert cause in refusal("convert", "in", "-o", "out", "--format", "onnx")


def test_other_front_ends_and_single_files_are_refused():
    fc.save_nemo(fc.tiny_parakeet(), "in.nemo", use_torchaudio=True)
    assert "use_torchaudio is true" in refusal("convert", "in.nemo", "-o", "out.onnx")
    assert "name a folder" in refusal("convert", SAVERS["whisper"](), "-o", "out.onnx")
