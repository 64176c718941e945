"""FOLDER: writes the truth table of each of 13 units of an 8-bit x86 datapath, as NAME.npz.

Each unit is a function from one integer to a list of (value, width) fields. Both sides are spelt
as bits, least significant first.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]
Fields = list[tuple[Numbers | NDArray[np.bool_], int]]


def flags(byte: Numbers) -> Fields:
    """Zero, sign, and even parity."""
    return [(byte == 0, 1), (byte >> 7, 1), (np.bitwise_count(byte) % 2 == 0, 1)]


def prefix(byte: Numbers) -> Fields:
    """Lock, repne, rep, a segment, operand size, address size, REX."""
    kinds = [[0xF0], [0xF2], [0xF3], [0x26, 0x2E, 0x36, 0x3E, 0x64, 0x65], [0x66], [0x67]]
    return [(np.isin(byte, kind), 1) for kind in [*kinds, range(0x40, 0x50)]]


def modrm(byte: Numbers) -> Fields:
    """mod, reg, rm; and whether a SIB byte, an 8-bit or a 32-bit displacement follows."""
    mod, rm = byte >> 6, byte & 7
    follows = (mod != 3) & (rm == 4), mod == 1, (mod == 2) | ((mod == 0) & (rm == 5))
    return [(mod, 2), (byte >> 3, 3), (rm, 3), *((flag, 1) for flag in follows)]


def sib(byte: Numbers) -> Fields:
    """The scale as a factor, index, base; and whether there is no index."""
    return [(1 << (byte >> 6), 4), (byte >> 3, 3), (byte, 3), (byte >> 3 & 7 == 4, 1)]


# The input is a byte; then a second byte, if the unit takes one; then a carry or an enable bit.
UNITS: dict[str, tuple[int, Callable[[Numbers], Fields]]] = {
    "ADC8": (17, lambda x: [((x & 255) + (x >> 8 & 255) + (x >> 16), 9)]),
    "SBB8": (17, lambda x: [((x & 255) - (x >> 8 & 255) - (x >> 16), 9)]),
    "AND8": (16, lambda x: [(x & x >> 8, 8)]),
    "OR8": (16, lambda x: [(x | x >> 8, 8)]),
    "XOR8": (16, lambda x: [(x ^ x >> 8, 8)]),
    "SHL1": (9, lambda x: [(x << 1 | x >> 8, 9)]),
    "SHR1": (9, lambda x: [(x >> 1, 8), (x, 1)]),
    "MASK8": (9, lambda x: [(x * (x >> 8), 8)]),
    "NOT8": (8, lambda x: [(~x, 8)]),
    "FLAGS8": (8, flags),
    "PREFIX": (8, prefix),
    "MODRM": (8, modrm),
    "SIB": (8, sib),
}


def bits(fields: Fields) -> NDArray[np.uint8]:
    columns = [value.astype(np.int64)[:, None] >> np.arange(width) & 1 for value, width in fields]
    return np.concatenate(columns, 1).astype(np.uint8)


def table(name: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Every input of the unit, and its outputs."""
    width, function = UNITS[name]
    numbers = np.arange(2**width)
    return bits([(numbers, width)]), bits(function(numbers))


def write_tables(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in UNITS:
        inputs, outputs = table(name)
        np.savez(folder / f"{name}.npz", inputs=inputs, outputs=outputs)


if __name__ == "__main__":
    write_tables(Path(sys.argv[1]))
