"""A model that stays loaded, data in memory, and names on the hub."""

import shutil
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import soxr
import torch

import snugfit
from support import toy_recognizers as toy
from support.cli import refusal
from support.hard_values import weight
from support.onnx_graphs import save

LINEAR = "g (float[N, 64] x) => (float[N, 32] y) { y = MatMul(x, w) }"


def test_a_loaded_model_runs_without_its_file_and_carries_states():
    text = "g (float[1, 4] x, float[1, 4] in_sum) => (float[1, 4] out_sum) { out_sum = Add(x, in_sum) }"
    model = snugfit.Model(save(text), carry={"out_": "in_"})
    ones = {"x": np.ones((1, 4), np.float32)}
    model.run(ones)["out_sum"][:] = 100
    Path("in.onnx").unlink()
    with ThreadPoolExecutor(4) as pool:
        sums = sorted(pool.map(lambda _: model.run(ones)["out_sum"][0, 0], range(20)))
    assert sums == list(range(2, 22))
    model.reset()
    assert model.run({"x": torch.ones(1, 4)})["out_sum"].tolist() == [[1] * 4]
    with pytest.raises(snugfit.Error, match="neither a recognizer"):
        model.transcribe(np.zeros(100))


def test_a_loaded_recognizer_transcribes_files_and_arrays():
    [text] = toy.write_speech("speech", 1)
    model = snugfit.Model(toy.write_ctc("app"))
    assert model.transcribe(Path("speech/0.wav")).text == text
    sound = toy.sound_of([5, 6, 7, 8])
    for given in (sound, torch.tensor(sound)[None], np.int16(sound * 32767), sound.tolist()):
        assert model.transcribe(given).tokens == [5, 6, 7, 8]
    assert model.transcribe(soxr.resample(sound, 16000, 48000), 48000).tokens == [5, 6, 7, 8]
    for bad, cause in [(np.zeros((2, 99)), "one channel"), (np.zeros(0), "no sound")]:
        with pytest.raises(snugfit.Error, match=cause):
            model.transcribe(bad)

    assert model.parts == ["encoder", "head"]
    assert model.run({"x": np.zeros((1, 64, toy.FRAME))}, "head")["y"].shape[2] == toy.BLANK + 1
    with pytest.raises(snugfit.Error, match="one of encoder, head"):
        model.run({})


def test_data_in_memory_gives_what_the_same_files_give():
    source = save(LINEAR, w=weight(64, 32))
    rows = [weight(20, 64, seed=i) for i in range(8)]
    Path("files").mkdir()
    for i, x in enumerate(rows):
        np.savez(f"files/{i}.npz", x=x)
    snugfit.compress(source, "files.onnx", "int4", calibrate="files")
    for data in (
        rows,
        ({"x": torch.tensor(x), "name": "a row"} for x in rows),
        sorted(Path("files").iterdir()),
    ):
        result = snugfit.compress(source, "memory.onnx", "int4", calibrate=data)
        assert Path("memory.onnx").read_bytes() == Path("files.onnx").read_bytes()
        assert result.comparison.inputs == "the held-out part of calibrate"
    stacked = np.concatenate(rows)
    for data in (stacked, {"x": stacked}, torch.tensor(stacked).bfloat16()):
        assert snugfit.verify(source, "files.onnx", inputs=data).outputs[0].decisions == 160
    assert snugfit.run(source, iter(rows)).samples == 8

    with pytest.raises(snugfit.Error, match=r"^inputs holds no samples"):
        snugfit.verify(source, source, inputs=[])
    with pytest.raises(snugfit.Error, match=r"1\.npz: input \"x\": has the shape"):
        snugfit.verify(source, source, inputs=[rows[0], rows[0].T])
    with pytest.raises(TypeError, match="tuple"):
        snugfit.verify(source, source, inputs=[(rows[0], 7)])


@pytest.mark.parametrize("rate", [None, 32000])
def test_speech_in_memory_brings_its_transcripts(rate):
    def clip(tokens):
        sound = toy.sound_of(tokens)
        own = {"audio": soxr.resample(sound, 16000, rate), "sampling_rate": rate} if rate else {}
        return {"audio": sound, "text": toy.text_of([*tokens[:-1], 0])} | own

    clips = [clip([1, 2, 3, 4]), clip([5, 6, 7, 8])]
    result = snugfit.verify(toy.write_ctc("app"), "app", inputs=clips)
    assert result.transcripts.rates.reference == 0.25
    assert snugfit.run("app", clips).transcripts[1].tokens == [5, 6, 7, 8]


def test_only_one_form_of_a_repositorys_weights_is_downloaded(monkeypatch):
    from huggingface_hub.utils import filter_repo_objects  # noqa: PLC0415

    Path("repository/onnx").mkdir(parents=True)
    for name in ("model.safetensors", "pytorch_model.bin"):
        snugfit.save(
            {"w": weight(8, 8)}, f"repository/{name}", format="pt" if "bin" in name else None
        )
    save(LINEAR, "repository/onnx/model.onnx", w=weight(64, 32))
    Path("repository/config.json").write_text("{}")
    files = [str(p.relative_to("repository")) for p in Path("repository").rglob("*.*")]

    def snapshot_download(repository, revision, **patterns):
        if (repository, revision) != ("me/model", "v1"):
            raise OSError("404")
        Path("cache/onnx").mkdir(parents=True, exist_ok=True)
        for name in filter_repo_objects(files, **patterns):
            shutil.copy(f"repository/{name}", f"cache/{name}")
        return "cache"

    hub = types.SimpleNamespace(snapshot_download=snapshot_download)
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    assert snugfit.inspect("hf://me/model@v1").format == "safetensors"
    assert sorted(p.name for p in Path("cache").rglob("*.*")) == [
        "config.json",
        "model.safetensors",
    ]
    assert snugfit.inspect(Path("hf://me/model@v1/onnx/model.onnx")).format == "onnx"
    for name, cause in [("me/other", "404"), ("me", "OWNER/NAME"), ("me/model@v1/x", "has no x")]:
        with pytest.raises(snugfit.Error, match=f"hf://{name}: .*{cause}"):
            snugfit.inspect(f"hf://{name}")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(snugfit.Error, match="pip install huggingface_hub"):
        snugfit.inspect("hf://me/model")


def test_the_plain_program_says_how_to_download():
    assert "hf download me/model --local-dir" in refusal("inspect", "hf://me/model")


@pytest.mark.full
def test_the_wheels_command_downloads_from_the_hub():
    # A build tree keeps the program on the PATH, and not in the package.
    Path("launch.py").write_text(
        "import os, subprocess, snugfit_launcher\n"
        "os.execv = lambda program, words: subprocess.run(words, check=True)\n"
        "snugfit_launcher.main()"
    )
    command = [sys.executable, "launch.py", "inspect", "hf://openai/whisper-tiny", "--tensors"]
    assert "model.decoder.embed_tokens.weight" in subprocess.check_output(command, text=True)
