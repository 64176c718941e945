"""Whether `snugfit run` says what transformers says, with trained Parakeet TDT v3 and whisper-base."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import transformers as hf

from support import clients
from support import speech_corpora as corpora
from support.trained_recognizers import checkpoint, heard_by_transformers, three_languages

from .measure import table

PARAKEET, WHISPER = "parakeet-tdt-0.6b-v3", "whisper-base"
#: Each format, and the clips that it runs.
FORMATS = {"onnx": slice(None), "mnn": slice(5, None, 20)}


def snugfit(*words: object) -> dict:
    return json.loads(subprocess.check_output(["snugfit", *map(str, words), "--json"]))


def cells(stem: str, runtime: str, clips: list[corpora.Clip], heard: list[str]) -> list[object]:
    expected = [heard_by_transformers(stem, three_languages)[clip.name] for clip in clips]
    equal = sum(map(str.__eq__, heard, expected))
    rates = (f"{corpora.word_error_rate(clips, texts):.1%}" for texts in (expected, heard))
    return [stem, runtime, f"{equal} of {len(clips)}", *rates]


def row(work: Path, stem: str, form: str) -> list[object]:
    chosen = three_languages()[FORMATS[form]]
    speech = corpora.write_folder(chosen, work / f"speech-{form}")
    folder = work / f"{stem}-{form}"
    options = ["--shape", "audio=1x?"] if stem == PARAKEET else []
    snugfit("convert", checkpoint(stem), "-o", folder, "--format", form, *options)
    result = snugfit("run", folder, "--inputs", speech)
    heard = {Path(each["sample"]).stem: each["text"] for each in result["transcripts"]}
    return cells(stem, result["runtime"], chosen, [heard[clip.name] for clip in chosen])


def in_oracle(work: Path, stem: str) -> list[object]:
    """The packages run in `tests/oracle`, under a decoding loop that shares no code with ours."""
    chosen, folder = three_languages()[5::70], work / f"{stem}-oracle"
    options = ["--layout", "fluidaudio"] if stem == PARAKEET else ["--target", "ios17"]
    snugfit(
        "convert",
        checkpoint(stem),
        "-o",
        folder,
        "--format",
        "mlpackage",
        "--precision",
        "float32",
        *options,
    )
    if stem == PARAKEET:
        heard = [clients.replay_fluidaudio(folder, clip.audio())[1] for clip in chosen]
    else:
        decode = hf.AutoTokenizer.from_pretrained(checkpoint(stem)).decode
        heard = [decode(clients.replay_whisper(folder, clip.audio())).strip() for clip in chosen]
    return cells(stem, "`tests/oracle`", chosen, heard)


def main(work: Path) -> None:
    def rows() -> Iterator[list[object]]:
        for stem in (PARAKEET, WHISPER):
            yield from (row(work, stem, form) for form in FORMATS)
            yield in_oracle(work, stem)

    table(
        ["Model", "Run by", "Equal transcripts", "Word errors, transformers", "snugfit"],
        rows(),
    )
