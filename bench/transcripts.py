"""Whether `snugfit run` says what transformers says, with trained Parakeet TDT v3 and whisper-base."""

import json
import subprocess
from pathlib import Path

import torch
import transformers as hf
from huggingface_hub import snapshot_download

from support import speech_corpora as corpora
from support.cache import cached

from .measure import table

PARAKEET, WHISPER = "nvidia/parakeet-tdt-0.6b-v3", "openai/whisper-base"
#: Each format, and the clips that it runs.
FORMATS = {"onnx": slice(None), "mnn": slice(5, 65, 12)}


def clips() -> list[corpora.Clip]:
    """200 clips in English, French and Czech."""
    return [
        *corpora.readings(),
        *corpora.spread(corpora.telephone_prompts("en"), 90, longest_seconds=3),
        *corpora.spread(corpora.telephone_prompts("fr"), 50, longest_seconds=3),
        *corpora.spread(corpora.czech_dialogue(), 50, longest_seconds=3),
    ]


def checkpoint(name: str) -> str:
    return snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"])


@cached("transcripts-by-transformers/{}.json")
def expected_transcripts(path: Path, stem: str) -> None:
    [name] = (name for name in (PARAKEET, WHISPER) if name.endswith(stem))
    kind = hf.ParakeetForTDT if name == PARAKEET else hf.WhisperForConditionalGeneration
    model = kind.from_pretrained(checkpoint(name), dtype=torch.float32).eval()
    processor = hf.AutoProcessor.from_pretrained(checkpoint(name))
    texts = {}
    for clip in clips():
        inputs = processor(clip.audio(), sampling_rate=corpora.SAMPLE_RATE, return_tensors="pt")
        with torch.inference_mode():
            tokens = model.generate(**inputs)
        tokens = getattr(tokens, "sequences", tokens)
        texts[clip.name] = processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
    path.write_text(json.dumps(texts))


def snugfit(*words: object) -> dict:
    return json.loads(subprocess.check_output(["snugfit", *map(str, words), "--json"]))


def row(work: Path, name: str, form: str) -> list[object]:
    stem = name.partition("/")[2]
    chosen = clips()[FORMATS[form]]
    speech = corpora.write_folder(chosen, work / f"speech-{form}")
    folder = work / f"{stem}-{form}"
    options = ["--shape", "audio=1x?"] if name == PARAKEET else []
    snugfit("convert", checkpoint(name), "-o", folder, "--format", form, *options)
    result = snugfit("run", folder, "--inputs", speech)
    heard = {Path(each["sample"]).stem: each["text"] for each in result["transcripts"]}
    expected = json.loads(expected_transcripts(stem).read_text())
    equal = sum(heard[clip.name] == expected[clip.name] for clip in chosen)
    rates = (
        corpora.word_error_rate(chosen, [texts[clip.name] for clip in chosen])
        for texts in (expected, heard)
    )
    return [stem, result["runtime"], f"{equal} of {len(chosen)}", *(f"{r:.1%}" for r in rates)]


def main(work: Path) -> None:
    table(
        ["Model", "Run by", "Equal transcripts", "Word errors, transformers", "snugfit"],
        (row(work, name, form) for name in (PARAKEET, WHISPER) for form in FORMATS),
    )
