"""Checkpoints of 1 GB to int8, beside `cp`; and peak memory as the tensor count grows."""

from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors.torch import save_file

from .measure import ours, run, size_of, table


def main(work: Path) -> None:
    torch.manual_seed(0)

    def rows() -> Iterator[list[object]]:
        for count in (6, 60):
            tensors = {f"layer{i}.weight": torch.randn(1024, 4096) * 0.02 for i in range(count)}
            torch.save(tensors, work / "in.pt")
            save_file(tensors, work / "in.safetensors")
            for suffix in ("pt", "safetensors"):
                source, copy = work / f"in.{suffix}", work / "copy"
                copies = []
                for _ in range(5):
                    copy.unlink(missing_ok=True)
                    copies.append(run("cp", source, copy).seconds)
                copying = sorted(copies)[2]
                own = ours("compress", source, "-o", work / f"out.{suffix}")
                size = f"{size_of(source) / 1e6:.0f} MB"
                yield [f"`.{suffix}`", count, size, copying, own, own.seconds / copying]

    table(["Format", "Tensors", "Size", "`cp`, s", "snugfit", "Time over `cp`"], rows())
