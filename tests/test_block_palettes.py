"""One palette under block scales, judged by each format's own runtime. The weights are synthetic."""

import numpy as np
import pytest

import snugfit
from oracle import mlpackage_oracle as oracle
from support.cli import refusal
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.mnn_runtime import Module
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

TEXT = """g (int64[5] ids) => (float[5, 48] y)
    { rows = Gather(table, ids)  y = MatMul(rows, w) }"""
INPUTS = {"ids": np.int64([3, 0, 39, 7, 7])}
RUNTIMES = {
    "onnx": run_onnx,
    "mnn": lambda path, inputs: Module(path)(inputs),
    "mlpackage": lambda path, inputs: oracle.run(path, {"ids": np.int32(inputs["ids"])}),
}


@pytest.fixture
def source():
    return save(TEXT, table=weight(40, 128) * 50, w=weight(128, 48, seed=1))


@pytest.mark.parametrize("suffix", RUNTIMES)
def test_the_runtime_computes_what_was_written(source, suffix):
    output = f"out.{suffix}"
    result = snugfit.compress(source, output, "lut4-b32")
    assert {t.encoding for t in snugfit.inspect(output).tensors if t.is_weight} == {"lut4-b32"}
    assert result.weight_error < snugfit.compress(source, f"ints.{suffix}", "int4").weight_error
    error = relative_error(RUNTIMES[suffix](output, INPUTS)["y"], run_onnx(source, INPUTS)["y"])
    assert error == pytest.approx(2**0.5 * result.weight_error, rel=0.25)
    if suffix == "mlpackage":
        assert oracle.check(output) == []
        assert result.minimum_os.startswith("iOS 26")


def test_its_codes_cross_to_another_format(source):
    snugfit.compress(source, "out.onnx", "lut4-b32")
    snugfit.convert("out.onnx", "out.mlpackage")
    tensors = snugfit.inspect("out.mlpackage").tensors
    assert {t.encoding for t in tensors if t.is_weight} == {"lut4-b32"}
    outputs = (RUNTIMES[suffix](f"out.{suffix}", INPUTS)["y"] for suffix in ("mlpackage", "onnx"))
    assert relative_error(*outputs) < 0.003


def test_a_checkpoint_and_rows_that_no_block_divides():
    tensors = {"even": weight(16, 256), "odd": weight(16, 31)}
    result = snugfit.compress(tensors, "out.safetensors", "lut4-b32")
    assert [t.encoding for t in result.tensors] == ["lut4-b32", "lut4-scaled"]
    for name, values in snugfit.load("out.safetensors").items():
        assert relative_error(values, tensors[name]) < 0.12


def test_an_older_target_is_refused(source):
    options = "--scheme", "lut4-b32", "--target", "ios18"
    assert "needs iOS 26" in refusal("compress", source, "-o", "out.mlpackage", *options)
