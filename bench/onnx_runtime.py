"""What compressed files cost to run in stock ONNX Runtime, beside `quantize_dynamic`'s."""

import pickle
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from support import device_models, onnx_models, resnet50
from support.coreml_models import whisper_samples

from .measure import ours, peer, table

Samples = list[dict[str, Any]]
#: The peer's two settings that cannot saturate without VNNI: the faster, and the more accurate.
PEER_SETTINGS = ("int7", "uint8")


@dataclass
class Case:
    model: Callable[[], Path]
    #: The samples to compare outputs on, and a small and a large one to time.
    samples: Callable[[], tuple[Samples, Samples]]
    error: str  # "KL", "MSE", or "" for a waveform
    has_peer: bool = True


@dataclass
class Cost:
    outputs: list[Any]
    seconds: list[tuple[float, int]]
    mebibytes: float

    def times(self) -> list[float]:
        return [seconds / size for seconds, size in self.seconds]


def texts(ids: Callable[[int], Samples]) -> tuple[Samples, Samples]:
    samples = ids(16)
    sized = ({k: np.resize(v, (1, n)) for k, v in samples[0].items()} for n in (16, 256))
    return samples, list(sized)


def prompts() -> tuple[Samples, Samples]:
    timed = [device_models.smollm2_sample([5], 64), device_models.smollm2_sample(range(128), 0)]
    return device_models.smollm2_prompts(8), timed


def images() -> tuple[Samples, Samples]:
    crops = resnet50.crops(resnet50.photographs(), 1, seed=0)
    return [{"image": crop[None]} for crop in crops[:12]], [{"image": crops[:n]} for n in (1, 2)]


def phrases(samples: Callable[[], Samples]) -> tuple[Samples, Samples]:
    return [], samples()[1:2]


def windows() -> tuple[Samples, Samples]:
    return whisper_samples()[:1], whisper_samples()[:1]


def speech() -> tuple[Samples, Samples]:
    long, short = device_models.parakeet_samples(10), device_models.parakeet_samples(2)
    return long[:2], [short[0], long[0]]


CASES = {
    "MiniLM": Case(onnx_models.minilm, lambda: texts(onnx_models.minilm_samples), "MSE"),
    "BERT-base": Case(onnx_models.bert, lambda: texts(onnx_models.bert_samples), "MSE"),
    "ViT": Case(device_models.vit, images, "KL"),
    "whisper-base encoder": Case(lambda: onnx_models.whisper_encoder("base"), windows, "MSE"),
    "SmolLM2": Case(device_models.smollm2, prompts, "KL"),
    "Parakeet TDT encoder": Case(device_models.parakeet_encoder, speech, "MSE"),
    "ResNet-50": Case(resnet50.resnet50, images, "KL", has_peer=False),
    "Piper": Case(onnx_models.piper, lambda: phrases(onnx_models.piper_samples), "", False),
    "Kokoro": Case(onnx_models.kokoro, lambda: phrases(onnx_models.kokoro_samples), "", False),
}


def error_of(cost: Cost, exact: Cost, kind: str) -> float | str:
    if not kind:
        return ""
    actual, expected = (
        np.concatenate([np.float64(x).reshape(-1, x.shape[-1]) for x in each.outputs])
        for each in (cost, exact)
    )
    if kind == "MSE":
        return float(np.square(actual - expected).sum() / np.square(expected).sum())
    p, q = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in (expected, actual))
    return float((np.exp(p) * (p - q)).sum(1).mean())


def write_files(case: Case, work: Path) -> dict[str, Path]:
    """It also writes the job that `cost_of` reads."""
    (work / "job.pickle").write_bytes(pickle.dumps(case.samples()))
    files = {"float": case.model()}
    for setting in PEER_SETTINGS if case.has_peer else ():
        files[f"peer, {setting}"] = work / f"peer-{setting}.onnx"
        peer("onnxruntime_quantize", files["float"], files[f"peer, {setting}"], setting)
    for options in ("int8", "int4"):
        output = files[options] = work / f"{options.replace(' ', '')}.onnx"
        ours("compress", files["float"], "-o", output, "--scheme", *options.split(), repeats=1)
    return files


def cost_of(file: Path, work: Path) -> Cost:
    peer("onnxruntime_cost", file, work / "job.pickle", work / "result.pickle")
    return Cost(*pickle.loads((work / "result.pickle").read_bytes()))


def rows_of(name: str, costs: dict[str, Cost]) -> list[list[object]]:
    exact, kind, rows = costs["float"], CASES[name].error, []
    for label, cost in costs.items():
        ratios = (a / b for a, b in zip(cost.times(), exact.times(), strict=True))
        times = ", ".join(f"{ratio:.2f}" for ratio in ratios)
        if cost is exact:
            times = ", ".join(f"{1000 * seconds:.0f}" for seconds, _ in cost.seconds) + " ms"
        error = kind if cost is exact else error_of(cost, exact, kind)
        rows.append([name if cost is exact else "", label, f"{cost.mebibytes:.0f}", times, error])
    return rows


def error_ratio(costs: dict[str, Cost], kind: str) -> float:
    """Our default's error over that of the peer's better file."""
    errors = {label: float(error_of(cost, costs["float"], kind)) for label, cost in costs.items()}
    return errors["int8"] / min(errors[f"peer, {setting}"] for setting in PEER_SETTINGS)


def other_schemes(work: Path) -> list[list[object]]:
    source = onnx_models.bert()
    (work / "job.pickle").write_bytes(pickle.dumps(([], onnx_models.bert_samples(1))))
    exact, rows = cost_of(source, work), []
    for options in ("int8 --weight-only", "int8-b32", "int6", "int3", "lut4", "lut6", "ternary"):
        ours("compress", source, "-o", work / "other.onnx", "--scheme", *options.split(), repeats=1)
        rows.append(
            [options, f"{cost_of(work / 'other.onnx', work).mebibytes / exact.mebibytes:.2f}"]
        )
    return rows


def main(work: Path) -> None:
    rows, ratios = [], []
    for name, case in CASES.items():
        costs = {label: cost_of(file, work) for label, file in write_files(case, work).items()}
        rows += rows_of(name, costs)
        if case.has_peer:
            ratios.append(error_ratio(costs, case.error))
    table(["Model", "File", "Peak MiB", "Time over float's: small, large input", "Error"], rows)
    print(f"\nOur default has {statistics.geometric_mean(ratios):.2f} of the peer's error.")
    table(["BERT-base", "Peak over float's"], other_schemes(work))
