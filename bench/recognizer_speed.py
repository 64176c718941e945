"""Parakeet TDT v3 from its checkpoint to each layout at int8, beside torch and ONNX Runtime."""

from pathlib import Path

from support.trained_recognizers import checkpoint

from .measure import VERSUS, Cost, ours, peer, table, versus

LAYOUTS = {"sherpa-onnx": [], "fluidaudio": ["--no-check"]}


def main(work: Path) -> None:
    source, exported = checkpoint("parakeet-tdt-0.6b-v3"), work / "exported/encoder.onnx"
    exported.parent.mkdir()
    steps = [
        peer("torch_parakeet", source, exported),
        peer("onnxruntime_quantize", exported, work / "theirs.onnx", "int7"),
    ]
    print(f"\nExporting the encoder: {steps[0]}. Quantizing it: {steps[1]}.")
    theirs = Cost(sum(step.seconds for step in steps), max(step.mebibytes for step in steps))

    def row(layout: str) -> list[object]:
        options = "-o", work / layout, "--layout", layout, *LAYOUTS[layout]
        return [layout, *versus(theirs, ours("compress", source, *options, repeats=3))]

    table(["Layout", "torch and `quantize_dynamic`", *VERSUS], map(row, LAYOUTS))
