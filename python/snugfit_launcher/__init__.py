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


def is_hub_name(name: str) -> bool:
    """pathlib turns hf://OWNER into hf:/OWNER."""
    return name.startswith("hf:/")


def _download_models(words: list[str]) -> None:
    from . import hub  # noqa: PLC0415

    try:
        for i, word in enumerate(words):
            if is_hub_name(word) and i > 0 and words[i - 1] in ("-o", "--output"):
                raise hub.DownloadError(f"{word}: an output must be a path on this machine")
            if is_hub_name(word):
                words[i] = hub.download(word)
    except hub.DownloadError as error:
        print(f"error: {error}", file=sys.stderr)
        if "--json" in words:
            print(importlib.import_module("json").dumps({"error": str(error)}))
        sys.exit(2)


def main() -> None:
    """Hands this process over to the native program."""
    announce_runtimes()
    words = sys.argv[1:]
    if any(map(is_hub_name, words)):
        _download_models(words)
    os.execv(os.path.join(_folder_of("snugfit") or "", "snugfit"), ["snugfit", *words])
