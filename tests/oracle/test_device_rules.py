"""The oracle must report each form that is known to fail on a device, and pass its safe twin."""

import json
import shutil
from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol

from support.mil_programs import SPEC, WEIGHTS, save, save_pipeline, spec_of

from . import mlpackage_oracle as oracle


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_reports(package, text):
    (problem,) = oracle.check(package)
    assert text in problem


def gru(x):
    return mb.gru(x=x, initial_h=ones(x.shape[1], 2), weight_ih=ones(6, 4), weight_hh=ones(6, 2))[0]


def batch_norm(x):
    return mb.batch_norm(x=x, mean=ones(2), variance=ones(2))


def same_lower(pool):
    return lambda x: pool(x=x, kernel_sizes=[2] * (x.rank - 2), pad_type="same_lower")


def log_sum_exp(shifted_over):
    def body(x):
        shifted = mb.sub(x=x, y=mb.reduce_max(x=x, axes=shifted_over, keep_dims=True))
        return mb.reduce_log_sum_exp(x=shifted, axes=[-1])

    return body


def softplus_in_a_branch(x):
    positive = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    return mb.cond(pred=positive, _true_fn=lambda: mb.softplus(x=x), _false_fn=lambda: mb.relu(x=x))


@pytest.mark.parametrize(
    ("body", "shape", "text"),
    [
        (lambda x: mb.softplus(x=x), (4,), "above 10.4"),
        (softplus_in_a_branch, (4,), "above 10.4"),
        (lambda x: mb.reduce_log_sum_exp(x=x, axes=[1]), (2, 4), "maximum is subtracted"),
        (log_sum_exp([0]), (2, 4), "maximum is subtracted"),
        (gru, (3, 2, 4), "first item of a batch"),
        (same_lower(mb.max_pool), (1, 2, 5), "same_lower"),
        (same_lower(mb.avg_pool), (1, 2, 5), "same_lower"),
        (batch_norm, (1, 2, 3, 3, 3), "rank 5"),
        (lambda x: mb.round(x=x), (4,), "tie"),
    ],
)
def test_an_op_that_fails_on_a_device_is_reported(body, shape, text):
    assert_reports(save(body, [shape]), text)


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        (log_sum_exp([1]), (2, 4)),
        (gru, (3, 1, 4)),
        (same_lower(mb.max_pool), (1, 2, 5, 5)),
        (batch_norm, (1, 2, 3, 3)),
    ],
)
def test_its_safe_form_is_not(body, shape):
    assert oracle.check(save(body, [shape])) == []


def test_an_unread_input_is_reported():
    package = save(lambda x, spare: mb.relu(x=x), [(4,), (4,)])
    assert oracle.check(package) == []
    spec = spec_of(package)
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    assert block.operations.pop().type == "identity"  # which coremltools added for it
    Path(package, SPEC).write_bytes(spec.SerializeToString())
    assert_reports(package, "input spare: no op reads")


def test_a_missing_weights_folder_is_reported():
    package = save(lambda x: mb.relu(x=x), [(4,)])
    assert oracle.check(package) == []
    shutil.rmtree(Path(package, WEIGHTS).parent)
    assert_reports(package, "weights")
    manifest = Path(package, "Manifest.json")
    listing = json.loads(manifest.read_text())
    root = listing["rootModelIdentifier"]
    listing["itemInfoEntries"] = {root: listing["itemInfoEntries"][root]}
    manifest.write_text(json.dumps(listing))
    assert_reports(package, "lacks its weights folder")


@pytest.mark.parametrize("lowest", [0, 1])
def test_a_slice_of_a_range_from_zero_is_reported(lowest):
    package = save(
        lambda x: mb.slice_by_size(x=mb.relu(x=x), begin=[0, 0], size=[-1, 2]),
        [(get_new_symbol(), 4)],
        inputs=[ct.TensorType("x", (ct.RangeDim(lowest, 8, default=4), 4))],
    )
    assert ["starts at 0" in p for p in oracle.check(package)] == [True] * (lowest == 0)


def test_a_listed_shape_that_cannot_run_is_reported():
    package = save(
        lambda x: mb.matmul(x=x, y=x),
        [(get_new_symbol(), get_new_symbol())],
        inputs=[ct.TensorType("x", ct.EnumeratedShapes([(2, 2), (3, 3)]))],
    )
    assert oracle.check(package) == []
    spec = spec_of(package)
    spec.description.input[0].type.multiArrayType.enumeratedShapes.shapes.add(shape=[2, 3])
    Path(package, SPEC).write_bytes(spec.SerializeToString())
    assert_reports(package, "listed shapes {'x': [2, 3]}")


@pytest.mark.parametrize(("total", "agrees"), [(7, True), (8, False)])
def test_default_shapes_that_disagree_are_reported(total, agrees):
    defaults = {"past": 5, "new": 2, "mask": total}
    package = save(
        lambda past, new, mask: mb.add(x=mb.concat(values=[past, new], axis=0), y=mask),
        [(get_new_symbol(),) for _ in defaults],
        inputs=[ct.TensorType(k, (ct.RangeDim(1, 8, default=n),)) for k, n in defaults.items()],
    )
    assert ["default shapes" in p for p in oracle.check(package)] == [True] * (not agrees)


def test_each_stage_of_a_pipeline_is_checked_and_run():
    first = save(lambda x: mb.mul(x=x, y=3.0, name="y"), [(2,)], "first.mlpackage")
    second = save(lambda y: mb.round(x=y, name="z"), [(2,)], "second.mlpackage")
    pipeline = save_pipeline([first, second])
    assert_reports(pipeline, "tie")
    assert oracle.run(pipeline, {"x": np.float32([0.4, 1.1])})["z"].tolist() == [1, 3]
