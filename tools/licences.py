"""Gathers the licences of the libraries that the wheel carries or was compiled from."""

import json
import shutil
from pathlib import Path
from typing import Any

#: What environment.yml names for building and testing, and what the system provides.
NOT_CARRIED = {
    *("ccache", "clangxx", "cmake", "gtest", "gxx", "ninja", "onnxruntime-cpp", "python"),
    *("rapidcheck", "libcxx", "libgcc", "libgcc-ng", "libstdcxx", "libstdcxx-ng"),
}


def with_dependencies(names: list[str], prefix: Path) -> dict[str, dict[str, Any]]:
    """The record of each carried package, by name."""
    records = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    installed = {record["name"]: record for record in records}
    found, waiting = {}, list(names)
    while waiting:
        name = waiting.pop()
        if name in installed and name not in found and name not in NOT_CARRIED:
            found[name] = installed[name]
            waiting += [spec.split()[0] for spec in installed[name]["depends"]]
    return found


def gather(names: list[str], prefix: Path, folder: Path) -> None:
    """`folder` gets each package's licence texts, and an index."""
    folder.mkdir()
    lines = []
    for name, record in sorted(with_dependencies(names, prefix).items()):
        lines.append(f"{name} {record['version']}, as built by conda-forge: {record['license']}\n")
        texts = Path(record["extracted_package_dir"], "info/licenses")
        if texts.is_dir():
            shutil.copytree(texts, folder / name)
    (folder / "INDEX.txt").write_text("".join(lines))
