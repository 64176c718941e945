"""Nothing that the user did not name as the output is replaced, and a command can be repeated."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file
from torch import nn

from support.cli import contents, refusal, run
from support.hard_values import weight
from support.onnx_graphs import save

GRAPH = "g (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
MODEL = "model/m.onnx"
INTO_FOLDER = ["compress", "model", "-o", "app/"]
SWEEP = ["sweep", "model", "-o", "app"]
SEARCH = ["compress", MODEL, "-o", "app/s.onnx", "--budget"]


@pytest.fixture(autouse=True)
def model_folder(in_scratch_folder):
    for folder in ("model", "app", "samples"):
        Path(folder).mkdir()
    save(GRAPH, MODEL, w=weight(64, 64))
    Path("model/README.md").write_text("a model card")
    Path("model/labels.json").write_text('["cat"]')
    for i in range(3):
        np.savez(f"samples/{i}.npz", x=weight(1, 64, seed=i))


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


UNNAMED = [
    (INTO_FOLDER, "app/labels.json"),
    (INTO_FOLDER, "app/m.onnx"),
    ([*INTO_FOLDER, "--in-place"], "app/labels.json"),
    (SWEEP, "app/quantization_summary.json"),
    (SWEEP, "app/int8_linear/labels.json"),
    ([*SEARCH, "6kB"], "app/s.onnx.recipe.toml"),
]


@pytest.mark.parametrize(("command", "path"), UNNAMED)
def test_someone_elses_file_is_not_replaced(command, path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text('["dog"]')  # as long as the source's labels
    assert f"{path}: would be replaced" in refusal(*command)
    Path(path).unlink()
    Path(path).symlink_to("nowhere")
    assert f"{path}: would be replaced" in refusal(*command)


@pytest.mark.parametrize(("command", "path"), UNNAMED)
def test_our_own_file_is_not_replaced_once_it_was_edited(command, path):
    run(*command)
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + b"!")
    assert f"{path}: would be replaced" in refusal(*command)


def test_a_folder_keeps_its_own_readme():
    Path("app/README.md").write_text("my notes")
    assert "README.md is not copied" in run(*INTO_FOLDER).stderr
    assert Path("app/README.md").read_text() == "my notes"
    assert sorted(contents("app")) == ["README.md", "labels.json", "m.onnx"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (INTO_FOLDER, [*INTO_FOLDER, "--scheme", "int4"]),
        ([*INTO_FOLDER, "--format", "mlpackage"],) * 2,
        (SWEEP, SWEEP),
        ([*SEARCH, "6kB"], [*SEARCH, "4kB"]),
    ],
)
def test_a_command_runs_again_after_its_source_changed(first, second):
    run(*first)
    save(GRAPH, MODEL, w=weight(64, 64, seed=1))
    Path("model/README.md").write_text("a newer card")
    Path("model/labels.json").write_text('["cat", "dog"]')
    run(*second)
    repeated = contents("app")
    shutil.rmtree("app")
    Path("app").mkdir()
    run(*second)
    assert repeated == contents("app")
    assert not any(Path("app").rglob(".*"))


def test_a_checked_out_copy_of_our_output_is_written_again():
    run(*SWEEP, "--format", "mlpackage")
    for path in Path("app").rglob("*"):
        os.utime(path, (0, 0))
    run(*SWEEP, "--format", "mlpackage")
    assert "int8_linear" in json.loads(Path("app/quantization_summary.json").read_text())


def test_in_place_replaces_the_models_of_a_folder():
    shutil.copy(MODEL, "app")
    run(*INTO_FOLDER, "--in-place")
    assert len(contents("app")["m.onnx"]) < len(contents("model")["m.onnx"]) / 2


def test_a_sample_is_not_replaced():
    assert "also an input" in refusal("run", MODEL, "--inputs", "samples", "-o", "samples/1.npz")
    torch.save(nn.Linear(64, 64).state_dict(), "1.pt")
    for option in ("--inputs", "--calibrate"):
        for output in (["samples/1.npz"], ["samples", "--format", "npz", "--in-place"]):
            message = refusal("compress", "1.pt", "--mlp", "relu", option, "samples", "-o", *output)
            assert "one of the samples" in message


def test_a_result_among_its_samples_is_no_sample():
    command = ["run", MODEL, "--inputs", "samples", "-o", "samples/results.npz"]
    run(*command)
    first = contents("samples")
    run(*command)
    assert contents("samples") == first


@pytest.mark.parametrize(
    ("wrap", "options", "lost"),
    [
        (lambda net: {"model": net.state_dict(), "epoch": 7, "labels": ["a"]}, [], "epoch, labels"),
        (lambda net: {"model": net.state_dict(), "ema": {}}, ["--key", "model"], "ema"),
        (lambda net: {**net.state_dict(), "step": 3}, [], "step"),
        (lambda net: {**net.state_dict(), "config": {"width": 64}}, [], "config"),
        (lambda net: net, [], "Linear"),
    ],
)
def test_the_rest_of_a_checkpoint_is_not_replaced(wrap, options, lost):
    Path("run").mkdir()
    torch.save(wrap(nn.Linear(64, 64)), "run/c.pt")
    for path in ("run/c.pt", "run"):
        message = refusal("compress", path, "-o", path, "--in-place", *options)
        assert "holds more than these weights" in message
        assert lost in message
    warning = run("compress", "run/c.pt", "-o", "small.pt", *options).stderr
    assert lost in warning or lost == "Linear"


@pytest.mark.parametrize("suffix", ["onnx", "mnn", "safetensors", "mlpackage"])
@pytest.mark.parametrize("file_mode", [0o600, 0o664, 0o440])
def test_a_replaced_output_keeps_its_permissions(suffix, file_mode):
    output = Path(f"out.{suffix}")
    run("convert", MODEL, "-o", output)
    paths = [output, *output.rglob("*")]
    for path in paths:
        path.chmod(0o750 if path.is_dir() else file_mode)
    before = list(map(mode, paths))
    run("compress", MODEL, "-o", output)
    assert list(map(mode, paths)) == before


def test_a_private_side_file_stays_private():
    Path("model/labels.json").chmod(0o600)
    run(*INTO_FOLDER)
    assert mode("app/labels.json") == 0o600


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_a_link_is_replaced_and_its_target_is_not(link):
    Path("blob").write_text("shared with other snapshots")
    Path("blob").chmod(0o640)
    link(Path("out.onnx"), "blob")
    run("compress", MODEL, "-o", "out.onnx")
    assert Path("blob").read_text() == "shared with other snapshots"
    assert (Path("out.onnx").is_symlink(), mode("out.onnx")) == (False, 0o640)


def test_metadata_reaches_each_format_that_has_a_place_for_it():
    metadata = {"names": "cat, dog", "config": "not JSON"}
    model = onnx.load(MODEL)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, MODEL)
    run("compress", MODEL, "-o", "small.onnx")
    run("convert", "small.onnx", "-o", "o.safetensors")
    assert safe_open("o.safetensors", "np").metadata() == metadata | {"format": "pt"}
    run("convert", MODEL, "-o", "o.mlpackage")
    run("convert", "o.mlpackage", "-o", "p.safetensors")
    assert safe_open("p.safetensors", "np").metadata().items() >= metadata.items()
    run("compress", "o.safetensors", "-o", "o.boopit", "--scheme", "ternary")
    content = Path("o.boopit").read_bytes()
    assert json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["extra"] == metadata
    for output in ("o.pt", "o.npz"):
        assert "left out: config, names" in run("convert", "o.safetensors", "-o", output).stderr

    save_file({"l.weight": weight(4, 4)}, "layer.safetensors", metadata | {"format": "pt"})
    run("convert", "layer.safetensors", "--mlp", "relu", "-o", "o.onnx")
    assert {entry.key: entry.value for entry in onnx.load("o.onnx").metadata_props} == metadata
