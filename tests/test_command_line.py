"""Usage, rules, and the safety of what is on disk."""

import json
import os
import pty
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from support.cli import DIGITS, ROOT, by_name, contents, refusal, report, run, size_of
from support.hard_values import weight

IN, OUT = "in.safetensors", "out.safetensors"


@pytest.fixture(autouse=True)
def small_checkpoint(in_scratch_folder):
    save_file({name: weight(32, 64) for name in ("embed", "layer.0", "layer.1")}, IN)


def encodings(*options):
    result = report("compress", IN, "-o", OUT, *options)
    return [tensor["encoding"] for tensor in result["tensors"]]


@pytest.mark.parametrize(
    "command", ["", "inspect", "compress", "convert", "sweep", "run", "verify", "profile"]
)
def test_help_has_examples(command):
    assert f"Examples:\n  snugfit {command}" in run(*command.split(), "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "required"),
        (["shrink"], "shrink"),
        (["compress", IN], "--output"),
        (["compress", IN, "-o", OUT, "--fast"], "--fast"),
        (["compress", IN, "-o", OUT, "--scheme", "int9"], "int2 to int8"),
        (["compress", IN, "-o", OUT, "--set", "embed"], "GLOB=SCHEME"),
        (["compress", IN, "-o", OUT, "--set", "head*=int4"], "head*=int4 matches no weight"),
        (["compress", IN, "-o", OUT, "--max-size", "1,5MB"], "not a size"),
        (["compress", IN, "-o", "out.xyz"], "names no format"),
        (["compress", IN, "-o", OUT, "--format", "pt"], "--format is pt"),
        (["compress", IN, "-o", "missing/" + OUT], "does not exist"),
        (["compress", IN, OUT], "an output is named with -o"),
        (["compress", IN, "-o", OUT, "--inputs", ""], "--inputs was given an empty value"),
        (["compress", IN, "-o", OUT, "--max-error", "5%"], "a plain number"),
        (["sweep", IN, "-o", OUT], "a sweep writes a folder"),
        (["inspect", "openai/whisper-tiny"], "downloads nothing"),
        (["inspect", DIGITS.parent], f"but {DIGITS} does"),
        (["inspect", "nothing.pt"], "nothing.pt: cannot open"),
    ],
)
def test_bad_usage(arguments, cause):
    assert cause in refusal(*arguments)


@pytest.mark.parametrize(
    ("arguments", "meant"),
    [
        (["compres", IN], "compress"),
        (["quantize", IN], "compress"),
        (["inspect", "in.safetensor"], IN),
        (["compress", IN, "-o", OUT, "--bits", "4"], "--scheme"),
        (["compress", IN, "-o", OUT, "--shceme", "int4"], "--scheme"),
        (["compress", IN, "-o", OUT, "--max_size=1MB"], "--max-size"),
        (["compress", IN, "-o", OUT, "--scheme", "itn4"], "int4"),
        (["compress", IN, "-o", OUT, "--scheme", "int4_b48"], "int4-b48"),
        (["compress", IN, "-o", OUT, "--scheme", "int8-asymm"], "int8-asym"),
        (["compress", IN, "-o", "out/", "--format", "safetensor"], "safetensors"),
        (["compress", IN, "-o", "out.onxx"], ".onnx"),
        (["compress", IN, "-o", OUT, "--set", "layer=int4"], "layer*"),
        (["compress", IN, "-o", OUT, "--set", "layers.*=int4"], "layer.*"),
        (["compress", IN, "-o", OUT, "--drop", "embde"], "embed"),
        (["compress", DIGITS, "-o", "out", "--target", "17"], "ios17"),
    ],
)
def test_a_slip_gets_a_suggestion(arguments, meant):
    assert f'did you mean "{meant}"?' in refusal(*arguments)


def test_another_number_is_no_slip():
    assert "did you mean" not in refusal("compress", IN, "-o", OUT, "--scheme", "int16")
    assert "did you mean" not in refusal("compress", DIGITS, "-o", "out", "--target", "ios14")


ENCODER = DIGITS / "digits_encoder.mlpackage"


@pytest.mark.parametrize(
    ("command", "option"),
    [
        (["compress", ENCODER, "-o", "o.mlpackage"], ["--carry", "a=b"]),
        (["convert", ENCODER, "-o", "o.onnx"], ["--carry", "a=b"]),
        (["sweep", DIGITS, "-o", "out"], ["--carry", "a=b"]),
        (["verify", IN, IN], ["--carry", "a=b"]),
        (["verify", ENCODER, ENCODER, "--exhaustive"], ["--carry", "a=b"]),
        (["verify", IN, IN], ["--shape", "x=1"]),
        (["verify", IN, IN], ["--key", "model"]),
        (["inspect", IN], ["--key", "model"]),
        (["run", ENCODER], ["--mlp", "relu"]),
        (["run", ENCODER], ["--in-place"]),
        (["compress", IN, "-o", OUT], ["--mlp", "relu"]),
        (["compress", IN, "-o", OUT], ["--no-simplify"]),
        (["compress", ENCODER, "-o", "o.mlpackage"], ["--no-simplify"]),
        (["convert", IN, "-o", OUT], ["--scheme", "int4"]),
    ],
)
def test_an_option_that_would_do_nothing(command, option):
    assert option[0] in refusal(*command, *option)


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("notes.txt", b"some words\n", "is text"),
        ("cat.jpg", b"\xff\xd8\xff\xe0" + bytes(40), "is a JPEG image"),
        ("saved.npz", b"<!DOCTYPE html><html>", "is a web page"),
    ],
)
def test_a_file_of_another_kind_is_called_what_it_is(name, content, kind):
    Path(name).write_bytes(content)
    assert f"{name}: {kind}, not a model" in refusal("inspect", name)
    assert f"{name}: {kind}, not an .npz" in refusal("run", ENCODER, "--inputs", name)


def test_an_architecture_that_we_do_not_build():
    Path("wav2vec2").mkdir()
    shutil.copy(IN, "wav2vec2/model.safetensors")
    Path("wav2vec2/config.json").write_text('{"model_type": "wav2vec2"}')
    np.savez("x.npz", x=weight(2, 64))
    for command in (
        ["convert", "wav2vec2", "-o", "o.mlpackage"],
        ["sweep", "wav2vec2", "-o", "out", "--format", "onnx"],
        ["compress", "wav2vec2", "-o", OUT, "--calibrate", "x.npz"],
        ["run", "wav2vec2"],
        ["verify", "wav2vec2", ENCODER],
    ):
        message = refusal(*command)
        assert all(word in message for word in ('"wav2vec2" model', "Parakeet", "ONNX"))
        assert "--mlp" not in message


@pytest.mark.parametrize(
    ("alias", "encoding"),
    [
        ("fp16", "float16"),
        ("BF16", "bfloat16"),
        ("fp32", "float32"),
        ("int8_linear", "int8-asym"),
        ("int4_linear", "int4-b32"),
        ("6bit_palettize", "lut6"),
        ("4bit_palettize", "lut4"),
    ],
)
def test_other_names_of_schemes(alias, encoding):
    assert encodings("--scheme", alias) == [encoding] * 3
    assert encodings("--set", f"embed={alias}")[0] == encoding
    variant = report("sweep", IN, "-o", "out", "--scheme", alias)["variants"][0]
    assert (variant["name"], variant["scheme"]) == (alias.lower(), encoding)


def test_json_is_one_object_even_on_failure():
    assert "error" in json.loads(run("inspect", "nothing.pt", "--json", status=2).stdout)
    assert run("compress", IN, "-o", OUT, "--quiet").stdout == ""


def test_the_last_matching_rule_wins():
    assert encodings("--set", "layer.*=int4", "--set", "*.1=lut2") == ["int8", "int4-b32", "lut2"]


def test_a_recipe_of_version_1_as_saved_anywhere():
    text = (ROOT / "tests/data/version1.toml").read_text()
    for content in (text.encode(), text.replace("\n", "\r\n").encode("utf-8-sig")):
        Path("recipe.toml").write_bytes(content)
        assert encodings("--recipe", "recipe.toml") == ["float32", "int4-b32", "lut6"]
    assert encodings("--recipe", "recipe.toml", "--set", "embed=int8")[0] == "int8"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('schema = "int4"', 'unknown key "schema"'),
        ("scheme = int4", "line 1"),
        ("version = 2", "version 1"),
        ("", "no scheme and no rule"),
        ('[[rule]]\nmatch = "x"\nscheme = "int4"', "matches no weight"),
    ],
)
def test_bad_recipes(text, cause):
    Path("recipe.toml").write_text(text)
    message = refusal("compress", IN, "-o", OUT, "--recipe", "recipe.toml")
    assert "recipe.toml" in message
    assert cause in message


def test_max_size_is_exact_and_checked_before_writing():
    size = report("compress", IN, "-o", OUT, "--dry-run")["bytes_after"]
    message = refusal("compress", IN, "-o", OUT, "--max-size", size - 1, status=1)
    assert f"needs {size} bytes" in message
    assert "embed" in message
    run("compress", IN, "-o", OUT, "--max-size", size)
    assert size_of(OUT) == size


def test_the_summary():
    text = run("compress", IN, "-o", OUT).stdout
    assert all(word in text for word in ("bits per weight", "worst", "not compared"))


def test_names_cannot_drive_the_terminal():
    save_file({"\x1b[2Jw": weight(2, 2)}, IN)
    assert "\x1b" not in run("inspect", IN, "--tensors").stdout
    assert "\x1b[2Jw" in by_name(report("inspect", IN))


def test_progress_is_drawn_on_a_terminal_only():
    reader, writer = pty.openpty()
    subprocess.run(["snugfit", "compress", IN, "-o", OUT], stderr=writer, check=True)
    assert b"%" in os.read(reader, 4096)
    assert run("compress", IN, "-o", OUT).stderr == ""


def test_an_input_is_replaced_only_in_place():
    Path("link.safetensors").symlink_to(IN)
    for output in (IN, f"./{IN}", "link.safetensors"):
        assert "--in-place" in refusal("compress", IN, "-o", output)
    run("compress", IN, "-o", OUT)
    run("compress", IN, "-o", IN, "--in-place")
    assert contents(IN) == contents(OUT)


def test_a_package_in_place_and_never_into_itself():
    package = shutil.copytree(DIGITS / "digits_encoder.mlpackage", "m.mlpackage")
    assert "within" in refusal("compress", package, "-o", f"{package}/n.mlpackage", "--in-place")
    run("compress", package, "-o", "n.mlpackage")
    run("compress", package, "-o", package, "--in-place")
    assert contents(package) == contents("n.mlpackage")


def test_ctrl_c_leaves_no_trace():
    run("compress", IN, "-o", OUT)
    save_file({"w": np.tile(weight(64, 512), (256, 1))}, "big.safetensors")
    before = contents(Path())
    slow = ["snugfit", "compress", "big.safetensors", "-o", OUT, "--scheme=lut8-g1", "--threads=1"]
    with subprocess.Popen(slow, stderr=subprocess.DEVNULL) as process:
        while not list(Path().glob(".snugfit-*")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 128 + signal.SIGINT
    assert contents(Path()) == before


@pytest.mark.linux
def test_a_large_palette_needs_little_memory():
    save_file({"w": np.tile(weight(256, 4096), (16, 1))}, IN)

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20))

    run("compress", IN, "-o", OUT, "--scheme", "lut8", "--threads", 2, preexec_fn=cap_memory)
    assert size_of(OUT) < 4096 * 4096 * 1.01


def test_inspect_lists_tensors_only_on_request():
    package = DIGITS / "digits_encoder.mlpackage"
    name = max(report("inspect", package)["tensors"], key=lambda tensor: tensor["bytes"])["name"]
    summary, whole = (run("inspect", package, *flags).stdout for flags in ([], ["--tensors"]))
    assert summary.index("encoding") < summary.index("inputs")
    assert name not in summary
    assert name in whole.removeprefix(summary)


def test_help_is_grouped_by_purpose():
    text = run("compress", "--help").stdout
    words = (
        "How weights are stored:",
        "--scheme",
        "The output:",
        "--format",
        "Running and checking:",
    )
    assert list(map(text.index, words)) == sorted(map(text.index, words))
