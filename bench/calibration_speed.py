"""Calibrating wav2vec2-base on five minutes of speech, beside ONNX Runtime's GPTQ; and by depth."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from support import onnx_models
from support.hard_values import weight
from support.onnx_graphs import save

from .calibration_error import speech
from .measure import PEERS, ours, table

#: The peer is stopped once it has taken this many times as long as we did.
PATIENCE = 2.5


def by_depth(work: Path, depth: int) -> list[object]:
    """Synthetic residual layers of 512 x 512."""
    layers = (
        f"p{i} = MatMul(h{i}, w{i})  t{i} = Tanh(p{i})  h{i + 1} = Add(h{i}, t{i})"
        for i in range(depth)
    )
    text = f"g (float[N, 512] h0) => (float[N, 512] h{depth}) {{ {' '.join(layers)} }}"
    save(text, work / "deep.onnx", **{f"w{i}": weight(512, 512, seed=i) / 4 for i in range(depth)})
    np.savez(work / "rows.npz", h0=weight(8192, 512))
    options = "-o", work / "out.onnx", "--scheme", "int4", "--calibrate", work / "rows.npz"
    return [depth, ours("compress", work / "deep.onnx", *options, repeats=1)]


def main(work: Path) -> None:
    source, data = onnx_models.wav2vec2(), work / "data"
    data.mkdir()
    for i, sample in enumerate(speech(5, 60)):
        np.savez(data / f"{i}.npz", **sample)
    options = "-o", work / "out.onnx", "--scheme", "int4", "--calibrate", data
    own = ours("compress", source, *options, repeats=1)
    print(f"\nsnugfit: {own}", flush=True)
    command = [
        sys.executable,
        PEERS / "onnxruntime_quantize.py",
        source,
        work / "theirs.onnx",
        "gptq",
        data,
    ]
    try:
        subprocess.run(
            command, check=True, capture_output=True, timeout=PATIENCE * own.seconds, cwd=work
        )
        print(f"ONNX Runtime's GPTQ finished within {PATIENCE} times that")
    except subprocess.TimeoutExpired as stop:
        print(f"ONNX Runtime's GPTQ was stopped, unfinished, after {stop.timeout:.0f} s")
    table(["Layers", "Cost"], (by_depth(work, depth) for depth in (12, 24, 48)))
