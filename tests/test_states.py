"""States: a buffer that a module updates, or a `--carry` pair, through every format."""

import copy
from pathlib import Path

import coremltools
import numpy as np
import onnx
import pytest
import torch
import transformers
from torch import nn
from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

import snugfit
from oracle import mlpackage_oracle as oracle
from support import cli
from support.mnn_runtime import Module
from support.onnx_node_cases import load_onnx

STEPS = 6


class Buffers(nn.Module):
    """Each way to update a buffer, with floats, integers and booleans that start anywhere."""

    def __init__(self):
        super().__init__()
        self.layer, self.inner = nn.Linear(4, 4), nn.Module()
        self.inner.register_buffer("cache", torch.zeros(8, 4), persistent=False)
        self.register_buffer("window", torch.rand(2, 4))
        self.register_buffer("last", torch.zeros(1, 4))
        self.register_buffer("place", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("count", torch.tensor(-5_000_001, dtype=torch.int32))
        self.register_buffer("is_even", torch.tensor([True]))

    def forward(self, x):
        self.inner.cache.index_copy_(0, self.place, self.layer(x))
        self.window = torch.cat([self.window[1:], self.last])
        self.last.copy_(x)
        self.place += 1
        self.count += 2_000_003
        self.is_even.logical_not_()
        y = self.inner.cache.sum(0) + self.window.sum(0)
        return {"y": torch.where(self.is_even, y, -y), "total": self.count + 1}


def state_names(package):
    return [state.name for state in coremltools.utils.load_spec(str(package)).description.state]


def step_in_oracle(package, samples):
    names, states = state_names(package), {}
    for sample in samples:
        outputs = oracle.run(package, sample | states)
        states = {name: outputs[name] for name in names}
        yield outputs


def step_through_ports(run, first_states, samples):
    states = first_states
    for sample in samples:
        outputs = run(sample | states)
        states = {name: outputs[f"out_{name}"] for name in states}
        yield outputs


def save_steps(samples):
    Path("steps").mkdir()
    for i, sample in enumerate(samples):
        np.savez(f"steps/{i:02}.npz", **sample)


@pytest.fixture(scope="module")
def buffers(tmp_path_factory):
    torch.manual_seed(0)
    module, folder = Buffers(), tmp_path_factory.mktemp("buffers")
    before = copy.deepcopy(module)
    snugfit.convert(module, folder / "m.onnx", example_inputs=torch.ones(1, 4))
    assert all(map(torch.equal, module.buffers(), before.buffers()))
    samples = [{"x": torch.randn(1, 4).numpy()} for _ in range(STEPS)]
    with torch.no_grad():
        expected = [module(torch.tensor(sample["x"])) for sample in samples]
    return folder / "m.onnx", samples, expected


def assert_follows_torch(steps, expected, tolerance):
    for found, wanted in zip(steps, expected, strict=True):
        np.testing.assert_allclose(found["y"], wanted["y"], atol=tolerance)
        assert found["total"].item() == wanted["total"].item()


def test_onnx_and_mnn_get_an_input_and_an_output(buffers):
    source, samples, expected = buffers
    zeros = {
        port.name: np.zeros([int(size) for size in port.shape], port.dtype)
        for port in snugfit.inspect(source).states
    }
    assert len(zeros) == 7
    assert_follows_torch(step_through_ports(load_onnx(source), zeros, samples), expected, 1e-5)
    snugfit.convert(source, "m.mnn")
    assert_follows_torch(step_through_ports(Module("m.mnn"), zeros, samples), expected, 1e-5)


def test_core_ml_holds_each_state(buffers):
    source, samples, expected = buffers
    result = snugfit.convert(source, "m.mlpackage")
    assert result.minimum_os.startswith("iOS 18")
    assert oracle.check("m.mlpackage") == []
    description = coremltools.utils.load_spec("m.mlpackage").description
    assert [port.name for port in (*description.input, *description.output)] == ["x", "y", "total"]
    assert_follows_torch(step_in_oracle("m.mlpackage", samples), expected, 2e-2)


@pytest.mark.parametrize("name", ["m.onnx", "m.mnn", "m.mlpackage"])
def test_run_and_verify_step_through_states_unasked(buffers, name):
    source, samples, expected = buffers
    save_steps(samples)
    cli.run("convert", source, "-o", name, "--inputs", "steps")
    assert cli.report("verify", source, name, "--inputs", "steps")["verdict"] == "passed"
    cli.run("run", name, "--inputs", "steps", "-o", "out.npz")
    totals = [array.item() for key, array in np.load("out.npz").items() if "total" in key]
    assert totals == [step["total"].item() for step in expected]


def test_an_older_target_gets_ports_that_snugfit_still_carries(buffers):
    source, samples, _ = buffers
    save_steps(samples)
    snugfit.convert(source, "m.mlpackage", target="ios17")
    assert state_names("m.mlpackage") == []
    assert snugfit.verify(source, "m.mlpackage", inputs="steps").passed


RECURRENT = """<ir_version: 8, opset_import: ["": 17]>
g (float[1,4] x, float[1,4] past_h, float[1,n] past_all) => (float[1,4] y, float[1,4] present_h,
                                                            float[1,m] present_all) {
  sum = Add(x, past_h)
  present_h = Tanh(sum)
  y = Mul(present_h, x)
  present_all = Concat<axis = 1>(past_all, x)
}"""


def test_a_carried_pair_of_fixed_shape_becomes_a_state():
    onnx.save(onnx.parser.parse_model(RECURRENT), "in.onnx")
    options = ["--carry", "present_=past_", "--shape", "n=1..64"]
    result = cli.report("convert", "in.onnx", "-o", "m.mlpackage", *options)
    assert state_names("m.mlpackage") == ["past_h"]
    assert any('"past_all", since its shape is not fixed' in text for text in result["warnings"])
    samples = [
        {"x": torch.randn(1, 4).numpy(), "past_all": np.ones((1, 1), np.float32)} for _ in range(4)
    ]
    run, h = load_onnx("in.onnx"), np.zeros((1, 4), np.float32)
    for sample, found in zip(samples, step_in_oracle("m.mlpackage", samples), strict=True):
        expected = run(sample | {"past_h": h})
        h = expected["present_h"]
        np.testing.assert_allclose(found["y"], expected["y"], atol=5e-3)
    save_steps(samples)
    cli.run("verify", "in.onnx", "m.mlpackage", "--inputs", "steps", "--carry", "present_=past_")


@pytest.mark.parametrize("name", ["m.onnx", "m.mlpackage"])
def test_float16_io_narrows_the_ports_that_fp16_can_hold(name):
    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[4] x, float[4] past, float[4] z) => (float[4] present, float[4] large) {
      present = Add(x, past)
      large = Exp(z)
    }"""
    onnx.save(onnx.parser.parse_model(text), "in.onnx")
    sample = {
        "x": np.float32([1, 2, 3, 4]),
        "past": np.ones(4, "f"),
        "z": np.float32([1, 9, 20, 30]),
    }
    save_steps([sample])
    options = ["--precision", "float16", "--float16-io", "--inputs", "steps"]
    result = cli.report("convert", "in.onnx", "-o", name, *options)
    assert any('"large" stays fp32' in text for text in result["warnings"])
    info = snugfit.inspect(name)
    halves = {port.name for port in info.inputs + info.outputs if port.dtype == "float16"}
    assert halves == {"x", "past", "present"}
    fed = {key: x.astype("f2" if key in halves else "f") for key, x in sample.items()}
    outputs = load_onnx(name)(fed) if name == "m.onnx" else oracle.run(name, fed)
    assert outputs["present"].tolist() == [2, 3, 4, 5]
    np.testing.assert_allclose(outputs["large"], np.exp(sample["z"]), rtol=1e-5)


@pytest.mark.parametrize("name", ["m.onnx", "m.mnn", "m.safetensors"])
def test_float16_io_is_refused_where_nothing_computes_in_fp16(name):
    onnx.save(onnx.parser.parse_model(RECURRENT), "in.onnx")
    assert "--float16-io" in cli.refusal("convert", "in.onnx", "-o", name, "--float16-io")


def test_a_llama_with_its_cache_as_a_state_gives_the_tokens_of_torch():
    config = transformers.LlamaConfig(
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=64,
        initializer_range=0.3,
    )
    torch.manual_seed(91)  # one at which no step is a near tie, which fp16 could decide either way
    model = transformers.LlamaForCausalLM(config).eval()
    tokens = [1]
    with torch.no_grad():
        for _ in range(64):
            tokens.append(model(torch.tensor([tokens])).logits[0, -1].argmax().item())
    assert len(set(tokens)) > 16
    model.generation_config = transformers.GenerationConfig(
        use_cache=True,
        cache_implementation="static",
        cache_config={"batch_size": 1, "max_cache_len": 64},
    )
    example = {"input_ids": torch.tensor([[1]]), "cache_position": torch.tensor([0])}
    module = TorchExportableModuleWithStaticCache(model)
    snugfit.convert(module, "llama.mlpackage", example_inputs=example)
    assert len(state_names("llama.mlpackage")) >= 4
    found = [1]
    samples = (
        {"input_ids": np.int32([found[-1:]]), "cache_position": np.int32([place])}
        for place in range(64)
    )
    for outputs in step_in_oracle("llama.mlpackage", samples):
        found.append(outputs["output"].argmax().item())
    assert found == tokens
