"""What users install, tried outside the checkout with none of our environments active."""

import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest

from oracle import mlpackage_oracle as oracle
from support import boopit_reference, clients, speech_corpora
from support import fastconformer as fc
from support.architecture_exports import Export
from support.cache import pip_install_into
from support.cli import DIGITS, ROOT, contents
from support.coreml_export import error, judge
from support.pocket_tts import pocket_tts
from support.trained_recognizers import checkpoint

pytestmark = pytest.mark.full

# The tests' own Python brings a newer libstdc++ than users' systems have, so it must not be used.
PATH = [
    p for p in os.environ["PATH"].split(os.pathsep) if not p.startswith((sys.prefix, str(ROOT)))
]
CLEAN = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {"PATH": os.pathsep.join(PATH)}
PYTHON = shutil.which("python3", path=CLEAN["PATH"])

#: A version that writes a device id and queues usage events, unless it is told not to.
REPORTING_ONNXRUNTIME = "onnxruntime==1.32.0"
SYSTEM_LIBRARY = re.compile(r"(ld-linux|python|lib(c|dl|gcc_s|m|pthread|rt|stdc\+\+|z)\.so).*")
BERT = Export("bert", dynamo=False, open_sizes=False)


def call(*command, **environment):
    words = list(map(str, command))
    done = subprocess.run(
        words, env=CLEAN | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def do_the_five_jobs(snugfit, **environment):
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
    assert "low memory" in call(snugfit, "verify", flow, "flow.mnn", **environment)

    unit = ROOT / "examples/datapath/int8/SIB.pt"
    call(snugfit, "compress", unit, "-o", "unit.boopit", "--scheme", "ternary", "--max-size", "1MB")
    header, _ = boopit_reference.split(Path("unit.boopit").read_bytes())
    assert header["tensors"]["net.0.weight"]["kind"] == "ternary"

    runpy.run_path(unit.parents[1] / "tables.py")["write_tables"](Path("tables"))
    check = "--mlp", "relu", "--truth", "tables/SIB.npz", "--exhaustive"
    assert "PASSED" in call(snugfit, "verify", unit, *check)


def ship_whisper(snugfit):
    call(snugfit, "compress", checkpoint("whisper-base"), "-o", "app", "--layout", "sherpa-onnx")
    clip = speech_corpora.readings()[1]
    [heard] = clients.decode_in_sherpa(clients.load_in_sherpa("app"), [clip.audio()])
    assert speech_corpora.word_errors(clip.text, heard.text) <= 1


def install(location):
    call(PYTHON, "-m", "venv", "venv")
    call("venv/bin/pip", "install", f"snugfit[mnn] @ {location}")
    do_the_five_jobs("venv/bin/snugfit")
    ship_whisper("venv/bin/snugfit")
    loaded = call("venv/bin/python", "-c", "import snugfit; print(open('/proc/self/maps').read())")
    assert "/snugfit/env-" not in loaded
    # A dependency on `onnxruntime` would overwrite the files of a user's `onnxruntime-gpu`.
    assert "onnxruntime" not in call("venv/bin/pip", "list")


def build_wheel(python):
    call(ROOT / "dev", "wheel", PYTHON=python)
    [wheel] = (ROOT / "dist").glob("*.whl")
    return wheel


def test_the_wheel():
    install(build_wheel(PYTHON).as_uri())
    call("venv/bin/pip", "install", "torch")
    use = "snugfit.save({'w': torch.randn(4, 4)}, 'w.pt', 'int8'); print(*torch.load('w.pt'))"
    for imports in ("import snugfit, torch", "import torch, snugfit"):
        assert call("venv/bin/python", "-c", f"{imports}; {use}") == "w.q w.s\n"
    shutil.rmtree("venv")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with the wheel for the tests' own Python, which has conda-forge's PyTorch."""
    return pip_install_into(tmp_path_factory.mktemp("site"), build_wheel(sys.executable))


@pytest.mark.parametrize(
    "imports",
    [
        "torch, snugfit",
        "torch, onnx, onnxruntime, coremltools, MNN, snugfit",
        "snugfit, torch, onnx, onnxruntime, coremltools, MNN",
    ],
)
def test_the_wheel_shares_no_symbol_with_other_packages(site, imports):
    work = f"""
import {imports}
assert snugfit.__file__.startswith("{site}")
for output in ("bert.onnx", "bert.mnn", "bert.mlpackage"):
    snugfit.convert("{BERT.path()}", output)
snugfit.compress("{DIGITS}/digits_encoder.mlpackage", "digits.mlpackage", "int8")
assert snugfit.verify("{DIGITS}/digits_encoder.mlpackage", "digits.mlpackage")
"""
    logging = {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": "linker"}
    call(sys.executable, "-c", work, PYTHONPATH=str(site), **logging)
    assert oracle.check(Path("bert.mlpackage")) == []

    log = "".join(path.read_text() for path in Path().glob("linker.*"))
    ours, shared = str(site), []
    bindings = re.findall(r"binding file (\S+) \S+ to (\S+) \S+: \w+ symbol `([^']+)'", log)
    for user, provider, symbol in bindings:
        crosses = user.startswith(ours) != provider.startswith(ours)
        if crosses and not SYSTEM_LIBRARY.fullmatch(Path(provider).name):
            shared.append((Path(user).name, Path(provider).name, symbol))
    assert any(user.startswith(ours) for user, _, _ in bindings)
    assert shared == []


def test_the_wheel_has_the_licences_of_what_it_carries(site):
    for library in ("libsndfile", "soxr"):
        texts = b"".join(filter(None, contents(site / "snugfit/licences" / library).values()))
        assert b"Lesser General Public" in texts.title()
    runtime = site / "snugfit/runtime"
    assert (runtime / f"libonnxruntime.so.{version('onnxruntime')}").exists()
    assert "Microsoft" in (runtime / "LICENSE").read_text()
    assert (runtime / "ThirdPartyNotices.txt").exists()


def files_left_at_home(*command, **environment):
    """Runs a command with no network, and with one empty folder for its home and temporary files.
    It inherits no variable, since the tests' own turn usage reports off."""
    home = Path(tempfile.mkdtemp(dir=".")).absolute()
    settings = [f"{k}={v}" for k, v in {"HOME": home, "TMPDIR": home, **environment}.items()]
    call("unshare", "--map-root-user", "--net", "env", "--ignore-environment", *settings, *command)
    return sorted(contents(home))


def test_nothing_reports_usage(site):
    reporting = pip_install_into(Path("reporting").absolute(), REPORTING_ONNXRUNTIME)
    [library] = reporting.glob("onnxruntime/capi/libonnxruntime.*")
    source = BERT.path()
    python = sys.executable, "-B", "-c"
    unguarded = f"import onnxruntime; onnxruntime.InferenceSession('{source}')"
    assert files_left_at_home(*python, unguarded, PYTHONPATH=reporting) != []

    call(site / "snugfit/snugfit", "convert", source, "-o", "bert.onnx")
    np.savez("inputs.npz", **BERT.samples()[0])
    verify = "verify", source, "bert.onnx", "--inputs", "inputs.npz"
    from_python = (
        f"import snugfit; assert snugfit.verify('{source}', 'bert.onnx', inputs='inputs.npz')"
    )
    launched = [(sys.executable, "-B", site / "bin/snugfit", *verify), (*python, from_python)]
    for command in launched:
        assert files_left_at_home(*command, PYTHONPATH=site) == []
    # The native program has no Python before it, like any program that uses the C++ library.
    for command in [*launched, (site / "snugfit/snugfit", *verify)]:
        for setting in ({}, {"ORT_DISABLE_TELEMETRY": "0"}):
            chosen = {"PYTHONPATH": site, "SNUGFIT_ONNXRUNTIME": library, **setting}
            assert files_left_at_home(*command, **chosen) == []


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
    do_the_five_jobs("prefix/bin/snugfit", SNUGFIT_PYTHON=sys.executable)
    ship_whisper("prefix/bin/snugfit")
