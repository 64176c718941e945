"""Tells the library, and the program, where this Python's runtimes are."""

import importlib.util
import os
import sys
from pathlib import Path


def announce() -> None:
    os.environ.setdefault("SNUGFIT_PYTHON", sys.executable)
    package = importlib.util.find_spec("onnxruntime")  # found, but not imported
    if package is not None and package.origin is not None:
        for library in Path(package.origin).parent.glob("capi/libonnxruntime.*"):
            os.environ.setdefault("SNUGFIT_ONNXRUNTIME", str(library))
