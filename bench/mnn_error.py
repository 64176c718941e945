"""The error of the linear layers' weights at equal bytes, as MNN decodes them, beside MNNConvert."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx

import snugfit
from support.mnn_runtime import Module, mnnconvert
from support.onnx_graphs import save
from support.onnx_models import bert
from support.pocket_tts import pocket_tts

from .measure import size_of, table
from .mnn_speed import SETTINGS


def weights_of(path: Path) -> dict[str, np.ndarray]:
    graph = onnx.load(path).graph
    used = {node.input[1] for node in graph.node if node.op_type == "MatMul"}
    tensors = (tensor for tensor in graph.initializer if tensor.name in used)
    return {f"w{i}": onnx.numpy_helper.to_array(tensor) for i, tensor in enumerate(tensors)}


def side_by_side(weights: dict[str, np.ndarray], path: Path) -> Path:
    """A model that gives each weight back when its inputs are identity matrices."""
    inputs = ", ".join(f"float[n{n},{n}] x{n}" for n in {len(w) for w in weights.values()})
    outputs = ", ".join(f"float[?,?] y{name}" for name in weights)
    nodes = " ".join(f"y{name} = MatMul(x{len(w)}, {name})" for name, w in weights.items())
    return save(f"g ({inputs}) => ({outputs}) {{ {nodes} }}", path, **weights)


def error_of(path: Path, weights: dict[str, np.ndarray]) -> float:
    sizes = {len(w) for w in weights.values()}
    seen = Module(path, threads=2)({f"x{n}": np.eye(n, dtype=np.float32) for n in sizes})
    error = sum(np.square(seen[f"y{k}"] - w).sum(dtype=float) for k, w in weights.items())
    return float(np.sqrt(error / sum(np.square(w).sum(dtype=float) for w in weights.values())))


def main(work: Path) -> None:
    def rows() -> Iterator[list[object]]:
        language = pocket_tts("real") / "flow_lm_main.onnx"
        for name, model in (("flow_lm_main (seeded weights)", language), ("BERT-base", bert())):
            weights = weights_of(model)
            source = side_by_side(weights, work / "weights.onnx")
            for scheme, options in SETTINGS.items():
                files = mnnconvert(source, work / "theirs.mnn", *options), work / "ours.mnn"
                snugfit.compress(source, files[1], scheme=scheme)
                errors = (f"{error_of(file, weights):.5f}" for file in files)
                yield [
                    name,
                    f"`{scheme}`",
                    *errors,
                    " / ".join(f"{size_of(f) / 1e6:.2f}" for f in files),
                ]

    table(["Model", "Scheme", "MNNConvert's error", "snugfit's", "MB, theirs / ours"], rows())
