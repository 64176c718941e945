"""Time and memory at 10,000 and 100,000 nodes, each with a tensor of its own; and `inspect` at 4 GB."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from .measure import Cost, ours, table

COUNTS = 10_000, 100_000
#: The source's format, and the command's other words.
JOBS = [
    ("onnx", "inspect"),
    ("onnx", "convert -o simple.onnx"),
    ("onnx", "compress -o out.onnx"),
    ("onnx", "compress -o out.mnn"),
    ("onnx", "convert -o in.mlpackage"),
    ("mlpackage", "compress -o out.mlpackage"),
    ("mlpackage", "convert -o out.onnx"),
    ("onnx", "convert -o in.safetensors"),
    ("safetensors", "compress -o out.safetensors"),
    ("safetensors", "compress -o out.boopit --scheme ternary --max-size 1GB"),
    ("safetensors", "convert -o in.pt"),
    ("pt", "convert -o in.npz"),
    ("npz", "compress -o out.pt"),
    ("safetensors", "compress -o out.safetensors --recipe rules.toml"),
]


def chain(folder: Path, count: int) -> None:
    """Products with 32 x 32 weights, and a recipe with a rule for each."""
    helper, generator = onnx.helper, np.random.default_rng(0)
    nodes = [helper.make_node("MatMul", [f"h{i}", f"w{i}"], [f"h{i + 1}"]) for i in range(count)]
    values = (generator.standard_normal((32, 32), np.float32) for _ in range(count))
    weights = [onnx.numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(values)]
    ports = ([helper.make_tensor_value_info(f"h{i}", 1, [1, 32])] for i in (0, count))
    graph = helper.make_graph(nodes, "chain", *ports, weights)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8),
        folder / "in.onnx",
    )
    rules = (f'[[rule]]\nmatch = "w{i}"\nscheme = "int4"\n' for i in range(count))
    (folder / "rules.toml").write_text("".join(rules))


def cost_of(folder: Path, source: str, words: str) -> Cost:
    command, *options = words.split()
    return ours(
        command,
        folder / f"in.{source}",
        *(folder / o if "." in o else o for o in options),
        repeats=1,
    )


def four_gigabytes(path: Path) -> Path:
    """Of 1,000 tensors. The file is sparse: `inspect` reads none of their values."""
    size = 4_000_000
    entry = {"dtype": "F32", "shape": [1000, 1000]}
    header = {f"w{i}": entry | {"data_offsets": [i * size, (i + 1) * size]} for i in range(1000)}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(8 + len(text) + 1000 * size)
    return path


def main(work: Path) -> None:
    for count in COUNTS:
        (work / str(count)).mkdir()
        chain(work / str(count), count)

    def rows() -> Iterator[list[object]]:
        for source, words in JOBS:
            small, large = (cost_of(work / str(count), source, words) for count in COUNTS)
            growth = large.seconds / small.seconds, large.mebibytes / small.mebibytes
            yield [f"`.{source}`", f"`{words}`", small, large, *growth]

    table(
        ["Source", "Command", *(f"{count:,}" for count in COUNTS), "Growth of time", "Of memory"],
        rows(),
    )
    print(f"\n`inspect` of 4 GB: {ours('inspect', four_gigabytes(work / 'large.safetensors'))}")
