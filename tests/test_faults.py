"""Whatever befalls a writer, the old output is whole or the new one is."""

import os
import random
import resource
import shlex
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import snugfit
from support.cli import contents, refusal, run
from support.hard_values import weight
from support.onnx_graphs import save

FORMATS = ["safetensors", "pt", "npz", "boopit", "onnx", "mnn", "mlpackage"]
WRITERS = [*FORMATS, "sweep", "run", "report"]


@pytest.fixture(autouse=True)
def two_models(in_scratch_folder):
    graph = "g (float[1, 256] x) => (float[1, 256] y) { h = MatMul(x, a)  y = MatMul(h, b) }"
    for seed, age in enumerate(["old", "new"]):
        Path(age).mkdir()
        save(graph, f"{age}/m.onnx", a=weight(256, 512, seed=seed), b=weight(512, 256, seed=seed))
    np.savez("x.npz", x=weight(64, 256))
    Path("out").mkdir()


def command(writer, age, folder="out"):
    source = f"{age}/m.onnx"
    if writer == "sweep":
        return ["sweep", source, "-o", f"{folder}/variants", "--format", "mlpackage"]
    if writer == "run":
        return ["run", source, "--inputs", "x.npz", "-o", f"{folder}/y.npz"]
    if writer == "report":
        return ["compress", source, "-o", f"{folder}/m.onnx", "--report", f"{folder}/m.html"]
    scheme = "ternary" if writer == "boopit" else "int8"
    return ["compress", source, "-o", f"{folder}/m.{writer}", "--scheme", scheme]


def start(writer, age):
    return subprocess.Popen(
        ["snugfit", *command(writer, age), "--quiet"], stderr=subprocess.DEVNULL
    )


def outputs():
    """Each file or package, without what a killed run left hidden."""
    paths = [
        p
        for p in Path("out").rglob("*")
        if "/.snugfit-" not in str(p) and ".mlpackage/" not in str(p)
    ]
    return {p: contents(p) for p in paths if p.is_file() or p.suffix == ".mlpackage"}


def new_and_old(writer):
    """The old outputs are left in place."""
    versions = []
    for age in ("new", "old"):
        run(*command(writer, age))
        versions.append(outputs())
    assert versions[0] != versions[1]
    return versions


def assert_whole(new, old):
    found = outputs()
    assert found.keys() == old.keys()
    assert all(found[path] in (new[path], old[path]) for path in found)


def wait_until_it_writes(process):
    while process.poll() is None and not any(Path("out").rglob(".snugfit-*")):
        time.sleep(0.0002)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_kill_at_random_moments(writer):
    new, old = new_and_old(writer)
    with start(writer, "old") as process:
        wait_until_it_writes(process)
        began = time.perf_counter()
    duration, generator, killed = time.perf_counter() - began, random.Random(0), 0
    shutil.copytree("out", "kept")
    for attempt in range(200):
        with start(writer, "new") as process:
            wait_until_it_writes(process)
            time.sleep(generator.uniform(0, duration) if attempt < 20 else 0)
            process.kill()
        assert_whole(new, old)
        killed += process.returncode == -signal.SIGKILL
        if killed == 8:
            break
        shutil.rmtree("out")
        shutil.copytree("kept", "out")
    assert killed == 8
    run(*command(writer, "new"))
    assert outputs() == new
    assert not any(Path("out").rglob(".*"))


@pytest.mark.parametrize("writer", WRITERS)
def test_two_runs_onto_one_output(writer):
    new, old = new_and_old(writer)
    for _ in range(4):
        assert [p.wait() for p in [start(writer, age) for age in ("old", "new")]] == [0, 0]
        assert_whole(new, old)
    assert not any(Path("out").rglob(".*"))


@pytest.mark.parametrize("writer", WRITERS)
def test_a_write_that_fails_midway(writer):
    run(*command(writer, "old"))

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    assert "cannot write" in refusal(*command(writer, "new"), preexec_fn=limit_file_size)


@pytest.mark.full
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (
            "head -c 20000 /dev/zero >disk/spare; cat /dev/zero >disk/filler || rm disk/spare",
            "No space left",
        ),
        ("mount -o remount,ro disk", "Read-only"),
    ],
)
def test_a_full_or_read_only_disk(writer, fault, cause):
    """On a small file system that only this test sees."""
    Path("disk").mkdir()
    old, new = (shlex.join(["snugfit", *command(writer, age, "disk")]) for age in ("old", "new"))
    script = f"""mount -t tmpfs -o size=4m none disk; {old}; {fault}; cp -a disk before
        {new} 2>message || echo $? >status; cp -a disk after"""
    unshare = ["unshare", "--map-root-user", "--mount"]
    subprocess.run([*unshare, "sh", "-ec", script], check=True, env=os.environ | {"LC_ALL": "C"})
    assert Path("status").read_text() == "2\n"
    assert cause in Path("message").read_text()
    assert "disk/" in Path("message").read_text()
    assert contents("after") == contents("before")


@pytest.mark.parametrize("suffix", [s for s in FORMATS if s != "mnn"])  # which is never a source
def test_in_place(suffix):
    model, scheme = f"m.{suffix}", "ternary" if suffix == "boopit" else "int8"
    snugfit.compress("old/m.onnx", model, "float16") if suffix == "boopit" else snugfit.convert(
        "old/m.onnx", model
    )
    assert "--in-place" in refusal("compress", model, "-o", model, "--scheme", scheme)
    run("compress", model, "-o", f"out/{model}", "--scheme", scheme)
    run("compress", model, "-o", model, "--scheme", scheme, "--in-place")
    assert contents(model) == contents(f"out/{model}")


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("name", ["cat.jpg", "Manifest.json"])
def test_a_folder_that_is_no_model_is_never_replaced(suffix, name):
    Path(f"out/m.{suffix}").mkdir()
    Path(f"out/m.{suffix}/{name}").write_text("{}")
    assert "not a model" in refusal(*command(suffix, "new"))
