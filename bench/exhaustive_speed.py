"""Checking the 131,072 inputs of the 8-bit adder, in process, beside a loop in torch."""

import runpy
from pathlib import Path

import numpy as np
import torch
from torch import nn

import snugfit
from support.cli import ROOT

from .measure import median_seconds, table

UNIT = ROOT / "examples/datapath/int8/ADC8.pt"


def main(work: Path) -> None:
    inputs, outputs = runpy.run_path(UNIT.parents[1] / "tables.py")["table"]("ADC8")
    np.savez(work / "table.npz", inputs=inputs, outputs=outputs)
    layers = nn.Linear(17, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 9)
    model = nn.ModuleDict({"net": nn.Sequential(*layers)})
    model.load_state_dict(snugfit.load(UNIT, "torch"))
    batches = [torch.tensor(bits).float().split(65536) for bits in (inputs, outputs)]

    @torch.no_grad()
    def in_torch() -> None:
        assert all(
            ((model["net"](x) > 0).float() == y).all() for x, y in zip(*batches, strict=True)
        )

    def in_snugfit() -> None:
        assert snugfit.verify(UNIT, truth=work / "table.npz", mlp="relu", exhaustive=True)

    theirs, own = (1000 * median_seconds(call) for call in (in_torch, in_snugfit))
    table(["torch, ms", "snugfit, ms", "Faster by"], [[theirs, own, f"{theirs / own:.1f}x"]])
