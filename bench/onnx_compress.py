"""BERT-base beside ONNX Runtime's quantizers."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime

from support import onnx_models
from support.coreml_weights import relative_error

from .measure import VERSUS, ours, peer, size_of, table, versus


def outputs(path: Path, samples: list[dict[str, np.ndarray]]) -> np.ndarray:
    session = onnxruntime.InferenceSession(path)
    return np.concatenate([session.run(None, sample)[0].ravel() for sample in samples])


def beside_the_quantizers(work: Path) -> Iterator[list[object]]:
    source, samples = onnx_models.bert(), onnx_models.bert_samples(32)
    expected = outputs(source, samples)
    theirs, own, alike = work / "theirs.onnx", work / "ours.onnx", work / "alike.onnx"
    for scheme in ("int8", "int4"):
        cost = peer("onnxruntime_quantize", source, theirs, "int7" if scheme == "int8" else scheme)
        costs = versus(cost, ours("compress", source, "-o", own, "--scheme", scheme))
        same_layers = ["--set", "*embeddings.weight=float32"] if scheme == "int4" else []
        ours("compress", source, "-o", alike, "--scheme", scheme, *same_layers, repeats=1)
        sizes = [f"{size_of(path) / 1e6:.1f} MB" for path in (theirs, own)]
        errors = [relative_error(outputs(path, samples), expected) for path in (theirs, alike)]
        yield [scheme, *costs, *sizes, *errors]


def main(work: Path) -> None:
    onnxruntime.set_default_logger_severity(4)
    header = ["Their file", "Ours", "Their output error", "Ours, same layers"]
    table(["Scheme", "ONNX Runtime", *VERSUS, *header], beside_the_quantizers(work))
