"""Values near the ends of float16's range survive, in weights and beside them."""

import numpy as np
import pytest
import torch

import snugfit
from support.cli import by_name, refusal, report
from support.hard_values import weight
from support.onnx_graphs import save

FRAGILE = {
    "epsilon": np.float32([1e-9]),
    "floor": np.float32(1e-7),
    "variance": np.float32([1, 0.5, 1e-7]),
    "signed": np.float32([1, -1, 1e-12]),
    "limit": np.float32([1e5, 0.5]),
    "sample_rate": np.float32(22050),
    "double": np.float64([1e-60, 1]),
    "brain": torch.tensor([1e-9], dtype=torch.bfloat16),
}


@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("o.npz", {}),
        ("o.pt", {}),
        ("o.safetensors", {"scheme": "float16"}),
        ("o.safetensors", {"precision": "fp16"}),
    ],
)
def test_a_tensor_that_float16_would_ruin_stays_exact(output, options):
    tensors = FRAGILE | {"w": weight(8, 64), "bias": np.float32([0.3, -0.2, 1e-6])}
    result = {t.name: t for t in snugfit.compress(tensors, output, **options).tensors}
    written = snugfit.load(output, "torch")
    for name, values in FRAGILE.items():
        assert torch.equal(written[name].double(), torch.as_tensor(values).double())
        assert "so it stays" in result[name].note
    assert written["bias"].dtype == torch.float16


def test_other_narrowings():
    tensors = {"tiny": np.float64([1e-60]), "huge": np.float64([1e60]), "plain": np.float64([0.1])}
    snugfit.convert(tensors, "o.npz", precision="float32")
    assert [array.dtype for array in np.load("o.npz").values()] == ["f8", "f8", "f4"]
    tensors = {"w": torch.randn(8, 8), "rate": torch.tensor(16001.0), "epsilon": torch.tensor(1e-9)}
    snugfit.compress(tensors, "o.pt", "bf16")
    written = torch.load("o.pt")
    assert torch.equal(written["w"], tensors["w"].bfloat16())
    assert (written["rate"], written["epsilon"]) == (16001, tensors["epsilon"].bfloat16())


def test_the_worst_error_covers_narrowed_tensors():
    np.savez("in.npz", w=np.float32([[1, -1], [-1, 2]]), bias=np.float32([1.0004]))
    result = report("compress", "in.npz", "-o", "o.npz", "--scheme", "float16")
    assert (result["worst_tensor"], result["worst_error"]) == ("bias", pytest.approx(4e-4, 0.01))


def test_a_format_with_only_float16_refuses_to_flush_a_tensor():
    np.savez("in.npz", w=weight(8, 8), epsilon=FRAGILE["epsilon"])
    message = refusal("compress", "in.npz", "-o", "o.boopit", "--scheme", "ternary")
    assert '"epsilon": holds values too small for float16' in message


GRAPHS = {
    "MatMul": ("g (float[1, 64] x) => (float[1, 32] y) { y = MatMul(x, w) }", (64, 32), (1, 0)),
    "Gemm": (
        "g (float[1, 64] x) => (float[1, 32] y) { y = Gemm<transB = 1>(x, w) }",
        (32, 64),
        (0, 1),
    ),
    "ConvTranspose": (
        "g (float[1, 64, 4] x) => (float[1, 32, 6] y) { y = ConvTranspose(x, w) }",
        (64, 32, 3),
        (1, 0, 2),
    ),
}


def error_of_a_small_part(op, output, scheme, part):
    text, shape, order = GRAPHS[op]
    values = np.random.default_rng(0).normal(size=shape).astype("f4")
    small = values.transpose(order)[part]
    small *= 1e-9
    save(text, "m.onnx", w=values)
    options = {"precision": "float32"} if output.endswith("mlpackage") else {}
    snugfit.compress("m.onnx", output, scheme, **options)
    if output.endswith("safetensors"):
        return np.linalg.norm(
            snugfit.load(output)["w"].transpose(order)[part] - small
        ) / np.linalg.norm(small)
    x = np.zeros((1, 64, 4)[: len(shape)], "f4")
    x[0, part[1]] = np.random.default_rng(1).normal(size=x[0, part[1]].shape)
    errors = []
    for sample in (x, np.roll(x, 1, 1) * (x != 0), -np.abs(x)):
        got, want = (
            snugfit.run(path, {"x": sample})["y"][0, part[0]] for path in (output, "m.onnx")
        )
        errors.append((got - want, want))
    return np.linalg.norm([e for e, _ in errors]) / np.linalg.norm([w for _, w in errors])


CHANNEL, BLOCK = np.s_[3, :], np.s_[3, 32:]


@pytest.mark.parametrize("op", GRAPHS)
@pytest.mark.parametrize(
    ("output", "scheme", "part"),
    [
        ("o.onnx", "int6", CHANNEL),
        ("o.onnx", "int6-asym", BLOCK),
        ("o.onnx", "int8-b16", BLOCK),
        ("o.onnx", "lut6-scaled", CHANNEL),
        ("o.onnx", "lut6-g1", CHANNEL),
        ("o.mlpackage", "int8-b32", BLOCK),
        ("o.mlpackage", "lut6-scaled", CHANNEL),
    ],
)
def test_a_small_channel_or_block_has_the_error_of_any_other(op, output, scheme, part):
    assert error_of_a_small_part(op, output, scheme, part) < 0.1


def test_a_small_block_in_a_checkpoint():
    assert error_of_a_small_part("Gemm", "o.safetensors", "int6", BLOCK) < 0.05


def test_float16_does_not_flatten_a_channel():
    values = weight(64, 32)
    values[:, 3] *= 1e-9
    graph = "g (float[1, 64] x) => (float[1, 8] y) { h = MatMul(x, w)  y = MatMul(h, v) }"
    save(graph, "m.onnx", w=values, v=weight(32, 8))
    listed = by_name(report("compress", "m.onnx", "-o", "o.onnx", "--scheme", "float16"))
    assert (listed["w"]["encoding"], listed["v"]["encoding"]) == ("float32", "float16")
    assert "channel" in listed["w"]["note"]


@pytest.mark.parametrize("output", ["o.onnx", "o.mlpackage"])
@pytest.mark.parametrize(
    ("body", "constant"),
    [
        ("y = Mul(x, c)", [1e-9, -2e-9, 3e-9, 4e-9]),
        ("y = Div(x, c)", [1, 2, 1e-9, 4]),
    ],
)
def test_a_graph_in_float16_keeps_its_small_vectors(output, body, constant):
    save(f"g (float[1, 4] x) => (float[1, 4] y) {{ {body} }}", "m.onnx", c=np.float32(constant))
    snugfit.convert("m.onnx", output, precision="float16")
    got, want = (
        snugfit.run(path, {"x": np.float32([[1, -2, 3, 4]])}) for path in (output, "m.onnx")
    )
    np.testing.assert_allclose(got["y"], want["y"], rtol=2e-3)
