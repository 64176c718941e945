"""`--budget`, `--max-error` and staying exact."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import snugfit
from oracle import mlpackage_oracle as oracle
from support.cli import DIGITS, ROOT, by_name, contents, refusal, report, run, size_of
from support.coreml_weights import relative_error
from support.hard_values import weight
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx

OUT = "out.onnx"
UNITS = ROOT / "examples/datapath/int8"


@pytest.fixture
def source():
    """The output hangs on `loud`, and hardly on `quiet`."""
    text = """g (float[N, 128] x) => (float[N, 128] y) {
        a = MatMul(x, loud)  b = MatMul(x, quiet)  c = Mul(b, small)  y = Add(a, c)
    }"""
    np.savez("data.npz", x=weight(256, 128))
    return save(
        text, loud=weight(128, 128, seed=1), quiet=weight(128, 128, seed=2), small=np.float32(0.01)
    )


def test_a_budget_goes_to_the_weights_that_matter(source):
    blind = run("compress", source, "-o", "blind.onnx", "--budget", "26 kB")
    assert "weight error" in blind.stderr
    options = "--budget", "26kB", "--inputs", "data.npz", "--smallest-download"
    tensors = by_name(report("compress", source, "-o", OUT, *options))
    assert max(size_of(OUT), size_of("blind.onnx")) <= 26_000
    assert tensors["loud"]["bits_per_weight"] >= 8 > 3 > tensors["quiet"]["bits_per_weight"]
    inputs = {"x": weight(64, 128, seed=3)}
    errors = [
        relative_error(run_onnx(p, inputs)["y"], run_onnx(source, inputs)["y"])
        for p in (OUT, "blind.onnx")
    ]
    assert errors[0] < errors[1] / 3


def test_a_budget_keeps_weights_compressed_in_memory_if_it_can(source):
    def float_products():
        return [node.op_type for node in onnx.load(OUT).graph.node].count("MatMul")

    result = snugfit.compress(source, OUT, budget="26kB", inputs="data.npz")
    assert (float_products(), result.warnings) == (0, [])
    result = snugfit.compress(source, OUT, budget=11_000, inputs="data.npz")
    assert float_products() > 0
    assert "stay compressed in memory" in result.warnings[0]
    assert "--budget" in refusal("compress", source, "-o", OUT, "--smallest-download")


def test_small_weights_are_priced_with_their_decoding_nodes():
    nodes = " ".join(f"p{i} = MatMul(x{i}, w{i})  x{i + 1} = Tanh(p{i})" for i in range(30))
    text = f"g (float[1, 16] x0) => (float[1, 16] x30) {{ {nodes} }}"
    source = save(text, **{f"w{i}": weight(16, 16, seed=i) for i in range(30)})
    halves = snugfit.compress(source, "halves.onnx", "float16").bytes_after
    assert snugfit.compress(source, OUT, budget=halves).bytes_after <= halves


@pytest.mark.parametrize("data", ["inputs", "calibrate"])
def test_a_deep_models_sensitive_weights_are_found(data):
    """Most are measured only at the end of their own segment. Every fifth branch is loud."""
    block = "p{0} = MatMul(h{0}, w{0})  s{0} = Mul(p{0}, {2})  h{1} = Add(h{0}, s{0})"
    nodes = " ".join(block.format(i, i + 1, "quiet" if i % 5 else "loud") for i in range(90))
    text = f"g (float[N, 64] h0) => (float[N, 64] h90) {{ {nodes} }}"
    weights = {f"w{i}": weight(64, 64, seed=i) for i in range(90)}
    source = save(text, loud=np.float32(1), quiet=np.float32(0.02), **weights)
    np.savez("data.npz", h0=weight(8 * 64, 64))
    least, most = (snugfit.compress(source, OUT, s).bytes_after for s in ("int4", "int8-b32"))
    budget = least + (most - least) // 4
    result = snugfit.compress(source, OUT, budget=budget, **{data: "data.npz"})
    bits = {t.name: t.bits_per_weight for t in result.tensors}
    assert min(bits[f"w{i}"] for i in range(0, 90, 5)) >= 8


@pytest.mark.parametrize("suffix", ["onnx", "safetensors", "pt", "mlpackage"])
def test_the_recipe_gives_the_same_bytes(source, suffix):
    model = DIGITS / "digits_encoder.mlpackage" if suffix == "mlpackage" else source
    result = report("compress", model, "-o", f"out.{suffix}", "--budget", "56kB")
    run("compress", model, "-o", f"again.{suffix}", "--recipe", result["recipe"])
    assert contents(f"again.{suffix}") == contents(f"out.{suffix}")


@pytest.mark.parametrize("budget", [9_000, 12_345, 17_000, 40_000])
def test_no_single_widening_fits(budget):
    tensors = {name: weight(rows, 64) for name, rows in (("a", 16), ("b", 64), ("c", 200))}
    result = snugfit.compress(tensors, "out.safetensors", budget=budget)
    assert size_of("out.safetensors") <= budget
    chosen = {t.name: t.encoding for t in result.tensors}
    for tensor in result.tensors:
        for scheme in (
            "int2",
            "int3",
            "int4",
            "int4-asym",
            "int5",
            "int6-b64",
            "int8",
            "lut6",
            "float16",
        ):
            other = snugfit.compress(
                tensors, "other.safetensors", set=chosen | {tensor.name: scheme}
            )
            [changed] = [t for t in other.tensors if t.name == tensor.name]
            assert other.bytes_after > budget or changed.error >= (tensor.error or 0) * 0.999


def test_rules_and_the_minimum_os_bind_a_search():
    options = "-o", "out", "--budget", "45kB", "--set", "classifier/*=int8"
    result = report("compress", DIGITS, *options)
    assert size_of("out") == result["bytes_after"] <= 45_000
    assert result["minimum_os"].startswith("iOS 17")
    assert {t["encoding"] for t in result["models"][0]["tensors"] if t["is_weight"]} == {"int8"}
    assert report("compress", DIGITS, *options, "--target", "ios18")["minimum_os"].startswith(
        "iOS 18"
    )
    assert all(oracle.check(package) == [] for package in Path("out").glob("*.mlpackage"))


def test_the_neural_engine_gets_no_blocks():
    command = (
        "compress",
        DIGITS / "digits_encoder.mlpackage",
        "-o",
        "out.mlpackage",
        "--profile",
        "neural-engine",
    )
    for options in (["--scheme", "int4"], ["--budget", "42kB", "--target", "ios18"]):
        assert not any("-b" in t["encoding"] for t in report(*command, *options)["tensors"])
    assert "int4-channel" in refusal(*command, "--scheme", "int4-b32")


def test_an_impossible_budget_names_the_least_possible(source):
    message = refusal("compress", source, "-o", OUT, "--budget", "1kB", status=1)
    least = int(message.partition("smallest possible is ")[2].split()[0])
    run("compress", source, "-o", OUT, "--budget", least)
    assert size_of(OUT) == least


@pytest.mark.parametrize("data", ["--inputs", "--calibrate"])
def test_the_smallest_within_an_error(source, data):
    results = [
        report("compress", source, "-o", OUT, "--max-error", limit, data, "data.npz")
        for limit in (0.3, 0.02)
    ]
    assert results[0]["bytes_after"] < results[1]["bytes_after"] < 0.22 * size_of(source)
    inputs = {"x": weight(64, 128, seed=3)}
    assert relative_error(run_onnx(OUT, inputs)["y"], run_onnx(source, inputs)["y"]) < 0.021
    assert "--inputs or --calibrate" in refusal("compress", source, "-o", OUT, "--max-error", 0.1)


@pytest.mark.parametrize(
    "names",
    [
        ["SIB", "FLAGS8"],
        pytest.param([unit.stem for unit in UNITS.iterdir()], marks=pytest.mark.full),
    ],
)
def test_units_stay_exact_at_a_fifth_of_their_size(names):
    runpy.run_path(UNITS.parent / "tables.py")["write_tables"](Path("all"))
    for folder in ("units", "tables"):
        Path(folder).mkdir()
    for name in names:
        shutil.copy(UNITS / f"{name}.pt", "units")
        shutil.copy(f"all/{name}.npz", "tables")
    run(
        "compress",
        "units",
        "-o",
        "out",
        "--format",
        "safetensors",
        "--mlp",
        "relu",
        "--truth",
        "tables",
    )
    values = 0
    for name in names:
        tensors, table = snugfit.load(f"out/{name}.safetensors"), np.load(f"tables/{name}.npz")
        x = np.float32(table["inputs"])
        for layer in ("net.0", "net.2", "net.4"):
            x = np.maximum(x, 0) @ tensors[f"{layer}.weight"].T + tensors[f"{layer}.bias"]
        np.testing.assert_array_equal(x > 0, table["outputs"])
        values += sum(tensor.size for tensor in tensors.values())
    print(f"{size_of('out') / (4 * values):.1%} of fp32")
    assert size_of("out") <= 0.2 * 4 * values
    command = "compress", "units/SIB.pt", "-o", "t.safetensors", "--mlp", "relu", "--exhaustive"
    assert "cases are wrong" in refusal(*command, "--scheme", "lut1", status=1)
