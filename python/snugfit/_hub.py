"""Lets any model be named as hf://OWNER/NAME."""

import os

from snugfit_launcher import is_hub_name

from . import _core
from ._option_types import Path


def local(model: Path) -> Path:
    """The path itself, or that of the download."""
    if not is_hub_name(os.fspath(model)):
        return model
    from snugfit_launcher import hub  # noqa: PLC0415

    try:
        return hub.download(os.fspath(model))
    except hub.DownloadError as error:
        raise _core.Error(str(error)) from error.__cause__
