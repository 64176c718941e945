"""A loaded MNN module stays right when it is called again with other sizes."""

import pytest

import snugfit
from support.mnn_runtime import Module
from support.mnn_size_cases import SIZE_CASES, scale_of
from support.onnx_node_cases import is_close


@pytest.mark.parametrize("name", SIZE_CASES)
def test_sizes_grow_and_shrink(name):
    case = SIZE_CASES[name]
    snugfit.convert(case.save("in.onnx"), "out.mnn")
    runs = case.runs("in.onnx", 40)
    # MNN keeps much of what it plans in the first call, so modules start at different sizes.
    for calls in (runs, *(runs[first : first + 4] for first in range(1, len(runs), 4))):
        module = Module("out.mnn")
        for inputs, outputs in calls:
            actual = module(inputs)
            sizes = {key: value.shape for key, value in inputs.items()}
            for key, expected in outputs.items():
                # MNN's Winograd convolutions of larger images lose a few digits.
                limit = (3e-3 if name == "convolutions" else 1e-4) * scale_of(expected)
                assert is_close(actual[key], expected, 0, limit), (key, sizes)
