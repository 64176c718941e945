"""Exports avoid the forms that fail on a device. `assert_matches` has the oracle look for them."""

from pathlib import Path

import coremltools as ct
import numpy as np
import pytest

import snugfit
from support.cli import refusal, run
from support.coreml_export import OUT, TOLERANCE, assert_matches, judge, normal, op_counts
from support.mil_programs import WEIGHTS
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx


def assert_equal_to_source(inputs, precision, rtol=0.0):
    snugfit.convert("in.onnx", OUT, precision=precision)
    (expected,) = run_onnx("in.onnx", inputs).values()
    for outputs in (judge(OUT, inputs), snugfit.run(OUT, inputs)):
        np.testing.assert_allclose(outputs["y"], expected, rtol=rtol)


def test_an_input_that_only_dead_code_reads_is_read():
    save("""g (float[2] x, float[3] sized, int64 spare) => (float[] y) {
        n = Shape(sized) f = Cast <to = 1> (n) y = Mul(x, f) }""")
    assert_matches({"x": normal(2), "sized": normal(3), "spare": np.array(1)})
    assert op_counts(OUT)["identity"] == 2


def test_a_package_with_no_weights_has_its_weights_folder():
    save("g (float[2] x) => (float[2] y) { y = Relu(x) }")
    run("convert", "in.onnx", "-o", OUT)
    assert Path(OUT, WEIGHTS).is_file()
    assert ct.models.MLModel(OUT, skip_model_load=True).weights_dir is not None
    run("convert", OUT, "-o", "again.mlpackage")
    assert judge("again.mlpackage", {"x": np.float32([-1, 2])})["y"].tolist() == [0, 2]


@pytest.mark.parametrize(("precision", "rtol"), [("float32", 1e-5), ("float16", 3e-3)])
def test_softplus_is_accurate_at_both_ends(precision, rtol):
    save("g (float[9] x) => (float[9] y) { y = Softplus(x) }")
    x = np.float32([-9, -7.5, -5, -1, 0, 3, 11, 200, 60000])
    assert_equal_to_source({"x": x}, precision, rtol)


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("keeps", [0, 1])
def test_log_sum_exp_of_large_and_of_masked_values(precision, keeps):
    save(
        f"g (float[4,2] x) => (float[] y) {{ y = ReduceLogSumExp <axes = [1], keepdims = {keeps}> (x) }}"
    )
    x = np.float32([[900, 901], [-900, -902], [-np.inf, 3], [-np.inf, -np.inf]])
    snugfit.convert("in.onnx", OUT, precision=precision)
    y = judge(OUT, {"x": x})["y"]
    assert y.shape == (4, 1)[: 1 + keeps]
    np.testing.assert_allclose(y.ravel(), np.logaddexp(*x.T), rtol=1e-3)


@pytest.mark.parametrize("precision", TOLERANCE)
def test_round_takes_ties_to_even(precision):
    x = np.float32([*np.arange(-4, 4.1, 0.25), 0.4995, -0.4995, 1022.5, 1023.5, 2047, np.inf])
    save(f"g (float[{len(x)}] x) => (float[] y) {{ y = Round(x) }}")
    assert_equal_to_source({"x": x}, precision)


def test_quantizing_takes_ties_to_even():
    save(
        "g (float[6] x) => (int8[6] y) <float s = {2}, int8 z = {1}> { y = QuantizeLinear(x, s, z) }"
    )
    assert_equal_to_source({"x": np.float32([-3, -1, 1, 3, 5, 900])}, "float32")


@pytest.mark.parametrize(("k", "largest"), [(1, 1), (30, 1), (30, 0), (100, 1)])
def test_top_k_takes_the_lowest_index_of_equal_values(k, largest):
    text = f"g (float[100,3] x) => (int64[] y) {{ v, y = TopK <axis = 0, largest = {largest}> (x, k) }}"
    save(text, k=[k])
    assert_equal_to_source({"x": normal(100, 3).round()}, "float16")


@pytest.mark.parametrize(
    ("batch", "op"), [("1", "gru"), ("3", "while_loop"), ("1..3", "while_loop")]
)
def test_a_gru_with_a_batch_is_a_loop(batch, op):
    text = """g (float[4,n,3] x, float[2,n,5] first) => (float[] y, float[] h) {
        y, h = GRU <hidden_size = 5, direction = "bidirectional"> (x, w, r, b, , first) }"""
    save(text, w=normal(2, 15, 3), r=normal(2, 15, 5, seed=1), b=normal(2, 30))
    sizes = map(int, batch.split(".."))
    samples = [{"x": normal(4, n, 3), "first": normal(2, n, 5)} for n in sizes]
    assert_matches(samples, "float32", shape=f"n={batch}")
    assert op_counts(OUT)[op] == 2


@pytest.mark.parametrize("lengths", ["7", "6..9"])
def test_pools_with_same_lower_in_one_dimension(lengths):
    save("""g (float[1,2,n] x) => (float[] a, float[] b, float[] c) {
        a = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [2]> (x)
        b = AveragePool <auto_pad = "SAME_LOWER", kernel_shape = [4], strides = [3]> (x)
        c = AveragePool <auto_pad = "SAME_LOWER", kernel_shape = [2], count_include_pad = 1> (x) }""")
    sizes = [7] if lengths == "7" else range(6, 10)
    assert_matches([{"x": normal(1, 2, n)} for n in sizes], "float32", shape=f"n={lengths}")


@pytest.mark.parametrize("precision", TOLERANCE)
def test_batch_norm_at_rank_5(precision):
    text = "g (float[2,3,2,2,2] x) => (float[] y) { y = BatchNormalization(x, s, b, m, v) }"
    save(text, s=normal(3), b=normal(3, seed=1), m=normal(3, seed=2), v=np.float32([0.5, 2, 9]))
    assert_matches({"x": normal(2, 3, 2, 2, 2)}, precision)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ('Conv <auto_pad = "SAME"> (x, w)', 'auto_pad "SAME"'),
        ('Resize <mode = "area"> (x, , s)', 'mode "area"'),
        ('Resize <nearest_mode = "even"> (x, , s)', 'nearest_mode "even"'),
        ('DepthToSpace <blocksize = 2, mode = "RDC"> (x)', 'mode "RDC"'),
        ("LpNormalization <p = 3> (x)", "p of 3"),
        ("Relu <limit = 6.0> (x)", '"limit"'),
    ],
)
def test_an_attribute_that_is_not_understood_is_refused(node, message):
    text = f"g (float[1,4,2,2] x) => (float[] y) {{ y = {node} }}"
    save(text, w=normal(4, 4, 1, 1), s=np.float32([1, 1, 2, 2]))
    assert message in refusal("convert", "in.onnx", "-o", OUT)
