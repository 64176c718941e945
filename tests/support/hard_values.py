"""Constants that must stay exact, and weights that look a little like them."""

import librosa
import numpy as np


def weight(*shape, seed=0):
    """Synthetic, with tails like a trained weight's."""
    return (np.random.default_rng(seed).standard_t(5, shape) * 0.05).astype(np.float32)


def must_stay_exact():
    angles = 2 * np.pi * np.outer(np.arange(65), np.arange(128)) / 128
    window = np.pad(np.hanning(100), 14)
    positions = np.outer(np.arange(40, -41, -1), 1e-4 ** (np.arange(32) / 32))
    with_nan, with_infinity = weight(64, 64), weight(64, 64)
    with_nan[63, 5], with_infinity[0, 0] = np.nan, np.inf
    mel = librosa.filters.mel(sr=16000, n_fft=512, n_mels=80)
    constants = [
        mel,
        mel.T,
        np.cos(angles),
        -np.sin(angles) * window,
        np.concatenate([np.cos(angles), np.sin(angles)]).T * window[:, None],
        np.stack([np.sin(positions), np.cos(positions)], -1).reshape(81, 64),
        np.tril(np.ones((64, 64))),
        np.triu(np.full((64, 64), -65504), 1),
        np.triu(np.full((64, 64), -np.inf), 1),
        with_nan,
        with_infinity,
    ]
    return {f"c{i}": np.ascontiguousarray(c, np.float32) for i, c in enumerate(constants)}


def must_compress():
    pruned = weight(64, 64) * (np.random.default_rng(1).random((64, 64)) < 0.1)
    return {
        "pruned": pruned,
        "pruned_positive": np.abs(pruned),
        "ternary": np.sign(np.round(weight(64, 64) * 20)),
        "ramp": np.linspace(-1, 1, 4096, dtype=np.float32).reshape(64, 64),
    }
