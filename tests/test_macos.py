"""The sources, compiled for macOS with Zig's Clang and headers. Nothing is linked or run."""

import functools
import re
import subprocess
import sys

import pytest

from support.cache import cached, pip_install_into
from support.cli import ROOT

PLATFORM_CODE = re.compile(r"__APPLE__|__linux__|#include <(sys/|unistd|spawn|dlfcn|fcntl|poll)")
#: The Python module needs Python's own headers for macOS, which no package here has.
SOURCES = [
    pytest.param(
        path,
        id=str(path.relative_to(ROOT / "src")),
        marks=[] if PLATFORM_CODE.search(path.read_text()) else pytest.mark.full,
    )
    for path in sorted((ROOT / "src").rglob("*.cpp"))
    if path.parent.name != "python"
]


@cached("ziglang-{}")
def zig_package(path, version):
    pip_install_into(path, f"ziglang=={version}")


@functools.cache
def environment_of(file):
    command = [sys.executable, ROOT / "tools/environments.py", ROOT / file]
    return subprocess.check_output(command, text=True).strip()


def test_the_workflow_passes_actionlint():
    actionlint = environment_of(".github/environment.yml") + "/bin/actionlint"
    subprocess.run([actionlint, *(ROOT / ".github/workflows").iterdir()], cwd=ROOT, check=True)


@pytest.mark.linux
@pytest.mark.parametrize("source", SOURCES)
def test_a_source_compiles_for_arm64_macos(source):
    zig = zig_package("0.14.1") / "ziglang"
    libraries = environment_of("environment.yml") + "/include"
    headers = ["libcxx/include", "libcxxabi/include", "include", "libc/include/any-macos-any"]
    folders = [ROOT / "src", ROOT / "include", ROOT / "build/generated"]
    folders += [zig / "lib" / folder for folder in headers]
    folders += [libraries, f"{libraries}/onnxruntime", f"{libraries}/onnxruntime/core/session"]
    # Zig's libc++ takes from the command line what others have in __config_site.
    defines = [
        "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
        "-D_LIBCPP_PSTL_BACKEND_SERIAL",
        '-DSNUGFIT_VERSION="0"',
        "-DONNX_ML=1",
        "-DONNX_NAMESPACE=onnx",
    ]
    clang = [zig / "zig", "clang", "-target", "arm64-apple-macos11", "-std=c++20", "-nostdinc"]
    includes = [f"-isystem{folder}" for folder in folders]
    subprocess.run([*clang, *defines, *includes, "-fsyntax-only", source], check=True)
