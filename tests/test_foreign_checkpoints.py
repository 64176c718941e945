"""Checkpoints that other tools quantized stay as they are, and are decoded rightly or refused."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

import snugfit
from support.cli import by_name, refusal, report, run
from support.foreign_checkpoints import COLUMNS, LAYERS, ROWS, awq, fp8, gptq, mlx

IN = "m/model.safetensors"
each_layer = pytest.mark.parametrize("make", LAYERS.values(), ids=LAYERS)


def saved(layer, **others):
    """Gives the layer's tensors by their full names."""
    Path("m").mkdir(exist_ok=True)
    tensors = {f"l.{name}": tensor for name, tensor in layer.tensors.items()}
    save_file(tensors | others, IN)
    Path("m/config.json").write_text(json.dumps(layer.config))
    return tensors


def raw(tensor):
    return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


@each_layer
def test_the_weight_is_listed_with_its_true_bits(make):
    layer = make()
    tensors = saved(layer)
    listed = by_name(report("inspect", "m"))
    codes, *tables = (listed[name] for name in tensors)
    assert (codes["is_weight"], codes["shape"]) == (True, [ROWS, COLUMNS])
    assert codes["bytes"] * 8 == layer.bits * ROWS * COLUMNS
    assert codes["bits_per_weight"] == 8 * sum(t.nbytes for t in tensors.values()) / ROWS / COLUMNS
    assert not any(table["is_weight"] for table in tables)


@each_layer
@pytest.mark.parametrize(
    ("output", "scheme"), [("o.safetensors", "lut2"), ("o.safetensors", "fp16"), ("o.pt", "int8")]
)
def test_codes_and_scales_stay_while_the_rest_is_compressed(make, output, scheme):
    tensors = saved(make(), embed=torch.randn(64, 64))
    listed = by_name(report("compress", IN, "-o", output, "--scheme", scheme))
    written = load_file(output) if output.endswith("tensors") else torch.load(output)
    assert listed["embed"]["bits_per_weight"] <= 16
    for name, tensor in tensors.items():
        assert raw(written[name]) == raw(tensor)
        assert "another tool" in listed[name]["note"]


def test_scales_stay_exact_in_an_npz_and_from_memory():
    layer = LAYERS["compressed-tensors"]()
    snugfit.compress(layer.tensors | {"embed": torch.randn(64, 64)}, "o.npz")
    written = np.load("o.npz")
    assert np.array_equal(written["weight_scale"], layer.tensors["weight_scale"].float())
    assert written["embed.q"].dtype == np.int8


def test_scales_in_another_shard_than_their_codes():
    codes, *tables = awq().tensors.items()
    Path("m").mkdir()
    save_file(dict([codes]), "m/model-00001-of-00002.safetensors")
    save_file(dict(tables, embed=torch.randn(64, 64)), "m/model-00002-of-00002.safetensors")
    run("compress", "m", "-o", "o.safetensors")
    assert torch.equal(load_file("o.safetensors")["scales"], dict(tables)["scales"])


@pytest.mark.parametrize(
    ("codes", "table", "dtype"),
    [
        ("experts.down_proj", "experts.down_proj_scale_inv", torch.float8_e4m3fn),
        ("experts.down_proj_blocks", "experts.down_proj_scales", torch.uint8),
        ("l.W_q", "l.scale", torch.uint8),
        ("l.weight._data", "l.weight._scale", torch.int8),
    ],
)
def test_other_namings(codes, table, dtype):
    tensors = {codes: torch.ones(8, 8).to(dtype), table: torch.rand(8, 4)}
    listed = snugfit.compress(tensors | {"splats.scale": torch.rand(8, 4)}, "o.safetensors").tensors
    assert [tensor.changed for tensor in listed] == [False, False, True]


def test_mlx_bits_come_from_a_config_as_python_writes_it():
    own = {"quantization": {"bits": 4, "l": {"bits": 8}}, "limit": [0, float("inf")]}
    saved(mlx()._replace(config=own))
    listed = by_name(report("inspect", "m"))["l.weight"]
    assert (listed["encoding"], listed["shape"]) == ("mlx-int8", [ROWS, COLUMNS // 2])


def test_nothing_is_left_to_compress():
    saved(gptq())
    assert "1 weight: quantized by another tool" in refusal("compress", IN, "-o", "o.safetensors")


@each_layer
def test_verify_notices_one_changed_bit(make):
    tensors = saved(make(), embed=torch.randn(64, 64))
    run("compress", IN, "-o", "o.safetensors", "--scheme", "int4")
    assert snugfit.verify(IN, "o.safetensors").passed
    written = load_file("o.safetensors")
    for name in list(tensors)[:2]:
        changed = tensors[name].clone()
        changed.reshape(-1).view(torch.uint8)[0] ^= 1
        save_file(tensors | {name: changed, "embed": load_file(IN)["embed"]}, "m/other.safetensors")
        assert raw(written[name]) != raw(changed)
        result = snugfit.verify(IN, "m/other.safetensors")
        assert not result.passed
        assert name in " ".join(result.failures)


@each_layer
def test_a_graph_gets_the_decoded_weight(make):
    layer = make()
    saved(layer)
    run("convert", "m", "--mlp", "relu", "-o", "o.onnx")
    torch.testing.assert_close(
        snugfit.load("o.onnx", "torch")["l.weight"], layer.weight, atol=1e-12, rtol=1e-5
    )


@each_layer
def test_verify_against_the_floats_that_were_quantized(make):
    layer = make()
    saved(layer)
    for factor, passes in [(1.01, True), (2, False)]:
        save_file({"l.weight": (layer.weight * factor).contiguous()}, "floats.safetensors")
        assert snugfit.verify("floats.safetensors", "m").passed == passes


def test_what_cannot_be_decoded_for_certain_is_refused():
    def with_tensors(layer, **more):
        return layer._replace(tensors=layer.tensors | more)

    for layer, cause in [
        (mlx()._replace(config={}), "without its config.json"),
        (gptq()._replace(config={}), "without its config.json"),
        (with_tensors(fp8(), pre_quant_scale=torch.rand(COLUMNS)), "cannot decode"),
        (with_tensors(fp8(), weight=torch.randn(ROWS, COLUMNS)), "whether the scale was applied"),
    ]:
        saved(layer)
        assert cause in refusal("convert", "m", "--mlp", "relu", "-o", "o.onnx")
