"""Builds the results of commands. Their fields are those of `--json`, and `str()` gives the usual text."""

import dataclasses
import functools
import json
import types
import typing
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

Verdict: TypeAlias = Literal["passed", "failed", "nothing shown"]


@dataclass(frozen=True)
class Printable:
    _text: str = field(default="", repr=False, compare=False, kw_only=True)

    def __str__(self) -> str:
        return self._text or repr(self)


Result = TypeVar("Result", bound=Printable)


@functools.cache
def _nested_types(kind: type) -> dict[str, type]:
    """The fields that hold other results, alone or in lists."""
    nested = {}
    for name, hint in typing.get_type_hints(kind).items():
        wrapped = typing.get_origin(hint) in (list, types.UnionType, typing.Union)
        inner = typing.get_args(hint)[0] if wrapped else hint
        if isinstance(inner, type) and dataclasses.is_dataclass(inner):
            nested[name] = inner
    return nested


def _build(kind: type, value: Any, found_warnings: list[str]) -> Any:
    if isinstance(value, list):
        return [_build(kind, item, found_warnings) for item in value]
    if value is None:
        return None
    found_warnings += value.get("warnings", ())
    for name, inner in _nested_types(kind).items():
        value[name] = _build(inner, value[name], found_warnings)
    return kind(**value)


def from_reply(kind: type[Result], reply: tuple[str, str]) -> Result:
    """Builds a result from the library's JSON and text, and issues its warnings."""
    found_warnings: list[str] = []
    result: Result = _build(kind, json.loads(reply[0]) | {"_text": reply[1]}, found_warnings)
    for message in dict.fromkeys(found_warnings):
        warnings.warn(message, stacklevel=3)
    return result
