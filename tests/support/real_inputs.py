"""Recorded speech and written text that none of our code was fitted to."""

import numpy as np
import soundfile
import soxr

from .cache import debian_package

SAMPLE_RATE = 16_000


def speech_windows(seconds):
    """The LibriVox readings and spoken card names of pocketsphinx-testdata, in equal windows."""
    root = debian_package("pocketsphinx-testdata")
    files = sorted(root.rglob("librivox/*.wav")) + sorted(root.rglob("cards/*.wav"))
    audio = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])
    size = seconds * SAMPLE_RATE
    return audio[: len(audio) // size * size].reshape(-1, size)


def prompts(seconds):
    """The telephone prompts of asterisk-core-sounds-en-wav (one speaker, 8 kHz), in equal windows."""
    files = sorted(debian_package("asterisk-core-sounds-en-wav").rglob("en_US_f_Allison/*.wav"))
    audio = np.concatenate([soundfile.read(file, dtype="float32")[0] for file in files])
    audio, size = soxr.resample(audio, 8000, SAMPLE_RATE), seconds * SAMPLE_RATE
    return audio[: len(audio) // size * size].reshape(-1, size)


def sentences(count):
    """Sayings from Debian's `fortunes`, of 80 to 400 characters."""
    folder = debian_package("fortunes") / "usr/share/games/fortunes"
    text = "\n%\n".join((folder / name).read_text() for name in ("wisdom", "science", "people"))
    sayings = (" ".join(saying.split()) for saying in text.split("\n%\n"))
    return [saying for saying in sayings if 80 <= len(saying) <= 400][:count]
