"""Trains each unit until it is exact with room to spare, and writes it as int8 to int8/NAME.pt.

Run it with `./dev python examples/datapath/train.py`. It takes a few minutes.
"""

from pathlib import Path

import torch
from tables import UNITS, table
from torch import nn

import snugfit

MARGIN = 3.0  # the least |logit|, so that rounding the weights flips no bit


def unit(inputs: int, outputs: int) -> nn.ModuleDict:
    hidden = nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU()
    return nn.ModuleDict({"net": nn.Sequential(*hidden, nn.Linear(256, outputs))})


def train(name: str) -> nn.ModuleDict:
    torch.manual_seed(0)
    inputs, outputs = (torch.from_numpy(bits).float() for bits in table(name))
    signs = 2 * outputs - 1
    model = unit(inputs.shape[1], outputs.shape[1])
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    hard = torch.arange(len(inputs))
    while len(hard):
        for _ in range(600):
            # A few of the cases that are still wrong join each batch.
            rows = torch.cat(
                [torch.randint(len(inputs), (224,)), hard[torch.randint(len(hard), (32,))]]
            )
            optimizer.zero_grad()
            nn.functional.softplus(-signs[rows] * model["net"](inputs[rows])).mean().backward()
            optimizer.step()
        with torch.no_grad():
            hard = ((signs * model["net"](inputs)).amin(1) < MARGIN).nonzero()[:, 0]
        print(f"{name}: {len(hard)} cases are within the margin", flush=True)
    return model


if __name__ == "__main__":
    torch.set_flush_denormal(True)
    for name in UNITS:
        snugfit.save(train(name).state_dict(), Path(__file__).parent / f"int8/{name}.pt", "int8")
