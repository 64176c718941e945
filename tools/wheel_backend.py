"""Builds a wheel that needs nothing but the system's C and C++ runtimes.

It is scikit-build-core, run in the environment of environment.yml, followed by copying that
environment's libraries into the wheel, with file and symbol names that cannot clash with anyone
else's. ONNX Runtime's library comes from Microsoft's own wheel, which is a requirement of the build.
"""

import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from scikit_build_core import build
from scikit_build_core.build import build_sdist, prepare_metadata_for_build_wheel

import environments
import licences

__all__ = ["build_sdist", "build_wheel", "prepare_metadata_for_build_wheel"]

# The toolchain's start-up code marks a program as x86-64-v2, which current NumPy needs too.
AUDITWHEEL = ["auditwheel", "repair", "--disable-isa-ext-check"]
REPAIR = ["delocate-wheel"] if sys.platform == "darwin" else AUDITWHEEL


def use_toolchain(prefix: Path) -> None:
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
    toolchain = environments.ensure(Path("environment.yml"))
    use_toolchain(toolchain)
    onnxruntime = importlib.metadata.distribution("onnxruntime").locate_file("onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        specs = environments.package_specs(Path("environment.yml"))
        licences.gather([spec.split("=")[0] for spec in specs], toolchain, Path(folder, "licences"))
        settings = {
            "cmake.define.SNUGFIT_LICENCES": f"{folder}/licences",
            "build-dir": "build-wheel",
            "cmake.define.SNUGFIT_ONNXRUNTIME_PACKAGE": str(onnxruntime),
            **(config_settings or {}),
        }
        plain = Path(folder, build.build_wheel(folder, settings))
        subprocess.run([*REPAIR, "--wheel-dir", f"{folder}/whole", str(plain)], check=True)
        [wheel] = Path(folder, "whole").iterdir()
        if sys.platform == "linux":  # on macOS, each symbol names the library that it comes from
            from private_symbols import make_private  # noqa: PLC0415

            make_private(wheel, toolchain / "lib/libstdc++.so.6")
        Path(wheel_directory, wheel.name).write_bytes(wheel.read_bytes())
    return wheel.name
