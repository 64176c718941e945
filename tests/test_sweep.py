import json
import shutil
from pathlib import Path

import coremltools as ct
import pytest

from support import coreml_models
from support.cli import DIGITS, contents, refusal, report, run, size_of
from support.coreml_weights import assert_decodes_as_reported

VARIANTS = ["int8_linear", "int4_linear", "6bit_palettize", "4bit_palettize"]


@pytest.fixture
def folder():
    shutil.copytree(DIGITS / "digits_encoder.mlpackage", "in/parakeet_ctc_mel_encoder.mlpackage")
    shutil.copytree(DIGITS / "digits_classifier.mlpackage", "in/parakeet_ctc_decoder.mlpackage")
    for name in ("vocab.json", "metadata.json", ".DS_Store"):
        Path("in", name).write_text(f'["{name}"]')
    return Path("in")


def assert_sweep_is_sound(source):
    result = report("sweep", source, "-o", "out")
    assert [variant["name"] for variant in result["variants"]] == VARIANTS
    for model in (m for variant in result["variants"] for m in variant["models"]):
        assert_decodes_as_reported(model["input"], model["output"], model["tensors"])
        ct.models.MLModel(model["output"], skip_model_load=True)
    return result


def test_four_variants_with_side_files_and_a_summary(folder):
    assert_sweep_is_sound(folder)
    summary = json.loads(Path("out/quantization_summary.json").read_text())
    assert list(summary) == VARIANTS
    for variant, components in summary.items():
        assert set(components) == {"mel_encoder", "ctc_decoder"}
        assert {p.name for p in Path("out", variant).iterdir()} == {
            p.name for p in folder.glob("[!.]*")
        }
        entry, name = components["mel_encoder"], "parakeet_ctc_mel_encoder.mlpackage"
        before, after = size_of(folder / name), size_of(Path("out", variant, name))
        assert entry["size_mb"] == round(after / 2**20, 2)
        assert entry["baseline_mb"] == round(before / 2**20, 2)
        assert entry["compression_ratio"] == round(before / after, 2)
        assert 0 < entry["weight_error"] <= entry["worst_error"] < 0.2
        assert entry["minimum_os"].startswith("iOS 18" if variant == "int4_linear" else "iOS 17")


def test_own_schemes_and_a_rule_for_one_component(folder):
    options = "--scheme", "lut2", "--scheme", "int4", "--set", "ctc_decoder/*=int8"
    result = report("sweep", folder, "-o", "out", *options)
    assert [variant["name"] for variant in result["variants"]] == ["lut2", "int4"]
    used = [
        {t["encoding"] for t in m["tensors"] if t["changed"]}
        for m in result["variants"][0]["models"]
    ]
    assert used == [{"int8"}, {"lut2"}]


def test_prints_a_table_and_can_be_repeated(folder):
    text = run("sweep", folder, "-o", folder / "variants").stdout
    assert all(word in text for word in (*VARIANTS, "mel_encoder", "iOS 18", "%"))
    first = contents(folder)
    run("sweep", folder, "-o", folder / "variants")
    assert contents(folder) == first


def test_one_impossible_variant_stops_all_before_any_is_written(folder):
    assert "variant int4_linear" in refusal("sweep", folder, "-o", "out", "--target", "ios17")


@pytest.mark.full
@pytest.mark.parametrize("model", ["whisper_encoder", "wav2vec2", "parakeet_110m"])
def test_real_architectures(model):
    result = assert_sweep_is_sound(getattr(coreml_models, model)("iOS17"))
    if model == "parakeet_110m":
        notes = [t["note"] for t in result["variants"][0]["models"][1]["tensors"]]
        assert sum("filter bank" in note for note in notes) == 1
        assert sum("DFT" in note for note in notes) == 2
