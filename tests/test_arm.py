"""The codecs' C++ tests, cross-compiled for AArch64 and run under qemu.

One of them holds a digest of the bytes that x86-64 gives for every scheme.
"""

import asyncio
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import rattler

from support.cache import cached
from support.cli import ROOT
from support.mnn_arm import call, unpack_arm64_packages

pytestmark = pytest.mark.full

#: What the codecs need, less the parts that stand on other libraries.
LEFT_OUT = {
    "json",
    "zip_reader",
    "linear_algebra",
    "error_feedback",
    "fit_to_inputs",
    "input_moments",
    "refit_palettes",
}
TESTS = ["base", "codec", "kmeans", "packing"]


def environment(file):
    return Path(call(sys.executable, ROOT / "tools/environments.py", ROOT / file).strip())


@cached("aarch64-highway")
def highway(path):
    """Only its detection of the CPU. The kernels come from our own version's headers."""

    async def install():
        records = await rattler.solve(
            ["conda-forge"], ["libhwy>=1.3"], platforms=["linux-aarch64", "noarch"]
        )
        own = [record for record in records if record.name.normalized == "libhwy"]
        await rattler.install(own, path, show_progress=False)

    asyncio.run(install())


@cached("aarch64-test-libraries")
def libraries(path):
    """Debian's, unpacked and not installed."""
    unpack_arm64_packages(path, "download", "libgtest-dev", "librapidcheck-dev")


def test_the_codecs_give_the_same_bytes_on_aarch64():
    cross, native = environment("tests/arm/environment.yml"), environment("environment.yml")
    compiler = cross / "bin/aarch64-conda-linux-gnu-g++"
    flags = [
        "-std=c++20",
        "-ffp-contract=off",
        "-DFMT_HEADER_ONLY",
        f"-I{ROOT}/src",
        f"-I{ROOT}/include",
    ]
    flags += [f"-I{libraries()}/usr/include", f"-idirafter{native}/include"]
    sources = [p for layer in ("base", "codec") for p in (ROOT / "src" / layer).rglob("*.cpp")]
    sources = [p for p in sources if p.stem not in LEFT_OUT] + [
        ROOT / f"tests/cpp/{name}_test.cpp" for name in TESTS
    ]

    def build(source):
        level = "-O0" if source.stem.endswith("_test") else "-O3"
        call(native / "bin/ccache", compiler, *flags, level, "-c", source, "-o", f"{source.stem}.o")
        return f"{source.stem}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(build, sources))
    folders = [
        highway() / "lib",
        libraries() / "usr/lib",
        libraries() / "usr/lib/aarch64-linux-gnu",
    ]
    links = [
        *(f"-L{folder}" for folder in folders),
        "-lgtest_main",
        "-lgtest",
        "-lrapidcheck",
        "-lhwy",
    ]
    call(compiler, *objects, *links, "-pthread", "-o", "tests")
    target = cross / "aarch64-conda-linux-gnu"
    runtime = Path(call(compiler, "-print-file-name=libstdc++.so.6").strip()).parent
    search = f"LD_LIBRARY_PATH={runtime}:{target}/sysroot/lib64:{highway()}/lib"
    printed = call(
        cross / "bin/qemu-execve-aarch64", "-L", target / "sysroot", "-E", search, "./tests"
    )
    assert "[       OK ] Codec.GivesTheSameBytesOnEveryTargetAndThreadCount" in printed
    print(printed.splitlines()[-1])
