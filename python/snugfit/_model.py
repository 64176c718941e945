"""A model that stays loaded."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

from . import _core
from ._data import as_waveform
from ._hub import local
from ._option_types import Path, RunOptions
from ._options import encode
from ._result_types import Transcript
from ._views import Array, Views, to_numpy

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Model:
    """Any model that `run` takes, kept in memory from one call to the next.

    Calls release the GIL, and those from several threads take turns.
    """

    def __init__(self, model: Path, **options: Unpack[RunOptions]) -> None:
        self._loaded = _core.LoadedModel(local(model), encode(RunOptions, options))
        for message in self._loaded.warnings():
            warnings.warn(message, stacklevel=2)

    @property
    def parts(self) -> list[str]:
        """The names of a folder's models, such as "encoder" and "decoder"."""
        return self._loaded.parts()

    def run(self, inputs: Mapping[str, Array], part: str = "") -> dict[str, Array]:
        """The outputs by name. States, and what `carry` names, go on to the next call."""
        views = Views()
        arrays = [(name, views(value)) for name, value in inputs.items()]
        # A copy, so that changing an output cannot change a state.
        return {name: to_numpy(data).copy() for name, data in self._loaded.run(arrays, part)}

    def reset(self) -> None:
        """Sets every state back to zeros."""
        self._loaded.reset()

    def transcribe(
        self, audio: Path | Array, sample_rate: int | None = None, *, language: str | None = None
    ) -> Transcript:
        """What a recognizer hears in an audio file, or in one channel of samples.

        Samples are at the model's own rate unless `sample_rate` gives theirs.
        """
        if isinstance(audio, str | os.PathLike):
            if sample_rate is not None:
                raise TypeError("sample_rate is for an array; a file has its own")
            return Transcript(*self._loaded.transcribe_file(audio, language or ""))
        views = Views()
        waveform = views(as_waveform(audio))
        return Transcript(*self._loaded.transcribe(waveform, sample_rate or 0, language or ""))
