"""Creates the conda environment that a file describes, once, and prints its path.

`./dev` and the wheel's build share it. It uses micromamba if that is installed, and otherwise
py-rattler, so that plain Python is all that a machine needs.
"""

import asyncio
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RATTLER = "py-rattler==0.30.0"


def package_specs(file: Path) -> list[str]:
    platform = "osx" if sys.platform == "darwin" else "linux"
    lines = file.read_text().partition("dependencies:")[2]
    specs = re.findall(r"^\s*- (?:sel\((\w+)\): )?(\S+)", lines, re.MULTILINE)
    return [spec for selector, spec in specs if selector in ("", platform)]


def create_with_rattler(prefix: Path, specs: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        try:
            import rattler  # noqa: PLC0415
        except ImportError:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, RATTLER]
            subprocess.run(pip, check=True, stdout=sys.stderr)
            sys.path.append(folder)
            import rattler  # noqa: PLC0415

        async def create() -> None:
            machine = rattler.VirtualPackage.detect()
            records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
            await rattler.install(records, prefix, show_progress=False)

        asyncio.run(create())


def ensure(file: Path) -> Path:
    """A requirements.txt beside the file is installed on top, with pip."""
    specs = package_specs(file)
    requirements = file.with_name("requirements.txt")
    pinned = requirements.read_text() if requirements.exists() else ""
    digest = hashlib.sha256(" ".join([*specs, pinned]).encode()).hexdigest()[:10]
    cache = Path(os.environ.get("SNUGFIT_CACHE", Path.home() / ".cache/snugfit"))
    cache.mkdir(parents=True, exist_ok=True)
    prefix = (cache / f"env-{digest}").resolve()
    with (cache / "env.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (prefix / ".complete").exists():
            return prefix
        print(f"Installing {file} into {prefix}", file=sys.stderr)
        shutil.rmtree(prefix, ignore_errors=True)
        if micromamba := shutil.which("micromamba"):
            options = ["--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]
            command = [micromamba, "create", *options, "--prefix", str(prefix), *specs]
            subprocess.run(command, check=True, stdout=sys.stderr)
        else:
            create_with_rattler(prefix, specs)
        if pinned:
            pip = [str(prefix / "bin/python"), "-m", "pip", "install", "--quiet"]
            options = ["--root-user-action=ignore", "--requirement", str(requirements)]
            subprocess.run([*pip, *options], check=True, stdout=sys.stderr)
        (prefix / ".complete").touch()
    return prefix


if __name__ == "__main__":
    print(ensure(Path(sys.argv[1])))
