"""Output error on unseen inputs at a peer's 4-bit size, and what calibration does for a fixed scheme."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import onnx
import onnxruntime
import torch
from sklearn.datasets import load_sample_images

import snugfit
from oracle import mlpackage_oracle as oracle
from support import onnx_models
from support.cache import cached
from support.coreml_weights import weights_by_use
from support.mnn_runtime import Module, mnnconvert
from support.real_inputs import SAMPLE_RATE, prompts

from .measure import peer, size_of, table

Sample = dict[str, np.ndarray]


def crops(columns: slice, count: int) -> list[Sample]:
    """Squares from one side of scikit-learn's two photographs."""
    generator, samples = np.random.default_rng(0), []
    for i in range(count):
        side = np.float32(load_sample_images().images[i % 2][:, columns]) / 255
        top, left = (generator.integers(size - 160) for size in side.shape[:2])
        square = (side[top : top + 160, left : left + 160] - 0.45) / 0.225
        samples.append({"image": np.ascontiguousarray(square.transpose(2, 0, 1)[None])})
    return samples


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
        "ResNet-18",
        onnx_models.resnet18,
        "mnn",
        lambda: (crops(slice(0, 350), 128), crops(slice(350, 640), 32)),
        True,
    ),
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
    elif path.suffix == ".mnn":
        module = Module(path)
        results = [module(sample)["logits"] for sample in samples]
    else:
        session = onnxruntime.InferenceSession(path)
        results = [session.run(None, sample)[0] for sample in samples]
    return torch.tensor(np.concatenate([r.reshape(-1, r.shape[-1]) for r in results])).double()


def error(actual: torch.Tensor, expected: torch.Tensor, has_logits: bool) -> float:
    if not has_logits:
        return (actual - expected).square().mean().item()
    logs = actual.log_softmax(1), expected.log_softmax(1)
    return torch.nn.functional.kl_div(*logs, reduction="batchmean", log_target=True).item()


def peers_file(case: Case, work: Path) -> tuple[Path, dict[str, str]]:
    """The peer's default 4-bit file, and rules that leave as floats what it does."""
    source, theirs = case.source(), work / f"theirs.{case.format}"
    if case.format == "mnn":
        mnnconvert(source, theirs, "--weightQuantBits", 4)
        return theirs, {}
    if case.format == "onnx":
        peer("onnxruntime_quantize", source, theirs, "int4")
        plain = {tensor.name for tensor in onnx.load(theirs).graph.initializer}
    else:
        peer("coremltools_variants", source, work, "int4_linear")
        theirs = work / "int4_linear" / source.name
        plain = {w.name for w in weights_by_use(theirs).values() if not w.compressed}
    weights = (tensor.name for tensor in snugfit.inspect(source).tensors if tensor.is_weight)
    return theirs, {name: "float32" for name in weights if name in plain}


def measure(case: Case, work: Path) -> dict[str, float]:
    fitting, unseen = case.samples()
    data = work / case.name
    data.mkdir()
    for i, sample in enumerate(fitting):
        np.savez(data / f"{i}.npz", **sample)
    source, expected = case.source(), outputs(case.source(), unseen)
    theirs, rules = peers_file(case, work)
    files = {"peer": theirs}
    if case.format == "onnx":
        peer(
            "onnxruntime_quantize",
            source,
            files.setdefault("gptq", work / "gptq.onnx"),
            "gptq",
            data,
        )
    options = {"set": rules, "format": case.format}
    files["budget"] = work / f"budget.{case.format}"
    snugfit.compress(source, files["budget"], budget=size_of(theirs), calibrate=data, **options)
    assert size_of(files["budget"]) <= size_of(theirs)
    for label, fit in (("plain", {}), ("fitted", {"calibrate": data})):
        for variant in snugfit.sweep(
            source, work / label, ["int4", "lut4"], **fit, **options
        ).variants:
            files[f"{label} {variant.name}"] = Path(variant.models[0].output)
    return {
        key: error(outputs(path, unseen), expected, case.has_logits) for key, path in files.items()
    }


def main(work: Path) -> None:
    onnxruntime.set_default_logger_severity(4)
    pairs = [
        ("peer", "budget"),
        ("gptq", "budget"),
        ("plain int4", "fitted int4"),
        ("plain lut4", "fitted lut4"),
    ]

    def rows() -> Iterator[list[object]]:
        gains: list[list[float]] = [[] for _ in pairs]
        for case in CASES:
            errors = measure(case, work)
            cells = [errors[a] / errors[b] if a in errors else "" for a, b in pairs]
            for column, cell in zip(gains, cells, strict=True):
                column += [cell] if cell else []
            yield [case.name, case.format, errors["peer"], errors["budget"], *cells]
        yield ["Geometric mean", "", "", "", *map(geometric_mean, gains)]

    ratios = ["Peer / ours", "Peer's GPTQ / ours", "`int4`, plain / calibrated", "`lut4`"]
    table(["Model", "Format", "Peer's error", "Ours, `--budget`", *ratios], rows())
