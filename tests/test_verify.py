"""`run` and `verify`."""

import importlib.util
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import snugfit
from support.cli import ROOT, refusal, report, run, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

TWO_LAYERS = """g (float[N, 32] x) => (float[N, 4] y) {
    ["first"] a = MatMul(x, w1)  b = Relu(a)  ["second"] c = MatMul(b, w2)  ["third"] y = MatMul(c, w3)
}"""
WEIGHTS = {"w1": weight(32, 32), "w2": weight(32, 32, seed=1), "w3": weight(32, 4)}
UNITS = ROOT / "examples/datapath/int8"


def test_run_gives_what_onnx_runtime_gives():
    source, x = save(TWO_LAYERS, **WEIGHTS), weight(3, 32)
    np.savez("in.npz", x=x)
    run("run", source, "--inputs", "in.npz", "-o", "out.npz")
    for y in (np.load("out.npz")["y"], snugfit.run(source, {"x": torch.tensor(x)})["y"]):
        assert relative_error(y, run_onnx(source, {"x": x})["y"]) < 1e-6
    assert "--in-place" in refusal("run", source, "--inputs", "in.npz", "-o", "in.npz")


def test_inputs_as_people_save_them():
    text = "g (float[1, 4] x, int32[1] n) => (float[1, 4] y) { f = Cast<to = 1>(n)  y = Mul(x, f) }"
    source = save(text)
    Path("data").mkdir()
    Path("data/.DS_Store").write_bytes(b"\0")
    np.savez("data/s10.npz", x=np.ones(4), n=3)
    np.savez_compressed("data/s9.npz", x=np.ones((1, 4), np.int64), n=[2.0], label=7)
    run("run", source, "--inputs", "data/", "-o", "out.npz")
    assert {k: v.tolist() for k, v in np.load("out.npz").items()} == {
        "s9/y": [[2] * 4],
        "s10/y": [[3] * 4],
    }
    np.savez("stacked.npz", x=np.ones((5, 4)), n=np.arange(5))
    assert report("run", source, "--inputs", "stacked.npz")["samples"] == 5
    for arrays, cause in (
        ({"x": np.ones(4)}, 'no array for the input "n"'),
        ({"x": np.ones(5), "n": 1}, "the model takes [1, 4]"),
        ({"x": np.ones(4), "n": 1.5}, "holds 1.5"),
        ({"x": np.ones(4), "n": 2**40}, "does not fit int32"),
    ):
        np.savez("bad.npz", **arrays)
        assert cause in refusal("run", source, "--inputs", "bad.npz")


def test_the_figures_are_numpys():
    save(TWO_LAYERS, **WEIGHTS)
    np.savez("in.npz", x=weight(50, 32))
    written = report(
        "compress", "in.onnx", "-o", "out.onnx", "--scheme", "lut3", "--inputs", "in.npz"
    )
    expected, actual = (
        run_onnx(path, dict(np.load("in.npz")))["y"] for path in ("in.onnx", "out.onnx")
    )
    [found] = written["comparison"]["outputs"]
    error = relative_error(actual, expected)
    cosine = np.vdot(actual, expected) / np.linalg.norm(actual) / np.linalg.norm(expected)
    figures = error, np.abs(actual - expected).max(), -20 * np.log10(error), cosine
    assert [found[k] for k in ("error", "max_difference", "snr_db", "cosine")] == pytest.approx(
        figures, 1e-4
    )
    assert found["changed_decisions"] == (actual.argmax(1) != expected.argmax(1)).sum() > 0
    command = "compress", "in.onnx", "-o", "out.onnx", "--scheme", "lut2", "--inputs", "in.npz"
    assert "above the limit" in refusal(*command, "--max-error", 0.01, status=1)


def test_one_flip_among_200_samples_is_named():
    text = "g (float[1, 2] x) => (float[1, 2] y) { y = Add(x, b) }"
    save(text, b=np.float32([0, 0]))
    save(text, "other.onnx", b=np.float32([0, 0.002]))
    Path("data").mkdir()
    for i in range(200):
        np.savez(f"data/{i}.npz", x=np.float32([[0.1, 0.099]] if i == 137 else [[9, 1]]))
    [found] = report("verify", "in.onnx", "other.onnx", "--inputs", "data", "--max-error", 0.01)[
        "outputs"
    ]
    assert (found["worst_sample"], found["changed_samples"]) == ("137.npz", ["137.npz"])
    assert (found["changed_decisions"], found["decisions"]) == (1, 200)


def test_one_altered_scale_fails_and_its_layer_is_named():
    run("compress", save(TWO_LAYERS, **WEIGHTS), "-o", "small.onnx")
    assert report("verify", "in.onnx", "small.onnx")["passed"]
    model = onnx.load("small.onnx")
    [scales] = [t for t in model.graph.initializer if t.name == "w2.s"]
    scales.raw_data = (
        np.frombuffer(scales.raw_data, np.float32) * np.float32([3] + [1] * 31)
    ).tobytes()
    onnx.save(model, "altered.onnx")
    assert (
        '"c", made by MatMul "second"' in run("verify", "in.onnx", "altered.onnx", status=1).stdout
    )
    assert '"c"' in snugfit.verify("small.onnx", "altered.onnx").first_layer


def test_synthetic_inputs_respect_tables_and_say_what_they_are():
    text = "g (int64[B, T] ids) => (float[B, T, 32] y) { i = Identity(ids)  y = Gather(table, i) }"
    run("compress", save(text, table=weight(3, 32)), "-o", "out.onnx")
    result = snugfit.verify("in.onnx", "out.onnx")
    assert result
    assert (result.synthetic, result.cases, result.outputs[0].decisions) == (
        True,
        3,
        16 + 2 * 33 + 64,
    )
    assert "synthetic" in str(result)


def test_states_are_carried():
    text = """g (float[1, 1] x, float[1, T] state_0) => (float[1, 1] y, float[1, U] out_state_0) {
        out_state_0 = Concat<axis = 1>(state_0, x)  y = ReduceSum(out_state_0)
    }"""
    Path("steps").mkdir()
    for step in range(12):
        np.savez(f"steps/{step}.npz", x=[[step]])
    options = "--inputs", "steps", "--carry", "out_state_=state_"
    run("run", save(text), *options, "-o", "out.npz")
    assert np.load("out.npz")["11/out_state_0"].tolist() == [list(range(12))]
    assert report("verify", "in.onnx", "in.onnx", *options[2:])["passed"]
    assert "pairs no output" in refusal("run", "in.onnx", "--carry", "next_=state_")


def test_both_sides_draw_the_same_noise():
    text = "g (float[N, 32] x) => (float[N, 32] y) { n = RandomNormalLike(x)  y = MatMul(n, w) }"
    run("compress", save(text, w=weight(32, 32)), "-o", "out.onnx")
    assert 0 < report("verify", "in.onnx", "out.onnx")["error"] < 0.02


def test_a_nan_that_fp16_makes_fails_and_the_op_is_named():
    nodes = '["square"] s = Mul(x, x)  m = ReduceMean<axes = [-1]>(s)  r = Div(s, m)'
    save(f"g (float[1, 4] x) => (float[1, 4] r) {{ {nodes} }}")
    save(f"g (float16[1, 4] x) => (float16[1, 4] r) {{ {nodes} }}", "half.onnx")
    np.savez("in.npz", x=np.full((1, 4), 400.0))
    result = snugfit.verify("in.onnx", "half.onnx", inputs="in.npz", max_error=1e9)
    assert (result.passed, result.outputs[0].new_non_finite) == (False, 4)
    assert 'Mul "square"' in result.first_layer


def test_checkpoints_are_compared_weight_by_weight():
    snugfit.save(WEIGHTS, "in.pt")
    run("compress", "in.pt", "-o", "out.safetensors")
    assert report("verify", "in.pt", "out.safetensors")["cases"] == 3
    snugfit.save({"w1": WEIGHTS["w1"], "w2": -WEIGHTS["w2"]}, "other.pt")
    message = run("verify", "in.pt", "other.pt", status=1).stdout
    assert 'lacks the tensor "w3"' in message
    assert 'tensor "w2" differs by 2' in message
    assert "--mlp" in refusal("run", "in.pt")


@pytest.mark.parametrize("activation", ["ReLU", "GELU", "SiLU", "Tanh"])
def test_an_mlp_is_torchs(activation):
    layers = [m for _ in range(6) for m in (torch.nn.Linear(8, 8), getattr(torch.nn, activation)())]
    model, x = torch.nn.Sequential(*layers[:-1]), torch.randn(3, 8)
    snugfit.save(model.state_dict(), "in.safetensors")
    run("convert", "in.safetensors", "--mlp", activation.lower(), "-o", "out.onnx")
    onnx.checker.check_model("out.onnx", full_check=True)
    assert (
        relative_error(run_onnx("out.onnx", {"input": x.numpy()})["logits"], model(x).detach())
        < 1e-5
    )


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    spec = importlib.util.spec_from_file_location("tables", UNITS.parent / "tables.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    module.write_tables(folder := tmp_path_factory.mktemp("tables"))
    return folder


def torch_bits(path, inputs):
    stored, x = torch.load(path, weights_only=True), torch.tensor(inputs).float()
    for layer in ("net.0", "net.2", "net.4"):
        weights = stored[f"{layer}.weight.q"].float() * stored[f"{layer}.weight.s"]
        x = (x if layer == "net.0" else x.relu()) @ weights.T + stored[f"{layer}.bias"].float()
    return (x > 0).int().numpy()


def test_all_13_units_are_exact_and_small(tables):
    result = report("verify", UNITS, "--truth", tables, "--mlp", "relu", "--exhaustive")
    assert (result["passed_units"], result["whole_domain"], result["bytes"]) == (
        13,
        True,
        size_of(UNITS),
    )
    assert result["smallest_logit"] > 0.1
    for unit in UNITS.iterdir():
        table = np.load(tables / f"{unit.stem}.npz")
        np.testing.assert_array_equal(torch_bits(unit, table["inputs"]), table["outputs"])
        assert size_of(unit) <= 0.3 * 4 * report("inspect", unit)["parameters"]


def test_one_altered_weight_gives_a_counterexample_that_torch_confirms(tables):
    stored = torch.load(UNITS / "ADC8.pt")
    codes = stored["net.0.weight.q"].view(-1)
    strongest = (stored["net.0.weight.q"] * stored["net.0.weight.s"]).argmax()
    codes[strongest] = -128
    shutil.copytree(UNITS, "units")
    torch.save(stored, "units/ADC8.pt")
    result = snugfit.verify(UNITS / "ADC8.pt", "units/ADC8.pt", mlp="relu", exhaustive=True)
    assert (result.passed, result.cases) == (False, 2**17)
    first = result.counterexamples[0]
    bits = [[int(bit) for bit in first.inputs]]
    assert "".join(map(str, torch_bits("units/ADC8.pt", bits)[0])) == first.actual != first.expected
    assert "".join(map(str, np.load(tables / "ADC8.npz")["outputs"][first.index])) == first.expected

    Path("units/SIB.pt").unlink()
    message = run("verify", "units", "--truth", tables, "--mlp", "relu", status=1).stdout
    assert all(part in message for part in ("11/12 exact", "SIB has no model", first.inputs))


def test_nans_an_empty_table_and_too_many_bits(tables):
    np.savez("empty.npz", inputs=np.zeros((0, 8)), outputs=np.zeros((0, 8)))
    assert (
        "empty"
        in run(
            "verify", UNITS / "NOT8.pt", "--truth", "empty.npz", "--mlp", "relu", status=1
        ).stdout
    )
    np.savez("zeros.npz", inputs=np.zeros((1, 2)), outputs=np.zeros((1, 1)))
    snugfit.save({"weight": np.float32([[np.nan, 0]])}, "nan.pt")
    assert not snugfit.verify("nan.pt", truth="zeros.npz", mlp="relu")
    assert not snugfit.verify("nan.pt", "nan.pt", exhaustive=True, mlp="relu")
    snugfit.save({"weight": weight(1, 33)}, "wide.pt")
    assert "33 bits" in refusal("verify", "wide.pt", "wide.pt", "--exhaustive", "--mlp", "relu")
    snugfit.save({"weight": np.float32([[-1, -1]])}, "partial.pt")
    assert snugfit.verify("partial.pt", truth="zeros.npz", mlp="relu")
    assert not snugfit.verify("partial.pt", truth="zeros.npz", mlp="relu", exhaustive=True)
