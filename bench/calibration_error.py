"""What calibration does for the output error of a fixed scheme, on unseen inputs."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import onnxruntime
import torch

import snugfit
from oracle import mlpackage_oracle as oracle
from support import onnx_models
from support.cache import cached
from support.real_inputs import SAMPLE_RATE, prompts

from .measure import table

Sample = dict[str, np.ndarray]
SCHEMES = ["int4", "lut4", "lut6"]


def speech(seconds: int, count: int) -> list[Sample]:
    return [{"audio": ((w - w.mean()) / w.std())[None]} for w in prompts(seconds)[:count]]


def mels(count: int) -> list[Sample]:
    extract = onnx_models.hf.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = (extract(w, sampling_rate=SAMPLE_RATE).input_features for w in prompts(30)[:count])
    return [{"features": np.asarray(f, np.float32)} for f in features]


def split(samples: list[Sample], unseen: int) -> tuple[list[Sample], list[Sample]]:
    return samples[:-unseen], samples[-unseen:]


@cached("wav2vec2-base-by-snugfit.mlpackage")
def wav2vec2_package(path: Path) -> None:
    """coremltools' own export overflows in fp16."""
    snugfit.convert(
        onnx_models.wav2vec2(), path, shape={"audio": (1, 5 * SAMPLE_RATE)}, target="ios18"
    )


@dataclass
class Case:
    name: str
    source: Callable[[], Path]
    format: str
    samples: Callable[[], tuple[list[Sample], list[Sample]]]  # to fit to, and unseen
    has_logits: bool = False


CASES = [
    Case("MiniLM", onnx_models.minilm, "onnx", lambda: split(onnx_models.minilm_samples(240), 40)),
    Case("whisper-tiny encoder", onnx_models.whisper_encoder, "onnx", lambda: split(mels(8), 2)),
    Case(
        "wav2vec2-base",
        wav2vec2_package,
        "mlpackage",
        lambda: split(speech(5, 28), 4),
        True,
    ),
]


def outputs(path: Path, samples: list[Sample]) -> torch.Tensor:
    if path.suffix == ".mlpackage":
        results = [next(iter(oracle.run(path, s).values())) for s in samples]
    else:
        session = onnxruntime.InferenceSession(path)
        results = [session.run(None, sample)[0] for sample in samples]
    return torch.tensor(np.concatenate([r.reshape(-1, r.shape[-1]) for r in results])).double()


def error(actual: torch.Tensor, expected: torch.Tensor, has_logits: bool) -> float:
    if not has_logits:
        return (actual - expected).square().mean().item()
    logs = actual.log_softmax(1), expected.log_softmax(1)
    return torch.nn.functional.kl_div(*logs, reduction="batchmean", log_target=True).item()


def gains(case: Case, work: Path) -> list[float]:
    """Look-up tables stay floats, since calibration does not fit them."""
    fitting, unseen = case.samples()
    data = work / case.name
    data.mkdir()
    for i, sample in enumerate(fitting):
        np.savez(data / f"{i}.npz", **sample)
    source, expected = case.source(), outputs(case.source(), unseen)
    tensors = snugfit.inspect(source).tensors
    rules = {t.name: "float32" for t in tensors if t.is_weight and "embeddings" in t.name}

    def errors(label: str, **fit: Any) -> list[float]:
        result = snugfit.sweep(source, work / label, SCHEMES, set=rules, **fit)
        paths = (Path(variant.models[0].output) for variant in result.variants)
        return [error(outputs(path, unseen), expected, case.has_logits) for path in paths]

    pairs = zip(errors("plain"), errors("fitted", calibrate=data), strict=True)
    return [plain / fitted for plain, fitted in pairs]


def main(work: Path) -> None:
    onnxruntime.set_default_logger_severity(4)

    def rows() -> Iterator[list[object]]:
        found = []
        for case in CASES:
            found.append(gains(case, Path(tempfile.mkdtemp(dir=work))))
            yield [case.name, case.format, *found[-1]]
        yield ["Geometric mean", "", *map(geometric_mean, zip(*found, strict=True))]

    table(["Model", "Format", *(f"`{s}`, plain / calibrated" for s in SCHEMES)], rows())
