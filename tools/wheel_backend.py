"""Builds a wheel that needs nothing but the system's C and C++ runtimes.

It is scikit-build-core, run in the environment of environment.yml, followed by copying that
environment's libraries into the wheel under names that cannot clash with anyone else's.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

import environments

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

# The toolchain's start-up code marks a program as x86-64-v2, which current NumPy needs too.
AUDITWHEEL = ["auditwheel", "repair", "--disable-isa-ext-check"]
REPAIR = ["delocate-wheel"] if sys.platform == "darwin" else AUDITWHEEL


def use_toolchain() -> None:
    prefix = environments.ensure(Path("environment.yml"))
    os.environ.update(
        PATH=f"{os.environ['PATH']}{os.pathsep}{prefix / 'bin'}",
        CXX=str(prefix / "bin" / ("clang++" if sys.platform == "darwin" else "g++")),
        CMAKE_EXECUTABLE=str(prefix / "bin/cmake"),
        CMAKE_GENERATOR="Ninja",
        CMAKE_PREFIX_PATH=str(prefix),
        CMAKE_CXX_COMPILER_LAUNCHER=str(prefix / "bin/ccache"),
        CMAKE_BUILD_PARALLEL_LEVEL=str(os.cpu_count() or 1),
        CCACHE_BASEDIR=str(Path.cwd()),
    )


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    use_toolchain()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"build-dir": "build-wheel", **(config_settings or {})}
        plain = Path(folder, build.build_wheel(folder, settings))
        subprocess.run([*REPAIR, "--wheel-dir", f"{folder}/whole", str(plain)], check=True)
        [wheel] = Path(folder, "whole").iterdir()
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
    return wheel.name
