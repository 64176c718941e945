"""A pytest plugin that runs Apple's own op tests, from the coremltools wheel, on our two runners.

On a Mac, those tests compare Core ML's results with expected values. Here `snugfit run` and the
oracle stand in for Core ML. Each comparison is appended, as a line of JSON, to $APPLE_OP_RESULTS.
"""

import json
import os
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from coremltools.converters.mil.mil.ops.tests import testing_utils

import snugfit
from oracle import mlpackage_oracle as oracle

from .conversions import REFUSED, RIGHT, WRONG

#: Apple's tests take the product of many parameters, which gives tens of thousands of cases.
CASES_PER_TEST = int(os.environ.get("APPLE_OP_CASES_PER_TEST", "1"))
RUNNERS = {
    "snugfit": (lambda path, inputs: snugfit.run(path, inputs, threads=1), snugfit.Error),
    "oracle": (oracle.run, oracle.OracleError),
}


def pytest_collection_modifyitems(items):
    by_test = defaultdict(list)
    for item in items:
        by_test[item.nodeid.partition("[")[0]].append(item)
    items[:] = [
        item
        for test, cases in by_test.items()
        for item in random.Random(test).sample(cases, min(len(cases), CASES_PER_TEST))
    ]


def _difference(actual, expected, atol, rtol):
    """Apple's tolerance in fp16 is 0.5, which would pass almost anything, so ours is 50 times less."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    if actual.shape != expected.shape and not actual.size == expected.size == 1:
        return f"has the shape {actual.shape} for {expected.shape}"
    atol = max(atol, 0.01 * np.abs(expected[np.isfinite(expected)]).max(initial=1))
    if np.allclose(actual, expected, max(rtol, 0.01), atol, equal_nan=True):
        return None
    return f"has {actual.ravel()[:8]} for {expected.ravel()[:8]}"


def _outcome(runner, path, inputs, expected, atol, rtol):
    run, refusal = RUNNERS[runner]
    try:
        outputs = run(path, inputs)
    except refusal as error:
        return REFUSED, str(error)
    for name, values in expected.items():
        actual = outputs[name] if name in outputs else outputs[name.replace(":", "_")]
        if problem := _difference(actual, values, atol, rtol):
            return WRONG, f"{name} {problem}"
    return RIGHT, ""


@pytest.fixture(autouse=True)
def compare_with_our_runners(request, tmp_path, monkeypatch):
    np.random.seed(0)
    torch.manual_seed(0)
    path = tmp_path / "case.mlpackage"

    def compare(mlmodel, input_key_values, expected_outputs, atol, rtol, **_):
        if not expected_outputs:
            return
        mlmodel.save(str(path))
        inputs = {name: np.asarray(value) for name, value in input_key_values.items()}
        for runner in RUNNERS:
            try:
                word, message = _outcome(runner, path, inputs, expected_outputs, atol, rtol)
            except Exception as error:
                word, message = WRONG, repr(error)
            record = {"case": request.node.nodeid, "runner": runner, "word": word}
            with Path(os.environ["APPLE_OP_RESULTS"]).open("a") as file:
                print(json.dumps(record | {"message": message}), file=file)

    monkeypatch.setattr(testing_utils, "compare_backend", compare)
