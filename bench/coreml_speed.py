"""The four variants of a Parakeet-110M-shaped folder, beside coremltools."""

from collections.abc import Iterator
from pathlib import Path

from support.coreml_models import parakeet_110m

from .measure import VERSUS, ours, peer, run, table, versus

VARIANTS = {
    "int8_linear": "int8-asym",
    "int4_linear": "int4-b32",
    "6bit_palettize": "lut6",
    "4bit_palettize": "lut4",
}


def main(work: Path) -> None:
    source = parakeet_110m("iOS18")  # coremltools cannot give an iOS 17 package int4

    def rows() -> Iterator[list[object]]:
        theirs = peer("coremltools_variants", source, work / "theirs", *VARIANTS)
        yield ["All four", *versus(theirs, ours("sweep", source, "-o", work / "ours"))]
        for variant, scheme in VARIANTS.items():
            theirs = peer("coremltools_variants", source, work / "theirs", variant)
            own = ours("compress", source, "-o", work / variant, "--scheme", scheme)
            yield [f"`{variant}`", *versus(theirs, own)]

    table(["Variant", "coremltools", *VERSUS], rows())
    copy = run("sh", "-c", 'cp -r "$0" "$1" && sync', source, work / "copy")
    print(f"\nCopying the folder and syncing it: {copy.seconds:.2f} s")
