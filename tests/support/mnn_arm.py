"""MNN's AArch64 build, run under qemu in Debian's arm64 Python."""

import pickle
import subprocess
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from .cache import cached, debian_package, pip_install_into
from .cli import ROOT
from .mnn_runtime import in_mnn_type

#: MNN's codes for `Precision_Low` and `Memory_Low`.
MODES = {
    "fp32": {},
    "fp16": {"precision": 2},
    "low memory": {"memory": 2},
    "fp16, low memory": {"precision": 2, "memory": 2},
}
#: The first has fp16 arithmetic and dot products. The second also has the matrix instructions, with
#: which MNN hands some layers to KleidiAI.
PHONE, NEWER_PHONE = "cortex-a76", "max,sve=off,sme=off,pauth=off"


def call(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, check=False, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpack_arm64_packages(path, *arguments):
    """Unpacks what `apt-get ARGUMENTS` downloads for a system with nothing installed."""
    work = path.parent
    (work / "lists/partial").mkdir(parents=True)
    (work / "archives/partial").mkdir(parents=True)
    apt = ["apt-get", "-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64"]
    apt += [f"-oDir::Cache={work}", f"-oDir::State::Lists={work}/lists"]
    apt += ["-oDir::State::status=/dev/null", "-oDebug::NoLocking=1"]
    call(*apt, "update", cwd=work)
    call(*apt, *arguments, cwd=work)
    for package in work.rglob("*.deb"):
        call("dpkg", "--extract", package, path)


@cached("aarch64-python")
def _system(path):
    options = ["--download-only", "--no-install-recommends", "--yes"]
    unpack_arm64_packages(path, "install", *options, "python3", "libstdc++6")


def _python():
    return (_system() / "usr/bin/python3").resolve()


@cached("aarch64-mnn-{}")
def _packages(path, mnn_version):
    target = ["--python-version", _python().name.removeprefix("python"), "--only-binary", ":all:"]
    target += ["--platform", "manylinux2014_aarch64", "--platform", "manylinux_2_28_aarch64"]
    pip_install_into(path, *target, f"MNN=={mnn_version}", "numpy")


@dataclass
class Job:
    """One loaded model runs each of the samples in turn."""

    path: str
    samples: list
    mode: str = "fp32"

    def for_worker(self):
        samples = [{k: in_mnn_type(v) for k, v in sample.items()} for sample in self.samples]
        return str(self.path), samples, MODES[self.mode]


def run_on_arm(jobs, cpu=PHONE):
    """For each job, the outputs of each sample, or None if MNN failed or crashed.

    Emulated code is slow the first time that it runs, so one process takes all the jobs, and
    another takes over after a crash.
    """
    search = f"{_packages(version('MNN'))}:{ROOT}/tests"
    emulator = [debian_package("qemu-user-static") / "usr/bin/qemu-aarch64-static", "-cpu", cpu]
    python = ["-L", _system(), "-E", f"PYTHONPATH={search}", _python(), "-s"]
    worker = [ROOT / "tests/arm/mnn_worker.py", "jobs.pickle", "results.pickle"]
    results = []
    while len(results) < len(jobs):
        left = [job.for_worker() for job in jobs[len(results) :]]
        Path("jobs.pickle").write_bytes(pickle.dumps(left))
        Path("results.pickle").unlink(missing_ok=True)
        done = subprocess.run(emulator + python + worker, capture_output=True, env={}, check=False)
        assert Path("results.pickle").exists(), done.stderr.decode(errors="replace")
        with Path("results.pickle").open("rb") as stream:
            while stream.peek():
                results.append(pickle.load(stream))
        if len(results) < len(jobs):
            results.append(None)
    return results
