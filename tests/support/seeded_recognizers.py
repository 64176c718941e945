"""Tiny recognizers with seeded weights, saved as users get them, and transformers' tokens."""

import json
from pathlib import Path

import torch
import transformers as hf
from transformers.convert_slow_tokenizer import bytes_to_unicode

from . import fastconformer as fc
from .real_inputs import SAMPLE_RATE

WHISPER_SPECIALS = [
    *("<|endoftext|>", "<|startoftranscript|>", "<|en|>", "<|cs|>", "<|translate|>"),
    *("<|transcribe|>", "<|startoflm|>", "<|startofprev|>", "<|nospeech|>", "<|notimestamps|>"),
]
WHISPER_IDS = {token: 256 + i for i, token in enumerate(WHISPER_SPECIALS)}
COHERE_PROMPT = [
    *("▁", "<|startofcontext|>", "<|startoftranscript|>", "<|emo:undefined|>", "<|en|>", "<|en|>"),
    *("<|pnc|>", "<|noitn|>", "<|notimestamp|>", "<|nodiarize|>"),
]
COHERE_TOKENS = [
    *("<unk>", "<|de|>", "<pad>", "<|endoftext|>"),
    *dict.fromkeys(COHERE_PROMPT),
    *(f"▁w{i}" for i in range(51)),
]


def write_tokenizer(folder, tokens, **rest):
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = {"model": {"vocab": vocabulary}, **rest}
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))


def sharpened(model, *names):
    """Seeded layers hardly move a decoder's choice, which would then be the same at every step."""
    for name, parameter in model.named_parameters():
        if name.endswith(names):
            parameter.data *= 4
    return model


def transducer(kind="tdt", **sizes):
    """`kind` is tdt or rnnt."""
    torch.manual_seed(0)
    config_class, model_class = {
        "tdt": (hf.ParakeetTDTConfig, hf.ParakeetForTDT),
        "rnnt": (hf.ParakeetRNNTConfig, hf.ParakeetForRNNT),
    }[kind]
    blank = len(fc.TOKENS)
    config = config_class(
        encoder_config=fc.TINY,
        vocab_size=blank + 1,
        blank_token_id=blank,
        decoder_hidden_size=16,
        attn_implementation="eager",
        **sizes,
    )
    model = sharpened(fc.seeded(model_class(config)), "projector.weight", "embedding.weight")
    model.decoder.embedding.weight.data[blank] = 0
    model.generation_config.decoder_start_token_id = blank
    if kind == "tdt":
        model.generation_config.suppress_tokens = list(range(blank + 1, blank + 6))
        model.joint.head.bias.data[blank + 1] -= 4  # so that it never stays on one frame for ever
    return model


def nemo_transducer_config(model):
    config = model.config
    durations = list(getattr(config, "durations", []))
    network = {"pred_hidden": 16, "pred_rnn_layers": 2, "t_max": None, "dropout": 0.2}
    return {
        "decoder": {"blank_as_pad": True, "prednet": network, "vocab_size": len(fc.TOKENS)},
        "joint": {
            "jointnet": {"joint_hidden": 16, "activation": "relu", "dropout": 0.2},
            "num_classes": len(fc.TOKENS),
            "num_extra_outputs": len(durations),
            "vocabulary": fc.TOKENS,
        },
        "decoding": {"strategy": "greedy", "durations": durations, "greedy": {"max_symbols": 10}},
    }


def parakeet_features(audio, extractor=None):
    """[1, frames, mels], without padding."""
    extractor = extractor or hf.ParakeetFeatureExtractor()
    features = extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt")
    return features.input_features[:, : features.attention_mask.sum()]


def transducer_tokens(model, features):
    tokens = model.generate(input_features=features).sequences[0].tolist()
    return [token for token in tokens if token != model.config.blank_token_id]


def whisper(multilingual=True, **settings):
    """Its window is 3 s, and its tokens are single bytes."""
    torch.manual_seed(0)
    end, start = WHISPER_IDS["<|endoftext|>"], WHISPER_IDS["<|startoftranscript|>"]
    sizes = {
        "vocab_size": 256 + len(WHISPER_IDS),
        "d_model": 32,
        "max_source_positions": 150,
        "max_target_positions": 24,
        **{f"{side}_layers": 2 for side in ("encoder", "decoder")},
        **{f"{side}_attention_heads": 4 for side in ("encoder", "decoder")},
        **{f"{side}_ffn_dim": 64 for side in ("encoder", "decoder")},
    }
    special = {
        "decoder_start_token_id": start,
        **dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end),
        "begin_suppress_tokens": [32, end],
    }
    config = hf.WhisperConfig(**sizes | settings, **special, attn_implementation="eager")
    model = sharpened(fc.seeded(hf.WhisperForConditionalGeneration(config)), "q_proj.weight")
    languages = {
        "lang_to_id": {token: WHISPER_IDS[token] for token in ("<|en|>", "<|cs|>")},
        "task_to_id": {task: WHISPER_IDS[f"<|{task}|>"] for task in ("translate", "transcribe")},
    }
    model.generation_config = hf.GenerationConfig(
        **special,
        **(languages if multilingual else {}),
        is_multilingual=multilingual,
        no_timestamps_token_id=WHISPER_IDS["<|notimestamps|>"],
        suppress_tokens=list(range(start, config.vocab_size)),
        max_length=config.max_target_positions,
    )
    return model


def whisper_extractor(model):
    seconds = model.config.max_source_positions // 50
    return hf.WhisperFeatureExtractor(model.config.num_mel_bins, chunk_length=seconds)


def whisper_features(model, audio):
    extractor = whisper_extractor(model)
    return extractor(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features


def save_whisper(model, folder):
    model.save_pretrained(folder)
    whisper_extractor(model).save_pretrained(folder)
    printable = bytes_to_unicode()
    write_tokenizer(
        folder,
        [printable[byte] for byte in range(256)],
        decoder={"type": "ByteLevel"},
        added_tokens=[{"id": i, "content": token} for token, i in WHISPER_IDS.items()],
    )
    return folder


def cohere():
    torch.manual_seed(0)
    config = hf.CohereAsrConfig(
        encoder_config=fc.TINY,
        vocab_size=len(COHERE_TOKENS),
        hidden_size=24,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=48,
        max_position_embeddings=24,
        decoder_start_token_id=COHERE_TOKENS.index(COHERE_PROMPT[0]),
        attn_implementation="eager",
    )
    model = fc.seeded(hf.CohereAsrForConditionalGeneration(config))
    return sharpened(model, "encoder_attn.q_proj.weight")


def save_cohere(model, folder, **options):
    """Unless `save_original_format` is false, transformers gives the tensors NeMo's names."""
    model.save_pretrained(folder, **options)
    write_tokenizer(folder, COHERE_TOKENS)
    return folder
