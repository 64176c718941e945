"""Types that Core ML lacks, and metadata, on their way into a package."""

import coremltools as ct
import numpy as np
import onnx
import pytest
import torch
from torch import nn

import snugfit
from support.cli import by_name, refusal, report, run
from support.coreml_export import OUT, error, judge, normal, op_counts
from support.mil_programs import spec_of
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx


def assert_exact(inputs):
    run("convert", "in.onnx", "-o", OUT)
    for outputs in (judge(OUT, inputs), snugfit.run(OUT, inputs)):
        for name, expected in run_onnx("in.onnx", inputs).items():
            assert outputs[name].tolist() == expected.tolist(), name


def test_a_clipped_image_is_cast_to_uint8_without_wrapping():
    save("""g (float[6] x) => (uint8[6] y) <float low = {0}, float high = {255}> {
        c = Clip(x, low, high)  r = Round(c)  y = Cast <to = 2> (r) }""")
    assert_exact({"x": np.float32([-7, 0.25, 1.5, 127.75, 255, 900])})
    assert "floor_div" not in op_counts(OUT)


def test_narrow_integers_wrap_around():
    save(
        """g (int32[7] x) => (uint8[7] a, int8[7] b, uint16[7] c, int16[7] d, uint8[7] e, int8[7] f,
                              int8[7] h, int8[7] i, int16[7] j) {
        a = Cast <to = 2> (x)  b = Cast <to = 3> (a)  c = Cast <to = 4> (b)  d = Cast <to = 5> (x)
        e = Add(a, a)  f = Mul(b, b)  h = Neg(b)  i = Abs(b)  j = Cast <to = 5> (a) }""",
        opset=18,
    )
    assert_exact({"x": np.int32([-70000, -129, -1, 0, 128, 300, 40000])})


def test_a_bfloat16_graph_converts_runs_and_compresses():
    weight = torch.from_numpy(normal(64, 64)).bfloat16()
    save("g (bfloat16[2,64] x) => (bfloat16[2,64] y) { m = MatMul(x, w)  y = Tanh(m) }")
    model = onnx.load("in.onnx")
    stored = weight.view(torch.int16).numpy().tobytes()
    model.graph.initializer.append(onnx.helper.make_tensor("w", 16, [64, 64], stored, raw=True))
    onnx.save(model, "in.onnx")
    inputs = {"x": normal(2, 64) / 8}
    expected = np.tanh(inputs["x"] @ weight.float().numpy())
    assert error(snugfit.run("in.onnx", inputs)["y"], expected) < 1e-5
    assert by_name(report("compress", "in.onnx", "-o", OUT))["w"]["encoding"] == "int8"
    assert error(judge(OUT, inputs)["y"], expected) < 0.02


def test_a_float64_mask_still_masks():
    text = (
        "g (double[3] x, bool[3] keep) => (double[3] y) { m = Where(keep, x, low)  y = Softmax(m) }"
    )
    save(text, low=np.finfo(np.float64).min)
    assert_exact({"x": np.ones(3), "keep": np.array([True, False, True])})


def test_a_cast_that_only_rounds_to_bfloat16_is_refused():
    save("g (float[4] x) => (bfloat16[4] y) { y = Cast <to = 16> (x) }")
    assert "bfloat16" in refusal("convert", "in.onnx", "-o", OUT)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.out = nn.Embedding(20, 16), nn.LayerNorm(16), nn.Linear(16, 8)

    def forward(self, ids, x):
        hidden = self.norm(self.embed(ids) + x)
        scores = (hidden @ hidden.T).float().softmax(-1).to(hidden.dtype)
        return self.out(nn.functional.gelu(scores @ hidden))


@pytest.mark.parametrize(
    ("dtype", "output"),
    [
        (torch.bfloat16, OUT),
        (torch.float16, OUT),
        (torch.float64, OUT),
        (torch.bfloat16, "out.onnx"),
    ],
)
def test_a_module_of_any_float_type_exports_and_is_left_as_it_was(dtype, output):
    module, ids, x = Block().to(dtype), torch.arange(5), torch.randn(5, 16).to(dtype)
    snugfit.convert(module, output, example_inputs=(ids, x))
    assert {p.dtype for p in module.parameters()} == {dtype}
    inputs = {"ids": ids.numpy(), "x": x.float().numpy()}
    outputs = judge(OUT, inputs) if output == OUT else run_onnx(output, inputs)
    assert error(outputs["output"], module.float()(ids, x.float()).detach()) < 0.01


def test_metadata_goes_into_a_package_and_comes_back():
    entries = {"vocabulary": "a\n\u00e9\n\u4e2d", "empty": "", "license": "MIT"}
    model = onnx.load(
        save("g (float[1,64] x) => (float[] y) { y = MatMul(x, w) }", w=normal(64, 64))
    )
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, "in.onnx")
    run("convert", "in.onnx", "-o", OUT)
    package = ct.models.MLModel(OUT, skip_model_load=True)
    assert (dict(package.user_defined_metadata), package.license) == (entries, "MIT")

    package.author = "An author"
    package.save("signed.mlpackage")
    run("compress", "signed.mlpackage", "-o", "small.mlpackage")
    assert (
        spec_of("small.mlpackage").description.metadata == package.get_spec().description.metadata
    )
    run("convert", "signed.mlpackage", "-o", "back.onnx")
    found = {entry.key: entry.value for entry in onnx.load("back.onnx").metadata_props}
    assert found == entries | {"author": "An author"}
