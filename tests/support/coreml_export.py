"""Judging exported packages by the oracle, which shares no code with snugfit."""

import re
from collections import Counter

import numpy as np
import torch
import transformers as hf

import snugfit
from oracle import mlpackage_oracle as oracle

from . import coreml_models, onnx_models
from .cache import cached
from .mil_programs import spec_of
from .onnx_node_cases import run_onnx

OUT = "out.mlpackage"
#: The relative L2 error that a package may have, by --precision.
TOLERANCE = {"float32": 1e-4, "float16": 1e-2}


def op_counts(package):
    """By type, without constants."""
    function = spec_of(package).mlProgram.functions["main"]
    ops = function.block_specializations[function.opset].operations
    return Counter(op.type for op in ops if not op.type.startswith("const"))


def checked(path):
    package = oracle.Package(path)
    assert oracle.check(package) == []
    return package


def judge(path, inputs):
    """The outputs of a package that passes the oracle's check, by name and in their order."""
    return _run_in_oracle(checked(path), inputs)


def _run_in_oracle(package, inputs):
    feed = {re.sub(r"\W", "_", name): np.atleast_1d(value) for name, value in inputs.items()}
    return oracle.run(package, feed)


def error(actual, expected):
    """Relative L2. It is NaN, which passes no limit, if any value is."""
    actual, expected = np.asarray(actual, float), np.asarray(expected, float)
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / max(np.linalg.norm(expected), 1e-30)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def assert_matches(samples, precision="float16", source="in.onnx", **options):
    """The oracle agrees with ONNX Runtime on the source, and so does our own execution."""
    snugfit.convert(source, OUT, precision=precision, **options)
    package = checked(OUT)
    for inputs in samples if isinstance(samples, list) else [samples]:
        expected = run_onnx(source, inputs).values()
        for outputs in (_run_in_oracle(package, inputs), snugfit.run(OUT, inputs)):
            for actual, wanted in zip(outputs.values(), expected, strict=True):
                assert error(actual, wanted) < TOLERANCE[precision]


def _minilm():
    """The architecture of the ONNX file, with untrained weights: only its size is compared."""
    config = hf.AutoConfig.from_pretrained("Xenova/all-MiniLM-L6-v2", attn_implementation="eager")

    def hidden(m, ids, mask, types):
        bias = (1 - mask[:, None, None].float()) * -1e4
        return m.encoder(m.embeddings(ids, types), bias)[0]

    return coreml_models.Call(hidden, hf.BertModel(config, add_pooling_layer=False))


def _gpt2():
    model = hf.GPT2LMHeadModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")
    places = torch.arange(onnx_models.gpt2_samples()[0]["input_ids"].shape[1])
    bias = (places[None] > places[:, None]).float()[None, None] * -1e4
    options = {"attention_mask": bias, "position_ids": places[None], "use_cache": False}
    return coreml_models.Call(lambda m, ids: m(ids, **options)[0], model)


@cached("{}-by-coremltools.mlpackage")
def _traced(path, name):
    module = {"minilm": _minilm, "gpt2": _gpt2, "resnet18": onnx_models.resnet18_module}[name]()
    sample = onnx_models.MODELS[name][1]()[0]
    inputs = {
        k: torch.from_numpy(np.int32(v) if v.dtype == np.int64 else v) for k, v in sample.items()
    }
    coreml_models.export(module, inputs, ["output"], path)


COREMLTOOLS_MODELS = ["whisper_encoder", "wav2vec2", "minilm", "gpt2", "resnet18"]


def coremltools_package(name):
    """One of `onnx_models`, traced from PyTorch at the size of its first sample."""
    made_elsewhere = name in ("whisper_encoder", "wav2vec2")
    return getattr(coreml_models, name)("iOS17") if made_elsewhere else _traced(name)
