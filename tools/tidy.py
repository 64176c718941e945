"""TOOLCHAIN: runs clang-tidy on each source of build/, except those that passed as they are now."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
TOOLCHAIN = Path(sys.argv[1])
PASSED = TOOLCHAIN / "tidy-passed"


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def own_dependencies() -> dict[str, list[Path]]:
    """For each object file, the files of this project that it was compiled from."""
    command = [str(TOOLCHAIN / "bin/ninja"), "-C", "build", "-t", "deps"]
    found = {}
    for record in subprocess.check_output(command, text=True).strip().split("\n\n"):
        head, *lines = record.splitlines()
        paths = ((ROOT / "build" / line.strip()).resolve() for line in lines)
        found[head.partition(": ")[0]] = sorted({p for p in paths if p.is_relative_to(ROOT)})
    return found


def check(source: str, dependencies: list[Path]) -> bool:
    key = " ".join(digest(path) for path in [ROOT / ".clang-tidy", *dependencies])
    stamp = PASSED / hashlib.sha256(key.encode()).hexdigest()
    if stamp.exists():
        return True
    # One SIMD target is enough to check, and clang does not know some of GCC's flags.
    flags = ["-DHWY_COMPILE_ONLY_STATIC", "-Wno-unknown-warning-option", "-Qunused-arguments"]
    flags += [f"--sysroot={path}" for path in TOOLCHAIN.glob("*/sysroot")]
    flags += [f"--gcc-install-dir={path}" for path in TOOLCHAIN.glob("lib/gcc/*/*")]
    flags += [f"-isystem{TOOLCHAIN}/include"]
    command = ["clang-tidy", "--quiet", "-p", "build", source, *(f"--extra-arg={f}" for f in flags)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        print(done.stdout or done.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    PASSED.mkdir(exist_ok=True)
    dependencies = own_dependencies()
    entries = json.loads((ROOT / "build/compile_commands.json").read_text())
    own = [e for e in entries if e["file"].startswith((f"{ROOT}/src/", f"{ROOT}/tests/"))]
    objects = [os.path.relpath(ROOT / "build" / e["output"], ROOT / "build") for e in own]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(
            pool.map(check, (e["file"] for e in own), map(dependencies.__getitem__, objects))
        )
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
