"""The `snugfit` command. It is a package of its own so that starting it imports next to nothing."""

import importlib.util
import os
import sys

# pathlib alone would take longer to import than a small job takes to run.
# ruff: noqa: PTH112, PTH118, PTH120, PTH208


def _folder_of(package: str) -> str | None:
    found = importlib.util.find_spec(package)  # which does not import it
    return os.path.dirname(found.origin) if found is not None and found.origin else None


def _onnxruntime_library() -> str | None:
    """A wheel carries its own. A build tree uses that of the `onnxruntime` package."""
    for package, subfolder in (("snugfit", "runtime"), ("onnxruntime", "capi")):
        folder = _folder_of(package)
        libraries = os.path.join(folder or "", subfolder)
        for name in os.listdir(libraries) if folder and os.path.isdir(libraries) else ():
            if name.startswith("libonnxruntime."):
                return os.path.join(libraries, name)
    return None


def announce_runtimes() -> None:
    """Tells the library, and the program, where this Python's runtimes are."""
    # The library sets this too, but later, when other threads may be reading the environment.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ.setdefault("SNUGFIT_PYTHON", sys.executable)
    if library := _onnxruntime_library():
        os.environ.setdefault("SNUGFIT_ONNXRUNTIME", library)


def main() -> None:
    """Hands this process over to the native program."""
    announce_runtimes()
    os.execv(os.path.join(_folder_of("snugfit") or "", "snugfit"), ["snugfit", *sys.argv[1:]])
