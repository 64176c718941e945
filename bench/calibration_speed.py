"""Calibrating wav2vec2-base on five minutes of speech."""

from pathlib import Path

import numpy as np

from support import onnx_models

from .calibration_error import speech
from .measure import ours


def main(work: Path) -> None:
    (work / "data").mkdir()
    for i, sample in enumerate(speech(5, 60)):
        np.savez(work / f"data/{i}.npz", **sample)
    options = "-o", work / "out.onnx", "--scheme", "int4", "--calibrate", work / "data"
    print(f"\n{ours('compress', onnx_models.wav2vec2(), *options, repeats=1)}")
