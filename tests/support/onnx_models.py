"""Real trained models as ONNX files, each with inputs of several sizes."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from huggingface_hub import hf_hub_download, snapshot_download
from safetensors.torch import load_file
from sklearn.datasets import load_sample_images

from .cache import cached
from .coreml_models import Call, wav2vec2_samples, whisper_samples
from .real_inputs import sentences

PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
#: Sentences, and their phonemes as espeak-ng spells them.
SPOKEN = {
    "The weather is very nice today.": "ðə wˈɛðɚɹ ɪz vˈɛɹi nˈaɪs tədˈeɪ.",  # noqa: RUF001
    "Please open the door.": "plˈiːz ˈoʊpən ðə dˈoːɹ.",  # noqa: RUF001
    "My brother works in a small office near the river.": "maɪ bɹˈʌðɚ wˈɜːks ɪn ɐ smˈɔːl ˈɑːfɪs nˌɪɹ ðə ɹˈɪvɚ.",  # noqa: RUF001
}


def export(module, inputs, output, path, dynamic_axes):
    torch.onnx.export(
        module.eval(),
        tuple(torch.from_numpy(value) for value in inputs.values()),
        str(path),
        input_names=list(inputs),
        output_names=[output],
        dynamic_axes=dynamic_axes,
        opset_version=17,
        dynamo=False,
    )


def text_samples(model, names, count=4):
    tokenizer = hf.AutoTokenizer.from_pretrained(model)
    encoded = (
        tokenizer(text, return_tensors="np", return_token_type_ids=True)
        for text in sentences(count)
    )
    return [{name: tokens[name].astype(np.int64) for name in names} for tokens in encoded]


def minilm():
    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_samples(count=4):
    names = "input_ids", "attention_mask", "token_type_ids"
    return text_samples("Xenova/all-MiniLM-L6-v2", names, count)


def piper():
    return Path(hf_hub_download("rhasspy/piper-voices", PIPER))


def piper_samples(noise=0.0):
    """With no noise, the speech is the same on every run. It is at 22,050 Hz."""
    config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{PIPER}.json")).read_text())
    ids, samples = config["phoneme_id_map"], []
    for phonemes in SPOKEN.values():
        spaced = [i for phoneme in f"^{phonemes}" for i in (*ids[phoneme], *ids["_"])] + ids["$"]
        sample = {"input": np.int64([spaced]), "input_lengths": np.int64([len(spaced)])}
        samples.append(sample | {"scales": np.float32([0.667 * noise, 1, 0.8 * noise])})
    return samples


def kokoro():
    return Path(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))


def kokoro_samples():
    """The style vector is synthetic: the model comes without its voices."""
    file = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "tokenizer.json")
    ids = json.loads(Path(file).read_text())["model"]["vocab"]
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    spelt = ([0, *(ids[p] for p in phonemes if p in ids), 0] for phonemes in SPOKEN.values())
    return [{"input_ids": np.int64([s]), "style": style, "speed": np.float32([1])} for s in spelt]


def bert_samples(count=4):
    return text_samples("google-bert/bert-base-uncased", ("input_ids", "attention_mask"), count)


@cached("bert-base.onnx")
def bert(path):
    model = hf.BertModel.from_pretrained(
        "google-bert/bert-base-uncased", attn_implementation="eager"
    )
    sample = bert_samples(1)[0]

    def hidden(m, ids, mask):
        bias = (1 - mask[:, None, None].float()) * torch.finfo(torch.float32).min
        return m.encoder(m.embeddings(ids, torch.zeros_like(ids)), bias)[0]

    axes = dict.fromkeys([*sample, "hidden"], {0: "batch", 1: "tokens"})  # noqa: RUF024
    export(Call(hidden, model), sample, "hidden", path, axes)


def gpt2_samples(count=4):
    return text_samples("openai-community/gpt2", ["input_ids"], count)


@cached("gpt2.onnx")
def gpt2(path):
    model = hf.GPT2LMHeadModel.from_pretrained("openai-community/gpt2", attn_implementation="eager")

    def logits(m, ids):
        places = torch.arange(ids.shape[1])
        bias = (places[None] > places[:, None]).float()[None, None] * torch.finfo(torch.float32).min
        return m(ids, attention_mask=bias, position_ids=places[None], use_cache=False)[0]

    axes = {"input_ids": {1: "tokens"}, "logits": {1: "tokens"}}
    export(Call(logits, model), gpt2_samples(1)[0], "logits", path, axes)


def whisper_encoder(size="tiny"):
    return _whisper_encoder(size)


@cached("whisper-{}-encoder.onnx")
def _whisper_encoder(path, size):
    model = hf.WhisperModel.from_pretrained(f"openai/whisper-{size}", attn_implementation="eager")
    axes = {"features": {0: "batch"}, "hidden": {0: "batch"}}
    export(Call(lambda m, x: m(x)[0], model.encoder), whisper_samples()[0], "hidden", path, axes)


@cached("wav2vec2-base.onnx")
def wav2vec2(path):
    name = "facebook/wav2vec2-base-960h"
    model = hf.Wav2Vec2ForCTC.from_pretrained(name, attn_implementation="eager")
    axes = {"audio": {1: "samples"}, "logits": {1: "frames"}}
    export(Call(lambda m, x: m(x)[0], model), wav2vec2_samples()[0], "logits", path, axes)


def resnet18_module():
    """timm's weights in the same architecture from transformers."""
    config = hf.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic")
    config.num_labels = 1000
    model, state = hf.ResNetForImageClassification(config), {}
    weights = load_file(Path(snapshot_download("timm/resnet18.a1_in1k"), "model.safetensors"))
    kinds = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}
    for name, tensor in weights.items():
        *place, parameter = name.split(".")
        if place == ["fc"]:
            own = "classifier.1"
        elif len(place) == 1:
            own = f"resnet.embedder.embedder.{kinds[place[0][:-1]]}"
        else:
            own = f"resnet.encoder.stages.{int(place[0][-1]) - 1}.layers.{place[1]}."
            own += (
                f"shortcut.{kinds[place[3]]}"
                if place[3:]
                else f"layer.{int(place[2][-1]) - 1}.{kinds[place[2][:-1]]}"
            )
        state[f"{own}.{parameter}"] = tensor
    model.load_state_dict(state)
    return Call(lambda m, x: m(x)[0], model).eval()


def resnet18_samples(sizes=(224, 160, 288)):
    """Squares from scikit-learn's two photographs."""
    mean, spread = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    photographs = [
        (np.float32(image) / 255 - mean) / spread for image in load_sample_images().images
    ]
    crops = (photographs[i % 2][100 : 100 + size, 200 : 200 + size] for i, size in enumerate(sizes))
    return [{"image": np.ascontiguousarray(crop.transpose(2, 0, 1)[None])} for crop in crops]


@cached("resnet18.onnx")
def resnet18(path):
    axes = {"image": {0: "batch", 2: "height", 3: "width"}, "logits": {0: "batch"}}
    export(resnet18_module(), resnet18_samples()[0], "logits", path, axes)


#: By name, a function that gives the file and one that gives a list of inputs.
MODELS = {
    "minilm": (minilm, minilm_samples),
    "piper": (piper, piper_samples),
    "kokoro": (kokoro, kokoro_samples),
    "bert": (bert, bert_samples),
    "gpt2": (gpt2, gpt2_samples),
    "whisper_encoder": (whisper_encoder, whisper_samples),
    "wav2vec2": (wav2vec2, wav2vec2_samples),
    "resnet18": (resnet18, resnet18_samples),
}
