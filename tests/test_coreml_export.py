"""ONNX graphs and torch modules exported to Core ML, judged by the oracle."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import snugfit
from oracle import mlpackage_oracle as oracle
from support import onnx_models
from support.cli import by_name, contents, refusal, report, run
from support.coreml_export import OUT, TOLERANCE, assert_matches, error, judge, normal, op_counts
from support.coreml_models import Call
from support.mil_programs import spec_of
from support.onnx_graphs import save
from support.onnx_node_cases import matches, node_cases, run_onnx, with_constant_inputs


def test_scores_that_fit_fp16_only_once_scaled():
    save(
        """g (float[2,8] q, float[8,3] k) => (float[2,3] y) <float c = {0.125}> {
            s = MatMul(q, k) y = Mul(s, c) }""",
        "in.onnx",
    )
    assert_matches({"q": np.full((2, 8), 150, np.float32), "k": np.full((8, 3), 150, np.float32)})


ATTENTION = """g (float[6,8] x) => (float[2,6,6] y{0}) <int64[3] heads = {{6,2,4}}, float c = {{0.5}}> {{
    p = MatMul(x, w)  k = Add(p, b)
    a = Reshape(k, heads)  keys = Transpose <perm = [1,2,0]> (a)
    r = Reshape(x, heads)  queries = Transpose <perm = [1,0,2]> (r)
    s = MatMul({1})  t = Mul(s, c)  y = Softmax <axis = {2}> (t) }}"""


def test_a_large_bias_of_the_keys_costs_fp16_no_digits():
    save(ATTENTION.format("", "queries, keys", -1), w=normal(8, 8), b=normal(8) * 1000)
    assert_matches({"x": normal(6, 8)})


@pytest.mark.parametrize(
    "parts",
    [
        (", float[6,8] k", "queries, keys", -1),  # a cache
        ("", "queries, keys", 1),  # normalized over the queries
    ],
)
def test_a_bias_that_has_an_effect_stays(parts):
    save(ATTENTION.format(*parts), w=normal(8, 8), b=normal(8) * 2)
    assert_matches({"x": normal(6, 8)})


GRAPHS = {
    "convolutions": (
        """g (float[1,4,9,9] x) => (float[] y) {
            a = Conv <pads = [1,0,1,2], strides = [2,1], group = 2> (x, w, b)
            r = Relu(a)
            p = MaxPool <kernel_shape = [2,2], strides = [2,2], ceil_mode = 1> (r)
            t = ConvTranspose <strides = [2,2], output_padding = [1,1]> (p, u)
            y = Resize <mode = "linear"> (t, , s) }""",
        {
            "w": normal(6, 2, 3, 3),
            "b": normal(6),
            "u": normal(6, 3, 2, 2),
            "s": np.float32([1, 1, 1.5, 2]),
        },
    ),
    "rank 7": (
        """g (float[2,3,4,24] x) => (float[] y, float[] z) <int64[7] s = {2,3,2,2,2,3,4}, int64[2] m = {6,-1},
              int64[1] one = {1}, int64[1] three = {3}, int64[1] five = {5}, int64[2] axes = {1,4}> {
            a = Reshape(x, s)
            t = Transpose <perm = [6,4,2,0,5,3,1]> (a)
            u = Mul(a, w)
            v = Softmax <axis = 2> (u)
            c = Concat <axis = 3> (v, a)
            d = Slice(c, one, three, five)
            e = MatMul(d, k)
            f = ReduceSum <keepdims = 0> (e, axes)
            y = Reshape(t, m)
            z = Identity(f) }""",
        {"w": normal(3, 1, 1, 2, 3, 1), "k": normal(4, 5)},
    ),
    "an LSTM with only its first output": (
        """g (float[5,2,3] x) => (float[] y) {
            y = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b) }""",
        {"w": normal(2, 16, 3), "r": normal(2, 16, 4), "b": normal(2, 32)},
    ),
    **{
        f"a GRU that resets {when} the product": (
            f"""g (float[5,2,3] x) => (float[] y, float[] h) {{
                y, h = GRU <hidden_size = 4, direction = "bidirectional", linear_before_reset = {flag}> (x, w, r, b) }}""",
            {"w": normal(2, 12, 3), "r": normal(2, 12, 4), "b": normal(2, 24)},
        )
        for flag, when in enumerate(["before", "after"])
    },
    "MatMul and IsNaN inside branches": (
        """g (float[2,8] x) => (float[] y) <float zero = {0}> {
            s = ReduceSum <keepdims = 0> (x)
            c = Greater(s, zero)
            y = If(c) <then_branch = t () => (float[2,8] a) { a = MatMul(x, w) },
                       else_branch = e () => (float[2,8] b) { n = IsNaN(x) b = Where(n, zero, x) }> }""",
        {"w": normal(8, 8)},
    ),
    "a loop": (
        """g (float[2,8] x) => (float[2,8] y) <int64 n = {3}, bool go = {1}> {
            y = Loop(n, go, x) <body = b (int64 i, bool c, float[2,8] v) => (bool d, float[2,8] u) {
                d = Identity(c) m = MatMul(v, w) u = Tanh(m) }> }""",
        {"w": normal(8, 8) / 3},
    ),
    "einsum": (
        'g (float[2,3,8] x) => (float[] y) { y = Einsum <equation = "bic,bjc->bij"> (x, x) }',
        {},
    ),
    "a spectrogram": (
        "g (float[1,64,1] x) => (float[] y) <int64 step = {8}> { y = STFT <onesided = 1> (x, step, w) }",
        {"w": np.hanning(16).astype(np.float32)},
    ),
    "a mean of squares of values near 400": (
        """g (float[2,64] x) => (float[] y) <float big = {400}, float tiny = {1e-6}> {
            a = Add(x, big) s = Mul(a, a) m = ReduceMean <axes = [-1]> (s)
            e = Add(m, tiny) r = Sqrt(e) n = Div(a, r) y = Mul(n, w) }""",
        {"w": normal(64)},
    ),
    "a norm over another axis, and a GELU with other constants": (
        """g (float[4,4] x) => (float[] y) <float tiny = {1e-5}, float root = {1.7}, float one = {1}, float half = {0.5}> {
            m = ReduceMean <axes = [0]> (x) c = Sub(x, m) s = Mul(c, c) v = ReduceMean <axes = [0]> (s)
            e = Add(v, tiny) r = Sqrt(e) n = Div(c, r)
            d = Div(n, root) f = Erf(d) p = Add(f, one) q = Mul(n, p) y = Mul(q, half) }""",
        {},
    ),
}


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", GRAPHS)
def test_graphs_match(name, precision):
    text, constants = GRAPHS[name]
    port = onnx.load(save(text, **constants)).graph.input[0]
    x = normal(*(dim.dim_value for dim in port.type.tensor_type.shape.dim), seed=1)
    assert_matches([{"x": x}, {"x": -x}], precision)


def test_where_is_nan_is_fed_nan():
    save("g (float[4] x) => (float[4] y) <float c = {7}> { n = IsNaN(x) y = Where(n, c, x) }")
    assert_matches({"x": np.float32([1, np.nan, -2, np.nan])})


def test_empty_inputs_give_empty_outputs():
    text = """g (float[1,0,32] x, float[1,2,8] s) => (float[] y, float[] z) {
        y = MatMul(x, w) z = Concat <axis = 1> (y, s) }"""
    save(text, w=normal(32, 8))
    assert_matches({"x": normal(1, 0, 32), "s": normal(1, 2, 8)})


def test_a_wholly_masked_row_stays_finite():
    save("""g (float[2,4] x, bool[2,4] keep) => (float[] y) <float zero = {0}, float low = {-3.4e38}> {
        m = Where(keep, zero, low) s = Add(x, m) y = Softmax(s) }""")
    run("convert", "in.onnx", "-o", OUT)
    y = judge(OUT, {"x": normal(2, 4), "keep": np.int32([[1, 1, 0, 0], [0, 0, 0, 0]])})["y"]
    assert np.isfinite(y).all()
    assert not y[0, 2:].any()


def test_a_length_divided_in_floats_stays_exact():
    halve = "a{1} = Sub(l{0}, one) b{1} = Div(a{1}, two) c{1} = Floor(b{1}) l{1} = Add(c{1}, one)"
    steps = " ".join(halve.format(i, i + 1) for i in range(3))
    save(f"""g (int64[1] n) => (int64[1] m) <float one = {{1}}, float two = {{2}}> {{
        l0 = Cast <to = 1> (n) {steps} m = Cast <to = 7> (l3) }}""")
    run("convert", "in.onnx", "-o", OUT)
    assert judge(OUT, {"n": np.int32([3001])})["m"] == [376]


def test_inputs_show_which_ops_must_stay_in_fp32():
    save("g (float[8] x) => (float[8] y) { e = Exp(x) r = Relu(e) y = Log(r) }")
    x = np.linspace(5, 30, 8, dtype=np.float32)
    run("convert", "in.onnx", "-o", OUT, "--no-check")
    assert np.isinf(judge(OUT, {"x": x})["y"]).any()
    np.savez("x.npz", x=x)
    assert_matches({"x": x}, inputs="x.npz")


def test_a_constant_beyond_fp16_is_no_infinity():
    save("g (float[4] x) => (float[4] y) { y = Add(x, c) }", c=np.float32([1e5, 1, 2, 3]))
    assert_matches({"x": normal(4)})


def test_int64_is_clamped_only_as_a_bound_of_a_slice():
    save("""g (float[n] x) => (float[] y) <int64[1] b = {1}, int64[1] e = {9223372036854775807}> {
        y = Slice(x, b, e) }""")
    assert_matches({"x": normal(5)}, shape="x=2..8")
    save("g (int64[1] x) => (int64[1] y) { y = Add(x, large) }", large=np.int64([2**40]))
    assert '"large"' in refusal("convert", "in.onnx", "-o", "other.mlpackage")


def test_all_unsupported_ops_are_named_at_once():
    save("""g (float[4,4] x) => (float[] y, int32[] z) {
        [first] a = Unique(x) b = Relu(a) [second] y = Det(b) [third] z = Multinomial(x) }""")
    message = refusal("convert", "in.onnx", "-o", OUT)
    for part in ("Unique", "first", "Det", "second", "Multinomial", "third"):
        assert part in message
    assert "Relu" not in message


@pytest.mark.parametrize("stored_twice", [False, True])
def test_a_tied_table_is_stored_once(stored_twice):
    table = normal(300, 32)
    second = "" if stored_twice else "u = Transpose(table)"
    text = f"g (int64[5] ids) => (float[] y) {{ e = Gather(table, ids) {second} y = MatMul(e, u) }}"
    save(text, table=table, **({"u": table.T.copy()} if stored_twice else {}))
    assert_matches({"ids": np.int64([0, 7, -1, 299, 4])})
    assert [t["shape"] for t in report("inspect", OUT)["tensors"] if t["is_weight"]] == [[300, 32]]


def test_names_types_and_scalars_are_made_to_suit_core_ml():
    save("""g (float[2] "input.1", float gain, bool[2] unread) => (bool[2] "out:0", float[2] same) {
        a = Mul("input.1", gain) "out:0" = Greater(a, gain) same = Identity("input.1") }""")
    warnings = " ".join(report("convert", "in.onnx", "-o", OUT)["warnings"])
    assert "input_1" in warnings
    assert 'nothing reads the input "unread"' in warnings
    inputs = {"input.1": np.float32([0.5, 2]), "gain": np.float32(3), "unread": np.int32([0, 0])}
    assert judge(OUT, inputs)["out_0"].tolist() == [0, 1]
    assert report("verify", "in.onnx", OUT)["passed"]


def two_flexible_inputs():
    text = """g (float[1,n,8] x, float[1,n,8] z) => (float[] y) <int64[4] s = {0,0,2,4}> {
        a = Add(x, z) m = MatMul(a, w) y = Reshape(m, s) }"""
    save(text, w=normal(8, 8))
    return [{"x": normal(1, n, 8), "z": normal(1, n, 8, seed=1)} for n in (4, 16)]


@pytest.mark.parametrize(
    ("shape", "target", "described"),
    [("n=2..16", "ios17", "2..16"), ("x=1x4|16x8", "ios18", "4|16"), ("n=4|16", "ios17", "4..16")],
)
def test_flexible_shapes(shape, target, described):
    assert_matches(two_flexible_inputs(), shape=shape, target=target)
    assert [port["shape"][1] for port in report("inspect", OUT)["inputs"]] == [described] * 2
    assert spec_of(OUT).specificationVersion == {"ios17": 8, "ios18": 9}[target]


def test_a_size_without_a_bound_and_an_older_target_are_refused():
    two_flexible_inputs()
    assert "--shape x=1xNx8 --shape z=1xNx8" in refusal("convert", "in.onnx", "-o", OUT)
    assert "9..2 is empty" in refusal("convert", "in.onnx", "-o", OUT, "--shape", "n=9..2")
    assert "ios17 or later" in refusal(
        "convert", "in.onnx", "-o", OUT, "--shape", "n=4", "--target", "ios16"
    )


@pytest.mark.parametrize(
    ("scheme", "system"), [("int8", "iOS 17"), ("lut6", "iOS 17"), ("int4", "iOS 18")]
)
def test_compress_converts_too_and_raises_the_os_only_if_it_must(scheme, system):
    text = "g (float[3,64] x) => (float[] y) { m = MatMul(x, w) y = Add(m, b) }"
    save(text, w=normal(64, 96), b=normal(96))
    result = report("compress", "in.onnx", "-o", OUT, "--scheme", scheme)
    assert result["minimum_os"].startswith(system)
    assert by_name(result)["w"]["encoding"].startswith(scheme)
    assert op_counts(OUT) == {"cast": 2, "linear": 1}
    inputs = {"x": normal(3, 64)}
    assert error(judge(OUT, inputs)["y"], run_onnx("in.onnx", inputs)["y"]) < 0.15
    run("compress", "in.onnx", "-o", "again.mlpackage", "--scheme", scheme, "--threads", 1)
    assert contents("again.mlpackage") == contents(OUT)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.dropout = nn.Embedding(50, 32), nn.Dropout(0.5)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)

    def forward(self, ids, gain):
        hidden = self.layer(self.dropout(self.embed(ids))) * gain
        return {"hidden": hidden, "pooled": hidden.mean(1)}


def test_a_module_is_exported_in_eval_mode_with_its_own_names():
    module, gain = Tagger(), torch.ones(1) * 2
    example = torch.randint(50, (1, 6)), gain
    options = {"shape": {"ids": "1x2..12"}, "set": "layer.linear1.*=lut8"}
    result = snugfit.compress(module, OUT, example_inputs=example, **options)
    assert module.training
    assert "lut8" in [tensor.encoding for tensor in result.tensors]
    ids = torch.randint(50, (1, 9))
    outputs = judge(OUT, {"ids": ids.numpy(), "gain": gain.numpy()})
    for name, expected in module.eval()(ids, gain).items():
        assert error(outputs[name], expected.detach()) < 0.03


def test_a_module_goes_to_every_kind_of_format():
    module, x = nn.Sequential(nn.Conv1d(2, 4, 3), nn.SiLU(), nn.Linear(6, 3)), torch.randn(1, 2, 8)
    snugfit.convert(module, output="out.onnx", example_inputs=x)
    assert error(run_onnx("out.onnx", {"input": x.numpy()})["output"], module(x).detach()) < 1e-5
    snugfit.convert(module, output="out.safetensors", example_inputs=x)
    assert snugfit.load("out.safetensors").keys() == module.state_dict().keys()
    with pytest.raises(TypeError, match="example_inputs"):
        snugfit.convert(module, OUT)


@pytest.mark.full
@pytest.mark.parametrize("precision", TOLERANCE)
def test_a_codec_and_recurrent_layers_from_torch(precision):
    def run_all(down, norm, lstm, gru, up, audio):
        x = nn.functional.elu(norm(down(nn.functional.pad(audio, (3, 3), "reflect"))))
        x = gru(lstm(x.transpose(1, 2))[0])[0].transpose(1, 2)
        return nn.functional.interpolate(up(x + x.sin() ** 2), scale_factor=2)

    lstm, gru = nn.LSTM(8, 8, batch_first=True, bidirectional=True), nn.GRU(16, 8, batch_first=True)
    module = Call(
        run_all,
        nn.Conv1d(1, 8, 7, 4),
        nn.GroupNorm(2, 8),
        lstm,
        gru,
        nn.ConvTranspose1d(8, 1, 8, 4, 2),
    )
    audio = torch.randn(1, 1, 64)
    snugfit.convert(module, OUT, example_inputs=audio, precision=precision)
    assert (
        error(judge(OUT, {"input_0": audio.numpy()})["output"], module(audio).detach())
        < TOLERANCE[precision]
    )


@pytest.mark.full
@pytest.mark.parametrize(
    ("keep", "least"), [(99, 1031), (1, 1220)], ids=["as they are", "with constant parameters"]
)
def test_no_node_case_converts_and_gives_a_wrong_answer(keep, least):
    right, wrong = 0, []
    for case in node_cases():
        model, inputs = with_constant_inputs(case, keep)
        Path("in.onnx").write_bytes(model)
        try:
            snugfit.convert("in.onnx", OUT, precision="float32", threads=1)
        except snugfit.Error:
            continue
        if "bernoulli" in case.name:  # random, so there is no one answer
            assert oracle.check(OUT) == []
            continue
        names = [port.name for port in spec_of(OUT).description.input]
        feed = dict(zip(names, map(np.atleast_1d, inputs.values()), strict=True))
        for outputs in (judge(OUT, feed), snugfit.run(OUT, feed, threads=1)):
            if not matches(case, dict(zip(case.outputs, outputs.values(), strict=True))):
                wrong.append(case.name)
        right += 1
    print(right, "of", len(node_cases()))
    assert wrong == []
    assert right >= least


@pytest.mark.full
@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("name", ["whisper_encoder", "wav2vec2", "minilm", "gpt2", "resnet18"])
def test_trained_models_match(name, precision):
    path, samples = (get() for get in onnx_models.MODELS[name])
    shapes = {key: value.shape for key, value in samples[-1].items()}
    assert_matches(samples[-1], precision, path, shape=shapes)


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("minilm", "input_ids=1x1..128"),
        ("gpt2", "tokens=1..128"),
        ("resnet18", "image=1x3x160|224|288x160|224|288"),
    ],
)
def test_trained_models_match_at_flexible_sizes(name, shape):
    path, samples = (get() for get in onnx_models.MODELS[name])
    assert_matches(samples[:2], "float16", path, shape=shape)
