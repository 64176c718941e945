"""ONNX's node test cases through both converters, judged by MNN's runtime."""

import collections
import contextlib
from pathlib import Path

import _tools

from support import mnn_node_cases as cases
from support.mnn_runtime import converter_arguments
from support.onnx_node_cases import node_cases

from .measure import table

WORDS = [cases.RIGHT, cases.REFUSED, cases.FAILS, cases.WRONG]


def theirs(source: str, output: Path) -> None:
    _tools.mnnconvert(converter_arguments(source, output))


def main(work: Path) -> None:
    rows = []
    with contextlib.chdir(work):
        for name, convert in (("MNNConvert", theirs), ("snugfit", cases.ours)):
            counts = collections.Counter(cases.outcome(case, convert)[0] for case in node_cases())
            rows.append([name, *(counts[word] for word in WORDS)])
    table([f"Of {len(node_cases())} cases", *(word.capitalize() for word in WORDS)], rows)
