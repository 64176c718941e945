"""Apple's own op tests, whose expected values Apple checks on devices."""

import json
import os
import subprocess
import sys
from pathlib import Path

import coremltools
import pytest

from support.conversions import Outcome, assert_right_or_refused

APPLES_TESTS = Path(coremltools.__file__).parent / "converters/mil/mil/ops/tests"
LEAST_CASES = 230
#: Many of the ops, such as those on lists, are none that we write or read.
MOST_REFUSED_SHARE = 0.25


@pytest.mark.full
def test_no_case_that_a_runner_accepts_is_answered_wrongly():
    results = Path("results.jsonl").absolute()
    options = ["-q", "-p", "support.apple_op_cases", "-p", "no:cacheprovider", "--noconftest"]
    # Its exit status says nothing, since the tests that need Core ML itself fail here.
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, "--tb=line", "-k", "not eval", APPLES_TESTS],
        env=os.environ | {"APPLE_OP_RESULTS": str(results), "PYMIL_TEST_TARGETS": "mlprogram"},
        check=False,
    )
    records = [json.loads(line) for line in results.read_text().splitlines()]
    for runner in ("snugfit", "oracle"):
        own = [record for record in records if record["runner"] == runner]
        outcomes = {f"{i} {r['case']}": Outcome(r["word"], r["message"]) for i, r in enumerate(own)}
        assert len(outcomes) >= LEAST_CASES
        assert_right_or_refused(outcomes, MOST_REFUSED_SHARE * len(outcomes))
