"""Files and words as people save and type them give what clean ones give."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import snugfit
from support import fastconformer as fc
from support.cli import contents, refusal, report, run
from support.hard_values import weight
from support.onnx_graphs import save
from test_speech import write_recognizer

LINEAR = "g (float[1, 64] x) => (float[1, 32] y) { y = MatMul(x, w) }"


def save_as_windows_does(path):
    text = json.dumps(json.loads(path.read_bytes()), indent=1)
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))


def test_a_config_with_a_byte_order_mark_and_crlf():
    torch.manual_seed(0)
    folder = fc.Cohere(24, **fc.TINY).save(Path("in"))
    for age in ("clean", "saved"):
        run("convert", folder, "-o", f"{age}.onnx")
        snugfit.compress({"w": weight(4, 4)}, f"{age}.boopit", "ternary", config="in/config.json")
        save_as_windows_does(folder / "config.json")
    assert contents("clean.onnx") == contents("saved.onnx")
    assert contents("clean.boopit") == contents("saved.boopit")
    (folder / "config.json").write_text("{}", "utf-16")
    assert "config.json: the JSON is malformed" in refusal("convert", folder, "-o", "out.onnx")


def test_a_vocabulary_likewise_and_litter_among_the_data():
    write_recognizer("source", np.eye(4))
    write_recognizer("other", np.eye(4)[::-1].copy())
    Path("speech").mkdir()
    soundfile.write("speech/A.WAV", weight(32), 16000)
    clean = report("verify", "source", "other", "--inputs", "speech", status=1)["transcripts"]
    assert clean["word_errors"] > 0
    save_as_windows_does(Path("source/vocab.json"))
    for name in ("speech/.DS_Store", "speech/._A.WAV", "speech/Thumbs.db", "source/.DS_Store"):
        Path(name).write_bytes(b"\0\5\x16\7")
    assert (
        report("verify", "source", "other", "--inputs", "speech", status=1)["transcripts"] == clean
    )


@pytest.mark.parametrize(
    ("text", "size"),
    [("1 kb", 1000), ("1KB", 1000), (" 0.001 mb ", 1000), ("1 kiB", 1024), ("1e3", 1000)],
)
def test_sizes(text, size):
    save(LINEAR, w=weight(64, 32))
    message = refusal("compress", "in.onnx", "-o", "out.onnx", "--max-size", text, status=1)
    assert f"--max-size is {size} bytes" in message


@pytest.mark.parametrize("text", ["60M", "1,500 MB", "60 megs", "-1", "1.2.3MB", "MB"])
def test_sizes_that_could_mean_two_things_or_none(text):
    save(LINEAR, w=weight(64, 32))
    assert "not a size" in refusal("compress", "in.onnx", "-o", "out.onnx", f"--max-size={text}")


@pytest.mark.parametrize("suffix", ["onnx", "mnn", "mlpackage", "safetensors", "pt", "npz"])
def test_upper_case_extensions(suffix):
    shutil.copy(save(LINEAR, w=weight(64, 32)), "SOURCE.ONNX")
    Path("folder").mkdir()
    run("compress", "in.onnx", "-o", f"clean.{suffix}", "--scheme", "int8")
    run("compress", "SOURCE.ONNX", "-o", f"folder/OUT.{suffix.upper()}", "--scheme", "INT8")
    assert contents(f"folder/OUT.{suffix.upper()}") == contents(f"clean.{suffix}")
    assert report("inspect", "folder")["format"] == suffix


@pytest.mark.parametrize("dtype", ["float64", "int64", ">f4"])
@pytest.mark.parametrize("shape", [(1, 64), (64,)])
def test_arrays_of_another_type_or_without_their_batch_axis(dtype, shape):
    x, w = np.arange(64), weight(64, 32)
    with Path("X.NPZ").open("wb") as file:
        np.savez(file, x=x.astype(dtype).reshape(shape))
    run("run", save(LINEAR, w=w), "--inputs", "X.NPZ", "-o", "y.npz")
    np.testing.assert_allclose(np.load("y.npz")["y"], x[None] @ w, rtol=1e-4, atol=1e-4)
