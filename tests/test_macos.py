"""The code that differs on macOS, compiled for it with Zig's Clang and headers. Nothing is run."""

import re
import subprocess
import sys

import pytest

from support.cache import cached
from support.cli import ROOT

PLATFORM_CODE = re.compile(r"__APPLE__|__linux__|#include <(sys/|unistd|spawn|dlfcn|fcntl|poll)")
SOURCES = [path for path in (ROOT / "src").rglob("*.cpp") if PLATFORM_CODE.search(path.read_text())]


@cached("ziglang-{}")
def zig_package(path, version):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", path]
    subprocess.run([*pip, f"ziglang=={version}"], check=True)


@pytest.mark.parametrize("source", sorted(SOURCES), ids=lambda path: path.stem)
def test_platform_code_compiles_for_arm64_macos(source):
    zig = zig_package("0.14.1") / "ziglang"
    environment = [sys.executable, ROOT / "tools/environments.py", ROOT / "environment.yml"]
    libraries = subprocess.check_output(environment, text=True).strip() + "/include"
    headers = ["libcxx/include", "libcxxabi/include", "include", "libc/include/any-macos-any"]
    folders = [ROOT / "src", ROOT / "include", ROOT / "build/generated"]
    folders += [zig / "lib" / folder for folder in headers]
    folders += [libraries, f"{libraries}/onnxruntime", f"{libraries}/onnxruntime/core/session"]
    # Zig's libc++ takes from the command line what others have in __config_site.
    defines = [
        "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
        "-D_LIBCPP_PSTL_BACKEND_SERIAL",
    ]
    clang = [zig / "zig", "clang", "-target", "arm64-apple-macos11", "-std=c++20", "-nostdinc"]
    includes = [f"-isystem{folder}" for folder in folders]
    subprocess.run([*clang, *defines, *includes, "-fsyntax-only", source], check=True)
