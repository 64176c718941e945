"""Converts an ONNX file, and judges the result in the target's own runtime."""

import functools
import multiprocessing
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import snugfit
from oracle import mlpackage_oracle as oracle

from .mnn_runtime import Module, relative_error
from .onnx_node_cases import load_onnx

FORMATS = ["onnx", "mnn", "mlpackage"]
RIGHT, REFUSED, WRONG = "right", "refused", "wrong"
#: How far an element may be from the source's in fp32, as a share of the output's largest.
FLOAT32_TOLERANCE = 2e-4
#: The relative L2 errors that fp16 arithmetic and int8 weights may cause.
FLOAT16_TOLERANCE = 0.01
INT8_TOLERANCE = 0.1
TIME_LIMIT_SECONDS = 300


@dataclass(frozen=True)
class Outcome:
    word: str
    message: str = ""


def _load_package(path):
    package = oracle.Package(path)
    assert oracle.check(package) == []
    return functools.partial(oracle.run, package)


def shape_ranges(samples):
    """The value of --shape that admits every sample, since Core ML needs a bound on each size."""

    def text(sizes):
        return f"{min(sizes)}..{max(sizes)}" if len(set(sizes)) > 1 else str(sizes[0])

    shapes = {name: [sample[name].shape for sample in samples] for name in samples[0]}
    return {
        name: "x".join(map(text, zip(*seen, strict=True)))
        for name, seen in shapes.items()
        if len(set(seen)) > 1
    }


def float32_difference(actual, expected):
    """Describes the worst element if it is too far off, and otherwise returns None."""
    exact = expected.dtype.kind != "f"
    actual, expected = actual.astype(float), expected.astype(float)
    limit = 0 if exact else FLOAT32_TOLERANCE * np.abs(expected).max(initial=1e-2)
    distance = np.abs(actual - expected)
    if (distance <= limit).all():
        return None
    worst = tuple(map(int, np.unravel_index(distance.argmax(), distance.shape)))
    return f"has {actual[worst]:.7g} for {expected[worst]:.7g} at {worst}"


def float16_difference(actual, expected):
    if expected.dtype.kind != "f":
        return float32_difference(actual, expected)
    error = relative_error(actual, expected)
    return None if error <= FLOAT16_TOLERANCE else f"has a relative error of {error:.3g}"


def int8_difference(actual, expected):
    error = relative_error(actual, expected)
    return None if error <= INT8_TOLERANCE else f"has a relative error of {error:.3g}"


def _compare(run, samples, references, difference):
    for call, (sample, reference) in enumerate(zip(samples, references, strict=True), 1):
        outputs = run(sample)
        for name, expected in reference.items():
            actual = outputs[name]
            if actual.shape != expected.shape:
                problem = f"has the shape {actual.shape} for {expected.shape}"
            else:
                problem = difference(actual, expected)
            if problem:
                shapes = [value.shape for value in sample.values()]
                return Outcome(WRONG, f"in call {call}, on {shapes}, {name} {problem}")
    return Outcome(RIGHT)


def isolated(judge):
    """Calls `judge` in a fork, so that a runtime's crash or hang is one wrong outcome."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        try:
            sender.send(judge())
        except Exception:
            sender.send(Outcome(WRONG, traceback.format_exc(-1)))

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(TIME_LIMIT_SECONDS) else Outcome(WRONG, "it hangs")
    except EOFError:
        child.join()
        return Outcome(WRONG, f"the process ended with the status {child.exitcode}")
    finally:
        child.kill()
        child.join()


def _loader(extension, source, samples, references):
    """ONNX Runtime's optimizer breaks a few graphs. It is off where it breaks the source too."""
    if extension != "onnx":
        return {"mnn": Module, "mlpackage": _load_package}[extension]
    optimized = isolated(
        lambda: _compare(load_onnx(source), samples, references, float32_difference)
    )
    return functools.partial(load_onnx, optimize=optimized.word == RIGHT)


def outcome(source, samples, extension, int8=False, **options):
    """Writes into the current folder. All samples go through one loaded model, in order."""
    references = list(map(load_onnx(source, optimize=False), samples))
    load = _loader(extension, source, samples, references)
    output = Path(f"converted.{extension}")
    if extension == "mlpackage":
        options = {"precision": "float32", "shape": shape_ranges(samples)} | options

    def judge():
        try:
            if int8:
                assert snugfit.compress(source, output, "int8", threads=1, **options).weight_error
            else:
                snugfit.convert(source, output, threads=1, **options)
        except snugfit.CheckFailed as error:
            return Outcome(WRONG, str(error))
        except snugfit.Error as error:
            return Outcome(REFUSED, str(error))
        in_float16 = options.get("precision") == "float16"
        plain_difference = float16_difference if in_float16 else float32_difference
        difference = int8_difference if int8 else plain_difference
        return _compare(load(output), samples, references, difference)

    return isolated(judge)


def assert_right_or_refused(outcomes, most_refused):
    """`outcomes` is by the name of the case. The limit keeps refusals from passing for success."""

    def listing(word):
        return "\n".join(f"{k}: {v.message}" for k, v in outcomes.items() if v.word == word)

    counts = Counter(found.word for found in outcomes.values())
    print(dict(counts))
    assert counts[WRONG] == 0, listing(WRONG)
    assert counts[REFUSED] <= most_refused, listing(REFUSED)
