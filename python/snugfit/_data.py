"""Lets `inputs=` and `calibrate=` take arrays. They go through a temporary folder, one sample at a
time, so that a stream of any length takes the memory of one."""

import json
import os
import pathlib
import tempfile
import wave
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._views import Array, is_torch

Reply: TypeAlias = tuple[str, str]
_DATA_OPTIONS = ("inputs", "calibrate")


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _as_numpy(value: Array) -> NDArray[Any]:
    if not is_torch(value):
        return np.asarray(value)
    tensor = value.detach().cpu()
    return np.asarray(tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor)


def as_waveform(audio: Array) -> NDArray[np.float32]:
    """One channel of floats, from floats or from PCM integers."""
    array = _as_numpy(audio).squeeze()
    if array.ndim != 1 or array.dtype.kind not in "fi" or array.dtype == np.int64:
        raise _core.Error(
            f"audio must be one channel of floats or of PCM, but is {array.dtype} {list(array.shape)}"
        )
    full_scale = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max + 1
    return np.asarray(array / full_scale, np.float32)


def _save_recording(audio: Array, sample_rate: int, file: pathlib.Path) -> None:
    waveform = as_waveform(audio).astype(np.float64)
    if not np.isfinite(waveform).all():
        raise _core.Error(f"{file}: holds NaNs or infinities, so it is no sound")
    with wave.open(str(file), "wb") as recording:
        recording.setparams((1, 4, sample_rate, 0, "NONE", ""))
        recording.writeframes((np.clip(waveform, -1, 1) * (2**31 - 1)).astype(np.int32).tobytes())


def _link_file(file: pathlib.Path, stem: pathlib.Path) -> None:
    if not file.is_file():
        raise _core.Error(f"{file}: cannot open: there is no such file")
    for each in (file, file.with_suffix(".txt")):
        if each.exists():
            stem.with_name(f"{stem.name}-{each.name}").symlink_to(each.resolve())


def _save_sample(sample: Any, stem: pathlib.Path) -> None:
    if _is_path(sample):
        return _link_file(pathlib.Path(sample), stem)
    if isinstance(sample, tuple):
        raise TypeError("a sample is a tuple; give a dict of arrays by input name, or one array")
    values = dict(sample) if isinstance(sample, Mapping) else {"array": sample}
    if isinstance(values.get("text"), str):
        stem.with_suffix(".txt").write_text(values.pop("text"), "utf-8")
    if values.keys() == {"audio", "sampling_rate"}:
        rate = int(values["sampling_rate"])
        return _save_recording(values["audio"], rate, stem.with_suffix(".wav"))
    arrays = {name: _as_numpy(value) for name, value in values.items()}
    # A data set's rows often have more columns, such as names, which no model takes.
    numbers: dict[str, Any] = {n: a for n, a in arrays.items() if a.dtype.kind in "biuf"}
    if not numbers:
        raise TypeError(f"sample {stem.name} of {stem.parent.name} holds no array of numbers")
    return np.savez(stem.with_suffix(".npz"), **numbers)


def _save_data(data: Any, folder: pathlib.Path) -> None:
    is_one = isinstance(data, Mapping) or hasattr(data, "__array__")
    if not is_one and not isinstance(data, Iterable) and not hasattr(data, "__getitem__"):
        raise TypeError(f"{folder.name} is a {type(data).__name__}; give a path or arrays")
    folder.mkdir()
    for index, sample in enumerate([data] if is_one else data):
        _save_sample(sample, folder / str(index))
    if not any(folder.iterdir()):
        raise _core.Error(f"{folder.name} holds no samples")


def with_data(options: Mapping[str, Any], call: Callable[[dict[str, Any]], Reply]) -> Reply:
    """Calls with a path in place of any data that is in memory. The reply names it by its keyword."""
    given = [n for n in _DATA_OPTIONS if options.get(n) is not None and not _is_path(options[n])]
    if not given:
        return call(dict(options))
    with tempfile.TemporaryDirectory(prefix="snugfit-") as folder:
        root = pathlib.Path(folder)
        prefix = f"{root}{os.sep}"
        try:
            for name in given:
                _save_data(options[name], root / name)
            as_json, as_text = call({**options, **{name: root / name for name in given}})
        except _core.Error as error:
            raise type(error)(str(error).replace(prefix, "")) from None
    in_json = json.dumps(prefix, ensure_ascii=False)[1:-1]
    return as_json.replace(in_json, ""), as_text.replace(prefix, "")
