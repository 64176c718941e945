"""Small configurations of `transformers` architectures, and inputs for them."""

from dataclasses import dataclass, field

import numpy as np

VOCABULARY = 96


@dataclass(frozen=True)
class Architecture:
    """A size in `inputs` is a number, or the name of an open axis. `sizes` gives each open axis
    but the batch a small value, the value that the exporter sees, and a large value."""

    model_class: str
    config: dict
    inputs: dict
    sizes: dict = field(default_factory=dict)
    call_options: dict = field(default_factory=dict)
    #: For the TorchScript exporter, and for the dynamo one.
    opsets: tuple = (17, 18)

    def open_axes(self):
        return {"batch": (1, 2, 3)} | self.sizes

    def sample(self, sizes, seed=0):
        """Inputs with these sizes of the open axes. The last row of a mask ends in padding."""
        random, inputs = np.random.default_rng(seed), {}
        for name, axes in self.inputs.items():
            shape = [sizes.get(axis, axis) for axis in axes]
            if name.endswith("mask"):
                inputs[name] = np.ones(shape, np.int64)
                inputs[name][-1, shape[1] - shape[1] // 4 :] = 0
            elif name.endswith("ids"):
                low, high = (0, 2) if name == "token_type_ids" else (3, VOCABULARY)
                inputs[name] = random.integers(low, high, shape)
            else:
                inputs[name] = random.standard_normal(shape, np.float32)
        return inputs


TOKENS = {"input_ids": ("batch", "length"), "attention_mask": ("batch", "length")}
TYPED_TOKENS = TOKENS | {"token_type_ids": ("batch", "length")}
TARGET_TOKENS = {"decoder_input_ids": ("batch", "target")}
LENGTH, TARGET = {"length": (5, 9, 14)}, {"target": (3, 4, 7)}
NO_CACHE = {"use_cache": False}
EAGER = {"attn_implementation": "eager"}

LAYER = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
BLOCK = LAYER | {"intermediate_size": 64}
WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
TEXT = WORDS | BLOCK | {"max_position_embeddings": 64}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
SEQ2SEQ = WORDS | {
    "d_model": 32,
    "decoder_start_token_id": 2,
    **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
    **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
    **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
}
T5 = WORDS | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4}
WAVE = BLOCK | {
    "vocab_size": 32,
    "conv_dim": (16, 16),
    "conv_kernel": (10, 3),
    "conv_stride": (5, 2),
    "conv_bias": True,
    "num_conv_pos_embeddings": 8,
    "num_conv_pos_embedding_groups": 2,
}
PATCHES = BLOCK | {"image_size": 32, "patch_size": 8}


def encoder(model_class, inputs=TOKENS, opsets=(17, 18), **config):
    return Architecture(model_class, TEXT | config, inputs, LENGTH, opsets=opsets)


def decoder(model_class, config, opsets=(17, 18)):
    return Architecture(model_class, config, TOKENS, LENGTH, NO_CACHE, opsets)


def cached_decoder(model_class, config, heads):
    """One step of decoding, which takes the keys and values so far and returns them extended."""
    state = ("batch", heads, "past", 8)
    inputs = {"input_ids": ("batch", "length"), "past_keys": state, "past_values": state}
    return Architecture(model_class, config, inputs, {"length": (1, 3, 4), "past": (2, 5, 11)})


def seq2seq(model_class, config):
    return Architecture(model_class, config, TOKENS | TARGET_TOKENS, LENGTH | TARGET, NO_CACHE)


def waveform(model_class, **config):
    inputs = {"input_values": ("batch", "samples")}
    return Architecture(model_class, WAVE | config, inputs, {"samples": (120, 200, 333)})


def any_image(model_class, heights=(32, 48, 67), widths=(40, 56, 61), opsets=(17, 18), **config):
    inputs = {"pixel_values": ("batch", 3, "height", "width")}
    sizes = {"height": heights, "width": widths}
    return Architecture(model_class, config, inputs, sizes, opsets=opsets)


def one_image_size(model_class, **config):
    side = config["image_size"]
    return Architecture(model_class, config, {"pixel_values": ("batch", 3, side, side)})


ARCHITECTURES = {
    # Text encoders.
    "bert": encoder("BertModel", TYPED_TOKENS),
    "albert": encoder("AlbertForMaskedLM", TYPED_TOKENS, embedding_size=16, num_hidden_layers=2),
    "convbert": encoder("ConvBertModel", embedding_size=32, conv_kernel_size=3),
    "deberta_v2": encoder(
        "DebertaV2Model", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "distilbert": encoder("DistilBertForQuestionAnswering", opsets=(14, 18), hidden_dim=64),
    "electra": encoder("ElectraForTokenClassification", opsets=(20, 23), embedding_size=16),
    "modernbert": encoder(
        "ModernBertModel", num_hidden_layers=2, local_attention=4, cls_token_id=0, sep_token_id=2
    ),
    "mpnet": encoder("MPNetModel"),
    "roberta": encoder("RobertaForSequenceClassification", num_labels=5, **EAGER),
    "roformer": encoder("RoFormerModel", embedding_size=32),
    "squeezebert": encoder("SqueezeBertModel", embedding_size=32),
    "clip_text": encoder("CLIPTextModelWithProjection", projection_dim=16),
    "fnet": Architecture("FNetModel", TEXT, {"input_ids": ("batch", "length")}, LENGTH),
    "xlnet": Architecture(
        "XLNetModel",
        WORDS | {"d_model": 32, "n_layer": 1, "n_head": 4, "d_inner": 64},
        TOKENS,
        LENGTH,
    ),
    # Decoders.
    "gpt2": decoder("GPT2LMHeadModel", WORDS | LAYER | {"n_positions": 64}),
    "gpt2_step": cached_decoder("GPT2LMHeadModel", WORDS | LAYER | {"n_positions": 64} | EAGER, 4),
    "llama": decoder("LlamaForCausalLM", GROUPED | {"attention_bias": True, "mlp_bias": True}),
    "qwen3_step": cached_decoder("Qwen3ForCausalLM", GROUPED, 2),
    "bloom": decoder("BloomForCausalLM", WORDS | LAYER),
    "falcon": decoder("FalconForCausalLM", WORDS | LAYER | {"bias": True}),
    "gemma2": decoder("Gemma2ForCausalLM", GROUPED | EAGER | {"sliding_window": 4}),
    "gpt_neox": decoder("GPTNeoXForCausalLM", TEXT | {"num_attention_heads": 2}, (14, 18)),
    "gptj": decoder("GPTJForCausalLM", WORDS | LAYER | {"rotary_dim": 4, "n_positions": 64}),
    "opt": decoder("OPTForCausalLM", TEXT | {"ffn_dim": 64, "word_embed_proj_dim": 16}),
    "phi3": decoder("Phi3ForCausalLM", TEXT, (17, 23)),
    "lfm2": decoder(
        "Lfm2ForCausalLM",
        GROUPED
        | {"num_hidden_layers": 2, "layer_types": ["conv", "full_attention"], "conv_bias": True},
    ),
    "mixtral": decoder(
        "MixtralForCausalLM",
        GROUPED | {"num_local_experts": 4, "experts_implementation": "batched_mm"},
    ),
    # Encoders with decoders.
    "bart": seq2seq("BartForConditionalGeneration", SEQ2SEQ | {"max_position_embeddings": 64}),
    "m2m_100": seq2seq("M2M100Model", SEQ2SEQ | EAGER | {"max_position_embeddings": 64}),
    "t5": seq2seq("T5ForConditionalGeneration", T5 | {"feed_forward_proj": "gated-gelu"}),
    # Speech.
    "wav2vec2": waveform("Wav2Vec2ForCTC"),
    "hubert": waveform("HubertModel", feat_extract_norm="layer", do_stable_layer_norm=True),
    "wavlm": waveform("WavLMModel", num_buckets=16, max_bucket_distance=40),
    "sew": waveform("SEWModel"),
    "wav2vec2_conformer": waveform("Wav2Vec2ConformerModel", conv_depthwise_kernel_size=5),
    "whisper": Architecture(
        "WhisperForConditionalGeneration",
        SEQ2SEQ | {"num_mel_bins": 16, "max_source_positions": 12, "max_target_positions": 16},
        {"input_features": ("batch", 16, 24), "decoder_attention_mask": ("batch", "target")}
        | TARGET_TOKENS,
        TARGET,
        NO_CACHE,
    ),
    "speech_to_text": Architecture(
        "Speech2TextModel",
        SEQ2SEQ | {"input_feat_per_channel": 16, "conv_channels": 32, "max_source_positions": 64},
        {"input_features": ("batch", "frames", 16)} | TARGET_TOKENS,
        {"frames": (17, 24, 42)} | TARGET,
        NO_CACHE,
    ),
    "ast": Architecture(
        "ASTForAudioClassification",
        BLOCK | {"num_mel_bins": 32, "max_length": 48, "num_labels": 5},
        {"input_values": ("batch", 48, 32)},
    ),
    "hifigan": Architecture(
        "SpeechT5HifiGan",
        {
            "model_in_dim": 16,
            "upsample_initial_channel": 32,
            "upsample_rates": (4, 3),
            "upsample_kernel_sizes": (8, 7),
            "resblock_kernel_sizes": (3,),
            "resblock_dilation_sizes": ((1, 3),),
        },
        {"spectrogram": ("batch", "frames", 16)},
        {"frames": (4, 7, 13)},
    ),
    "parakeet": Architecture(
        "ParakeetEncoder",
        BLOCK | {"num_mel_bins": 16, "subsampling_conv_channels": 8, "conv_kernel_size": 5},
        {"input_features": ("batch", "frames", 16), "attention_mask": ("batch", "frames")},
        {"frames": (33, 48, 77)},
    ),
    "moonshine": Architecture(
        "MoonshineModel",
        WORDS
        | {"hidden_size": 32, "intermediate_size": 64}
        | {f"{side}_num_hidden_layers": 1 for side in ("encoder", "decoder")}
        | {f"{side}_num_attention_heads": 2 for side in ("encoder", "decoder")},
        {"input_values": ("batch", "samples"), "decoder_attention_mask": ("batch", "target")}
        | TARGET_TOKENS,
        {"samples": (2000, 3000, 4321)} | TARGET,
        NO_CACHE,
    ),
    # Vision.
    "vit": one_image_size("ViTForImageClassification", **PATCHES, num_labels=5),
    "beit": one_image_size("BeitModel", **PATCHES, use_relative_position_bias=True),
    "siglip": one_image_size("SiglipVisionModel", **PATCHES),
    "swin": one_image_size(
        "SwinModel", image_size=32, embed_dim=16, depths=(2,), num_heads=(2,), window_size=4
    ),
    "dinov2": any_image("Dinov2Model", (24, 40, 64), (32, 48, 56), **PATCHES),
    "resnet": any_image(
        "ResNetForImageClassification", embedding_size=16, hidden_sizes=(32, 64), depths=(1, 1)
    ),
    "regnet": any_image(
        "RegNetModel",
        opsets=(13, 18),
        embedding_size=16,
        hidden_sizes=(16, 32),
        depths=(1, 1),
        groups_width=8,
    ),
    "convnextv2": any_image("ConvNextV2Model", num_stages=2, hidden_sizes=(16, 32), depths=(1, 1)),
    "mobilenet_v1": any_image("MobileNetV1Model", depth_multiplier=0.0625, tf_padding=False),
    "mobilenet_v2": any_image("MobileNetV2Model", depth_multiplier=0.1, finegrained_output=False),
    "glpn": any_image(
        "GLPNForDepthEstimation",
        (32, 48, 64),
        (40, 56, 48),
        num_encoder_blocks=2,
        hidden_sizes=(16, 32),
        depths=(1, 1),
        sr_ratios=(2, 1),
        decoder_hidden_size=16,
    ),
    "focalnet": any_image(
        "FocalNetModel", embed_dim=16, hidden_sizes=(16,), depths=(1,), focal_levels=(2,)
    ),
    "poolformer": any_image(
        "PoolFormerModel", num_encoder_blocks=2, hidden_sizes=(16, 32), depths=(1, 1)
    ),
    "segformer": any_image(
        "SegformerForSemanticSegmentation",
        num_encoder_blocks=2,
        hidden_sizes=(16, 32),
        depths=(1, 1),
        sr_ratios=(2, 1),
        decoder_hidden_size=16,
    ),
}
