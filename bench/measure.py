"""Timing whole processes and calls, and printing the results."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

PEERS = Path(__file__).parent / "peers"

# A child's peak memory starts from its parent's, so a small parent starts each command.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
quiet = [(os.POSIX_SPAWN_DUP2, 2, 1)]
child = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(time.perf_counter() - start, usage.ru_maxrss / 1024)
sys.exit(status != 0)
"""


@dataclass
class Cost:
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.3g} s, {self.mebibytes:.0f} MiB"


def run(*command: object, repeats: int = 1) -> Cost:
    """The median time and the largest peak memory of a whole process."""
    costs = []
    for _ in range(repeats):
        os.sync()
        words = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
        done = subprocess.run(words, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
        costs.append([float(word) for word in done.stdout.split()])
    return Cost(statistics.median(c[0] for c in costs), max(c[1] for c in costs))


def ours(*arguments: object, repeats: int = 5) -> Cost:
    return run("snugfit", *arguments, "--quiet", repeats=repeats)


def peer(script: str, *arguments: object) -> Cost:
    return run(sys.executable, PEERS / f"{script}.py", *arguments)


def median_seconds(call: Callable[[], object], repeats: int = 9) -> float:
    """Within this process, after one call to warm up."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def versus(theirs: Cost, own: Cost) -> list[object]:
    """Cells for `VERSUS`."""
    memory = f"1/{theirs.mebibytes / own.mebibytes:.1f}"
    return [theirs, own, f"{theirs.seconds / own.seconds:.1f}x", memory]


VERSUS = ["snugfit", "Faster by", "Memory"]


def size_of(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)
