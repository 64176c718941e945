"""Trained recognizers, and what transformers hears with them."""

import json

import torch
import transformers as hf
from huggingface_hub import snapshot_download

from . import speech_corpora as corpora
from .cache import cached

#: By the last part of their names: the owner, and the class in transformers.
RECOGNIZERS = {
    "parakeet-tdt-0.6b-v3": ("nvidia", "ParakeetForTDT"),
    "parakeet-ctc-0.6b": ("nvidia", "ParakeetForCTC"),
    "whisper-base": ("openai", "WhisperForConditionalGeneration"),
}


def three_languages():
    """200 clips in English, French and Czech."""
    return [
        *corpora.readings(),
        *corpora.spread(corpora.telephone_prompts("en"), 90, longest_seconds=3),
        *corpora.spread(corpora.telephone_prompts("fr"), 50, longest_seconds=3),
        *corpora.spread(corpora.czech_dialogue(), 50, longest_seconds=3),
    ]


def english_passages():
    """Over 3,000 words, in passages of up to 26 seconds."""
    prompts = corpora.telephone_prompts("en", least_words=1, rewrite=corpora.as_spoken)
    return corpora.passages([*corpora.readings(), *prompts], least_words=3000, longest_seconds=26)


CORPORA = {corpus.__name__: corpus for corpus in (three_languages, english_passages)}


def checkpoint(stem):
    name = f"{RECOGNIZERS[stem][0]}/{stem}"
    return snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"])


@cached("heard-by-transformers/{}-{}.json")
def _transcribe(path, stem, corpus):
    kind = getattr(hf, RECOGNIZERS[stem][1])
    model = kind.from_pretrained(checkpoint(stem), dtype=torch.float32).eval()
    processor = hf.AutoProcessor.from_pretrained(checkpoint(stem))
    texts = {}
    for clip in CORPORA[corpus]():
        inputs = processor(clip.audio(), sampling_rate=corpora.SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode():
            tokens = model.generate(**inputs)
        tokens = getattr(tokens, "sequences", tokens)
        texts[clip.name] = processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
    path.write_text(json.dumps(texts))


def heard_by_transformers(stem, corpus):
    """The greedy transcript of each clip of one of the `CORPORA`, by the clip's name."""
    return json.loads(_transcribe(stem, corpus.__name__).read_text())
