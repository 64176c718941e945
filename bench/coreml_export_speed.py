"""The Cohere Transcribe encoder from its checkpoint to Core ML, beside tracing and coremltools.

The weights are synthetic. The peer needs about 17 GiB for 48 layers, so it gets 16.
"""

from pathlib import Path

import numpy as np

from support.fastconformer import cohere_checkpoint, cohere_sample

from .measure import VERSUS, ours, peer, run, table, versus


def main(work: Path) -> None:
    part, whole, package = cohere_checkpoint(16), cohere_checkpoint(48), work / "48.mlpackage"
    theirs = peer("coremltools_cohere", part, work / "theirs.mlpackage")
    rows = [
        [
            name,
            *versus(theirs, ours("convert", part, "-o", work / "16.mlpackage", *flags, repeats=3)),
        ]
        for name, flags in {"With the fp16 trial": [], "--no-check": ["--no-check"]}.items()
    ]
    table(["16 layers", "Trace and coremltools", *VERSUS], rows)

    np.savez(work / "sample.npz", **cohere_sample(1000))
    jobs = {
        "Export": ours("convert", whole, "-o", package, repeats=3),
        "Copy the package and sync it": run(
            "sh", "-c", 'cp -r "$0" "$1" && sync', package, work / "copy"
        ),
        "Verify against the checkpoint": ours(
            "verify", whole, package, "--inputs", work / "sample.npz", repeats=1
        ),
    }
    table(["All 48 layers", "Cost"], jobs.items())
