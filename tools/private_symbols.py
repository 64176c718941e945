"""Renames the symbols of a Linux wheel, so that its libraries bind only to each other.

The dynamic linker looks a symbol up by its name alone, and it shares C++'s inline variables across
the whole process. A private file name therefore does not keep our protobuf from binding to
PyTorch's, which crashes if their versions differ. Most of our dependencies come only as shared
libraries, so they cannot be linked statically.
"""

import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from auditwheel.wheeltools import InWheel
from elftools.elf.elffile import ELFFile

#: Debuggers and c++filt still demangle a name that ends like this.
SUFFIX = ".snugfit"
ENTRY_POINTS = {"PyInit__core"}


@dataclass
class Symbols:
    defined: set[str] = field(default_factory=set)
    #: Those that the file takes from a versioned library, by that library's name.
    imported_from: dict[str, set[str]] = field(default_factory=dict)


def read_symbols(path: Path) -> Symbols:
    symbols = Symbols()
    with path.open("rb") as stream:
        elf = ELFFile(stream)
        versions = elf.get_section_by_name(".gnu.version")
        needs = elf.get_section_by_name(".gnu.version_r")
        library_of_version = {
            version["vna_other"]: library.name
            for library, needed in (needs.iter_versions() if needs else ())
            for version in needed
        }
        for index, symbol in enumerate(elf.get_section_by_name(".dynsym").iter_symbols()):
            library = library_of_version.get(versions.get_symbol(index)["ndx"]) if needs else None
            if library is not None:
                symbols.imported_from.setdefault(library, set()).add(symbol.name)
            elif symbol["st_shndx"] not in ("SHN_UNDEF", "SHN_ABS") and symbol.name:
                symbols.defined.add(symbol.name)
    return symbols


def own_names(binaries: list[Path], cxx_runtime: Path) -> set[str]:
    """What the binaries define. Where that is a copy of something in the C or C++ runtime, as an
    instance of a template can be, it keeps its name, since there must be only one."""
    carried = {path.name for path in binaries}
    defined: set[str] = set()
    shared = ENTRY_POINTS | read_symbols(cxx_runtime).defined
    for symbols in map(read_symbols, binaries):
        defined |= symbols.defined
        for library, names in symbols.imported_from.items():
            if library not in carried:
                shared |= names
    return defined - shared


def rename_symbols(binaries: list[Path], names: Iterable[str]) -> None:
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{name} {name}{SUFFIX}\n" for name in names)
        table.flush()
        for path in binaries:
            subprocess.run(["patchelf", "--rename-dynamic-symbols", table.name, path], check=True)


def is_binary(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"\x7fELF"


def make_private(wheel: Path, cxx_runtime: Path) -> None:
    """Rewrites a wheel that auditwheel has repaired."""
    with InWheel(wheel, wheel) as root:
        binaries = [path for path in root.rglob("*") if path.is_file() and is_binary(path)]
        # ONNX Runtime exports only its C interface, which we look up by name in this one file. Its
        # own soname would make it stand in for the copy that another package asks for.
        [runtime] = root.glob("snugfit/runtime/libonnxruntime.*")
        subprocess.run(["patchelf", "--set-soname", f"{runtime.name}{SUFFIX}", runtime], check=True)
        binaries.remove(runtime)
        rename_symbols(binaries, own_names(binaries, cxx_runtime))
