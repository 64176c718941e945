"""Each kind of output is judged as its app would read it, and every command gives one verdict.

Weights and inputs are synthetic, except in the tests marked `full`.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from scipy.special import log_softmax, softmax

import snugfit
from support import onnx_models, resnet50
from support.cli import by_name, refusal, report, run
from support.coreml_weights import relative_error
from support.onnx_graphs import save
from support.onnx_node_cases import run_onnx
from test_speech import write_recognizer

STATUS = {"passed": 0, "failed": 1, "nothing shown": 2}
DATA = "--inputs", "data.npz"


def normal(*shape, seed=0):
    return np.float32(np.random.default_rng(seed).normal(size=shape))


def layer(seed, rows=32, columns=64):
    return normal(rows, columns, seed=seed) / np.float32(np.sqrt(rows))


def verdict(*arguments, expected):
    result = report("verify", *arguments, status=STATUS[expected])
    assert (result["verdict"], result["passed"]) == (expected, expected == "passed")
    return result


def measures(output):
    return {measure["name"]: measure["value"] for measure in output["measures"]}


def write_pair(text, shape=(32, 64), **constants):
    """in.onnx, its int8 form, and the int4 form of a model with an unrelated weight `w`."""
    save(text, w=layer(1).reshape(shape), **constants)
    save(text, "unrelated.onnx", w=layer(2).reshape(shape), **constants)
    run("compress", "in.onnx", "-o", "good.onnx")
    run("compress", "unrelated.onnx", "-o", "bad.onnx", "--scheme", "int4")
    np.savez("data.npz", x=normal(200, 32))


HEADS = {
    "offset logits": ("float[N, 64] logits", "logits = Add(p, offset)", "scores"),
    "offset floats": ("float[N, 64] y", "y = Add(p, offset)", "floats"),
    "a large bias": ("float[N, 64] y", "y = Add(p, bias)", "floats"),
    "masked logits": ("float[N, 64] logits", "logits = Where(banned, low, p)", "scores"),
    "masked floats": ("float[N, 64] y", "y = Where(banned, low, p)", "floats"),
    "an added mask": ("float[N, 64] y", "y = Add(p, added)", "floats"),
    "a moving mask": ("float[N, 64] y", "c = Greater(z, rare)  y = Where(c, slight, p)", "floats"),
    "a sentinel": ("float[N, 64] y", "c = Greater(z, rare)  y = Where(c, far, p)", "floats"),
    "flat logits": ("float[N, 64] logits", "logits = Mul(p, tiny)", "scores"),
    "softmax": ("float[N, 64] y", "y = Softmax(p)", "probabilities"),
    "log-softmax": ("float[N, 64] y", "y = LogSoftmax(p)", "scores"),
    "classes first": (
        "float[1, 64, N] y",
        "t = Transpose(p)  u = Unsqueeze(t, zero)  y = LogSoftmax<axis = 1>(u)",
        "scores",
    ),
    "token ids": ("int64[N, 1] y", "i = ArgMax<axis = 1>(p)  y = Add(i, first)", "integers"),
    "ids as floats": (
        "float[N, 1] y",
        "i = ArgMax<axis = 1>(p)  j = Add(i, first)  y = Cast<to = 1>(j)",
        "integers",
    ),
    "a sparse mask": ("bool[N, 64] y", "y = Greater(p, rare)", "integers"),
    "a logit each": (
        "float[N] logits",
        "logits = ReduceMax<axes = [1], keepdims = 0>(p)",
        "floats",
    ),
    "booleans": ("bool[N, 64] y", "y = Greater(p, tiny)", "integers"),
    "pixels": (
        "uint8[N, 64] y",
        "s = Sigmoid(p)  m = Mul(s, white)  y = Cast<to = 2>(m)",
        "floats",
    ),
}
CONSTANTS = {
    "offset": np.float32(-30),
    "bias": 30 * normal(64),
    "banned": np.arange(64) < 2,
    "low": np.finfo(np.float32).min,
    "added": np.float32(np.arange(64) < 2) * -1e4,
    "tiny": np.float32(1e-3),
    "rare": np.float32(2),
    "slight": np.float32(-1000),
    "far": np.float32(1e9),
    "zero": np.int64([0]),
    "first": np.int64(50259),
    "white": np.float32(255),
}


@pytest.mark.parametrize("head", HEADS)
def test_a_good_model_passes_and_an_unrelated_one_fails(head):
    output, nodes, kind = HEADS[head]
    common = "p = MatMul(x, w)  z = Concat<axis = 1>(x, x)"
    used = {name: value for name, value in CONSTANTS.items() if name in nodes}
    write_pair(f"g (float[N, 32] x) => ({output}) {{ {common}  {nodes} }}", **used)
    assert verdict("in.onnx", "good.onnx", *DATA, expected="passed")["outputs"][0]["kind"] == kind
    verdict("in.onnx", "bad.onnx", *DATA, expected="failed")
    assert not snugfit.verify("in.onnx", "bad.onnx")


@pytest.mark.parametrize("op", ["Identity", "Softmax"])
def test_the_divergence_and_the_choices_are_scipys(op):
    text = f"g (float[N, 32] x) => (float[N, 64] logits) {{ p = MatMul(x, w)  logits = {op}(p) }}"
    save(text, w=4 * layer(1))
    np.savez("data.npz", x=normal(300, 32))
    for scheme in ("float16", "int8", "int3"):
        [found] = report("compress", "in.onnx", "-o", "out.onnx", "--scheme", scheme, *DATA)[
            "comparison"
        ]["outputs"]
        p, q = (
            np.float64(run_onnx(path, {"x": normal(300, 32)})["logits"])
            for path in ("in.onnx", "out.onnx")
        )
        p, q = (np.log(p), np.log(q)) if op == "Softmax" else (p, q)
        divergence = (softmax(p, 1) * (log_softmax(p, 1) - log_softmax(q, 1))).sum(1).mean()
        assert measures(found) == {
            "KL divergence": pytest.approx(divergence, rel=0.02),
            "share of changed top choices": (p.argmax(1) != q.argmax(1)).mean(),
        }


def test_an_offset_for_each_row_does_not_hide_changed_labels():
    nodes = "p = MatMul(x, w)  m = ReduceMax<axes = [1]>(x)  o = Mul(m, k)  y = Add(p, o)"
    write_pair(f"g (float[N, 32] x) => (float[N, 64] y) {{ {nodes} }}", k=np.float32(-100))
    verdict("in.onnx", "good.onnx", *DATA, expected="passed")
    verdict("in.onnx", "bad.onnx", *DATA, expected="failed")


def test_masks_may_become_infinite_but_may_not_move():
    text = "g (float[N, 64] x) => (float[N, 64] logits) { logits = Where(banned, low, x) }"
    first, second = np.arange(64) < 2, np.arange(64) > 61
    save(text, banned=first, low=np.finfo(np.float32).min)
    save(text, "infinite.onnx", banned=first, low=np.float32(-np.inf))
    save(text, "moved.onnx", banned=second, low=np.float32(-np.inf))
    assert verdict("in.onnx", "infinite.onnx", expected="passed")["error"] == 0
    [output] = verdict("infinite.onnx", "moved.onnx", expected="failed")["outputs"]
    assert output["new_non_finite"] == output["lost_non_finite"] > 0


def test_a_nan_that_only_the_reference_has_fails():
    save("g (float[N, 8] x) => (float[N, 8] y) { y = Sqrt(x) }")
    save("g (float[N, 8] x) => (float[N, 8] y) { r = Relu(x)  y = Sqrt(r) }", "other.onnx")
    assert "finite values for" in verdict("in.onnx", "other.onnx", expected="failed")["failures"][0]


def test_a_length_must_be_exact_however_narrow_the_weights():
    text = """g (float[N, 32] x, int64[N] n) => (float[N, 64] y, int64[N] m)
        { y = MatMul(x, w)  m = Min(n, most) }"""
    save(text, w=layer(1), most=np.int64(200))
    save(text, "other.onnx", w=layer(1), most=np.int64(198))
    run("compress", "other.onnx", "-o", "out.onnx", "--scheme", "int4")
    np.savez("data.npz", x=normal(200, 32), n=np.arange(200))
    [failure] = verdict("in.onnx", "out.onnx", *DATA, expected="failed")["failures"]
    assert '"m" has 1 of 200 values changed' in failure


@pytest.mark.parametrize(
    ("nodes", "x", "cause"),
    [
        ("y = MatMul(x, w)", np.zeros((0, 32)), "is empty"),
        ("y = MatMul(x, w)", np.zeros((5, 32)), "all zeros"),
        ("p = MatMul(x, w)  y = Add(p, low)", np.zeros((5, 32)), "the same for every input"),
        ("l = Log(x)  y = MatMul(l, w)", normal(5, 32), "no finite values"),
        ("p = MatMul(x, w)  q = Add(p, low)  y = Sigmoid(q)", normal(5, 32), "all but zero"),
        ("p = MatMul(x, w)  q = Add(p, low)  y = Relu(q)", normal(5, 32), "all zeros"),
    ],
)
def test_inputs_that_show_nothing(nodes, x, cause):
    low = {"low": np.float32(-15)} if "low" in nodes else {}
    write_pair(f"g (float[N, 32] x) => (float[N, 64] y) {{ {nodes} }}", **low)
    np.savez("data.npz", x=x)
    assert (
        cause in verdict("in.onnx", "unrelated.onnx", *DATA, expected="nothing shown")["doubts"][0]
    )
    said = run("verify", "in.onnx", "unrelated.onnx", *DATA, "-q", status=2)
    assert "NOTHING SHOWN" in said.stdout
    assert "real ones" in said.stderr
    assert not snugfit.verify("in.onnx", "unrelated.onnx", inputs="data.npz")
    assert "PASSED" not in run("compress", "in.onnx", "-o", "out.onnx", *DATA).stdout
    assert "cannot show" in refusal("compress", "in.onnx", "-o", "o.onnx", *DATA, "--max-error", 1)


def test_one_output_of_nans_is_not_excused_by_another():
    text = """g (float[N, 32] x) => (float[N, 64] y, float[N, 64] z)
        { y = MatMul(x, w)  l = Log(x)  z = MatMul(l, w) }"""
    write_pair(text)
    verdict("in.onnx", "good.onnx", *DATA, expected="nothing shown")


def test_no_figure_is_given_for_another_shape():
    text = """g (float[N, 32] x) => (int64[2, K] y)
        { p = MatMul(x, w)  r = Relu(p)  y = NonZero(r) }"""
    write_pair(text)
    result = verdict("in.onnx", "bad.onnx", *DATA, "--report", "page.html", expected="failed")
    [output] = result["outputs"]
    assert result["error"] is output["error"] is output["cosine"] is output["worst_error"] is None
    assert output["measures"] == []
    assert "nan" not in Path("page.html").read_text().split("</style>")[1].split("<script")[0]


def test_few_choices_are_said_to_be_too_few():
    write_pair("g (float[N, 32] x) => (float[N, 64] logits) { logits = MatMul(x, w) }")
    assert verdict("in.onnx", "good.onnx", *DATA, expected="passed")["doubts"] == []
    np.savez("data.npz", x=normal(3, 32))
    assert "3 top choices, too few to tell" in run("verify", "in.onnx", "good.onnx", *DATA).stdout


def test_structure_tells_a_classifier_from_an_embedding():
    pooled = """g (float[N, 32, 4, 4] x) => (float[N, 64] y)
        {{ m = GlobalAveragePool(x)  f = Flatten(m)  y = Gemm(f, w{}) }}"""
    tied = """g (int64[1, T] ids) => (float[1, T, 64] y)
        { h = Gather(e, ids)  t = Transpose(e)  y = MatMul(h, t) }"""
    for text, constants, kind in (
        (pooled.format(", b"), {"w": layer(1), "b": normal(64)}, "scores"),
        (pooled.format(""), {"w": layer(1)}, "floats"),
        (tied, {"e": layer(1, 64, 32)}, "scores"),
    ):
        save(text, **constants)
        assert snugfit.verify("in.onnx", "in.onnx").outputs[0].kind == kind


def test_an_option_overrides_the_kind():
    write_pair("g (float[N, 32] x) => (float[N, 64] y) { y = MatMul(x, w) }")
    for judge in ("scores", {"y*": "Scores"}):
        assert snugfit.verify("in.onnx", "good.onnx", judge=judge).outputs[0].kind == "scores"
    assert 'did you mean "scores"' in refusal("verify", "in.onnx", "in.onnx", "--judge", "score")
    assert "matches no output" in refusal("verify", "in.onnx", "in.onnx", "--judge", "z=audio")


def test_max_error_is_relative_l2_for_every_kind():
    write_pair("g (float[N, 32] x) => (float[N, 64] logits) { logits = MatMul(x, w) }")
    error = verdict("in.onnx", "bad.onnx", *DATA, "--max-error", 2, expected="passed")["error"]
    verdict("in.onnx", "bad.onnx", *DATA, "--max-error", 0.99 * error, expected="failed")


def speech(stretch=1.0, phase=0.0, pitches=(220, 330, 150, 400)):
    """Four vowels of a quarter of a second each."""
    time = np.arange(int(5512 * stretch)) / 22050
    harmonics = np.arange(1, 12)[:, None]
    vowels = (np.sin(2 * np.pi * f * harmonics * time + phase * harmonics**2) for f in pitches)
    sounds = [(vowel / harmonics).sum(0) * np.hanning(len(time)) for vowel in vowels]
    return np.float32(np.concatenate(sounds * 2) / 4)[None]


@pytest.mark.parametrize(
    ("sound", "failure"),
    [
        (speech(phase=1), None),
        (speech(stretch=1.01), None),
        (speech(stretch=1.3), "length"),
        (speech() / 2, "loudness"),
        (speech(pitches=(400, 150, 330, 220)), "spectra"),
        (speech() + normal(1, speech().size) / 50, "spectra"),
        (speech() * 0, "spectra"),
    ],
)
def test_audio_is_judged_by_aligned_spectra(sound, failure):
    text = "g (float[1] gain) => (float[1, T] audio) { audio = Mul(sound, gain) }"
    save(text, sound=speech())
    save(text, "other.onnx", sound=sound)
    result = verdict("in.onnx", "other.onnx", expected="failed" if failure else "passed")
    assert failure is None or failure in " ".join(result["failures"])
    assert (result["error"] is None) == (sound.shape != speech().shape)


def test_sounds_that_spectra_cannot_tell_apart_are_compared_as_waveforms():
    text = "g (float[1, 32, T] x) => (float[1, 1, U] y) { y = ConvTranspose<strides = [64]>(x, w) }"
    write_pair(text, shape=(32, 1, 64))
    np.savez("data.npz", x=normal(1, 32, 200))
    assert (
        verdict("in.onnx", "good.onnx", *DATA, expected="passed")["outputs"][0]["kind"] == "audio"
    )
    verdict("in.onnx", "bad.onnx", *DATA, expected="failed")


def test_words_decide_for_a_recognizer():
    write_recognizer("source", np.eye(4))
    write_recognizer("bolder", 3 * np.eye(4))
    write_recognizer("other", np.eye(4)[[0, 2, 2, 3]])
    Path("speech").mkdir()
    soundfile.write("speech/a.wav", np.eye(4)[[0, 0, 3, 0, 1, 3, 2, 3]].ravel() / 2, 16000)
    result = verdict("source", "bolder", "--inputs", "speech", expected="passed")
    assert result["error"] > 1
    assert "4 words, too few to tell" in result["doubts"][0]
    verdict("source", "bolder", "--inputs", "speech", "--max-error", 0.5, expected="failed")

    Path("speech/a.txt").write_text("One, ONE… two;\r\nfour!", "utf-8-sig")
    words = verdict("source", "other", "--inputs", "speech", expected="failed")["transcripts"]
    assert words["truth"] == {"words": 4, "reference_errors": 1, "candidate_errors": 2}
    Path("speech/a.txt").write_text("one one two", "utf-16")
    assert "a.txt: is not UTF-8" in refusal("verify", "source", "other", "--inputs", "speech")


def write_chain(folder, head):
    Path(folder).mkdir()
    text = """g (float[N, 32] x) => (float[N, 64] h, float[N, 64] aux)
        { h = MatMul(x, w)  aux = MatMul(x, a) }"""
    save(text, f"{folder}/encoder.onnx", w=layer(1), a=head)
    text = "g (float[N, 64] h) => (float[N, 64] y) { y = MatMul(h, v) }"
    save(text, f"{folder}/decoder.onnx", opset=13, v=layer(3, 64))


@pytest.mark.parametrize("format", ["onnx", "mnn", "mlpackage"])
def test_every_output_of_a_chain_is_compared(format):
    write_chain("source", layer(2))
    write_chain("other", layer(4))
    np.savez("data.npz", x=normal(20, 32))
    shapes = ["--shape", "N=20"] if format == "mlpackage" else []
    written = report("compress", "source", "-o", "good", "--format", format, *DATA, *shapes)
    run("compress", "other", "-o", "bad", "--format", format, *shapes)
    checked = verdict("source", "good", *DATA, expected="passed")
    assert checked["outputs"] == written["comparison"]["outputs"]
    assert {output["name"] for output in checked["outputs"]} == {"first/h", "first/aux", "y"}
    assert "first/aux" in verdict("source", "bad", *DATA, expected="failed")["failures"][0]


@pytest.mark.parametrize(("scheme", "expected"), [("int8", "passed"), ("lut1", "failed")])
def test_every_command_gives_the_same_verdict(scheme, expected):
    write_pair("g (float[N, 32] x) => (float[N, 64] logits) { logits = MatMul(x, w) }")
    command = "compress", "in.onnx", "-o", "out.onnx", "--scheme", scheme, *DATA
    compressed = report(*command)["comparison"]
    [variant] = report("sweep", "in.onnx", "-o", "all", "--scheme", scheme, *DATA)["variants"]
    verified = verdict("in.onnx", "out.onnx", *DATA, expected=expected)
    for result in (compressed, variant["models"][0]["comparison"]):
        assert all(result[key] == verified[key] for key in ("verdict", "failures", "outputs"))
    summary = json.loads(Path("all/quantization_summary.json").read_text())
    assert summary[scheme]["in"]["verdict"] == expected
    last_line = run(*command).stdout.splitlines()[-1]
    assert ("PASSED" if expected == "passed" else "would fail") in last_line


@pytest.mark.parametrize("data", ["--inputs", "--calibrate"])
@pytest.mark.parametrize("suffix", ["onnx", "mnn"])
def test_the_default_scheme_widens_until_it_passes(suffix, data):
    scale = np.float32([1e5, 1, 1e-2, 40] * 8)  # raw features, with their scaler in the weight
    text = "g (float[N, 32] x) => (float[N, 256] y) { h = MatMul(x, w)  y = MatMul(h, v) }"
    save(text, w=layer(1) / scale[:, None], v=layer(2, 64, 256))
    np.savez("data.npz", x=normal(200, 32) * scale)
    out = f"out.{suffix}"
    size = report("compress", "in.onnx", "-o", out, data, "data.npz", "--dry-run")["bytes_after"]
    result = report("compress", "in.onnx", "-o", out, data, "data.npz")
    assert result["bytes_after"] == size == Path(out).stat().st_size
    tensors = by_name(result)
    assert tensors["w"]["bits_per_weight"] >= 16 > tensors["v"]["bits_per_weight"]
    unseen = {"x": normal(50, 32, seed=5) * scale}
    assert relative_error(snugfit.run(out, unseen)["y"], run_onnx("in.onnx", unseen)["y"]) < 0.05
    run("compress", "in.onnx", "-o", f"again.{suffix}", "--recipe", result["recipe"])
    verdict("in.onnx", f"again.{suffix}", *DATA, expected="passed")


def test_a_conversion_that_fails_on_its_inputs_is_refused():
    save(
        "g (float[N, 32] x) => (float[N, 32] y) { a = Add(x, b)  y = Sub(a, b) }",
        b=normal(32) + 900,
    )
    np.savez("data.npz", x=normal(20, 32))
    command = "convert", "in.onnx", "-o", "out.onnx", "--precision", "float16", *DATA
    assert "--max-error" in refusal(*command, "--no-check", status=1)
    run(*command, "--no-check", "--max-error", 0.5)
    run(*command)  # the trial repairs it


def test_integer_tensors_of_checkpoints_must_be_equal():
    for name, last in (("in", 50_000), ("other", 50_001)):
        snugfit.save({"w": layer(1), "ids": np.int64([49_000, last])}, f"{name}.safetensors")
    assert (
        '"ids"' in verdict("in.safetensors", "other.safetensors", expected="failed")["failures"][0]
    )


def test_a_fault_of_our_own_exits_3():
    """Our MNN driver is replaced by one that breaks the protocol between it and the program."""
    run("convert", save("g (float[1, 4] x) => (float[1, 4] y) { y = Relu(x) }"), "-o", "out.mnn")
    Path("driver").write_text("#!/bin/sh\nprintf 'sixteen bad bytes' >&0\nexec cat >/dev/null\n")
    Path("driver").chmod(0o755)
    environment = os.environ | {"SNUGFIT_PYTHON": "./driver"}
    assert "a fault in snugfit" in refusal("run", "out.mnn", status=3, env=environment)


@pytest.mark.full
def test_resnet50_fails_at_plain_int4_and_passes_when_calibrated():
    source, photographs = resnet50.resnet50(), resnet50.photographs()
    np.savez("data.npz", image=resnet50.crops(photographs[:9], 3, seed=1))
    np.savez("fit.npz", image=resnet50.crops(photographs[9:], 4, seed=2))
    run("compress", source, "-o", "plain.onnx", "--scheme", "int4")
    run("compress", source, "-o", "fitted.onnx", "--scheme", "int4", "--calibrate", "fit.npz")
    for candidate, expected in (("plain.onnx", "failed"), ("fitted.onnx", "passed")):
        [output] = verdict(source, candidate, *DATA, expected=expected)["outputs"]
        print(candidate, output["measures"])
        assert output["kind"] == "scores"


def write_samples(samples):
    Path("data").mkdir()
    for i, sample in enumerate(samples):
        np.savez(f"data/{i}.npz", **sample)
    return "--inputs", "data"


@pytest.mark.full
@pytest.mark.parametrize("noise", [0, 1])
def test_piper_passes_at_int8_and_fails_as_ternary(noise):
    source, data = onnx_models.piper(), write_samples(onnx_models.piper_samples(noise))
    for scheme, suffix, expected in (
        ("int8", "onnx", "passed"),
        ("int8", "mnn", "passed"),
        ("ternary", "onnx", "failed"),
    ):
        written = report("compress", source, "-o", f"out.{suffix}", "--scheme", scheme, *data)
        result = verdict(source, f"out.{suffix}", *data, expected=expected)
        print(scheme, suffix, [measures(output) for output in result["outputs"]])
        assert written["comparison"]["verdict"] == expected
        assert snugfit.verify(source, f"out.{suffix}").verdict == expected


@pytest.mark.full
def test_kokoros_conversion_passes_as_a_whole():
    data = write_samples(onnx_models.kokoro_samples())
    run("convert", onnx_models.kokoro(), "-o", "out.mnn")
    result = verdict(onnx_models.kokoro(), "out.mnn", *data, expected="passed")
    print([measures(output) for output in result["outputs"]])
    assert {output["kind"] for output in result["outputs"]} == {"audio"}
