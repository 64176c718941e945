"""Packing, unpacking and ternarizing 35M weights, in process, beside NumPy and torch."""

from pathlib import Path

import numpy as np
import torch

import snugfit
from support import boopit_reference as reference

from .measure import median_seconds, table


def main(work: Path) -> None:
    weight = torch.randn(5000, 7000, generator=torch.Generator().manual_seed(0))
    trits = reference.absmean(weight)[0].to(torch.int8).numpy()
    packed = reference.pack(trits)
    assert snugfit.pack_trits(trits) == packed
    assert np.array_equal(snugfit.unpack_trits(packed, trits.size), trits.ravel())
    jobs = {
        "Pack": (lambda: reference.pack(trits), lambda: snugfit.pack_trits(trits)),
        "Unpack": (
            lambda: reference.unpack(packed, trits.size),
            lambda: snugfit.unpack_trits(packed, trits.size),
        ),
        "Ternarize and pack": (
            lambda: reference.pack(reference.absmean(weight)[0].numpy()),
            lambda: snugfit.pack_trits(snugfit.quantize(weight, "ternary", absmean=True).codes),
        ),
    }
    times = {name: [1000 * median_seconds(call) for call in pair] for name, pair in jobs.items()}
    rows = ([name, *pair, f"{pair[0] / pair[1]:.1f}x"] for name, pair in times.items())
    table(["Job", "NumPy and torch, ms", "snugfit, ms", "Faster by"], rows)
