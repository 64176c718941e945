"""Running the `snugfit` program as a user does."""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits/model"


def run(*arguments, status=0, **options):
    command = ["snugfit", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def report(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def refusal(*arguments, status=2, **options):
    """The error message. The command must leave the current folder as it was."""
    before = contents(Path())
    message = run(*arguments, status=status, **options).stderr
    assert contents(Path()) == before
    return message


def contents(path):
    """Every file and folder at or below the path, hidden ones too."""
    path = Path(path)
    if path.is_file():
        return {"": path.read_bytes()}
    return {str(p.relative_to(path)): p.is_file() and p.read_bytes() for p in path.rglob("*")}


def size_of(path):
    return sum(len(data) for data in contents(path).values() if data)


def by_name(result):
    return {name: t for t in result["tensors"] for name in (t["name"], *t["aliases"])}
