"""Models whose weights pass the 2 GiB of a FlatBuffer, and so go to a weight file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

from support.hard_values import weight
from support.mnn_runtime import Module, relative_error
from support.onnx_graphs import save

from .measure import ours, size_of, table

WIDTH, LAYERS = 4096, 130


def chain(work: Path, layers: int) -> tuple[Path, np.ndarray]:
    """A table and then residual linear layers, and the output for the row 7. The weights are
    overlapping ranges of one small file."""
    values = weight(WIDTH * WIDTH + layers + 1) / 40
    values.tofile(work / "values")
    nodes = " ".join(
        f"p{i} = Gemm<transB=1>(h{i}, w{i + 1}, b)  h{i + 1} = Add(h{i}, p{i})"
        for i in range(layers)
    )
    text = f"g (int64[1] x) => (float[1,{WIDTH}] h{layers}) {{ h0 = Gather(w0, x) {nodes} }}"
    bias = weight(WIDTH) / 1000
    model = onnx.load(save(text, work / "large.onnx", b=bias))
    expected = values[7 * WIDTH : 8 * WIDTH]
    for i in range(layers + 1):
        tensor = model.graph.initializer.add(name=f"w{i}", data_type=1, dims=[WIDTH, WIDTH])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", "values"), ("offset", 4 * i), ("length", 4 * WIDTH**2)):
            tensor.external_data.add(key=key, value=str(value))
        if i > 0:
            expected = expected + values[i : i + WIDTH**2].reshape(WIDTH, WIDTH) @ expected + bias
    (work / "large.onnx").write_bytes(model.SerializeToString())
    return work / "large.onnx", expected


def main(work: Path) -> None:
    def rows() -> Iterator[list[object]]:
        # Each replaces the pair of files before it.
        for scheme, layers in (
            ("float32", LAYERS // 4),
            ("float16", LAYERS // 2),
            ("int8-asym", LAYERS),
        ):
            source, expected = chain(work, layers)
            output = work / "large.mnn"
            cost = ours("compress", source, "-o", output, "--scheme", scheme, repeats=1)
            (actual,) = Module(output, "low memory")({"x": np.int64([7])}).values()
            sizes = [size_of(path) / 1e6 for path in (output, work / "large.mnn.weight")]
            yield [
                f"`{scheme}`",
                cost,
                *(f"{size:.1f}" for size in sizes),
                relative_error(actual[0], expected),
            ]

    table(["Scheme", "Cost", "Model, MB", "Weight file, MB", "Output error in MNN"], rows())
