"""Core ML packages that coremltools makes from real architectures."""

import json

import coremltools as ct
import librosa
import numpy as np
import torch
import transformers as hf
from torch import nn

from .cache import cached
from .real_inputs import SAMPLE_RATE, speech_windows

WAV2VEC2_SECONDS = 5
PARAKEET_110M = {
    "hidden_size": 512,
    "num_hidden_layers": 17,
    "num_attention_heads": 8,
    "intermediate_size": 2048,
    "num_mel_bins": 80,
}


class Call(nn.Module):
    """A module whose forward pass is `function(*parts, *inputs)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


def export(module, inputs, outputs, path, target="iOS17", **options):
    with torch.no_grad():
        traced = torch.jit.trace(module.eval(), tuple(inputs.values()), check_trace=False)
    ct.convert(
        traced,
        inputs=[ct.TensorType(k, v.shape, dtype=v.numpy().dtype.type) for k, v in inputs.items()],
        outputs=[ct.TensorType(name) for name in outputs],
        minimum_deployment_target=ct.target[target],
        skip_model_load=True,
        **options,
    ).save(str(path))


@cached("whisper-tiny-encoder-{}.mlpackage")
def whisper_encoder(path, target):
    model = hf.WhisperModel.from_pretrained("openai/whisper-tiny", attn_implementation="eager")
    encoder = Call(lambda m, x: m(x)[0], model.encoder)
    export(encoder, {"features": torch.zeros(1, 80, 3000)}, ["hidden"], path, target)


def whisper_samples():
    extract = hf.WhisperFeatureExtractor.from_pretrained("openai/whisper-tiny")
    features = (extract(w, sampling_rate=SAMPLE_RATE).input_features for w in speech_windows(11))
    return [{"features": np.asarray(f, np.float32)} for f in features]


@cached("wav2vec2-base-{}.mlpackage")
def wav2vec2(path, target):
    name = "facebook/wav2vec2-base-960h"
    model = hf.Wav2Vec2ForCTC.from_pretrained(name, attn_implementation="eager")
    audio = torch.zeros(1, WAV2VEC2_SECONDS * SAMPLE_RATE)
    export(Call(lambda m, x: m(x)[0], model), {"audio": audio}, ["logits"], path, target)


def wav2vec2_samples():
    return [{"audio": ((w - w.mean()) / w.std())[None]} for w in speech_windows(WAV2VEC2_SECONDS)]


class MelFrontEnd(nn.Module):
    """Log-mel features of a waveform, with the DFT matrices and filter bank as constants."""

    def __init__(self, mels):
        super().__init__()
        bank = librosa.filters.mel(sr=SAMPLE_RATE, n_fft=512, n_mels=mels, norm="slaney")
        self.register_buffer("bank", torch.from_numpy(bank))
        self.register_buffer("window", torch.hann_window(400, periodic=False))

    def forward(self, audio):
        spectrum = torch.stft(audio, 512, 160, 400, self.window, return_complex=True)
        power = spectrum.real**2 + spectrum.imag**2
        mel = torch.log(self.bank @ power + 2**-14)
        mel = mel - mel.mean(2, keepdim=True)
        return (mel / (mel.pow(2).mean(2, keepdim=True).sqrt() + 1e-3)).transpose(1, 2)


def fill_heavy_tailed(module):
    """Synthetic weights: Student's t with five degrees of freedom, at each layer's usual size."""
    generator = np.random.default_rng(0)
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.ndim >= 2:
                spread = 0.6 / np.sqrt(parameter[0].numel())
                parameter.copy_(torch.from_numpy(generator.standard_t(5, parameter.shape) * spread))
    return module


def build_parakeet(folder, target, seconds, **config):
    """The folder that Parakeet CTC ships as, with synthetic weights."""
    folder.mkdir()
    torch.manual_seed(0)
    config = hf.ParakeetEncoderConfig(**config, attn_implementation="eager")
    encoder = fill_heavy_tailed(hf.ParakeetEncoder(config))
    head = fill_heavy_tailed(nn.Conv1d(config.hidden_size, 1025, 1))

    def encode(mel, encoder, audio, length):
        return encoder(mel(audio))[0].transpose(1, 2), length // 1280 + 1

    mel_encoder = Call(encode, MelFrontEnd(config.num_mel_bins), encoder).eval()
    audio = torch.randn(1, seconds * SAMPLE_RATE) * 0.1
    inputs = {"audio": audio, "audio_length": torch.tensor([audio.numel()], dtype=torch.int32)}
    path = folder / "parakeet_ctc_mel_encoder.mlpackage"
    export(mel_encoder, inputs, ["encoded", "encoded_length"], path, target)
    with torch.no_grad():
        encoded = mel_encoder(*inputs.values())[0]
    decoder = Call(lambda m, x: m(x).transpose(1, 2).log_softmax(2), head)
    path = folder / "parakeet_ctc_decoder.mlpackage"
    export(decoder, {"encoded": encoded}, ["log_probs"], path, target)
    (folder / "vocab.json").write_text(json.dumps([f"token{i}" for i in range(1024)]))
    (folder / "metadata.json").write_text(json.dumps({"sample_rate": SAMPLE_RATE}))


@cached("parakeet-110m-{}")
def parakeet_110m(path, target):
    build_parakeet(path, target, 15, **PARAKEET_110M)
