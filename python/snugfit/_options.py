"""The options of the commands, named as on the command line."""

import difflib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
Progress: TypeAlias = Callable[[str, int, int], None]


class ReadOptions(TypedDict, total=False):
    key: str
    """Which dictionary of a .pt holds the weights."""
    mlp: str
    """Takes a checkpoint of linear layers as a model: "relu", "gelu", "silu" or "tanh"."""
    threads: int
    """0, the default, for every core."""


class RunOptions(ReadOptions, total=False):
    carry: Mapping[str, str] | Sequence[str] | str
    """Feeds outputs to the next sample's inputs, by prefix: "out_state_=state_"."""
    shape: Mapping[str, Sequence[int] | str | int] | Sequence[str] | str
    """Fixes sizes: {"features": (1, 128, 3001)} or "features=1x128x3001"."""


class CheckOptions(RunOptions, total=False):
    inputs: Path
    """An .npz, or a folder of them, on which to compare outputs."""
    judge: Mapping[str, str] | Sequence[str] | str
    """What outputs hold, where snugfit takes them for something else: {"y": "scores"}."""
    max_error: float
    """The largest relative L2 error of the outputs that passes."""
    report: Path
    """Where to write a self-contained .html page."""


class VerifyOptions(CheckOptions, total=False):
    exhaustive: bool
    """Tries all 2^n inputs of a model that takes n bits."""
    truth: Path
    """An .npz with `inputs` and `outputs`, or a folder of them."""


class WriteOptions(CheckOptions, total=False):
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
    biz_code: str
    """An .mnn's bizCode."""
    standard_ops: bool
    """Keeps an .onnx to the standard domain."""
    no_simplify: bool
    """Converts the graph without folding or fusing."""
    dry_run: bool
    """Gives exact sizes and writes nothing."""
    in_place: bool
    """Allows the output to replace an input."""


class RuleOptions(WriteOptions, total=False):
    set: Mapping[str, str] | Sequence[str] | str
    """Schemes for some tensors: {"decoder.*": "int8"} or "decoder.*=int8". The last match wins."""
    recipe: Path
    """A TOML file of such rules."""
    calibrate: Path
    """Fits the weights to these inputs: an .npz, or a folder of .npz or audio files."""
    profile: str
    """With "neural-engine", only palettes and scales per channel are used."""


class CompressOptions(RuleOptions, VerifyOptions, total=False):
    budget: int | str
    """Chooses the schemes of least error within this size."""


_LISTS = {"set", "drop", "schemes", "carry", "shape", "judge"}
_NUMBERS_AS_TEXT = {"max_size", "budget"}


def _sizes(value: Any) -> Any:
    return "x".join(map(str, value)) if isinstance(value, tuple | list) else value


def _spelt(name: str, value: Any) -> Any:
    if name in _LISTS:
        if isinstance(value, Mapping):
            return [f"{key}={_sizes(item)}" for key, item in value.items()]
        return [value] if isinstance(value, str) else list(value)
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return str(value) if name in _NUMBERS_AS_TEXT else value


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
