"""Writes the files that follow from the table of options and from the results in the public headers.

Run it with `./dev generate`. A test fails while they are out of date.
"""

import importlib
import json
import re
import subprocess
import sys
import textwrap
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
HEADERS = ROOT / "include/snugfit"
NOTICE = "`./dev generate` writes this file from {}."
#: The options that a Python function has a parameter for.
PARAMETERS = {("scheme", "compress"), ("scheme", "sweep"), ("inputs", "run")}
PYTHON_TYPES = {
    "std::string": "str",
    "int64_t": "int",
    "double": "float",
    "Figure": "float | None",
}


@dataclass
class Field:
    type: str
    name: str
    comment: str


@dataclass
class Struct:
    name: str
    base: str
    comment: str
    fields: list[Field]


def sentence(comment: str) -> str:
    """The text of a C++ comment, as a docstring has it."""
    text = " ".join(re.sub(r"///<?", "", comment).split())
    return text and f"{text[0].upper()}{text[1:]}{'' if text.endswith('.') else '.'}"


def read_structs() -> list[Struct]:
    text = "".join((HEADERS / name).read_text() for name in ("port.h", "results.h"))
    comment = r"((?: *///.*\n)*)"
    struct = re.compile(rf"^{comment}struct (\w+)(?: : (\w+))? {{\n((?:.*\n)*?)}};", re.MULTILINE)
    field = re.compile(rf"{comment}  (\S+) (\w+)(?: = [^;]+)?;(.*)")
    structs = []
    for about, name, base, body in struct.findall(text):
        fields = [Field(f[1], f[2], sentence(f[0] + f[3])) for f in field.findall(body)]
        if len(fields) != len(re.findall(r"^  [^/\n]*;", body, re.MULTILINE)):
            raise ValueError(f"{name} has a member that is no plain field")
        public = [each for each in fields if not each.comment.startswith("Internal")]
        structs.append(Struct(name, base, sentence(about), public))
    return structs


def docstring(text: str) -> list[str]:
    return textwrap.wrap(f'"""{text}"""', 96, initial_indent="    ", subsequent_indent="    ")


def python_type(cpp: str) -> str:
    if wrapped := re.fullmatch(r"std::(vector|optional)<(.+)>", cpp):
        inner = python_type(wrapped[2])
        return f"list[{inner}]" if wrapped[1] == "vector" else f"{inner} | None"
    return PYTHON_TYPES.get(cpp, cpp)


def result_classes(structs: list[Struct]) -> str:
    returned = re.findall(r"to_json\(const (\w+)&", (HEADERS / "snugfit.h").read_text())
    lines = [
        f'"""What the commands return.\n\n{NOTICE.format("the public C++ headers")}\n"""',
        "from __future__ import annotations\n",
        "from dataclasses import dataclass, field\n",
        "from ._results import Printable, Verdict\n",
    ]
    for struct in structs:
        base = struct.base or ("Printable" if struct.name in returned else "")
        lines += ["@dataclass(frozen=True)", f"class {struct.name}({base}):".replace("()", "")]
        lines += docstring(struct.comment) if struct.comment else []
        for each in struct.fields:
            # A model has thousands of tensors, which would drown the rest.
            default = " = field(repr=False)" if each.name == "tensors" else ""
            lines.append(f"    {each.name}: {python_type(each.type)}{default}")
            lines += docstring(each.comment) if each.comment else []
        if any(each.name == "passed" for each in struct.fields):
            lines += ["    def __bool__(self) -> bool:", "        return self.passed"]
    return "\n".join(lines)


def json_writers(structs: list[Struct]) -> str:
    lines = [f"// {NOTICE.format('the public headers')}"]
    for struct in structs:
        lines.append(f"\nvoid to_json(Json& json, const {struct.name}& value) {{")
        if struct.base:
            lines.append(f"  to_json(json, static_cast<const {struct.base}&>(value));")
        lines += [f'  json["{each.name}"] = value.{each.name};' for each in struct.fields]
        lines.append("}")
    return "\n".join(lines) + "\n"


def option_type(option: dict[str, Any]) -> str:
    value = option["value_name"]
    if option["type"] == "list":
        item = "Sequence[int] | str | int" if "SHAPE" in value else "str"
        return (f"Mapping[str, {item}] | " if "=" in value else "") + "Sequence[str] | str"
    texts = {
        "DATA": "Data",
        "FILE": "Path",
        "SIZE": "int | str",
        "JSON": "Mapping[str, Any] | Path",
    }
    return texts.get(value, str(option["type"]))


def option_classes() -> str:
    """Options that the same commands take share a base class."""
    options = json.loads(importlib.import_module("snugfit._core").option_table())
    groups: dict[tuple[str, ...], list[dict[str, Any]]] = defaultdict(list)
    for option in options:
        if takers := tuple(c for c in option["commands"] if (option["name"], c) not in PARAMETERS):
            groups[takers].append(option)
    lines = [
        f'"""The keywords of each command.\n\n{NOTICE.format("the table of options")}\n"""',
        "import os",
        "from collections.abc import Iterable, Mapping, Sequence",
        "from typing import Any, TypeAlias, TypedDict\n",
        "Path: TypeAlias = str | os.PathLike[str]",
        "#: A file or folder, an array, a dict of arrays, or an iterable of any of these.",
        "Data: TypeAlias = Path | Mapping[str, Any] | Iterable[Any]\n",
        f"LISTS = {sorted({o['name'] for o in options if o['type'] == 'list'} - {'scheme'})}",
        f"SIZES = {sorted({o['name'] for o in options if o['value_name'] == 'SIZE'})}",
    ]
    names = {takers: "_For" + "".join(map(str.title, takers)) for takers in groups}
    for takers, members in groups.items():
        lines.append(f"class {names[takers]}(TypedDict, total=False):")
        for option in members:
            lines += [
                f"    {option['name']}: {option_type(option)}",
                *docstring(f"{option['help']}."),
            ]
    for command in max(groups, key=len):
        bases = ", ".join(name for takers, name in names.items() if command in takers)
        lines += [f"class {command.title()}Options({bases}, total=False):", "    pass"]
    return "\n".join(lines)


def formatted(python: str) -> str:
    command = ["ruff", "format", "--stdin-filename", "generated.py"]
    return subprocess.check_output(command, input=python, text=True, cwd=ROOT)


def result_files() -> dict[Path, str]:
    structs = read_structs()
    return {
        ROOT / "python/snugfit/_result_types.py": formatted(result_classes(structs)),
        ROOT / "src/report/result_fields.inc": json_writers(structs),
    }


def option_files() -> dict[Path, str]:
    """It asks the library for its table, so the library must be built first."""
    return {ROOT / "python/snugfit/_option_types.py": formatted(option_classes())}


if __name__ == "__main__":
    for path, content in {"results": result_files, "options": option_files}[sys.argv[1]]().items():
        path.write_text(content)
