"""What `verify` measures and decides on trained models, with inputs that no fit has seen."""

from pathlib import Path

import numpy as np

import snugfit
from support import onnx_models, resnet50

from .measure import table


def folder_of(samples, folder):
    folder.mkdir()
    for i, sample in enumerate(samples):
        np.savez(folder / f"{i}.npz", **sample)
    return folder


def jobs(work):
    """A name, the model, its samples, and the candidates as a label, an extension and options."""
    photographs = resnet50.photographs()
    fitted = {"scheme": "int4", "calibrate": work / "fit.npz"}
    np.savez(fitted["calibrate"], image=resnet50.crops(photographs[9:], 4, seed=2))

    def plain(*schemes):
        return [(scheme, "onnx", {"scheme": scheme}) for scheme in schemes]

    images = [{"image": resnet50.crops(photographs[:9], 3, seed=1)}]
    candidates = [*plain("int8", "int4"), ("int4, calibrated", "onnx", fitted)]
    yield "ResNet-50", resnet50.resnet50(), images, candidates
    yield "GPT-2", onnx_models.gpt2(), onnx_models.gpt2_samples(16), plain("int8", "int4")
    candidates = plain("int8", "int4", "int3", "ternary")
    yield "Piper", onnx_models.piper(), onnx_models.piper_samples(noise=1), candidates
    candidates = [("fp32 in MNN", "mnn", {"scheme": "float32"}), *plain("int8")]
    yield "Kokoro", onnx_models.kokoro(), onnx_models.kokoro_samples(), candidates


def rows(work):
    for name, model, samples, candidates in jobs(work):
        inputs = folder_of(samples, work / name)
        for label, extension, options in candidates:
            written = snugfit.compress(model, work / f"out.{extension}", inputs=inputs, **options)
            found = written.comparison.outputs[0].measures
            figures = "; ".join(f"{m.name} {m.value:.2g} ({m.limit:.2g})" for m in found)
            yield [name, label, figures, written.comparison.verdict]


def main(work: Path) -> None:
    table(["Model", "Candidate", "Measures, with their limits", "Verdict"], rows(work))
