"""Downloads what hf://OWNER/NAME[@REVISION][/PATH] names, through huggingface_hub."""

import glob
import importlib
import os
import re
from pathlib import Path

#: A repository may hold its weights in several forms, of which only the first is downloaded.
_FORMS = (
    ["*.safetensors"],
    ["*.nemo"],
    ["*.onnx", "*.onnx.data", "*.onnx_data"],
    ["*.mlpackage/*"],
    ["*.mnn", "*.mnn.weight"],
    ["pytorch_model*.bin"],
)
_SIDE_FILES = ["*.json", "*.txt", "*.model"]


class DownloadError(Exception):
    pass


def _snapshot(repository: str, revision: str | None, patterns: list[str], is_flat: bool) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        hub = importlib.import_module("huggingface_hub")
    except ImportError:
        raise DownloadError('needs huggingface_hub; run "pip install huggingface_hub"') from None
    try:
        folder = hub.snapshot_download(
            repository,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=["*/*"] if is_flat else None,
        )
    except Exception as error:  # its HTTP client's errors share no other base
        raise DownloadError(f"cannot be downloaded: {error}") from error
    return Path(folder)


def _download(name: str) -> Path:
    parts = re.fullmatch(r"hf:/+([^/@]+/[^/@]+)(?:@([^/]+))?(?:/(.*?))?/?", name)
    if parts is None:
        raise DownloadError("write it as hf://OWNER/NAME[@REVISION][/PATH]")
    repository, revision, inner = parts.groups()
    folder = _snapshot(repository, revision, _SIDE_FILES, is_flat=True)
    if inner:
        own = glob.escape(inner)
        patterns = [own, f"{own}/*", f"{own}[._]data", f"{own}.weight"]
        path = _snapshot(repository, revision, patterns, is_flat=False) / inner
        if not path.exists():
            raise DownloadError(f"the repository has no {inner}")
        return path
    for form in _FORMS:
        _snapshot(repository, revision, form, is_flat="/" not in form[0])
        if any(folder.glob(form[0])):
            return folder
    raise DownloadError("has no model at its top; name one, as in hf://OWNER/NAME/onnx/model.onnx")


def download(name: str) -> str:
    """The path in huggingface_hub's cache."""
    try:
        return str(_download(name))
    except DownloadError as error:
        raise DownloadError(f"{name}: {error}") from error.__cause__
