"""Seeded random graphs, converted to every format and run in that format's runtime.

`support.random_graphs.save(SEED)` writes the graph of a seed that fails.
"""

import pytest

from support import random_graphs
from support.conversions import FORMATS, assert_right_or_refused, outcome

#: The share of the graphs that each format may refuse.
MOST_REFUSED = {"onnx": 0, "mnn": 0.005, "mlpackage": 0.005}


@pytest.mark.parametrize(
    "seeds",
    [
        pytest.param(range(30), id="sample"),
        pytest.param(range(30, 1000), id="rest", marks=pytest.mark.full),
    ],
)
@pytest.mark.parametrize("extension", FORMATS)
def test_random_graphs_are_right_or_refused(extension, seeds):
    found = {f"seed {seed}": outcome(*random_graphs.save(seed), extension) for seed in seeds}
    assert_right_or_refused(found, MOST_REFUSED[extension] * len(seeds))
