"""What users install, tried outside the checkout with none of our environments active."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.cli import DIGITS, ROOT

pytestmark = pytest.mark.full

# The tests' own Python brings a newer libstdc++ than users' systems have, so it must not be used.
PATH = [
    p for p in os.environ["PATH"].split(os.pathsep) if not p.startswith((sys.prefix, str(ROOT)))
]
CLEAN = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"PATH": os.pathsep.join(PATH)}
PYTHON = shutil.which("python3", path=CLEAN["PATH"])


def call(*command, **environment):
    words = list(map(str, command))
    done = subprocess.run(
        words, env=CLEAN | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(requirement):
    call(PYTHON, "-m", "venv", "venv")
    call("venv/bin/pip", "install", requirement)
    assert "int4_linear" in call("venv/bin/snugfit", "sweep", DIGITS, "-o", "out")
    unit = ROOT / "examples/datapath/int8/SIB.pt"
    verdict = call("venv/bin/snugfit", "verify", unit, unit, "--mlp", "relu", "--exhaustive")
    assert "PASSED" in verdict
    loaded = call("venv/bin/python", "-c", "import snugfit; print(open('/proc/self/maps').read())")
    assert "/snugfit/env-" not in loaded


def test_the_wheel():
    call(ROOT / "dev", "wheel", PYTHON=PYTHON)
    [wheel] = (ROOT / "dist").glob("*.whl")
    install(wheel)
    call("venv/bin/pip", "install", "torch")
    use = "snugfit.save({'w': torch.randn(4, 4)}, 'w.pt', 'int8'); print(*torch.load('w.pt'))"
    for imports in ("import snugfit, torch", "import torch, snugfit"):
        assert call("venv/bin/python", "-c", f"{imports}; {use}") == "w.q w.s\n"
    shutil.rmtree("venv")


def test_the_git_url():
    install(f"git+file://{ROOT}")


def test_find_package():
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    cmake = cache.partition("CMAKE_COMMAND:INTERNAL=")[2].partition("\n")[0]
    call(cmake, "--install", ROOT / "build", "--prefix", Path("prefix").absolute())
    source = ROOT / "examples/library"
    call(cmake, "-S", source, "-B", "user", f"-DCMAKE_PREFIX_PATH={Path('prefix').absolute()}")
    call(cmake, "--build", "user")
    assert "int4" in call("user/shrink", DIGITS / "digits_encoder.mlpackage", "small.mlpackage")
    assert "iOS 18" in call("prefix/bin/snugfit", "inspect", "small.mlpackage")
