"""One linear layer as other quantizers store it, with the weight that it stands for."""

import json
from typing import NamedTuple

import numpy as np
import torch

ROWS, COLUMNS, GROUP = 32, 256, 64
GROUPS = COLUMNS // GROUP


class Layer(NamedTuple):
    tensors: dict  # the codes come first
    weight: torch.Tensor
    bits: int
    config: dict


def words(codes, bits):
    """Packs each row into int32, from the lowest bit on."""
    planes = (codes.numpy()[..., None] >> np.arange(bits)) & 1
    packed = np.packbits(planes.reshape(len(codes), -1).astype("u1"), axis=1, bitorder="little")
    return torch.from_numpy(packed.view("<i4"))


def scales(*shape, dtype=torch.float16):
    return (torch.rand(shape) * 0.01 + 1e-4).to(dtype)


def spread(table):
    return table.float().repeat_interleave(GROUP, 1)


def fp8(dtype=torch.float8_e4m3fn, name="weight_scale", shape=(ROWS, 1)):
    codes = (torch.randn(ROWS, COLUMNS) * torch.logspace(-3, 2, COLUMNS)).clamp(-448, 448).to(dtype)
    table = scales(*shape, dtype=torch.float32) * 1e-3
    each = torch.kron(table, torch.ones(ROWS // shape[0], COLUMNS // shape[1])) if shape else table
    tensors = {"weight": codes, name: table, "input_scale": torch.tensor(0.0123457)}
    return Layer(tensors, codes.float() * each, 8, {})


def gptq(bits=4, version=1):
    codes, table = torch.randint(2**bits, (ROWS, COLUMNS)), scales(GROUPS, ROWS)
    zeros, group_of = torch.randint(1, 2**bits, (GROUPS, ROWS)), torch.randperm(COLUMNS) // GROUP
    tensors = {
        "qweight": words(codes, bits).T.contiguous(),
        "qzeros": words(zeros - 1 if version == 1 else zeros, bits),
        "scales": table,
        "g_idx": group_of.int(),
    }
    config = {"quant_method": "gptq"} | ({"checkpoint_format": "gptq_v2"} if version == 2 else {})
    weight = (codes - zeros[group_of].T) * table[group_of].T.float()
    return Layer(tensors, weight, bits, {"quantization_config": config})


def awq():
    def interleaved(codes):
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return words(codes.reshape(len(codes), -1, 8)[..., order].flatten(1), 4)

    codes, zeros = torch.randint(16, (COLUMNS, ROWS)), torch.randint(16, (GROUPS, ROWS))
    table = scales(GROUPS, ROWS)
    tensors = {"qweight": interleaved(codes), "qzeros": interleaved(zeros), "scales": table}
    return Layer(tensors, (codes.T - spread(zeros.T)) * spread(table.T), 4, {})


def compressed_tensors():
    codes, table = torch.randint(16, (ROWS, COLUMNS)), scales(ROWS, GROUPS, dtype=torch.bfloat16)
    tensors = {
        "weight_packed": words(codes, 4),
        "weight_scale": table,
        "weight_shape": torch.tensor([ROWS, COLUMNS]),
    }
    return Layer(tensors, (codes - 8) * spread(table), 4, {})


def mlx(bits=4):
    codes, table = torch.randint(2**bits, (ROWS, COLUMNS)), scales(ROWS, GROUPS)
    biases = -table * 2 ** (bits - 1)
    tensors = {"weight": words(codes, bits).view(torch.uint32), "scales": table, "biases": biases}
    config = {"quantization": {"group_size": GROUP, "bits": bits}}
    return Layer(tensors, codes * spread(table) + spread(biases), bits, config)


def bitsandbytes_int8():
    codes = torch.randint(-127, 128, (ROWS, COLUMNS), dtype=torch.int8)
    peaks = scales(ROWS, dtype=torch.float32)
    tensors = {"weight": codes, "SCB": peaks, "weight_format": torch.tensor(0, dtype=torch.uint8)}
    return Layer(tensors, codes * peaks[:, None] / 127, 8, {})


def bitsandbytes_nf4(storage=torch.uint8):
    """With scales that are quantized in turn."""
    codes = torch.randint(16, (ROWS * COLUMNS,), dtype=torch.uint8)
    peak_codes = torch.randint(256, (ROWS * GROUPS,), dtype=torch.uint8)
    levels, peak_levels = torch.linspace(-1, 1, 16) ** 3, torch.linspace(-1, 1, 256)
    state = {"blocksize": GROUP, "shape": [ROWS, COLUMNS], "nested_blocksize": 256}
    text = json.dumps(state | {"nested_offset": 0.5}).encode()
    tensors = {
        "weight": (codes[::2] << 4 | codes[1::2]).view(storage)[:, None],
        "weight.absmax": peak_codes,
        "weight.quant_map": levels,
        "weight.nested_absmax": torch.tensor([0.3]),
        "weight.nested_quant_map": peak_levels,
        "weight.quant_state.bitsandbytes__nf4": torch.tensor(list(text), dtype=torch.uint8),
    }
    peaks = (peak_levels[peak_codes.long()] * 0.3 + 0.5).reshape(ROWS, GROUPS)
    return Layer(tensors, levels[codes.long()].reshape(ROWS, COLUMNS) * spread(peaks), 4, {})


LAYERS = {
    "fp8 by row": fp8,
    "fp8 by tensor": lambda: fp8(torch.float8_e5m2, shape=()),
    "fp8 by block": lambda: fp8(name="weight_scale_inv", shape=(2, 16)),
    "gptq": gptq,
    "gptq of 3 bits": lambda: gptq(3),
    "gptq v2": lambda: gptq(8, version=2),
    "awq": awq,
    "compressed-tensors": compressed_tensors,
    "mlx": mlx,
    "mlx of 6 bits": lambda: mlx(6),
    "bitsandbytes int8": bitsandbytes_int8,
    "bitsandbytes nf4": bitsandbytes_nf4,
    "bitsandbytes in bfloat16": lambda: bitsandbytes_nf4(torch.bfloat16),
}
