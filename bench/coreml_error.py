"""Weight and output error on real trained models, beside coremltools' at the same variants."""

from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from oracle import mlpackage_oracle as oracle
from support import coreml_models as models
from support.cache import cached
from support.coreml_weights import relative_error, weights_by_use

from .coreml_speed import VARIANTS
from .measure import ours, peer, size_of, table

MODELS = {
    "whisper-tiny encoder": (models.whisper_encoder, models.whisper_samples),
    "wav2vec2-base": (models.wav2vec2, models.wav2vec2_samples),
}


@cached("coremltools-variants-of-{0.stem}")
def peer_variants(path: Path, source: Path) -> None:
    peer("coremltools_variants", source, path, *VARIANTS)


def outputs(package: Path, samples: list[dict[str, np.ndarray]]) -> np.ndarray:
    return np.stack(
        [next(iter(oracle.run(package, sample, round_fp16=False).values())) for sample in samples]
    )


def compare_weights(source: Path, theirs: Path, own: Path) -> tuple[float, float]:
    """Their squared error over ours, and our bits over theirs, on the tensors both compress."""
    original, *compressed = (weights_by_use(path) for path in (source, theirs, own))
    errors, bits = np.zeros(2), np.zeros(2)
    for use, weight in original.items():
        pair = [weights[use] for weights in compressed]
        if all(each.compressed for each in pair):
            errors += [np.sum((each.values - weight.values) ** 2, dtype=float) for each in pair]
            bits += [each.stored_bits for each in pair]
    return errors[0] / errors[1], bits[1] / bits[0]


def main(work: Path) -> None:
    ratios: list[float] = []

    def rows() -> Iterator[list[object]]:
        for name, (build, make_samples) in MODELS.items():
            source, samples = build("iOS18"), make_samples()
            expected = outputs(source, samples)
            ours("sweep", source, "-o", work, repeats=1)
            for variant in VARIANTS:
                pair = [folder / variant / source.name for folder in (peer_variants(source), work)]
                weight_gain, bits = compare_weights(source, *pair)
                theirs, own = (relative_error(outputs(path, samples), expected) for path in pair)
                ratios.append(own / theirs)
                sizes = f"{bits:.3f}", f"{size_of(pair[1]) / size_of(pair[0]):.3f}"
                yield [name, f"`{variant}`", f"{weight_gain:.3f}", *sizes, theirs, own]

    header = ["Weight MSE, theirs / ours", "Bytes of those weights, ours / theirs"]
    header += ["Package, ours / theirs", "Output error, theirs", "Ours"]
    table(["Model", "Variant", *header], rows())
    print(f"\nOutput error, ours / theirs, geometric mean: {geometric_mean(ratios):.3f}")
