"""Audio as data, and words as results. The sounds here are synthetic."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import transformers as hf

import snugfit
from support.cli import refusal, report, run
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import save

ECHO = "g (float[1, {0}] audio, int32[1] length) => (float[1, {0}] y, int32[1] n) {{ y = Identity(audio)  n = Identity(length) }}"


def tone(rate, seconds=1.0):
    return 0.4 * np.sin(2 * np.pi * 440 * np.arange(int(rate * seconds)) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "channels"),
    [("a.wav", 16000, 1), ("a.FLAC", 44100, 2), ("a.mp3", 48000, 2), ("a.wav", 8000, 1)],
)
def test_any_rate_and_channel_count(name, rate, channels):
    soundfile.write(name, np.tile(tone(rate)[:, None], channels), rate)
    run("run", save(ECHO.format(20000)), "--inputs", name, "-o", "out.npz")
    [audio], [length] = np.load("out.npz").values()
    assert length == 16000
    assert not audio[16000:].any()
    assert relative_error(audio[500:15500], tone(16000)[500:15500]) < 0.02


def test_a_long_recording_is_cut_into_windows():
    soundfile.write("a.wav", tone(16000, 2.5), 16000)
    run("run", save(ECHO.format(16000)), "--inputs", "a.wav", "-o", "out.npz")
    arrays = np.load("out.npz")
    joined = np.concatenate([arrays[f"{i}/y"][0, : arrays[f"{i}/n"][0]] for i in range(3)])
    assert relative_error(joined, tone(16000, 2.5)) < 1e-3
    Path("b.wav").write_bytes(b"not audio")
    assert "b.wav: cannot be read as audio" in refusal("run", "in.onnx", "--inputs", "b.wav")


@pytest.mark.parametrize(
    ("extractor", "shape"),
    [
        ("WhisperFeatureExtractor", "1, 80, 3000"),
        ("ParakeetFeatureExtractor", "1, T, 80"),
        ("Wav2Vec2FeatureExtractor", "1, T"),
    ],
)
def test_the_models_own_front_end(extractor, shape):
    audio = np.float32(tone(16000, 1.3) + weight(20800))
    soundfile.write("a.wav", audio, 16000, "FLOAT")
    source = save(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Identity(x) }}")
    if "80" in shape:
        assert "preprocessor_config.json" in refusal("run", source, "--inputs", "a.wav")
    front_end = getattr(hf, extractor)()
    front_end.save_pretrained(".")
    run("run", source, "--inputs", "a.wav", "-o", "out.npz")
    expected = next(iter(front_end(audio, sampling_rate=16000, return_tensors="pt").values()))
    assert relative_error(np.load("out.npz")["y"], expected) < 1e-3


@pytest.mark.parametrize("name", ["preprocessor_config.json", "processor_config.json"])
def test_a_front_end_is_found_where_hugging_face_keeps_it(name):
    soundfile.write("a.wav", tone(16000, 1), 16000, "FLOAT")
    Path("onnx").mkdir()
    source = save("g (float[1, 80, T] x) => (float[1, 80, T] y) { y = Identity(x) }", "onnx/m.onnx")

    def save_config(config):
        nested = {"feature_extractor": config} if name.startswith("processor") else config
        Path(name).write_text(json.dumps(nested))

    save_config({"feature_extractor_type": "WhisperFeatureExtractor"})
    run("run", source, "--inputs", "a.wav", "-o", "out.npz")
    assert np.load("out.npz")["y"].shape == (1, 80, 100)
    save_config({"feature_extractor_type": "ASTFeatureExtractor", "feature_size": 1})
    assert '"ASTFeatureExtractor", is none of' in refusal("run", source, "--inputs", "a.wav")


def test_audio_gives_lengths_masks_and_rates_and_nothing_else():
    soundfile.write("a.wav", tone(8000, 0.05), 8000)
    text = """g (float[1] {0}, float[1, 1000] x) => (float[1] y) {{ y = Identity({0}) }}"""
    for name, value in {
        "sr": 16000,
        "sampleRate": 16000,
        "x_lens": 800,
        "num_samples": 800,
    }.items():
        run("run", save(text.format(name)), "--inputs", "a.wav", "-o", "out.npz")
        assert np.load("out.npz")["y"] == [value]
    for name in ("speed", "sid", "length_scale", "max_len", "silence"):
        message = refusal("run", save(text.format(name)), "--inputs", "a.wav")
        assert f'cannot give the input "{name}"' in message


@pytest.mark.parametrize("option", ["--inputs", "--calibrate"])
@pytest.mark.parametrize("short", [3, 8])
def test_a_clip_that_the_model_cannot_take_is_named(option, short):
    text = "g (float[1, 1, T] x) => (float[1, 32, U] y) { y = Conv<strides = [80]>(x, k) }"
    Path("speech").mkdir()
    for i in range(9):  # the last is held out
        soundfile.write(f"speech/clip{i}.wav", weight(800 if i == short else 8000, seed=i), 16000)
    command = "compress", save(text, k=weight(32, 1, 1000)), "-o", "out.onnx", option, "speech"
    assert f"clip{short}.wav" in refusal(*command)


def test_a_vocabulary_that_cannot_be_used_stops_nothing():
    write_recognizer("source", np.eye(4))
    Path("source/vocab.json").write_text('{"eng": {"<pad>": 0, "|": 1}}')
    soundfile.write("a.wav", weight(32), 16000)
    assert "no words are compared" in run("verify", "source", "source", "--inputs", "a.wav").stderr


def write_recognizer(folder, decoder):
    """Each frame of four samples says the token of its loudest one; the last is the blank."""
    Path(folder).mkdir()
    text = "g (float[1, 32] audio) => (float[1, 8, 4] frames) { r = Reshape(audio, shape)  frames = MatMul(r, w) }"
    save(
        text,
        f"{folder}/ctc_encoder.onnx",
        shape=np.int64([1, 8, 4]),
        w=np.float32(np.eye(4) * 2 + 0.01),
    )
    text = "g (float[1, 8, 4] frames) => (float[1, 8, 4] logits) { logits = MatMul(frames, w) }"
    save(text, f"{folder}/ctc_decoder.onnx", w=np.float32(decoder * 2 + 0.01))
    vocabulary = json.dumps({"▁one": 0, "▁two": 1, "▁three": 2}, indent=1)
    Path(folder, "vocab.json").write_text(vocabulary, "utf-8-sig", newline="\r\n")


def test_changed_words_of_a_two_model_folder():
    write_recognizer("source", np.eye(4))
    write_recognizer("other", np.eye(4)[[0, 2, 2, 3]])
    Path("speech").mkdir()
    for name in ("a.wav", "b.wav"):
        soundfile.write(f"speech/{name}", np.eye(4)[[0, 0, 3, 0, 1, 3, 2, 3]].ravel() / 2, 16000)
    words = snugfit.verify("source", "other", inputs="speech").transcripts
    assert (words.words, words.word_errors, words.word_error_rate) == (8, 2, 0.25)
    assert words.changes[0] == snugfit.WordChange("a.wav", "two", "three")
    assert (
        '"two" -> "three"'
        in run("verify", "source", "other", "--inputs", "speech", status=1).stdout
    )
    [variant] = report("sweep", "source", "-o", "out", "--scheme", "int8", "--calibrate", "speech")[
        "variants"
    ]
    assert variant["comparison"]["transcripts"]["word_errors"] == 0
    summary = json.loads(Path("out/quantization_summary.json").read_text())
    assert summary["int8"]["decoder"]["word_error_rate"] == 0
