"""The .boopit format in plain NumPy and torch, written from docs/formats.md."""

import json

import numpy as np
import torch


def absmean(weight):
    """BitNet b1.58's trits and scale."""
    scale = weight.abs().mean()
    return (weight / scale).round().clamp(-1, 1), scale


def pack(trits):
    digits = np.ones(-(-trits.size // 5) * 5, np.uint8)
    digits[: trits.size] = trits.astype(np.int8).ravel() + 1
    total = digits[4::5].copy()
    for place in (3, 2, 1, 0):
        total *= 3
        total += digits[place::5]
    return total.tobytes()


def unpack(data, count):
    rest = np.frombuffer(data, np.uint8)
    digits = np.empty((rest.size, 5), np.int8)
    for place in range(5):
        rest, digits[:, place] = np.divmod(rest, 3)
    return digits.ravel()[:count] - 1


def join(header, data):
    text = json.dumps(header, separators=(",", ":")).encode()
    return len(text).to_bytes(8, "little") + text + data


def split(content):
    end = 8 + int.from_bytes(content[:8], "little")
    return json.loads(content[8:end]), content[end:]


def dumps(tensors, config, tied=(), extra=None):
    entries, data = {}, b""
    for name, tensor in tensors.items():
        entry = {"kind": "fp16", "shape": list(tensor.shape)}
        stored = tensor.half().numpy().tobytes()
        if tensor.ndim == 2:
            trits, scale = absmean(tensor)
            entry |= {"kind": "ternary", "scale": scale.item(), "pad": -tensor.numel() % 5}
            stored = pack(trits.numpy())
        entries[name] = entry | {"offset": len(data), "nbytes": len(stored)}
        data += stored
    header = {"format": "boopit-1.58", "config": config, "tied": list(tied), "extra": extra or {}}
    return join(header | {"tensors": entries}, data)


def loads(content):
    """The header, and each stored tensor as float32."""
    header, data = split(content)
    tensors = {}
    for name, entry in header["tensors"].items():
        stored = data[entry["offset"] :][: entry["nbytes"]]
        if entry["kind"] == "ternary":
            values = unpack(stored, np.prod(entry["shape"])) * np.float32(entry["scale"])
        else:
            values = np.frombuffer(stored, np.float16)
        tensors[name] = torch.tensor(values, dtype=torch.float32).reshape(entry["shape"])
    return header, tensors
