"""The oracle must accept and reproduce what coremltools writes, and refuse damaged packages."""

import shutil
from functools import cache

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
import torch
import transformers as hf
from torch import nn

from . import mlpackage_oracle as oracle

MODEL, WEIGHTS = "Data/com.apple.CoreML/model.mlmodel", "Data/com.apple.CoreML/weights/weight.bin"
SMALL = {
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 96,
    "initializer_range": 0.15,
}


class Net(nn.Module):
    def __init__(self, call, *parts):
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.call(*self.parts, *inputs)


def build(name):
    torch.manual_seed(0)
    mask = (torch.arange(48) < 35).int()[None]
    if name == "parakeet":
        encoder = hf.ParakeetEncoder(
            hf.ParakeetEncoderConfig(**SMALL, num_mel_bins=16, subsampling_conv_channels=8)
        )
        return Net(lambda m, x, mask: m(x, mask)[0][:, :5], encoder), [torch.randn(1, 48, 16), mask]
    if name == "bert":
        bert = hf.BertModel(hf.BertConfig(**SMALL, vocab_size=96, max_position_embeddings=48))
        net = Net(lambda m, ids, mask: m.encoder(m.embeddings(ids, mask, torch.arange(48)[None]),
                                                 (mask[:, None, None] - 1.0) * 1e4)[0], bert)  # fmt: skip
        return net, [torch.randint(96, (1, 48)).int(), mask]
    if name == "resnet":
        stem = nn.Sequential(
            nn.Conv2d(3, 32, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1, ceil_mode=True)
        )
        block = nn.Sequential(
            nn.Conv2d(32, 32, 3, 1, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3, 1, 1)
        )
        head = nn.Sequential(
            nn.GroupNorm(4, 32), nn.AvgPool2d(3, 2, 1), nn.Upsample(scale_factor=2, mode="bilinear")
        )
        return Net(lambda s, b, h, x: h(torch.relu((y := s(x)) + b(y))), stem, block, head), [
            torch.randn(1, 3, 24, 24)
        ]
    up = nn.Sequential(nn.ConvTranspose1d(32, 32, 8, 4, 2), nn.ELU(), nn.Conv1d(32, 32, 3, 1, 3, 3, padding_mode="reflect"),
                       nn.Upsample(scale_factor=2), nn.ConvTranspose1d(32, 4, 5, 2, 2, 1, groups=2), nn.Tanh())  # fmt: skip
    return Net(
        lambda r, up, x: up(r(x)[0].permute(1, 2, 0)), nn.LSTM(8, 16, bidirectional=True), up
    ), [torch.randn(9, 1, 8)]


@cache
def converted(name, target, precision):
    net, inputs = build(name)
    feed = {f"x{i}": x.numpy() for i, x in enumerate(inputs)}
    with torch.no_grad():
        expected, traced = (
            net.eval()(*inputs).numpy(),
            torch.jit.trace(net, inputs, check_trace=False),
        )
    model = ct.convert(
        traced, inputs=[ct.TensorType(k, v.shape, dtype=v.dtype.type) for k, v in feed.items()], outputs=[ct.TensorType("y")],
        minimum_deployment_target=ct.target[target], compute_precision=ct.precision[precision], skip_model_load=True)  # fmt: skip
    return model, feed, expected


def error(model, feed, expected, **options):
    assert oracle.check(model.package_path) == []
    result = oracle.run(model.package_path, feed, **options)["y"]
    assert result.shape == expected.shape
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("precision, limit", [("FLOAT32", 1e-5), ("FLOAT16", 1e-2)])
@pytest.mark.parametrize("target", ["iOS17", "iOS18"])
@pytest.mark.parametrize("name", ["parakeet", "bert", "resnet", "codec"])
def test_matches_torch(name, target, precision, limit):
    assert error(*converted(name, target, precision)) < limit


LINEAR, PALETTE = cto.OpLinearQuantizerConfig, cto.OpPalettizerConfig
RECIPES = {  # recipe: (function, settings, largest error against torch)
    "int8": (cto.linear_quantize_weights, LINEAR(mode="linear"), 0.03),
    "lut6": (cto.palettize_weights, PALETTE(nbits=6), 0.1),
    "lut4": (cto.palettize_weights, PALETTE(nbits=4), 0.35),
    "pruned": (cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.1), 0.1),
    "int4-block-18": (
        cto.linear_quantize_weights,
        LINEAR(dtype="int4", granularity="per_block", block_size=32),
        0.35,
    ),
    "lut3-grouped-18": (
        cto.palettize_weights,
        PALETTE("uniform", 3, None, "per_grouped_channel", 16, enable_per_channel_scale=True),
        0.7,
    ),
}


@pytest.mark.parametrize(
    "recipe, target",
    [(r, t) for r in RECIPES for t in ("iOS17", "iOS18") if t == "iOS18" or "18" not in r],
)
@pytest.mark.parametrize("name", ["parakeet", "codec"])
def test_compressed(name, recipe, target):
    (model, feed, expected), (compress, settings, limit) = (
        converted(name, target, "FLOAT16"),
        RECIPES[recipe],
    )
    small = compress(model, cto.OptimizationConfig(settings))
    assert b"constexpr_" in small.get_spec().SerializeToString()
    assert error(small, feed, expected) < limit
    dense = cto.decompress_weights(small)  # the same weights, expanded by coremltools
    assert error(small, feed, oracle.run(dense.package_path, feed)["y"]) < 1e-6


def block(spec):
    return next(iter(spec.mlProgram.functions["main"].block_specializations.values()))


def op(spec, kind):
    return next(o for o in block(spec).operations if o.type == kind)


def lower_opset(spec):
    main = spec.mlProgram.functions["main"]
    main.block_specializations["CoreML7"].CopyFrom(main.block_specializations["CoreML8"])
    del main.block_specializations["CoreML8"]
    main.opset, spec.specificationVersion = "CoreML7", 8


def patch(path, at, data):
    path.write_bytes((old := path.read_bytes())[:at] + data + old[at + len(data) :])


def data(spec):
    return op(spec, "constexpr_blockwise_shift_scale").inputs["data"].arguments[0].value


DAMAGE = {  # text expected in a problem: edit to the specification `s` or the package `p`
    "declared FLOAT16": lambda s, p: setattr(
        op(s, "linear").outputs[0].type.tensorType.dimensions[0].constant, "size", 7
    ),
    "declared FLOAT32": lambda s, p: setattr(
        op(s, "constexpr_blockwise_shift_scale").outputs[0].type.tensorType, "dataType", 11
    ),
    "'pad' is missing": lambda s, p: op(s, "conv").inputs.pop("pad"),
    "Required input perm": lambda s, p: op(s, "transpose").inputs.pop("perm"),
    "no such op in the opset": lambda s, p: lower_opset(s),
    "specificationVersion is 8": lambda s, p: setattr(s, "specificationVersion", 8),
    "must be inputs": lambda s, p: (
        op(s, k := "constexpr_blockwise_shift_scale").attributes["data"].CopyFrom(data(s)),
        op(s, k).inputs.pop("data"),
    ),
    "no valid blob record": lambda s, p: setattr(
        data(s).blobFileValue, "offset", data(s).blobFileValue.offset + 64
    ),
    "blob (type, bytes, padding)": lambda s, p: patch(
        p / WEIGHTS, data(s).blobFileValue.offset + 4, b"\x0b"
    ),
    "bad sentinel": lambda s, p: patch(p / WEIGHTS, 64, b"\0"),
    "header version": lambda s, p: patch(p / WEIGHTS, 4, b"\1"),
    "out of bounds": lambda s, p: (p / WEIGHTS).write_bytes((p / WEIGHTS).read_bytes()[:-1]),
    "not a valid identifier": lambda s, p: setattr(op(s, "conv").outputs[0], "name", "layer.0"),
    "defined twice": lambda s, p: block(s).operations.append(op(s, "const")),
    "used before": lambda s, p: block(s).operations.reverse(),
    "description of input x0": lambda s, p: s.description.input[0].type.multiArrayType.shape.append(
        1
    ),
    "outputs ['z']": lambda s, p: setattr(s.description.output[0], "name", "z"),
    "Manifest.json": lambda s, p: (p / "Manifest.json").write_text(
        '{"fileFormatVersion": "1.0.0"}'
    ),
}


@cache
def int4_model():
    compress, settings, _ = RECIPES["int4-block-18"]
    return compress(converted("parakeet", "iOS18", "FLOAT16")[0], cto.OptimizationConfig(settings))


@pytest.mark.parametrize("problem", DAMAGE)
def test_refuses_damage(problem, tmp_path, capsys):
    package, spec = (
        shutil.copytree(int4_model().package_path, tmp_path / "m.mlpackage"),
        int4_model().get_spec(),
    )
    DAMAGE[problem](spec, package)
    (package / MODEL).write_bytes(spec.SerializeToString())
    assert oracle.main(["check", str(package)]) == 1
    assert problem in capsys.readouterr().out


def test_command_line_rounding(tmp_path):
    model, feed, _ = converted("resnet", "iOS17", "FLOAT16")
    np.savez(tmp_path / "in.npz", **feed)
    for flags in ([], ["--no-round"]):
        assert (
            oracle.main(
                [
                    "run",
                    model.package_path,
                    str(tmp_path / "in.npz"),
                    str(tmp_path / "out.npz"),
                    *flags,
                ]
            )
            == 0
        )
        y = np.load(tmp_path / "out.npz")["y"]
        assert np.array_equal(y, y.astype(np.float16)) == (not flags)
