"""Running packages that coremltools made, beside the oracle."""

import sys
from pathlib import Path

import numpy as np

import snugfit
from oracle import mlpackage_oracle as oracle
from support import onnx_models
from support.coreml_export import coremltools_package, error

from .measure import median_seconds, ours, run, table


def main(work: Path) -> None:
    def row(name: str) -> list[object]:
        package, sample = coremltools_package(name), onnx_models.MODELS[name][1]()[0]
        inputs, results = work / "inputs.npz", (work / "theirs.npz", work / "ours.npz")
        np.savez(inputs, **sample)
        theirs = run(sys.executable, oracle.__file__, "run", package, inputs, results[0])
        own = ours("run", package, "--inputs", inputs, "-o", results[1], repeats=1)
        expected, actual = map(np.load, results)
        calls = [
            median_seconds(lambda f=f: f(package, sample), 1) for f in (oracle.run, snugfit.run)
        ]
        difference = max(error(actual[key], expected[key]) for key in expected)
        return [
            name,
            theirs,
            own,
            f"{theirs.seconds / own.seconds:.1f}x",
            *calls,
            f"{calls[0] / calls[1]:.1f}x",
            difference,
        ]

    rows = map(row, ["whisper_encoder", "wav2vec2", "minilm", "resnet18"])
    table(
        [
            "Model",
            "Oracle",
            "snugfit",
            "Faster by",
            "Oracle's call, s",
            "Our call, s",
            "Faster by",
            "Difference",
        ],
        rows,
    )
