"""Ops and bytes of packages from ONNX, beside those that coremltools makes from PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import snugfit
from support import onnx_models
from support.coreml_export import COREMLTOOLS_MODELS, coremltools_package, op_counts

from .measure import size_of, table


def main(work: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for name in COREMLTOOLS_MODELS:
            path, samples = (get() for get in onnx_models.MODELS[name])
            theirs, own = coremltools_package(name), work / f"{name}.mlpackage"
            snugfit.convert(
                path, own, shape={key: value.shape for key, value in samples[0].items()}
            )
            yield [
                name,
                *(op_counts(p).total() for p in (theirs, own)),
                size_of(theirs),
                size_of(own),
            ]

    table(["Model", "coremltools' ops", "Ours", "coremltools' bytes", "Ours"], rows())
