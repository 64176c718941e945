"""Recognizers with hand-made weights, whose transcripts are known. Their sound is synthetic: each
frame is a noisy copy of its token's pattern."""

import json
from pathlib import Path

import numpy as np
import onnx
import soundfile

from .onnx_graphs import save

FRAME = 128
WORDS = [f"{a}{b}{c}" for a in "bdgklmnp" for b in "aeiou" for c in "rst"]
BLANK = len(WORDS)
PATTERNS = np.float32(np.random.default_rng(0).normal(size=(BLANK + 1, FRAME)))
PATTERNS /= np.linalg.norm(PATTERNS, axis=1, keepdims=True)


def wires(**signals):
    return [{"port": port, "signal": signal} for port, signal in signals.items()]


def declare(paths, parts, **recognizer):
    """Stores the first version of a bundle's description in each of its files."""
    for index, path in enumerate(paths):
        model = onnx.load(path)
        bundle = {"version": 1, "part": index, "parts": parts, "recognizer": recognizer}
        onnx.helper.set_model_props(model, {"snugfit.bundle": json.dumps(bundle)})
        onnx.save(model, path)


def write_ctc(folder, swapped=(), frames=64):
    """An encoder that rotates each frame, and a head that matches it with the patterns.

    The head mistakes each token of `swapped` for the next one.
    """
    Path(folder).mkdir()
    rotation = np.float32(np.linalg.qr(np.random.default_rng(1).normal(size=(FRAME, FRAME)))[0])
    head = 20 * PATTERNS @ rotation
    for token in swapped:
        head[[token, token + 1]] = head[[token + 1, token]]
    encoder = f"""g (float[1, {frames * FRAME}] sound, int32[1] count)
                 => (float[1, {frames}, {FRAME}] rows, int32[1] rows_length) {{
        framed = Reshape(sound, shape)  rows = MatMul(framed, rotation)  rows_length = Div(count, frame) }}"""
    sizes = {"shape": np.int64([1, frames, FRAME]), "frame": np.int32([FRAME])}
    classes = f"g (float[1, {frames}, {FRAME}] x) => (float[1, {frames}, {BLANK + 1}] y) {{ y = MatMul(x, head) }}"
    declare(
        [
            save(encoder, f"{folder}/toy_encoder.onnx", rotation=rotation, **sizes),
            save(classes, f"{folder}/toy_head.onnx", head=head.T.copy()),
        ],
        [
            {
                "role": "encoder",
                "inputs": wires(sound="audio", count="audio_length"),
                "outputs": wires(rows="encoded", rows_length="encoded_length"),
            },
            {"role": "head", "inputs": wires(x="encoded"), "outputs": wires(y="scores")},
        ],
        decoding="ctc",
        blank=BLANK,
        vocabulary_file="tokens.txt",
        vocabulary_form="lines",
    )
    tokens = [*(f"▁{word}" for word in WORDS), "<blk>"]
    lines = "".join(f"{token} {i}\n" for i, token in enumerate(tokens))
    Path(folder, "tokens.txt").write_text(lines, "utf-8")
    return folder


def sound_of(tokens, noise=0.0, seed=0):
    """A quiet blank follows each token."""
    frames = np.stack([PATTERNS[tokens], 0.1 * PATTERNS[[BLANK] * len(tokens)]], 1)
    frames[:, 0] += noise * np.random.default_rng(seed).normal(size=frames[:, 0].shape)
    return np.float32(frames.ravel() / 2)


def text_of(tokens):
    return " ".join(WORDS[token] for token in tokens)


def write_speech(folder, clips, words=20, noise=0.0, transcripts=True):
    """Gives the true text of each clip."""
    Path(folder).mkdir()
    texts = []
    for i in range(clips):
        tokens = np.random.default_rng(i).integers(BLANK, size=words)
        soundfile.write(f"{folder}/{i}.wav", sound_of(tokens, noise, i), 16000, "FLOAT")
        texts.append(text_of(tokens))
        if transcripts:
            Path(folder, f"{i}.txt").write_text(texts[-1])
    return texts
