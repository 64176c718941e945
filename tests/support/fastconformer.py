"""FastConformer checkpoints with seeded weights, and what transformers computes from them."""

import io
import json
import tarfile

import numpy as np
import torch
import transformers as hf
import yaml
from safetensors.torch import load_file, save_file

from .cache import cached
from .coreml_models import Call, fill_heavy_tailed
from .real_inputs import SAMPLE_RATE

TINY = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 64,
    "subsampling_conv_channels": 8,
}
COHERE = {"hidden_size": 1280, "num_attention_heads": 8, "intermediate_size": 5120}
NEMO_NAMES = {
    "subsampling.layers": "pre_encode.conv",
    "subsampling.linear": "pre_encode.out",
    "relative_k_proj": "linear_pos",
    "o_proj": "linear_out",
    **{f"{x}_proj": f"linear_{x}" for x in "qkv"},
    "attn.bias_": "attn.pos_bias_",
    "conv.norm": "conv.batch_norm",
    "decoder.proj": "encoder_decoder_proj",
    "ctc_head": "decoder.decoder_layers.0",
    "decoder.embedding": "decoder.prediction.embed",
    "decoder.lstm": "decoder.prediction.dec_rnn.lstm",
    "decoder.decoder_projector": "joint.pred",
    "encoder_projector": "joint.enc",
    "joint.head": "joint.joint_net.2",
}


def seeded(module):
    """Also the biases and the batch statistics, which start as zeros and ones."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for tensor in fill_heavy_tailed(module).state_dict().values():
            if tensor.ndim == 1:
                tensor += torch.rand(tensor.shape, generator=generator) * 0.4 - 0.2
    return module.eval()


def in_nemo_naming(state):
    renamed = {}
    for name, tensor in state.items():
        new = name
        for ours, theirs in NEMO_NAMES.items():
            new = new.replace(ours, theirs)
        renamed[new] = tensor
    return renamed


def nemo_encoder_config(config):
    return {
        "_target_": "nemo.collections.asr.modules.ConformerEncoder",
        "feat_in": config.num_mel_bins,
        "feat_out": -1,
        "n_layers": config.num_hidden_layers,
        "d_model": config.hidden_size,
        "n_heads": config.num_attention_heads,
        "ff_expansion_factor": config.intermediate_size // config.hidden_size,
        "subsampling": "dw_striding",
        "subsampling_factor": 8,
        "subsampling_conv_channels": config.subsampling_conv_channels,
        "self_attention_model": "rel_pos",
        "att_context_size": [-1, -1],
        "xscaling": config.scale_input,
        "conv_kernel_size": 9,
        "conv_norm_type": "batch_norm",
        "dropout": 0.1,
    }


class Cohere(torch.nn.Module):
    """The encoder and its projection, named as in transformers' CohereAsrModel."""

    def __init__(self, projected, **sizes):
        super().__init__()
        self.config = hf.ParakeetEncoderConfig(
            **sizes, num_mel_bins=128, scale_input=False, attn_implementation="eager"
        )
        self.encoder = hf.ParakeetEncoder(self.config)
        self.decoder = torch.nn.ModuleDict(
            {"proj": torch.nn.Linear(self.config.hidden_size, projected)}
        )

    def forward(self, features, mask=None):
        return self.decoder.proj(self.encoder(features.transpose(1, 2), mask)[0])

    def save(self, folder, naming="transformers", state=None):
        folder.mkdir()
        state = state or self.state_dict()
        if naming == "nemo":
            state, config = in_nemo_naming(state), {"encoder": nemo_encoder_config(self.config)}
        else:
            state = {f"model.{name}": tensor for name, tensor in state.items()}
            config = {"encoder_config": self.config.to_dict()}
        save_file(state, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps({"model_type": "cohere_asr", **config}))
        return folder


@cached("cohere-{}-layers")
def cohere_checkpoint(path, layers):
    """At its real size, in bfloat16 and NeMo's naming. Each layer has the weights of one seeded
    layer, with their rows rotated by its number."""
    first = seeded(Cohere(1024, **COHERE, num_hidden_layers=1))
    state = {}
    for name, tensor in first.state_dict().items():
        stored = tensor.bfloat16() if tensor.is_floating_point() else tensor
        for layer in range(layers if name.startswith("encoder.layers.") else 1):
            state[name.replace("encoder.layers.0", f"encoder.layers.{layer}")] = (
                stored.roll(layer, 0) if stored.ndim else stored.clone()
            )
    first.config.num_hidden_layers = layers
    first.save(path, "nemo", state)


def load_cohere(folder):
    """A checkpoint of `cohere_checkpoint`, in fp32."""
    layers = json.loads((folder / "config.json").read_text())["encoder"]["n_layers"]
    with torch.device("meta"):
        model = Cohere(1024, **COHERE, num_hidden_layers=layers)
    stored = load_file(folder / "model.safetensors")
    names = in_nemo_naming({name: name for name in model.state_dict()})
    model.load_state_dict({own: stored[name].float() for name, own in names.items()}, assign=True)
    model.encoder.encode_positions = type(model.encoder.encode_positions)(model.config)
    return model.eval()


def cohere_sample(length, frames=3001):
    """Synthetic features, with loud noise for their padding."""
    features = np.random.default_rng(length).normal(size=(1, 128, frames)).astype(np.float32)
    features[..., length:] *= 1000
    return {"input_features": features, "feature_length": np.int32([length])}


def cohere_reference(model, sample):
    """Of the unpadded input."""
    with torch.no_grad():
        features = sample["input_features"][..., : sample["feature_length"][0]]
        return model(torch.from_numpy(features)).numpy()


def traced_cohere(model, frames, uses_length):
    """A module to trace as a script would, with or without the mask that the length gives."""

    def encode(model, features, length):
        mask = torch.arange(frames)[None] < length[:, None]
        return model(features, mask if uses_length else None)

    return Call(encode, model)


def tiny_parakeet():
    config = hf.ParakeetCTCConfig(
        encoder_config=TINY, vocab_size=11, pad_token_id=10, attn_implementation="eager"
    )
    return seeded(hf.ParakeetForCTC(config))


TOKENS = ["<unk>", "▁the", "1", "true", "s", "ing", "▁", "'", "null", "é"]


def save_parakeet(model, folder):
    model.save_pretrained(folder)
    hf.ParakeetFeatureExtractor().save_pretrained(folder)
    tokenizer = {"model": {"vocab": {token: i for i, token in enumerate(TOKENS)}}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


def save_nemo(model, path, sections=None, tensors=None, **preprocessor):
    config = {
        "preprocessor": {
            "sample_rate": SAMPLE_RATE,
            "normalize": "per_feature",
            "window_size": 0.025,
            "window_stride": 0.01,
            "features": 80,
            "n_fft": 512,
            "dither": 1e-5,
            **preprocessor,
        },
        "encoder": nemo_encoder_config(model.config.encoder_config),
        "decoder": {"vocabulary": TOKENS},
        **(sections or {}),
    }
    weights = io.BytesIO()
    torch.save(in_nemo_naming(model.state_dict()) | (tensors or {}), weights)
    members = {
        "model_config.yaml": yaml.safe_dump(config).encode(),
        "model_weights.ckpt": weights.getvalue(),
    }
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(f"./{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def parakeet_sample(audio, samples=15 * SAMPLE_RATE):
    """With loud noise for its padding."""
    padded = np.random.default_rng(0).normal(0, 10, (1, samples)).astype(np.float32)
    padded[0, : len(audio)] = audio
    return {"audio": padded, "audio_length": np.int32([len(audio)])}


def parakeet_reference(model, audio):
    """Of the unpadded audio: the encoder's output and the log-probabilities, by frame."""
    features = hf.ParakeetFeatureExtractor()(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    with torch.no_grad():
        encoded = model.encoder(features.input_features[:, : features.attention_mask.sum()])[0]
        return encoded[0].numpy(), model.ctc_head(encoded)[0].log_softmax(-1).numpy()
