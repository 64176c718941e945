"""What users install, tried outside the checkout with none of our environments active."""

import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oracle import mlpackage_oracle as oracle
from support import boopit_reference
from support import fastconformer as fc
from support.cli import DIGITS, ROOT
from support.coreml_export import error, judge
from support.pocket_tts import pocket_tts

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


def do_the_five_jobs(snugfit):
    """Each result is judged by its own runtime or loader, from the tests' environment."""
    assert "int4_linear" in call(snugfit, "sweep", DIGITS, "-o", "out")
    assert oracle.check(Path("out/int4_linear/digits_encoder.mlpackage")) == []

    cohere, sample = fc.seeded(fc.Cohere(24, **fc.TINY)), fc.cohere_sample(3001)
    call(snugfit, "convert", cohere.save(Path("cohere")), "-o", "cohere.mlpackage")
    assert (
        error(
            judge("cohere.mlpackage", sample)["hidden_states"], fc.cohere_reference(cohere, sample)
        )
        < 1e-2
    )

    flow = pocket_tts("tiny") / "flow_lm_flow.onnx"
    call(snugfit, "compress", flow, "-o", "flow.mnn", "--scheme", "int8-asym")
    assert "low memory" in call(snugfit, "verify", flow, "flow.mnn")

    unit = ROOT / "examples/datapath/int8/SIB.pt"
    call(snugfit, "compress", unit, "-o", "unit.boopit", "--scheme", "ternary", "--max-size", "1MB")
    header, _ = boopit_reference.split(Path("unit.boopit").read_bytes())
    assert header["tensors"]["net.0.weight"]["kind"] == "ternary"

    runpy.run_path(unit.parents[1] / "tables.py")["write_tables"](Path("tables"))
    check = "--mlp", "relu", "--truth", "tables/SIB.npz", "--exhaustive"
    assert "PASSED" in call(snugfit, "verify", unit, *check)


def install(location):
    call(PYTHON, "-m", "venv", "venv")
    call("venv/bin/pip", "install", f"snugfit[mnn] @ {location}")
    do_the_five_jobs("venv/bin/snugfit")
    loaded = call("venv/bin/python", "-c", "import snugfit; print(open('/proc/self/maps').read())")
    assert "/snugfit/env-" not in loaded


def test_the_wheel():
    call(ROOT / "dev", "wheel", PYTHON=PYTHON)
    [wheel] = (ROOT / "dist").glob("*.whl")
    install(wheel.as_uri())
    call("venv/bin/pip", "install", "torch")
    use = "snugfit.save({'w': torch.randn(4, 4)}, 'w.pt', 'int8'); print(*torch.load('w.pt'))"
    for imports in ("import snugfit, torch", "import torch, snugfit"):
        assert call("venv/bin/python", "-c", f"{imports}; {use}") == "w.q w.s\n"
    shutil.rmtree("venv")


def test_the_git_url():
    install(f"git+file://localhost{ROOT}")


def test_find_package():
    cache = (ROOT / "build/CMakeCache.txt").read_text()
    cmake = cache.partition("CMAKE_COMMAND:INTERNAL=")[2].partition("\n")[0]
    call(cmake, "--install", ROOT / "build", "--prefix", Path("prefix").absolute())
    source = ROOT / "examples/library"
    call(cmake, "-S", source, "-B", "user", f"-DCMAKE_PREFIX_PATH={Path('prefix').absolute()}")
    call(cmake, "--build", "user")
    assert "int4" in call("user/shrink", DIGITS / "digits_encoder.mlpackage", "small.mlpackage")
    assert "iOS 18" in call("prefix/bin/snugfit", "inspect", "small.mlpackage")
