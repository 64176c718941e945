"""Small `transformers` models, converted to every format and run in that format's runtime."""

import re

import pytest

from support.architecture_exports import EXPORTS, Export
from support.conversions import FORMATS, assert_right_or_refused, outcome
from support.onnx_node_cases import load_onnx

#: The exports that PyTorch cannot make, or makes so that ONNX Runtime cannot run them.
UNUSABLE = {
    "fnet-torchscript-fixed": "'aten::fft_fftn' to ONNX opset version 17 is not supported",
    "fnet-torchscript-open": "'aten::fft_fftn' to ONNX opset version 17 is not supported",
    "moonshine-torchscript-fixed": "All tensors must have the same rank",
    "moonshine-torchscript-open": "All tensors must have the same rank",
    "phi3-dynamo-open": "while running RotaryEmbedding node",
    "xlnet-dynamo-fixed": "Failed to decompose the FX graph",
    "xlnet-dynamo-open": "Failed to decompose the FX graph",
}
USABLE = [export for export in EXPORTS if str(export) not in UNUSABLE]
QUICK_SAMPLE = [
    Export("bert", dynamo=False, open_sizes=True),
    Export("qwen3_step", dynamo=False, open_sizes=True),
    Export("t5", dynamo=False, open_sizes=False),
    Export("wav2vec2_conformer", dynamo=False, open_sizes=True),
    Export("resnet", dynamo=False, open_sizes=True),
    Export("vit", dynamo=True, open_sizes=True),
]

#: How many of the usable exports each format may refuse: as they are, and with --shape.
MOST_REFUSED = {"onnx": 0, "mnn": 2, "mlpackage": 4}
MOST_REFUSED_AT_ONE_SHAPE = {"onnx": 0, "mnn": 1, "mlpackage": 1}


def outcomes(exports, extension, **options):
    return {str(e): outcome(e.path(), e.samples(), extension, **options) for e in exports}


@pytest.mark.parametrize("extension", FORMATS)
def test_a_sample_of_models_is_right(extension):
    assert_right_or_refused(outcomes(QUICK_SAMPLE, extension), most_refused=0)


def test_a_sample_of_models_is_right_in_float16():
    found = outcomes(QUICK_SAMPLE, "mlpackage", precision="float16")
    assert_right_or_refused(found, most_refused=0)


@pytest.mark.full
def test_models_are_right_or_refused_in_float16():
    found = outcomes(USABLE, "mlpackage", precision="float16")
    assert_right_or_refused(found, MOST_REFUSED["mlpackage"])


@pytest.mark.full
@pytest.mark.parametrize("int8", [False, True], ids=["float32", "int8"])
@pytest.mark.parametrize("extension", FORMATS)
def test_models_are_right_or_refused(extension, int8):
    assert_right_or_refused(outcomes(USABLE, extension, int8=int8), MOST_REFUSED[extension])


@pytest.mark.full
@pytest.mark.parametrize("extension", FORMATS)
def test_open_models_are_right_at_a_shape_that_the_exporter_did_not_see(extension):
    def at_largest_shape(export):
        sample = max(export.samples(), key=lambda inputs: sum(x.size for x in inputs.values()))
        shapes = {name: value.shape for name, value in sample.items()}
        return outcome(export.path(), [sample], extension, shape=shapes)

    found = {str(export): at_largest_shape(export) for export in USABLE if export.open_sizes}
    assert_right_or_refused(found, MOST_REFUSED_AT_ONE_SHAPE[extension])


@pytest.mark.full
@pytest.mark.parametrize("export", [e for e in EXPORTS if e not in USABLE], ids=str)
def test_an_export_is_left_out_only_while_it_is_unusable(export):
    with pytest.raises(Exception, match=re.escape(UNUSABLE[str(export)])):
        list(map(load_onnx(export.path()), export.samples()))
