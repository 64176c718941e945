"""Trained voices, exported with a range of lengths, speak in the oracle as their sources do."""

import re

import pytest

import snugfit
from oracle import mlpackage_oracle as oracle
from support import onnx_models
from support.coreml_export import OUT, checked, error
from support.onnx_node_cases import run_onnx
from support.voices import KOKORO_VALUES, cut_kokoro, heard

pytestmark = pytest.mark.full


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_piper_is_intelligible_at_any_length(precision):
    shapes = ["input=1x4..400", "input_lengths=1"]
    snugfit.convert(onnx_models.piper(), OUT, shape=shapes, precision=precision)
    package = checked(OUT)
    for text, sample in zip(onnx_models.SPOKEN, onnx_models.piper_samples()[:2], strict=False):
        audio = oracle.run(package, sample)["output"]
        assert heard(audio, 22_050) == re.findall(r"\w+", text.lower())
        if precision == "float32":
            difference = error(audio, run_onnx(onnx_models.piper(), sample)["output"])
            print(difference)
            assert difference < 1e-3


def test_kokoro_matches_on_both_sides_of_its_phases_at_any_length():
    spectrum, pitch, source = KOKORO_VALUES
    names = ["waveform", *KOKORO_VALUES]
    session = cut_kokoro("cut.onnx")
    shapes = ["input_ids=1x4..400", "given=1x22x121..120001"]
    snugfit.convert("cut.onnx", OUT, shape=shapes, precision="float32")
    package = checked(OUT)
    for sample in onnx_models.kokoro_samples()[:2]:
        expected = dict(zip(names, session.run(names, sample), strict=True))
        outputs = oracle.run(package, sample | {"given": expected[spectrum]})
        actual = dict(zip(names, outputs.values(), strict=True))
        errors = {name: error(actual[name], expected[name]) for name in names}
        magnitudes = error(actual[spectrum][:, :11], expected[spectrum][:, :11])
        print(errors, magnitudes)
        assert max(errors["waveform"], errors[pitch]) < 1e-3
        assert max(errors[source], magnitudes) < 0.05  # sines of angles in the ten thousands
