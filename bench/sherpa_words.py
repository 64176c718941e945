"""The word errors of our folders in sherpa-onnx's own wheel, beside those of transformers."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import snugfit
from support import clients
from support import speech_corpora as corpora
from support.trained_recognizers import (
    RECOGNIZERS,
    checkpoint,
    english_passages,
    heard_by_transformers,
)

from .measure import size_of, table


def heard_in_sherpa(folder: Path, passages: list[corpora.Passage]) -> Iterator[str]:
    """One stream and three take turns."""
    recognizer, waiting = clients.load_in_sherpa(folder, num_threads=2), iter(passages)
    for streams in itertools.cycle((1, 3)):
        batch = [passage.audio() for passage in itertools.islice(waiting, streams)]
        if not batch:
            return
        yield from (result.text for result in clients.decode_in_sherpa(recognizer, batch))


def row(work: Path, stem: str) -> list[object]:
    passages, expected = english_passages(), heard_by_transformers(stem, english_passages)

    def rate(texts: Iterator[str]) -> str:
        return f"{corpora.word_error_rate(passages, map(corpora.as_spoken, texts)):.2%}"

    cells: list[object] = [stem, rate(expected[passage.name] for passage in passages)]
    for write in (snugfit.convert, snugfit.compress):
        folder = work / f"{stem}-{write.__name__}"
        write(checkpoint(stem), folder, layout="sherpa-onnx")
        cells.append(f"{rate(heard_in_sherpa(folder, passages))}, {size_of(folder) / 1e6:.0f} MB")
    return cells


def main(work: Path) -> None:
    passages = english_passages()
    words = sum(len(corpora.words(passage.text)) for passage in passages)
    print(f"\n{words} words in {len(passages)} passages")
    header = ["Model", "transformers", "sherpa-onnx, fp32", "sherpa-onnx, default scheme"]
    table(header, (row(work, stem) for stem in RECOGNIZERS))
