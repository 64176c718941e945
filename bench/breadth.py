"""Every command, format and scheme, from the shell and from Python, slowest beside its peer first.

A peer is timed as a call; for the shell, the time of starting Python and importing it is added.
Like ours, its output is synced.
"""

import contextlib
import functools
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import transformers as hf

import snugfit
from support.cache import cached
from support.coreml_models import Call
from support.onnx_models import export

from .measure import ours, run, size_of, table
from .peers import calls

CHECKPOINTS = ["safetensors", "pt", "npz"]
NARROW = ["float16", "int8", "int4", "lut4", "ternary"]
SCHEMES = {
    "safetensors": NARROW,
    "pt": NARROW[:2],
    "npz": NARROW[:2],
    "boopit": ["ternary"],
    "onnx": NARROW,
    "mnn": NARROW,
    "mlpackage": NARROW,
}


def write_sources(folder: Path, model: torch.nn.Module, side: int) -> None:
    folder.mkdir()
    image = {"image": np.random.default_rng(0).normal(size=(1, 3, side, side)).astype(np.float32)}
    np.savez(folder / "inputs.npz", **image)
    export(Call(lambda m, x: m(x).logits, model), image, "logits", folder / "in.onnx", {})
    snugfit.convert(
        folder / "in.onnx", folder / "in.mlpackage", target="ios18", precision="float32"
    )
    snugfit.convert(folder / "in.onnx", folder / "in.mnn")
    for suffix in CHECKPOINTS:
        snugfit.save(model.state_dict(), folder / f"in.{suffix}")


@cached("breadth-{}")
def sources(path: Path, size: str) -> None:
    if size == "large":
        name = "google/vit-base-patch16-224"
        model = hf.ViTForImageClassification.from_pretrained(name, attn_implementation="eager")
    else:
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
        config = hf.ViTConfig(
            **sizes, num_attention_heads=2, image_size=32, attn_implementation="eager"
        )
        model = hf.ViTForImageClassification(config)
    write_sources(path, model, model.config.image_size)


@dataclass
class Job:
    command: str
    paths: list[str]
    options: dict[str, str] = field(default_factory=dict)

    def words(self) -> list[str]:
        options = (word for key, value in self.options.items() for word in (f"--{key}", value))
        writes = self.command not in ("inspect", "verify", "run")
        return [self.command, self.paths[0], *["-o"] * writes, *self.paths[1:], *options]

    def call(self) -> object:
        return getattr(snugfit, self.command)(*self.paths, **self.options)


def jobs() -> Iterator[Job]:
    for suffix in [*CHECKPOINTS, "onnx", "mnn", "mlpackage"]:
        yield Job("inspect", [f"in.{suffix}"])
    for suffix, schemes in SCHEMES.items():
        source = {"boopit": "in.pt", "mnn": "in.onnx"}.get(suffix, f"in.{suffix}")
        options = {"max_size": "1GB"} if suffix == "boopit" else {}
        for scheme in schemes:
            yield Job("compress", [source, f"out.{suffix}"], {"scheme": scheme, **options})
    for pair in (
        "pt safetensors",
        "safetensors pt",
        "pt npz",
        "onnx onnx",
        "onnx mnn",
        "onnx mlpackage",
        "mlpackage onnx",
    ):
        source, target = pair.split()
        yield Job("convert", [f"in.{source}", f"out.{target}"])
    for suffix in ("safetensors", "onnx", "mlpackage"):
        yield Job("sweep", [f"in.{suffix}", "variants"])
    yield Job("verify", ["in.pt", "in.safetensors"])
    for suffix in ("onnx", "mnn", "mlpackage"):
        yield Job("run", [f"in.{suffix}"], {"inputs": "inputs.npz"})
        yield Job("verify", ["in.onnx", f"in.{suffix}"], {"inputs": "inputs.npz"})


def least_seconds(call: Callable[[], object]) -> float:
    """Of up to five calls, within about a second."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < 1:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def import_seconds(module: str) -> float:
    return run(sys.executable, "-c", f"import {module}", repeats=2).seconds


def measure(job: Job) -> list[object]:
    """The job, our two times, the peer, and its times over ours."""
    words = [word.replace("_", "-") for word in job.words()]
    python = least_seconds(job.call)
    shell = ours(*words, repeats=3 if python < 0.5 else 1).seconds
    label = f"`{' '.join(words).partition(' --inputs')[0].partition(' --max-size')[0]}`"
    if found := calls.peer_for(job.command, *job.paths, **job.options):
        module, call = found
        writes = job.command in ("compress", "convert")
        theirs = least_seconds(lambda: (call(), writes and os.sync()))
        return [
            label,
            shell,
            python,
            module,
            (theirs + import_seconds(module)) / shell,
            theirs / python,
        ]
    copy = run("sh", "-c", 'cp -r "$0" copy && sync && rm -r copy', job.paths[0]).seconds
    return [label, shell, python, "`cp`", copy / shell, copy / python]


def main(work: Path) -> None:
    for size in ("tiny", "large"):
        folder = shutil.copytree(sources(size), work / size)
        print(f"\nThe {size} model, of {size_of(folder / 'in.onnx') / 1e6:.3g} MB:")
        with contextlib.chdir(folder):
            rows = sorted(map(measure, jobs()), key=lambda row: (row[3] == "`cp`", min(row[4:])))
        table(["Job", "Shell, s", "Python, s", "Peer", "Its time / ours, shell", "Python"], rows)
