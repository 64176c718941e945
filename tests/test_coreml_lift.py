"""Running and converting packages that coremltools made. The oracle says what they compute."""

import coremltools as ct
import coremltools.optimize.coreml as cto
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.mil import get_new_symbol, types

import snugfit
from oracle import mlpackage_oracle as oracle
from support import coreml_models
from support.cli import DIGITS, refusal, report, run
from support.coreml_export import error, judge
from support.mil_programs import save, save_products
from support.onnx_node_cases import run_onnx

IN = "in.mlpackage"
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def assert_agrees(inputs, tolerance=1e-5, package=IN):
    expected, outputs = oracle.run(package, inputs), snugfit.run(package, inputs)
    assert list(outputs) == list(expected)
    errors = {name: error(outputs[name], expected[name]) for name in expected}
    assert {name: value for name, value in errors.items() if not value < tolerance} == {}


def elementwise(x):
    positive, small = mb.add(x=mb.abs(x=x), y=0.1), mb.tanh(x=x)
    whole = mb.cast(x=mb.mul(x=x, y=9.0), dtype="int32")
    above = mb.greater(x=x, y=0.0)
    plain = "ceil cos cosh erf exp exp2 floor relu relu6 round sigmoid sign silu sin sinh softplus softsign square atan"
    yield from (getattr(mb, name)(x=x) for name in plain.split())
    yield from (getattr(mb, name)(x=positive) for name in ("inverse", "log", "rsqrt", "sqrt"))
    yield from (getattr(mb, name)(x=small) for name in ("acos", "asin", "tan"))
    for name in ("add", "sub", "mul", "real_div", "floor_div", "mod", "maximum", "minimum"):
        yield getattr(mb, name)(x=x, y=positive)
    yield from (getattr(mb, name)(x=whole, y=4) for name in ("floor_div", "mod"))
    for name in ("equal", "not_equal", "less", "less_equal", "greater_equal"):
        yield mb.cast(x=getattr(mb, name)(x=whole, y=2), dtype="int32")
    yield mb.cast(
        x=mb.select(cond=above, a=mb.less(x=x, y=1.0), b=mb.logical_not(x=above)), dtype="int32"
    )
    yield mb.pow(x=positive, y=small)
    yield from (
        mb.gelu(x=x, mode=m) for m in ("EXACT", "TANH_APPROXIMATION", "SIGMOID_APPROXIMATION")
    )
    for name in ("elu", "leaky_relu", "threshold", "thresholded_relu"):
        yield getattr(mb, name)(x=x, alpha=0.3)
    for name in ("clamped_relu", "clip", "linear_activation", "scaled_tanh", "sigmoid_hard"):
        yield getattr(mb, name)(x=x, alpha=0.3, beta=0.9)
    yield mb.prelu(x=x, alpha=normal(4))
    yield mb.softplus_parametric(x=x, alpha=normal(4), beta=normal(4))
    table = {
        "scale": np.float32([0.1, 0.02, 0.3, 0.01]),
        "zero_point": np.int8([0, 3, -9, 1]),
        "axis": 1,
    }
    yield mb.dequantize(input=mb.quantize(input=x, output_dtype="int8", **table), **table)


def shapes(x):
    yield mb.reshape(x=x, shape=[-1, 0, 0])
    yield mb.transpose(x=x, perm=[0, -1, 1, 2])
    yield mb.squeeze(x=mb.expand_dims(x=x, axes=[-2]), axes=[3])
    yield mb.flatten2d(x=x, axis=2)
    yield from (mb.concat(values=[x, mb.sin(x=x)], axis=1, interleave=i) for i in (False, True))
    yield mb.stack(values=[x, mb.sin(x=x)], axis=-1)
    yield from mb.split(x=x, split_sizes=[1, 3], axis=1)
    yield from mb.split(x=x, num_splits=2, axis=-1)
    yield mb.tile(x=x, reps=[1, 2, 1, 2])
    yield from (mb.pad(x=x, pad=[1, 0, 2, 3], mode=m) for m in ("constant", "reflect", "replicate"))
    yield mb.reverse(x=x, axes=[1, -1])
    yield mb.fill(shape=mb.shape(x=x), value=2.0)
    yield mb.fill_like(ref_tensor=x, value=3)
    yield mb.pixel_shuffle(x=x, upscale_factor=2)
    yield mb.pixel_unshuffle(x=x, downscale_factor=np.uint32(2))
    yield mb.sliding_windows(x=x, axis=2, size=3, stride=2)


def indexing(x):
    places = mb.reduce_argmax(x=x, axis=1, keep_dims=True)
    flat = mb.reshape(x=places, shape=[-1])
    bounds = {"begin": [1, 0, -1, 6], "end": [0, 3, 0, 1], "stride": [1, 2, 1, -2]}
    masks = {"end_mask": [True, False, False, False], "squeeze_mask": [False, False, True, False]}
    yield mb.slice_by_index(x=x, **bounds, **masks)
    yield mb.slice_by_size(x=x, begin=[0, 1, 2, 3], size=[-1, 2, 1, -1])
    yield mb.slice_update(x=x, update=normal(2, 2, 6, 1), begin=[0, 1, 0, 3], end=[2, 3, 6, 4])
    yield mb.gather(x=x, indices=mb.cast(x=flat, dtype="int16"), axis=2)
    yield mb.gather_along_axis(x=x, indices=places, axis=1)
    yield mb.gather_nd(x=x, indices=np.int32([[1, 3], [0, 2]]))
    for mode in ("update", "add", "sub", "mul", "div", "max"):
        yield mb.scatter(data=x, indices=[3, 1], updates=normal(2, 2, 6, 8), axis=1, mode=mode)
    yield mb.scatter_along_axis(data=x, indices=places, updates=normal(2, 1, 6, 8), axis=1)
    yield mb.scatter_nd(data=x, indices=np.int32([[1, 3]]), updates=normal(1, 6, 8))
    yield mb.one_hot(indices=flat, one_hot_vector_size=5, axis=0, on_value=2.0, off_value=-1.0)
    yield mb.band_part(x=x, lower=1, upper=2)
    yield mb.non_zero(x=mb.relu(x=x))
    yield mb.range_1d(start=1, end=mb.reduce_sum(x=flat), step=3)


def reductions(x):
    positive = mb.abs(x=x)
    for name in [
        "l1_norm",
        "l2_norm",
        "log_sum",
        "log_sum_exp",
        "max",
        "mean",
        "min",
        "prod",
        "sum",
        "sum_square",
    ]:
        yield getattr(mb, f"reduce_{name}")(x=positive, axes=[1, -1])
    yield mb.reduce_argmin(x=x, axis=-1)
    yield from mb.topk(x=x, k=2, axis=2, ascending=True)
    yield mb.argsort(x=x, axis=1)
    yield mb.cumsum(x=x, axis=2, exclusive=True, reverse=True)
    yield mb.softmax(x=x, axis=1)
    yield mb.layer_norm(x=x, axes=[1], gamma=normal(4), beta=normal(4))
    yield mb.layer_norm(x=x, axes=[2, 3])
    yield mb.batch_norm(x=x, mean=normal(4), variance=np.abs(normal(4)))
    yield mb.instance_norm(x=x, gamma=normal(4))
    yield mb.l2_norm(x=x)


def products_and_windows(x):
    yield mb.linear(x=x, weight=normal(5, 8), bias=normal(5))
    yield mb.matmul(x=x, y=x, transpose_x=True)
    yield mb.einsum(values=[x, normal(2, 8, 6, 3)], equation="nchw,nwhu->nchu")
    for mask in (None, normal(6, 6), np.tri(6, dtype=bool)):
        yield mb.scaled_dot_product_attention(query=x, key=mb.sin(x=x), value=x, attn_mask=mask)
    for pad_type in ("valid", "same", "same_lower", "custom"):
        window = {
            "pad_type": pad_type,
            "pad": [1, 0, 1, 1] if pad_type == "custom" else None,
            "strides": [2, 1],
        }
        yield mb.conv(
            x=x, weight=normal(6, 2, 3, 2), bias=normal(6), groups=2, dilations=[1, 3], **window
        )
        yield mb.max_pool(x=x, kernel_sizes=[3, 2], **window)
        yield mb.avg_pool(x=x, kernel_sizes=[3, 2], **window)
        if pad_type != "same_lower":
            yield mb.conv_transpose(x=x, weight=normal(4, 3, 3, 2), **window)
    yield mb.l2_pool(x=x, kernel_sizes=[3, 3], strides=[2, 2], pad_type="valid")
    yield mb.max_pool(x=x, kernel_sizes=[3, 3], strides=[2, 2], pad_type="valid", ceil_mode=True)
    yield mb.upsample_nearest_neighbor(x=x, scale_factor_height=2, scale_factor_width=3)
    for corners in (True, False):
        yield mb.upsample_bilinear(
            x=x, scale_factor_height=2, scale_factor_width=2, align_corners=corners
        )
    for mode in ("DEFAULT", "STRICT_ALIGN_CORNERS", "UNALIGN_CORNERS"):
        yield mb.resize_bilinear(x=x, target_size_height=9, target_size_width=5, sampling_mode=mode)
    yield mb.resize(
        x=x, shape=[0, 12], resized_dims=np.uint32(2), interpolation_mode="NEAREST_NEIGHBOR"
    )


def recurrence_and_control_flow(x):
    frames = mb.reshape(x=x, shape=[16, 3, 8])

    def weights(gates, suffix=""):
        shapes = {"weight_ih": (5 * gates, 8), "weight_hh": (5 * gates, 5), "bias": (5 * gates,)}
        return {name + suffix: normal(*shape) / 2 for name, shape in shapes.items()}

    for direction, whole in (("forward", False), ("reverse", True)):
        common = {
            "x": frames,
            "initial_h": normal(3, 5),
            "direction": direction,
            "output_sequence": whole,
        }
        yield from mb.lstm(initial_c=normal(3, 5), **weights(4), **common)
        yield from mb.gru(**weights(3), **common)
    both = {
        "initial_h": normal(3, 10),
        "initial_c": normal(3, 10),
        **weights(4),
        **weights(4, "_back"),
    }
    yield from mb.lstm(x=frames, direction="bidirectional", output_sequence=True, **both)
    above = mb.greater(x=mb.reduce_sum(x=x), y=0.0)
    yield mb.cond(pred=above, _true_fn=lambda: mb.sin(x=x), _false_fn=lambda: mb.cos(x=x))
    yield mb.while_loop(
        _cond=lambda i, _: mb.less(x=i, y=3),
        _body=lambda i, v: (mb.add(x=i, y=1), mb.mul(x=v, y=x)),
        loop_vars=(0, x),
    )[1]


FAMILIES = [
    elementwise,
    shapes,
    indexing,
    reductions,
    products_and_windows,
    recurrence_and_control_flow,
]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.__name__)
def test_ops_agree_with_the_oracle_and_convert_to_onnx(family):
    save(lambda x: list(family(x)), [(2, 4, 6, 8)], target="iOS18")
    inputs = {"x": normal(2, 4, 6, 8)}
    assert_agrees(inputs)
    run("convert", IN, "-o", "out.onnx")
    outputs = run_onnx("out.onnx", inputs)
    for name, expected in oracle.run(IN, inputs).items():
        assert error(outputs[name], expected) < 1e-5, name


def test_fp16_overflows_and_rounds_as_on_a_device():
    def body(x):
        half = mb.cast(x=x, dtype="fp16")
        return mb.mul(x=half, y=half, name="square"), mb.add(x=half, y=np.float16(1), name="next")

    outputs = snugfit.run(save(body, [(2,)]), {"x": np.float32([300, 2048])})
    assert outputs["square"].tolist() == [np.inf, np.inf]
    assert outputs["next"].tolist() == [301, 2048]


def test_flexible_sizes_run():
    def body(x):
        sizes = mb.concat(
            values=[mb.slice_by_size(x=mb.shape(x=x), begin=[0], size=[1]), [2, 3]], axis=0
        )
        return mb.reshape(x=mb.linear(x=x, weight=normal(6, 8)), shape=sizes)

    flexible = ct.TensorType("x", (ct.RangeDim(1, 9), 1, 8))
    save(body, [(get_new_symbol(), 1, 8)], inputs=[flexible])
    for rows in (1, 7):
        assert_agrees({"x": normal(rows, 1, 8)})


def test_a_state_is_an_input_and_an_output():
    def body(x, total):
        return mb.coreml_update_state(state=total, value=mb.add(x=mb.read_state(input=total), y=x))

    specs = [mb.TensorSpec((2,), types.fp16), mb.StateTensorSpec((2,), types.fp16)]
    outputs = snugfit.run(
        save(body, specs, target="iOS18"), {"x": np.float16([1, 2]), "total": np.float16([10, 20])}
    )
    assert outputs["out_total"].tolist() == [11, 22]


@pytest.mark.parametrize(
    ("compress", "config"),
    [
        (
            cto.linear_quantize_weights,
            cto.OpLinearQuantizerConfig(dtype="int4", granularity="per_block"),
        ),
        (cto.palettize_weights, cto.OpPalettizerConfig(nbits=4, mode="uniform")),
        (cto.prune_weights, cto.OpMagnitudePrunerConfig(target_sparsity=0.7)),
    ],
)
def test_compressed_packages_run_and_keep_the_names_of_their_weights(compress, config):
    model = ct.models.MLModel(
        save_products({"w": normal(64, 96)}, "plain.mlpackage", "iOS18"), skip_model_load=True
    )
    compress(model, cto.OptimizationConfig(config)).save(IN)
    assert_agrees({"x": normal(1, 96)}, 1e-3)
    run("convert", IN, "-o", "out.onnx")
    names = [
        {t["name"] for t in report("inspect", path)["tensors"] if t["is_weight"]}
        for path in (IN, "out.onnx")
    ]
    assert names[0] == names[1]


def test_verify_fails_a_package_with_one_altered_layer_and_names_it():
    weights = {"first": normal(64, 96), "second": normal(64, 96)}
    save_products(weights, "plain.mlpackage")
    run("compress", "plain.mlpackage", "-o", "int8.mlpackage")
    assert report("verify", "plain.mlpackage", "int8.mlpackage")["passed"]
    save_products(weights | {"second": weights["second"] * 1.5})
    assert "linear_1" in run("verify", "plain.mlpackage", IN, status=1).stdout


def test_precision_and_shape_convert_a_package_again():
    source = DIGITS / "digits_encoder.mlpackage"
    run("convert", source, "-o", "out.mlpackage", "--precision", "float32")
    (port,) = report("inspect", source)["inputs"]
    inputs = {port["name"]: np.abs(normal(*map(int, port["shape"])))}
    for name, expected in oracle.run(source, inputs, round_fp16=False).items():
        assert error(judge("out.mlpackage", inputs)[name], expected) < 1e-4


def test_ops_that_cannot_run_are_all_named():
    def body(x):
        spread = mb.local_response_norm(x=x, size=3, name="spread")
        return mb.space_to_batch(
            x=spread, block_shape=[2, 2], paddings=np.zeros((2, 2), np.int32), name="folded"
        )

    message = refusal("run", save(body, [(1, 4, 6, 8)]))
    for part in (IN, "local_response_norm", "spread", "space_to_batch", "folded"):
        assert part in message


@pytest.mark.full
@pytest.mark.parametrize("target", ["iOS17", "iOS18"])
def test_whisper_agrees_with_the_oracle(target):
    assert_agrees(coreml_models.whisper_samples()[0], 1e-2, coreml_models.whisper_encoder(target))


@pytest.mark.full
@pytest.mark.parametrize("target", ["iOS17", "iOS18"])
def test_wav2vec2_overflows_as_in_the_oracle_and_agrees_in_float32(target):
    package, sample = coreml_models.wav2vec2(target), coreml_models.wav2vec2_samples()[0]
    for runtime in (oracle, snugfit):
        assert np.isnan(runtime.run(package, sample)["logits"]).all()
    run("convert", package, "-o", "out.onnx", "--precision", "float32")
    expected = oracle.run(package, sample, round_fp16=False)["logits"]
    assert error(run_onnx("out.onnx", sample)["logits"], expected) < 1e-4
