"""The options of the commands, named as on the command line."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[str, int, int], None]


class ReadOptions(TypedDict, total=False):
    key: str
    """Which dictionary of a .pt holds the weights."""
    threads: int
    """0, the default, for every core."""


class WriteOptions(ReadOptions, total=False):
    format: str
    """In place of the output's extension."""
    precision: str
    """"float16" or "float32", for floats that are not compressed."""
    target: str
    """Pins the minimum OS: "ios17"."""
    max_size: int | str
    """Bytes, or a size such as "60MB". Above it, `CheckFailed` is raised before any writing."""
    name: str
    """Names in an output folder, from {stem} and {bits}."""
    drop: str | Sequence[str]
    """Globs of tensors to leave out of a checkpoint."""
    config: Mapping[str, Any] | Path
    """A .boopit's config."""
    extra: Mapping[str, Any] | Path
    """A .boopit's extra."""
    dry_run: bool
    """Gives exact sizes and writes nothing."""
    in_place: bool
    """Allows the output to replace an input."""


class RuleOptions(WriteOptions, total=False):
    set: Mapping[str, str] | Sequence[str] | str
    """Schemes for some tensors: {"decoder.*": "int8"} or "decoder.*=int8". The last match wins."""
    recipe: Path
    """A TOML file of such rules."""


_LISTS = {"set", "drop", "schemes"}
_NUMBERS_AS_TEXT = {"max_size"}


def _spelt(name: str, value: Any) -> Any:
    if name in _LISTS:
        if isinstance(value, Mapping):
            return [f"{key}={item}" for key, item in value.items()]
        return [value] if isinstance(value, str) else list(value)
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if name in _NUMBERS_AS_TEXT else value


def encode(allowed: Any, options: Mapping[str, Any], **named: Any) -> str:
    """As JSON for the library. `allowed` is the TypedDict of the function that was called."""
    if unknown := options.keys() - allowed.__optional_keys__:
        known = ", ".join(sorted({*allowed.__optional_keys__, *named}))
        raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
    given = {**options, **named}
    return json.dumps({name: _spelt(name, v) for name, v in given.items() if v is not None})
