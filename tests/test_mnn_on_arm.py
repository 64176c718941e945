"""Our files in MNN's AArch64 build, in fp32, fp16 and low-memory mode."""

import collections
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import snugfit
from support.hard_values import weight
from support.mnn_arm import MODES, NEWER_PHONE, PHONE, Job, run_on_arm
from support.mnn_node_cases import LEAST_ATOL
from support.mnn_runtime import Module, relative_error
from support.mnn_size_cases import SIZE_CASES, scale_of
from support.onnx_graphs import save
from support.onnx_node_cases import is_close, node_cases, run_onnx, with_constant_inputs

pytestmark = pytest.mark.full

FP16_STEP = float(np.finfo(np.float16).eps)
FP16_MOST = float(np.finfo(np.float16).max)
#: Of an output's largest value: the rounding errors of a few ops.
FP16_LIMIT = 8 * FP16_STEP
FLOAT_TYPES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE)
RIGHT, DIGITS, RANGE, WRONG = "right", "fp16's digits", "fp16's range", "wrong"
BYTE_INPUTS = "inputs rounded to 8 bits"


def differences(actual, expected):
    """Where an output in fp16 is further off than ordinary rounding takes it."""
    limit = FP16_LIMIT * scale_of(expected)
    return ~np.isclose(actual.astype(float), expected.astype(float), 0, limit, equal_nan=True)


def within_range(source):
    """The model, in MNN on this machine, with each float that it takes or makes held to fp16's range."""
    model = onnx.shape_inference.infer_shapes(onnx.load(source))
    graph, nodes = model.graph, []
    types = {
        v.name: v.type.tensor_type.elem_type
        for v in (*graph.input, *graph.value_info, *graph.output)
    }

    def hold(name, held):
        for op, bound, given, made in (
            ("Min", FP16_MOST, name, f"{name} below"),
            ("Max", -FP16_MOST, f"{name} below", held),
        ):
            graph.initializer.append(helper.make_tensor(f"{name} {op}", types[name], [], [bound]))
            nodes.append(helper.make_node(op, [given, f"{name} {op}"], [made]))

    floats = {name for name, kind in types.items() if kind in FLOAT_TYPES}
    renamed = {port.name: f"{port.name} held" for port in graph.input if port.name in floats}
    for name, held in renamed.items():
        hold(name, held)
    for node in graph.node:
        made = [name for name in node.output if name in floats]
        node.input[:] = [renamed.get(name, name) for name in node.input]
        node.output[:] = [f"{name} free" if name in made else name for name in node.output]
        nodes.append(node)
        for name in made:
            types[f"{name} free"] = types[name]
            hold(f"{name} free", name)
    body = helper.make_graph(nodes, "held", graph.input, graph.output, graph.initializer)
    onnx.save(
        helper.make_model(
            body, opset_imports=model.opset_import, ir_version=max(model.ir_version, 4)
        ),
        "held.onnx",
    )
    snugfit.convert("held.onnx", "held.mnn")
    return Module("held.mnn")


def nudged(inputs, random):
    """Each float moves by up to two of fp16's steps."""

    def nudge(values):
        return values * (1 + 2 * FP16_STEP * random.uniform(-1, 1, values.shape))

    return {k: np.asarray(nudge(v)) if v.dtype.kind == "f" else v for k, v in inputs.items()}


def judge_in_fp16(source, inputs, actual, expected):
    """Right, wrong, or the cause that accounts for every value that differs.

    The range does so where the model gives the same value in fp32, once all its floats are held to
    fp16's range. The digits do so where it then gives as far-off a value, once its inputs also move
    by about as much as fp16 rounds them.
    """
    if any(actual[name].shape != expected[name].shape for name in expected):
        return WRONG
    left = {name: differences(actual[name], expected[name]) for name in expected}
    if not any(map(np.any, left.values())):
        return RIGHT
    module, random = within_range(source), np.random.default_rng(0)
    trials = [module(inputs)]
    for cause, count in ((RANGE, 0), (DIGITS, 64)):
        trials += [module(nudged(inputs, random)) for _ in range(count)]
        for name, values in actual.items():
            reached = [trial[name] for trial in trials]
            held = np.clip(values, -FP16_MOST, FP16_MOST) if values.dtype.kind == "f" else values
            left[name] &= differences(held, np.clip(held, np.min(reached, 0), np.max(reached, 0)))
        if not any(map(np.any, left.values())):
            return cause
    return WRONG


def source_of(job):
    return Path(job.path).with_suffix(".onnx")


def judge(job, results, case):
    if results is None:
        return WRONG
    (actual,) = results
    atol = max(case.atol, LEAST_ATOL)
    if all(is_close(actual[name], v, case.rtol, atol) for name, v in case.outputs.items()):
        return RIGHT
    if job.mode == "low memory":
        # This mode rounds the inputs of layers whose weights came quantized, on any CPU.
        here = Module(job.path, job.mode)(job.samples[0])
        is_as_near = all(
            relative_error(actual[name], values) <= 2 * relative_error(here[name], values) < 0.1
            for name, values in case.outputs.items()
        )
        return BYTE_INPUTS if is_as_near else WRONG
    if job.mode != "fp16":
        return WRONG
    return judge_in_fp16(source_of(job), job.samples[0], actual, case.outputs)


def test_the_judge_excuses_only_what_fp16_explains():
    source = save("g (float[3] x) => (int32[3] y, float[3] z) { y = Cast<to=6>(x)  z = Mul(x, x) }")
    inputs = {"x": np.float32([2.9999, 0.5, 300])}
    right = {"y": np.int32([2, 0, 300]), "z": inputs["x"] ** 2}

    def verdict(**changed):
        actual = right | {
            name: np.array(values, right[name].dtype) for name, values in changed.items()
        }
        return judge_in_fp16(source, inputs, actual, right)

    assert verdict(z=[9, 0.25, np.inf]) == RANGE
    assert verdict(y=[3, 0, 300]) == DIGITS
    assert verdict(y=[2, 9, 300]) == verdict(z=[np.inf, 0.25, 9e4]) == WRONG


@pytest.mark.parametrize("constant_inputs", [False, True])
def test_node_cases(constant_inputs):
    jobs, cases = [], []
    for case in node_cases():
        if "bernoulli" in case.name:  # whose expected outputs are one random draw
            continue
        model, inputs = with_constant_inputs(case) if constant_inputs else (case.model, case.inputs)
        Path(f"{case.name}.onnx").write_bytes(model)
        try:
            snugfit.convert(f"{case.name}.onnx", f"{case.name}.mnn", threads=1)
        except snugfit.Error:
            continue
        for mode in ("fp32", "fp16", "low memory"):
            jobs.append(Job(f"{case.name}.mnn", [inputs], mode))
            cases.append(case)
    found = collections.defaultdict(list)
    for job, results, case in zip(jobs, run_on_arm(jobs), cases, strict=True):
        found[job.mode, judge(job, results, case)].append(case.name)
    for (mode, verdict), names in sorted(found.items()):
        print(f"{mode}, {verdict}: {len(names)}", *(names if verdict != RIGHT else []))
    assert {mode: names for (mode, verdict), names in found.items() if verdict == WRONG} == {}
    assert len(found["fp32", RIGHT]) >= 1320


def test_sizes_grow_and_shrink():
    """Among the models are loops, branches and each kind of recurrent layer."""
    jobs, expected = [], []
    for name, case in SIZE_CASES.items():
        source = case.save(f"{name}.onnx")
        snugfit.convert(source, f"{name}.mnn")
        runs = case.runs(source, 25)
        # In fp16, MNN overruns a buffer if an input grows while all that reads it is empty.
        filled = [run for run in runs if all(values.size for values in run[1].values())]
        for mode, calls in (("fp32", runs), ("fp16", filled)):
            jobs.append(Job(f"{name}.mnn", [inputs for inputs, _ in calls], mode))
            expected.append([outputs for _, outputs in calls])
    wrong = set()
    for job, results, wanted in zip(jobs, run_on_arm(jobs), expected, strict=True):
        assert results, (job.path, job.mode)
        for inputs, actual, outputs in zip(job.samples, results, wanted, strict=True):
            if job.mode == "fp16":
                is_right = judge_in_fp16(source_of(job), inputs, actual, outputs) != WRONG
            else:
                is_right = all(
                    is_close(actual[k], v, 0, 3e-3 * scale_of(v)) for k, v in outputs.items()
                )
            if not is_right:
                wrong.add((job.path, job.mode))
    assert wrong == set()


def test_a_state_survives_many_steps_in_fp16():
    bias = np.float32([[-20, 20, 20, 0, 0, 0, 0, 0]])  # nothing comes in, and nothing is forgotten
    text = """g (float[t,1,1] x, float[1,1,1] c) => (y) {
        y = LSTM<hidden_size=1>(x, w, w, b, "", c, c) }"""
    snugfit.convert(save(text, w=np.zeros((1, 4, 1), "f"), b=bias), "out.mnn")
    inputs = {"x": np.zeros((300, 1, 1), "f"), "c": np.ones((1, 1, 1), "f")}
    ((outputs,),) = run_on_arm([Job("out.mnn", [inputs], "fp16")])
    np.testing.assert_allclose(outputs["y"], np.full((300, 1, 1, 1), np.tanh(1)), 2e-3)


def layers():
    """Each one's text, the shape of its input, and its weights."""
    # MNN has kernels of their own for a last, single row.
    for inputs in (4, 16, 24, 33, 64, 80, 96, 100, 144, 240):
        yield "y = MatMul(x, w)", (13, inputs), {"w": weight(inputs, 40)}
    yield "y = MatMul(x, w)", (1, 96), {"w": weight(96, 40)}
    yield "y = Conv<pads=[1,1,1,1]>(x, w)", (1, 64, 1, 1), {"w": weight(8, 64, 3, 3)}
    yield "y = Conv(x, w)", (1, 8, 15), {"w": weight(24, 8, 3)}
    yield "y = MatMul(x, w)", (2, 5, 48), {"w": weight(2, 48, 16)}
    yield "y = Conv<pads=[1,1,1,1]>(x, w)", (1, 48, 5, 4), {"w": weight(8, 48, 3, 3)}
    yield "y = Conv<strides=[2,2]>(x, w)", (1, 48, 5, 4), {"w": weight(8, 48, 1, 1)}
    yield "y = Conv<group=16>(x, w)", (1, 16, 12), {"w": weight(16, 1, 9)}
    yield "y = ConvTranspose<strides=[2]>(x, w)", (1, 48, 6), {"w": weight(48, 8, 2)}

    yield "i = ArgMax<axis=1>(x)  y = Gather(w, i)", (5, 8), {"w": weight(8, 80)}
    for op, gates in (("LSTM", 4), ("GRU", 3), ("RNN", 1)):
        weights = {"w": weight(2, gates * 32, 48), "r": weight(2, gates * 32, 32, seed=1)}
        yield f'y = {op}<hidden_size=32, direction="bidirectional">(x, w, r)', (12, 2, 48), weights


@pytest.mark.parametrize("cpu", [PHONE, NEWER_PHONE])
def test_compressed_layers_give_what_they_do_on_this_machine(cpu):
    schemes = ["float32", "float16", "int8", "int8-asym", "int4", "int4-asym", "int4-b16"]
    schemes += ["int4-b16-asym", "int4-channel", "int3-asym", "int2", "ternary", "lut4-scaled"]
    jobs, expected = [], []
    for index, (nodes, shape, weights) in enumerate(layers()):
        text = f"g (float[{','.join(map(str, shape))}] x) => (y) {{ {nodes} }}"
        source = save(text, **weights)
        inputs = {"x": np.random.default_rng(0).standard_normal(shape).astype("f")}
        for scheme in schemes:
            path = f"{index}-{scheme}.mnn"
            snugfit.compress(source, path, scheme=scheme)
            here = run_onnx(source, inputs) if scheme == "float32" else Module(path)(inputs)
            jobs += [Job(path, [inputs], mode) for mode in MODES]
            expected += [here["y"]] * len(MODES)
    # Winograd convolutions lose most in fp16. Low-memory mode rounds each layer's inputs to 8 bits.
    limits = {"fp32": 1e-4, "fp16": 0.02, "low memory": 0.02, "fp16, low memory": 0.02}
    wrong = {}
    for job, results, wanted in zip(jobs, run_on_arm(jobs, cpu), expected, strict=True):
        error = relative_error(results[0]["y"], wanted) if results else np.inf
        if not error < limits[job.mode]:
            wrong[job.path, job.mode] = error
    print(f"{len(jobs)} runs")
    assert wrong == {}
