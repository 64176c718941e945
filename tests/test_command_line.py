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
    "command", ["", "inspect", "compress", "convert", "sweep", "run", "verify"]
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
        (["inspect", "nothing.pt"], "nothing.pt: cannot open"),
    ],
)
def test_bad_usage(arguments, cause):
    assert cause in refusal(*arguments)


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
    assert "\x1b" not in run("inspect", IN).stdout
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


def test_a_large_palette_needs_little_memory():
    save_file({"w": np.tile(weight(256, 4096), (16, 1))}, IN)

    def cap_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (150 << 20, 150 << 20))

    run("compress", IN, "-o", OUT, "--scheme", "lut8", "--threads", 2, preexec_fn=cap_memory)
    assert size_of(OUT) < 4096 * 4096 * 1.01
