"""Rewriting Core ML packages, judged by coremltools and the oracle."""

import shutil
from pathlib import Path

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

import snugfit
from oracle import mlpackage_oracle as oracle
from support.cli import DIGITS, by_name, contents, refusal, report, size_of
from support.coreml_weights import assert_decodes_as_reported, relative_error, weights_by_use
from support.hard_values import must_compress, must_stay_exact, weight
from support.mil_programs import SPEC, WEIGHTS, op_types, save, save_products, spec_of

ENCODER = DIGITS / "digits_encoder.mlpackage"
OUT = "out.mlpackage"


def compress(source, *options):
    result = report("compress", source, "-o", OUT, *options)
    assert_decodes_as_reported(source, OUT, result["tensors"])
    assert result["bytes_after"] == size_of(OUT)
    return result


def output_error(source, inputs, **options):
    expected, actual = (oracle.run(path, inputs, **options) for path in (source, OUT))
    return max(relative_error(actual[name], expected[name]) for name in expected)


def every_consumer(x):
    y = mb.conv(x=x, weight=weight(64, 32, 3), pad_type="same")
    y = mb.conv(x=y, weight=weight(64, 1, 3), groups=64, pad_type="same")
    y = mb.conv_transpose(x=y, weight=weight(64, 32, 2), strides=[2])
    y = mb.matmul(x=weight(32, 32, seed=1), y=y)
    y = mb.matmul(x=mb.transpose(x=y, perm=[2, 0, 1]), y=weight(32, 64))
    state = np.zeros((1, 16), np.float32)
    y, _, _ = mb.lstm(
        x=y, initial_h=state, initial_c=state, weight_ih=weight(64, 64), weight_hh=weight(64, 16)
    )
    return mb.linear(x=y, weight=weight(2, 16))


@pytest.fixture(scope="module")
def consumers(tmp_path_factory):
    path = tmp_path_factory.mktemp("coreml") / "consumers.mlpackage"
    return save(every_consumer, [(1, 32, 4)], path, "iOS16")


@pytest.mark.parametrize(
    ("scheme", "version", "limit"),
    [
        ("float16", 7, 0.001),
        ("int8", 7, 0.02),
        ("int8-asym", 7, 0.02),
        ("int8-tensor", 7, 0.03),
        ("int8-b16", 9, 0.02),
        ("int4", 9, 0.15),
        ("int4-channel-asym", 9, 0.15),
        ("lut1", 7, 0.75),
        ("lut2", 7, 0.5),
        ("lut3", 9, 0.3),
        ("lut4", 7, 0.15),
        ("lut4-g16", 9, 0.15),
        ("lut4-scaled", 9, 0.15),
        ("lut6", 7, 0.04),
        ("lut8", 7, 0.01),
        ("ternary", 7, 0.6),
        ("ternary-channel", 9, 0.6),
    ],
)
def test_each_scheme_decodes_as_reported(consumers, scheme, version, limit):
    result = compress(consumers, "--scheme", scheme)
    assert spec_of(OUT).specificationVersion == version
    assert all(t["changed"] for t in result["tensors"] if len(t["shape"]) > 1 and t["is_weight"])
    assert result["worst_error"] < limit
    dry = report("compress", consumers, "-o", "dry.mlpackage", "--scheme", scheme, "--dry-run")
    assert dry["bytes_after"] == result["bytes_after"]
    assert not Path("dry.mlpackage").exists()
    ours = snugfit.load(OUT)
    for stored in weights_by_use(OUT).values():
        np.testing.assert_array_equal(ours[stored.name], stored.values)


def test_scales_follow_each_consumers_output_axis(consumers):
    compress(consumers, "--scheme", "int4")
    weights = [w.var for w in weights_by_use(OUT).values() if w.compressed]
    scales = {(w.child_ops[0].op_type, w.shape): w.op.scale.shape for w in weights}
    assert scales["conv", (64, 32, 3)] == (64, 1, 1)
    assert scales["conv_transpose", (64, 32, 2)] == (2, 32, 1)
    assert scales["matmul", (32, 64)] == (1, 64)
    assert scales["lstm", (64, 64)] == (64, 2)


def test_a_palette_is_scaled_after_its_expansion_from_ios26(consumers):
    result = report(
        "compress", consumers, "-o", OUT, "--scheme", "lut4-scaled", "--target", "ios26"
    )
    assert oracle.check(OUT) == []
    assert op_types(OUT).count("constexpr_blockwise_shift_scale") == 8
    assert result["weight_error"] < 0.15
    assert output_error(consumers, {"x": weight(1, 32, 4) * 20}) < 0.5


def test_the_trained_example_still_works_and_loads():
    compress(ENCODER, "--scheme", "int8")
    assert output_error(ENCODER, {"image": np.abs(weight(1, 1, 8, 8)) * 8}) < 0.02
    ct.models.MLModel(OUT, skip_model_load=True)


def test_the_same_bytes_at_any_thread_count():
    for threads in (1, 5):
        report(
            "compress", ENCODER, "-o", f"{threads}.mlpackage", "--scheme=lut4", "--threads", threads
        )
    assert contents("1.mlpackage") == contents("5.mlpackage")


def test_special_constants_stay_exact_and_lookalikes_do_not():
    exact, ordinary = must_stay_exact(), must_compress()
    tensors = by_name(compress(save_products(exact | ordinary), "--scheme", "int4"))
    assert all("exact" in tensors[name]["note"] for name in exact)
    assert [name for name in exact | ordinary if tensors[name]["changed"]] == list(ordinary)


def test_constants_that_are_no_weights_are_listed():
    def body(x):
        mask = mb.const(val=np.triu(np.full((64, 64), -np.inf, np.float32), 1), name="mask")
        table = mb.const(val=weight(64, 64, seed=2), name="table")
        shown = mb.const(val=weight(64, 64, seed=3), name="shown")
        y = mb.add(x=mb.add(x=mb.linear(x=x, weight=weight(64, 64)), y=table), y=mask)
        return mb.matmul(x=y, y=shown), shown

    tensors = by_name(compress(save(body, [(64, 64)])))
    assert all(tensors[n]["note"] and not tensors[n]["changed"] for n in ("mask", "table", "shown"))
    assert by_name(compress("in.mlpackage", "--set", "table=int8"))["table"]["changed"]


def test_extreme_fp16_rows():
    rows = [np.zeros(32), weight(32) * 2e-5, np.full(32, 0.37), np.linspace(-300, 600, 32)]
    rows.append(np.linspace(-65504, 1000, 32))
    source = save_products({"w": np.stack(rows)})
    for scheme, limit in (("int8", 0.02), ("int8-asym", 0.02), ("int4", 0.16)):
        compress(source, "--scheme", scheme)
        before, after = (snugfit.load(path)["w"] for path in (source, OUT))
        assert not after[0].any()
        assert max(map(relative_error, after, before)) < limit


def test_shared_and_equal_weights_are_stored_once_at_the_wider_scheme():
    def body(ids):
        table = mb.const(val=weight(96, 64), name="table")
        copy = mb.const(val=weight(96, 64), name="copy")
        hidden = mb.gather(x=table, indices=ids)
        logits = mb.matmul(x=hidden, y=mb.transpose(x=table, perm=[1, 0]))
        return mb.add(x=logits, y=mb.linear(x=hidden, weight=copy))

    source = save(body, [mb.TensorSpec((3,), types.int32)])
    result = compress(source, "--scheme", "int4", "--set", "copy=int8")
    [stored] = [t for t in result["tensors"] if t["is_weight"]]
    assert (stored["encoding"], stored["aliases"]) == ("int8", ["copy"])
    assert "widest" in stored["note"]
    assert Path(OUT, WEIGHTS).stat().st_size < 96 * 64 * 1.3


def test_nested_blocks_flexible_shapes_metadata_and_unknown_fields_survive():
    def body(x, flag):
        outer = mb.const(val=weight(32, 32), name="outer")
        return mb.cond(
            pred=mb.greater(x=mb.squeeze(x=flag), y=0.0),
            _true_fn=lambda: mb.linear(x=x, weight=weight(32, 32, seed=1)),
            _false_fn=lambda: mb.linear(x=x, weight=outer),
        )

    inputs = [ct.TensorType("x", (ct.RangeDim(1, 9), 32)), ct.TensorType("flag", (1,))]
    source = Path(save(body, [(get_new_symbol(), 32), (1,)], inputs=inputs))
    spec = spec_of(source)
    spec.description.metadata.author = "Zoë"
    unknown = b"\xfa\xff\x03\x06future"  # field 8191
    (source / SPEC).write_bytes(spec.SerializeToString() + unknown)
    (source / "Data/notes.txt").write_text("kept")
    assert sum(t["changed"] for t in compress(source, "--scheme", "int4")["tensors"]) == 2
    assert spec_of(OUT).description == spec.description
    assert unknown in Path(OUT, SPEC).read_bytes()
    assert Path(OUT, "Data/notes.txt").read_text() == "kept"
    for flag in (-1, 1):
        assert output_error(source, {"x": weight(5, 32), "flag": np.float32([flag])}) < 0.15
    assert report("inspect", OUT)["inputs"][0]["shape"] == ["1..9", "32"]


def test_state_survives():
    def body(x, cache):
        y = mb.linear(x=x, weight=weight(32, 32).astype(np.float16))
        return mb.coreml_update_state(state=cache, value=mb.add(x=y, y=mb.read_state(input=cache)))

    specs = [mb.TensorSpec((1, 32), types.fp16), mb.StateTensorSpec((1, 32), types.fp16)]
    source = save(body, specs, target="iOS18")
    compress(source)
    assert output_error(source, {"x": weight(1, 32), "cache": weight(1, 32, seed=1)}) < 0.01
    assert report("inspect", OUT)["states"][0]["name"] == "cache"


def test_functions_keep_sharing_their_weights():
    both = ct.utils.MultiFunctionDescriptor()
    for name, seed in (("a", 1), ("b", 2)):
        weights = {"shared": weight(64, 64), "own": weight(8, 64, seed=seed)}
        both.add_function(save_products(weights, f"{name}.mlpackage", "iOS18"), "main", name)
    both.default_function_name = "a"
    ct.utils.save_multifunction(both, "both.mlpackage")
    result = report("compress", "both.mlpackage", "-o", OUT)
    assert oracle.check(OUT) == []
    assert sum(t["changed"] for t in result["tensors"]) == 3
    assert Path(OUT, WEIGHTS).stat().st_size < 2 * 64 * 64
    for name in "ab":
        assert output_error("both.mlpackage", {"x": weight(1, 64)}, function=name) < 0.02


@pytest.mark.parametrize("target", ["iOS15", "iOS16"])
def test_raising_the_opset_keeps_negative_indices_and_adds_parameters(target):
    def body(x, ids):
        y = mb.linear(x=x, weight=weight(32, 32))
        pairs = mb.reshape(x=ids, shape=[1, 2])
        return [
            mb.gather(x=y, indices=ids, axis=0),
            mb.gather(x=y, indices=[-1, 0], axis=-1),
            mb.gather_nd(x=y, indices=pairs),
            mb.scatter_nd(data=y, indices=pairs, updates=[5.0]),
            mb.reduce_argmax(x=x, axis=1),
            *mb.topk(x=x, k=2),
        ]

    inputs = [ct.TensorType("x", (ct.RangeDim(2, 9), 32)), ct.TensorType("ids", (2,), np.int32)]
    specs = [(get_new_symbol(), 32), mb.TensorSpec((2,), types.int32)]
    source = save(body, specs, target=target, inputs=inputs)
    result = compress(source, "--scheme", "int8-b16")
    assert result["minimum_os"] == "iOS 18 / macOS 15"
    assert output_error(source, {"x": weight(4, 32), "ids": np.int32([-1, -2])}) < 0.02


LINEAR, PALETTE = cto.OpLinearQuantizerConfig, cto.OpPalettizerConfig
PRUNE = cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.5)
INT8 = cto.linear_quantize_weights, LINEAR(mode="linear")
LUT6 = cto.palettize_weights, PALETTE("uniform", 6)
GROUPED = PALETTE("uniform", 4, None, "per_grouped_channel", 16, enable_per_channel_scale=True)


@pytest.mark.parametrize(
    ("target", "steps", "label"),
    [
        ("iOS17", [INT8], "int8-asym"),
        ("iOS17", [LUT6], "lut6"),
        ("iOS17", [PRUNE], "sparse float16"),
        ("iOS18", [(INT8[0], LINEAR(dtype="int4", granularity="per_block"))], "int4-b32"),
        ("iOS18", [(LUT6[0], GROUPED)], "lut4"),
        ("iOS18", [(LUT6[0], PALETTE(nbits=8, cluster_dim=2))], "lut8 of 2-vectors"),
        ("iOS18", [LUT6, (INT8[0], LINEAR(granularity="per_tensor"))], "lut6"),
        ("iOS18", [PRUNE, INT8], "sparse int8"),
        ("iOS18", [PRUNE, LUT6], "sparse lut6"),
    ],
)
def test_reads_and_narrows_what_coremltools_compressed(target, steps, label):
    source = save_products({"a": weight(64, 64), "b": weight(64, 64, seed=1)}, target=target)
    model = ct.models.MLModel(source, skip_model_load=True)
    for index, (function, settings) in enumerate(steps):
        options = {"joint_compression": True} if index else {}
        model = function(model, cto.OptimizationConfig(settings), **options)
    model.save("theirs.mlpackage")
    first, _ = (t for t in report("inspect", "theirs.mlpackage")["tensors"] if t["is_weight"])
    assert first["encoding"].startswith(label)

    inputs = {"x": weight(1, 64)}
    ours = inputs["x"] @ snugfit.load("theirs.mlpackage")[first["name"]].astype(np.float32).T
    assert (
        min(relative_error(ours, y) for y in oracle.run("theirs.mlpackage", inputs).values()) < 2e-3
    )
    # One weight is narrowed, and the other is carried over to iOS 18 as it is.
    rules = "--scheme", "float32", "--set", f"{first['name']}=lut3"
    result = report("compress", "theirs.mlpackage", "-o", OUT, *rules)
    assert oracle.check(OUT) == []
    assert result["bytes_after"] < result["bytes_before"]
    expected, actual = (oracle.run(path, inputs) for path in ("theirs.mlpackage", OUT))
    unchanged, changed = sorted(relative_error(actual[k], expected[k]) for k in expected)
    assert unchanged == 0
    assert 0 < changed < 0.4


def test_an_already_compressed_model_is_an_error():
    compress(ENCODER, "--scheme", "lut4")
    assert "compressed already" in refusal("compress", OUT, "-o", "again.mlpackage")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--scheme", "int3"], "Core ML cannot store int3"),
        (["--scheme", "lut5"], "lut6"),
        (["--scheme", "int4", "--target", "ios17"], "needs iOS 18"),
        (["--target", "ios16"], "needs iOS 17"),
        (["--target", "android"], "not a Core ML target"),
        (["--drop", "*"], "for checkpoints"),
    ],
)
def test_refuses_what_core_ml_cannot_do(options, message):
    assert message in refusal("compress", ENCODER, "-o", OUT, *options)


def test_says_what_to_supply_for_other_core_ml_files():
    Path("m.mlmodelc").mkdir()
    Path("m.mlmodelc/coremldata.bin").write_bytes(b"\0")
    assert "supply the .mlpackage" in refusal("inspect", "m.mlmodelc")
    shutil.copy(ENCODER / SPEC, "m.mlmodel")
    assert "supply the .mlpackage" in refusal("inspect", "m.mlmodel")


def test_a_short_or_missing_weight_file_is_named():
    weights = Path(shutil.copytree(ENCODER, "in.mlpackage"), WEIGHTS)
    size = weights.stat().st_size
    weights.write_bytes(weights.read_bytes()[:-7])
    message = refusal("compress", "in.mlpackage", "-o", OUT)
    assert "weight.bin" in message
    assert f"expected at least {size} bytes" in message
    weights.unlink()
    assert "weight.bin" in refusal("inspect", "in.mlpackage")


def test_a_package_cannot_reach_outside_its_folder():
    weights = Path(shutil.copytree(ENCODER, "in.mlpackage"), WEIGHTS)
    weights.rename("elsewhere.bin")
    weights.symlink_to(Path("elsewhere.bin").absolute())
    assert "outside" in refusal("compress", "in.mlpackage", "-o", OUT)
