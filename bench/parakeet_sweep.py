"""The four Core ML variants of the trained Parakeet CTC 0.6B, judged by their words on real speech."""

import json
from pathlib import Path

import soundfile

from support.real_inputs import SAMPLE_RATE, speech_windows
from support.trained_recognizers import checkpoint

from .measure import ours, table


def main(work: Path) -> None:
    model = checkpoint("parakeet-ctc-0.6b")
    (work / "speech").mkdir()
    for i, window in enumerate(speech_windows(15)):
        soundfile.write(work / f"speech/{i}.wav", window, SAMPLE_RATE)
    options = "--format", "mlpackage", "--inputs", work / "speech"
    cost = ours("sweep", model, "-o", work / "variants", *options, repeats=1)
    summary = json.loads((work / "variants/quantization_summary.json").read_text())
    rows = []
    for name, parts in summary.items():
        first = next(iter(parts.values()))
        size = sum(part["bytes"] for part in parts.values()) / 1e6
        rows.append([name, f"{size:.0f}", f"{first['word_error_rate']:.1%}", first["verdict"]])
    table(["Variant", "MB", "Changed words", "Verdict"], rows)
    print(f"\nThe sweep takes {cost}.")
