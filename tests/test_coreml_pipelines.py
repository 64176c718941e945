"""Pipelines of ML Programs, made by coremltools and judged by the oracle."""

from pathlib import Path

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.proto import Model_pb2

import snugfit
from oracle import mlpackage_oracle as oracle
from support.cli import contents, refusal, report, run, size_of
from support.coreml_export import OUT, error, judge, normal
from support.mil_programs import SPEC, WEIGHTS, save, save_pipeline, spec_of
from support.onnx_node_cases import run_onnx

IN = "in.mlpackage"
INPUTS = {"x": normal(2, 64), "skip": normal(2, 64, seed=3)}


def product(x, seed, name):
    return mb.linear(x=x, weight=mb.const(val=normal(64, 64, seed=seed) / 8, name="w"), name=name)


@pytest.fixture(autouse=True)
def three_stages(in_scratch_folder):
    """They differ in their opsets, the second has no weights, and the others use one name for theirs."""
    stages = [
        save(lambda x: product(x, 1, "y"), [(2, 64)], "0.mlpackage", "iOS15"),
        save(lambda y, skip: mb.add(x=y, y=skip, name="s"), [(2, 64)] * 2, "1.mlpackage", "iOS16"),
        save(lambda s: product(s, 2, "z"), [(2, 64)], "2.mlpackage", "iOS17"),
    ]
    save_pipeline(stages)


def edit_spec(edit):
    spec = spec_of(IN)
    edit(spec)
    Path(IN, SPEC).write_bytes(spec.SerializeToString())


def nest_the_first_two(spec):
    first, second, third = spec.pipeline.models
    inner = Model_pb2.Model(specificationVersion=7)
    inner.pipelineRegressor.pipeline.models.extend([first, second])
    inner.description.input.extend(spec.description.input)
    inner.description.output.extend(second.description.output)
    spec.pipeline.CopyFrom(type(spec.pipeline)(models=[inner, third]))


def append_suppression(spec):
    stage = spec.pipeline.models.add(specificationVersion=5)
    stage.nonMaximumSuppression.iouThreshold = 0.45
    stage.nonMaximumSuppression.stringClassLabels.vector.extend(["cat", "dog"])
    spec.pipeline.names.extend(["a", "b", "c", "suppression"])


def test_inspect_lists_the_weights_of_every_stage():
    found = report("inspect", IN)
    assert [t["name"] for t in found["tensors"] if t["is_weight"]] == ["w", "w#2"]
    assert [(p["name"], p["dtype"]) for p in found["inputs"]] == [
        ("x", "float32"),
        ("skip", "float32"),
    ]
    assert found["minimum_os"].startswith("iOS 17")


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("scheme", "limit", "version"), [("int8", 0.02, 8), ("int4", 0.2, 9)])
def test_every_program_is_compressed(nested, scheme, limit, version):
    expected = oracle.run(IN, INPUTS)["z"]
    if nested:
        edit_spec(nest_the_first_two)
    run("compress", IN, "-o", OUT, "--scheme", scheme)
    assert size_of(OUT) < 0.4 * size_of(IN)
    assert spec_of(OUT).specificationVersion == version
    assert ct.models.MLModel(OUT, skip_model_load=True).weights_dir is not None
    z = judge(OUT, INPUTS)["z"]
    assert 0 < error(z, expected) < limit
    assert error(snugfit.run(OUT, INPUTS)["z"], z) < 1e-5


def test_a_stage_is_raised_only_as_far_as_its_own_weights_need():
    run("compress", IN, "-o", OUT, "--scheme", "int8", "--set", "w#2=int4")
    assert [stage.specificationVersion for stage in spec_of(OUT).pipeline.models] == [7, 7, 9]
    assert oracle.check(OUT) == []


def test_it_is_verified_converted_and_swept():
    run("convert", IN, "-o", "out.onnx")
    assert error(run_onnx("out.onnx", INPUTS)["z"], oracle.run(IN, INPUTS)["z"]) < 1e-5
    Path("samples").mkdir()
    for i in range(3):
        np.savez(f"samples/{i}.npz", x=normal(2, 64, seed=i), skip=INPUTS["skip"])
    run("compress", IN, "-o", OUT, "--scheme", "int8", "--calibrate", "samples")
    run("verify", IN, OUT, "--inputs", "samples")
    run("sweep", IN, "-o", "variants")
    assert [oracle.check(path) for path in Path("variants").glob(f"*/{IN}")] == [[]] * 4


def test_other_stages_are_kept_and_stop_only_running():
    edit_spec(append_suppression)
    run("compress", IN, "-o", OUT)
    before, after = spec_of(IN).pipeline, spec_of(OUT).pipeline
    assert (after.models[3], after.names) == (before.models[3], before.names)
    assert contents(OUT).keys() == contents(IN).keys()
    assert oracle.check(OUT) == []
    assert "stage 4 of its pipeline is no ML Program" in refusal("convert", OUT, "-o", "out.onnx")


def test_a_stage_keeps_a_weight_file_of_the_usual_name():
    def keep_only_the_first(spec):
        del spec.pipeline.models[1:]
        spec.pipeline.models[0].CopyFrom(spec_of("0.mlpackage"))

    edit_spec(keep_only_the_first)
    Path(IN, WEIGHTS).with_name("0-weight.bin").rename(Path(IN, WEIGHTS))
    run("compress", IN, "-o", OUT)
    assert Path(OUT, WEIGHTS).stat().st_size < 0.4 * Path(IN, WEIGHTS).stat().st_size
    assert oracle.check(OUT) == []


def test_a_pipeline_with_no_program_is_refused():
    def keep_only_suppression(spec):
        append_suppression(spec)
        del spec.pipeline.models[:3]

    edit_spec(keep_only_suppression)
    assert "no stage is an ML Program" in refusal("inspect", IN)
