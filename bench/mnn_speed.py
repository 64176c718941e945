"""Converting to MNN, and running the result, beside MNNConvert."""

import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from support.mnn_runtime import MODES, Module, converter_arguments, variable
from support.onnx_models import bert
from support.pocket_tts import pocket_tts, starting_states, without_is_nan

from .measure import VERSUS, ours, peer, size_of, table, versus

#: Each pair stores a linear layer in the same number of bytes.
SETTINGS = {
    "int8-asym": ["--weightQuantBits", 8],
    "int4-asym": ["--weightQuantBits", 4, "--weightQuantBlock", 32, "--hqq"],
}


def language_steps() -> list[dict[str, np.ndarray]]:
    """One frame each, at positions that grow as they do in a generation."""
    states = starting_states(onnxruntime.InferenceSession(pocket_tts("real") / "flow_lm_main.onnx"))
    frame, no_text = np.ones((1, 1, 32), np.float32), np.zeros((1, 0, 1024), np.float32)
    states = {name: np.nan_to_num(state) for name, state in states.items()}
    steps = [name for name, state in states.items() if state.dtype == np.int64]
    inputs = states | {"sequence": frame, "text_embeddings": no_text}
    return [inputs | {name: np.int64([step]) for name in steps} for step in (100, 101)]


def sentences() -> list[dict[str, np.ndarray]]:
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 1, 128))
    return [{"input_ids": row, "attention_mask": np.ones_like(row)} for row in ids]


def run_times(files: list[Path], mode: str, samples: list[dict[str, np.ndarray]]) -> list[float]:
    """Median milliseconds on one thread. The files take turns, so that drift affects both."""
    modules = [Module(file, mode) for file in files]
    inputs = [[[variable(s[name]) for name in m.inputs] for s in samples] for m in modules]
    times: list[list[float]] = [[] for _ in files]
    for turn in range(32):
        for module, given, own in zip(modules, inputs, times, strict=True):
            start = time.perf_counter()
            assert module.module.onForward(given[turn % len(samples)])
            own.append(1e3 * (time.perf_counter() - start))
    return [statistics.median(own[2:]) for own in times]


def main(work: Path) -> None:
    language = pocket_tts("real") / "flow_lm_main.onnx"
    onnx.save(without_is_nan(onnx.load(language)), work / "patched.onnx")  # MNNConvert has no IsNaN
    models: dict[str, tuple[Path, Path, Callable[[], list[dict[str, np.ndarray]]]]] = {
        "flow_lm_main": (language, work / "patched.onnx", language_steps),
        "BERT-base": (bert(), bert(), sentences),
    }
    cases = [(name, scheme) for name in models for scheme in SETTINGS]

    def files(name: str, scheme: str) -> list[Path]:
        return [work / f"{name}-{scheme}-{maker}.mnn" for maker in ("theirs", "ours")]

    def conversions() -> Iterator[list[object]]:
        for name, scheme in cases:
            source, their_source, _ = models[name]
            theirs, own = files(name, scheme)
            their_cost = peer(
                "mnn_convert", *converter_arguments(their_source, theirs, *SETTINGS[scheme])
            )
            cost = ours("compress", source, "-o", own, "--scheme", scheme)
            sizes = f"{size_of(theirs) / 1e6:.1f} / {size_of(own) / 1e6:.1f}"
            yield [name, f"`{scheme}`", *versus(their_cost, cost), sizes]

    def runs() -> Iterator[list[object]]:
        for name, scheme in cases:
            samples = models[name][2]()
            times = (run_times(files(name, scheme), mode, samples) for mode in MODES)
            yield [name, f"`{scheme}`", *(f"{theirs:.1f} / {own:.1f}" for theirs, own in times)]

    table(["Model", "Scheme", "MNNConvert", *VERSUS, "MB, theirs / ours"], conversions())
    table(["Model", "Scheme", *(f"ms in {mode} mode, theirs / ours" for mode in MODES)], runs())
