"""A quick sample of ONNX's node cases. The tests of each format run all of them under --full."""

from pathlib import Path

import pytest

import snugfit
from support import mnn_node_cases
from support.conversions import REFUSED, RIGHT, WRONG, Outcome, assert_right_or_refused
from support.coreml_export import judge
from support.onnx_node_cases import matches, node_cases, with_constant_inputs

#: The cases are listed op by op, so a stride reaches most ops.
STRIDE = 9


def in_mnn(case):
    word, message = mnn_node_cases.outcome(case)
    words = {mnn_node_cases.RIGHT: RIGHT, mnn_node_cases.REFUSED: REFUSED}
    return Outcome(words.get(word, WRONG), message)


def in_core_ml(case):
    model, inputs = with_constant_inputs(case)
    Path("case.onnx").write_bytes(model)
    try:
        snugfit.convert("case.onnx", "case.mlpackage", precision="float32", threads=1)
    except snugfit.Error as error:
        return Outcome(REFUSED, str(error))
    results = judge("case.mlpackage", inputs).values()
    outputs = dict(zip(case.outputs, results, strict=True))
    return Outcome(RIGHT) if matches(case, outputs) else Outcome(WRONG, str(outputs))


@pytest.mark.parametrize(("outcome", "most_refused"), [(in_mnn, 44), (in_core_ml, 63)])
def test_a_sample_of_node_cases_is_right_or_refused(outcome, most_refused):
    # The expected outputs of Bernoulli are one random draw.
    cases = [case for case in node_cases() if "bernoulli" not in case.name][::STRIDE]
    assert_right_or_refused({case.name: outcome(case) for case in cases}, most_refused)
