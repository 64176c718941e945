"""Large inputs are downloaded or built once and kept outside the checkout."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("SNUGFIT_CACHE", Path.home() / ".cache/snugfit")) / "data"


def cached(name):
    """Turns `build(path, *args)` into a function of `args` that returns the finished path."""

    def decorate(build):
        @functools.wraps(build)
        def get(*args):
            path = CACHE / name.format(*args)
            if not path.exists():
                staging = CACHE / f"staging-{os.getpid()}-{path.name}"
                staging.mkdir(parents=True)
                try:
                    build(staging / path.name, *args)
                    if not path.exists():
                        path.parent.mkdir(exist_ok=True)
                        (staging / path.name).rename(path)
                finally:
                    shutil.rmtree(staging)
            return path

        return get

    return decorate


def pip_install_into(folder, *arguments):
    """The named packages alone, without their dependencies."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder]
    subprocess.run([*pip, *arguments], check=True)
    return folder


@cached("debian-{}")
def debian_package(path, package):
    """The files of a Debian package, unpacked and not installed."""
    download = ["apt-get", "download", package]
    if subprocess.run(download, cwd=path.parent, capture_output=True, check=False).returncode:
        subprocess.run(["apt-get", "update"], check=True)  # a new machine has no package lists
        subprocess.run(download, cwd=path.parent, check=True)
    subprocess.run(["dpkg", "--extract", next(path.parent.glob("*.deb")), path], check=True)
