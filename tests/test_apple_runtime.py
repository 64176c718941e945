"""`--runtime apple`. On a Mac, Core ML itself is compared with our emulation of it.

Elsewhere the oracle stands in for Core ML, which tests our side of the exchange and nothing more.
"""

import os
import sys

import numpy as np
import pytest
import torch

import snugfit
from support.cli import DIGITS, ROOT, refusal, report, run
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import save
from test_states import Buffers, save_steps

ENCODER = DIGITS / "digits_encoder.mlpackage"
APPLE = "--runtime", "apple"


@pytest.fixture(
    params=[
        pytest.param("core-ml", marks=pytest.mark.macos),
        pytest.param("mock", marks=pytest.mark.linux),
    ]
)
def mac(request, monkeypatch):
    monkeypatch.setenv("SNUGFIT_PYTHON", sys.executable)
    if request.param == "mock":
        monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests/support/mock_mac"), prepend=os.pathsep)


def assert_agrees_with_the_emulation(package, *options):
    run("run", package, "-o", "emulated.npz", *options)
    assert report("run", package, "-o", "apple.npz", *APPLE, *options)["runtime"].startswith(
        "Core ML on macOS"
    )
    emulated, apple = np.load("emulated.npz"), np.load("apple.npz")
    assert list(apple) == list(emulated)
    for name, expected in emulated.items():
        if expected.dtype.kind == "f":
            assert relative_error(apple[name], expected) < 0.01, name
        else:
            np.testing.assert_array_equal(apple[name], expected, name)


@pytest.mark.parametrize("scheme", ["int4", "lut6"])
def test_a_compressed_package_runs_as_in_the_emulation(mac, scheme):
    run("compress", ENCODER, "-o", "small.mlpackage", "--scheme", scheme)
    assert_agrees_with_the_emulation("small.mlpackage")


def test_states_of_every_type_are_carried(mac):
    snugfit.convert(Buffers(), "m.mlpackage", example_inputs=torch.ones(1, 4))
    save_steps([{"x": weight(1, 4, seed=step) * 20} for step in range(4)])
    assert_agrees_with_the_emulation("m.mlpackage", "--inputs", "steps")


def test_each_size_goes_to_its_function_and_is_verified_and_profiled(mac):
    source = save("g (float[n, 64] x) => (float[n, 32] y) { y = MatMul(x, w) }", w=weight(64, 32))
    run("convert", source, "-o", "m.mlpackage", "--shape", "n=2|4", "--static-functions")
    save_steps([{"x": weight(rows, 64, seed=rows) * 20} for rows in (4, 2)])
    verdict = report("verify", source, "m.mlpackage", "--inputs", "steps", *APPLE)
    assert verdict["passed"]
    assert verdict["runtime"].startswith("Core ML")
    [profile] = report("profile", "m.mlpackage", "--inputs", "steps", *APPLE)["profiles"]
    assert profile["run_seconds"] > 0


@pytest.mark.linux
@pytest.mark.parametrize("command", [["run"], ["verify", ENCODER], ["profile"]])
def test_off_a_mac_it_is_an_error(command):
    assert "Core ML exists only on a Mac" in refusal(*command, ENCODER, *APPLE)


def test_it_is_only_for_packages():
    source = save("g (float[1, 64] x) => (float[1, 32] y) { y = MatMul(x, w) }", w=weight(64, 32))
    assert "runs an .mlpackage" in refusal("run", source, *APPLE)
    assert "the only choice is apple" in refusal("run", ENCODER, "--runtime", "metal")
