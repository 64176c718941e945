"""Spells the keywords of a command as the library takes them."""

import difflib
import json
import os
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from ._option_types import LISTS, SIZES

Progress: TypeAlias = Callable[[str, int, int], None]


def _sizes(value: Any) -> Any:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else value


def _spelt(name: str, value: Any) -> Any:
    if name in LISTS:
        if isinstance(value, Mapping):
            return [f"{key}={_sizes(item)}" for key, item in value.items()]
        return [value] if isinstance(value, str) else list(value)
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if name in SIZES else value


def encode(allowed: Any, options: Mapping[str, Any], **named: Any) -> str:
    """As JSON for the library. `allowed` is the TypedDict of the function that was called."""
    if unknown := options.keys() - allowed.__optional_keys__:
        known = sorted({*allowed.__optional_keys__, *named})
        close = difflib.get_close_matches(min(unknown), known, n=1)
        hint = f" (did you mean {close[0]!r}?)" if close else ""
        raise TypeError(
            f"unknown option {min(unknown)!r}{hint}; the options are {', '.join(known)}"
        )
    given = {**options, **named}
    return json.dumps({name: _spelt(name, v) for name, v in given.items() if v is not None})
