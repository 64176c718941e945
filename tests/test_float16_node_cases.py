"""ONNX's node cases, converted to Core ML at the default precision and run in the oracle."""

from pathlib import Path

import numpy as np
import pytest

import snugfit
from support.conversions import REFUSED, RIGHT, WRONG, Outcome, assert_right_or_refused
from support.coreml_export import OUT, error, judge
from support.onnx_node_cases import node_cases, with_constant_inputs


def difference(actual, expected):
    """Floats must be within 1% in relative L2. A decision may change in 1% of the places."""
    if actual.shape != expected.shape and not actual.size == expected.size == 1:
        return f"has the shape {actual.shape} for {expected.shape}"
    is_decision = expected.dtype.kind in "biu"
    actual, expected = actual.astype(float).ravel(), expected.astype(float).ravel()
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return "lacks a NaN or an infinity"
    if is_decision:
        off = np.count_nonzero(actual != expected) / max(expected.size, 1)
    else:
        off = error(actual[finite], expected[finite])
    return None if off <= 0.01 else f"is {off:.3g} off"


def outcome(case):
    model, inputs = with_constant_inputs(case)
    Path("case.onnx").write_bytes(model)
    # These take scores of 10,000 and 10,001, which nothing but the inputs themselves could reveal.
    options = {"inputs": "case.npz"} if "softmax_large_number" in case.name else {}
    if options:
        np.savez("case.npz", **inputs)
    try:
        snugfit.convert("case.onnx", OUT, threads=1, **options)
    except snugfit.CheckFailed as failure:
        return Outcome(WRONG, str(failure))
    except snugfit.Error as refusal:
        return Outcome(REFUSED, str(refusal))
    pairs = zip(judge(OUT, inputs).values(), case.outputs.values(), strict=True)
    problems = [problem for pair in pairs if (problem := difference(*pair))]
    return Outcome(WRONG, problems[0]) if problems else Outcome(RIGHT)


@pytest.mark.full
def test_node_cases_are_right_or_refused_in_float16():
    # The expected outputs of Bernoulli are one random draw.
    cases = [case for case in node_cases() if "bernoulli" not in case.name]
    assert_right_or_refused({case.name: outcome(case) for case in cases}, most_refused=537)
