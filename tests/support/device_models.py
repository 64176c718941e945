"""Trained models of the size that people put on devices, exported as their apps run them."""

import numpy as np
import torch
import transformers as hf

from .cache import cached
from .cli import run
from .coreml_models import Call
from .onnx_models import export
from .real_inputs import SAMPLE_RATE, sentences, speech_windows
from .trained_recognizers import checkpoint

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
PARAKEET = "parakeet-tdt-0.6b-v3"


@cached("vit-base.onnx")
def vit(path):
    name = "google/vit-base-patch16-224"
    model = hf.ViTForImageClassification.from_pretrained(name, attn_implementation="eager")
    sample = {"image": np.zeros((1, 3, 224, 224), np.float32)}
    axes = {"image": {0: "batch"}, "logits": {0: "batch"}}
    export(Call(lambda m, x: m(x)[0], model), sample, "logits", path, axes)


def smollm2_sample(ids, past):
    """The cache holds `past` tokens of zeros."""
    config = hf.AutoConfig.from_pretrained(SMOLLM2)
    shape = (1, config.num_key_value_heads, past, config.hidden_size // config.num_attention_heads)
    names = (f"past_{kind}{i}" for i in range(config.num_hidden_layers) for kind in ("k", "v"))
    return {"input_ids": np.int64([ids])} | {name: np.zeros(shape, np.float32) for name in names}


def smollm2_prompts(count):
    tokenizer = hf.AutoTokenizer.from_pretrained(SMOLLM2)
    return [smollm2_sample(tokenizer(text).input_ids, 0) for text in sentences(count)]


@cached("smollm2-step.onnx")
def smollm2(path):
    """It takes new tokens and a cache of keys and values, and returns the longer cache."""
    model = hf.AutoModelForCausalLM.from_pretrained(
        SMOLLM2, attn_implementation="eager", dtype=torch.float32
    )

    def step(m, ids, *past):
        cache = hf.DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        keys = torch.arange(past[0].shape[2] + ids.shape[1])
        places = keys[past[0].shape[2] :]
        bias = (keys[None] > places[:, None]).float()[None, None] * torch.finfo(torch.float32).min
        result = m(ids, attention_mask=bias, position_ids=places[None], past_key_values=cache)
        return result.logits, *(x for layer in cache.layers for x in (layer.keys, layer.values))

    sample = smollm2_sample([1, 2, 3], 2)
    pasts = list(sample)[1:]
    presents = [name.replace("past", "present") for name in pasts]
    axes = {"input_ids": {1: "tokens"}, "logits": {1: "tokens"}}
    axes |= {name: {2: "past"} for name in pasts} | {name: {2: "total"} for name in presents}
    torch.onnx.export(
        Call(step, model).eval(),
        tuple(torch.from_numpy(value) for value in sample.values()),
        str(path),
        input_names=list(sample),
        output_names=["logits", *presents],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


@cached("parakeet-tdt-sherpa-onnx")
def _parakeet(path):
    run("convert", checkpoint(PARAKEET), "-o", path, "--layout", "sherpa-onnx")


def parakeet_encoder():
    return _parakeet() / "encoder.onnx"


def parakeet_samples(seconds):
    extract = hf.AutoFeatureExtractor.from_pretrained(checkpoint(PARAKEET))
    windows = (extract(w, sampling_rate=SAMPLE_RATE) for w in speech_windows(seconds)[:3])
    features = (np.float32(each.input_features).transpose(0, 2, 1).copy() for each in windows)
    return [{"audio_signal": f, "length": np.int64([f.shape[2]])} for f in features]
