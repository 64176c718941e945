"""Trained models to Core ML with default settings and no data, judged by the oracle on real inputs."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

import snugfit
from oracle import mlpackage_oracle as oracle
from support.coreml_export import checked, error
from support.onnx_node_cases import load_onnx
from support.unseen_models import MODELS

from .measure import table

Sample = dict[str, np.ndarray]


def errors_of(package: Path, groups: dict[str, list[Sample]], path: Path) -> str:
    """For each group of samples, the relative L2 error of the output that is furthest off."""
    opened, cells = checked(package), []
    ports = [port.name for port in opened.spec.description.input]
    order = [port.name for port in snugfit.inspect(path).inputs]
    source = load_onnx(path)

    def run(sample: Sample) -> Sample:
        pairs = zip(ports, order, strict=True)
        return oracle.run(opened, {port: np.atleast_1d(sample[name]) for port, name in pairs})

    for name, samples in groups.items():
        actual = zip(*(run(each).values() for each in samples), strict=True)
        expected = zip(*(source(each).values() for each in samples), strict=True)
        worst = np.max([error(*pair) for pair in zip(actual, expected, strict=True)])
        cells.append(f"{name} {100 * worst:.2f}%")
    return ", ".join(cells)


def main(work: Path) -> None:
    def rows() -> Iterator[list[object]]:
        package = work / "model.mlpackage"
        for name, model in MODELS.items():
            path, groups = model.path(), model.inputs()
            first = next(iter(groups.values()))[0]
            shapes = {key: value.shape for key, value in first.items() if value.ndim}
            try:
                found = snugfit.convert(path, package, shape=shapes).float16
            except snugfit.Error as refusal:
                yield [
                    name,
                    model.exporter,
                    "",
                    "",
                    "",
                    f"refused: {' '.join(str(refusal).split())}",
                ]
                continue
            assert found is not None
            yield [
                name,
                model.exporter,
                f"{found.float32_ops} of {found.ops}",
                f"{100 * found.float32_share:.2g}%",
                found.rescaled_values,
                errors_of(package, groups, path),
            ]

    header = ["Model", "Exporter", "Ops in fp32", "Multiply-adds in fp32", "Rescaled values"]
    table([*header, "Error"], rows())
