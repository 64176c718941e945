"""The commands as functions. They release the GIL, and Ctrl-C stops them and leaves no trace."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, overload

from . import _core
from ._option_types import (
    CompressOptions,
    ConvertOptions,
    InspectOptions,
    Path,
    RunOptions,
    SweepOptions,
    VerifyOptions,
)
from ._options import Progress, encode
from ._result_types import ModelInfo, RunResult, SweepResult, VerifyResult, WriteResult
from ._results import from_reply
from ._torch_export import ExampleInputs, Module, exported, is_module, needs_graph
from ._views import Array, Views, to_numpy, to_torch

if TYPE_CHECKING:
    from typing_extensions import Unpack


def _write(
    model: Path | Mapping[str, Array] | Module,
    output: Path,
    compressing: bool,
    options: str,
    progress: Progress | None,
    example_inputs: ExampleInputs | None = None,
) -> tuple[str, str]:
    if isinstance(model, str | os.PathLike):
        if example_inputs is not None:
            raise TypeError("example_inputs is for a torch.nn.Module, not for a file")
        return _core.write(model, output, compressing, options, progress)
    if not isinstance(model, Mapping):
        if not is_module(model):
            raise TypeError(
                f"a {type(model).__name__} is no path, dict of arrays or torch.nn.Module"
            )
        if needs_graph(output, options):
            if example_inputs is None:
                raise TypeError("a torch.nn.Module needs example_inputs to be exported")
            with exported(model, example_inputs, output, options) as (path, settled):
                return _core.write(path, output, compressing, settled, progress)
        model = model.state_dict()
    views = Views()
    arrays = [(name, views(value)) for name, value in model.items()]
    return _core.write_arrays(arrays, output, compressing, options, progress)


def inspect(model: Path, **options: Unpack[InspectOptions]) -> ModelInfo:
    """A model's tensors as they are stored, its inputs and outputs, and its minimum OS."""
    return from_reply(ModelInfo, _core.inspect(model, encode(InspectOptions, options)))


def compress(
    model: Path | Mapping[str, Array] | Module,
    output: Path,
    scheme: str | None = None,
    *,
    example_inputs: ExampleInputs | None = None,
    progress: Progress | None = None,
    **options: Unpack[CompressOptions],
) -> WriteResult:
    """Writes a model with compressed weights, in the format of the output's extension.

    `model` is a file, a folder of models, a dict of NumPy arrays or torch tensors, or a
    torch.nn.Module with `example_inputs`: a tensor, a tuple of them, or a dict by argument name.
    `scheme` is "int8" (the default), "int4", "lut6", "ternary" and so on.
    With no scheme, `budget`, `max_error`, `exhaustive` or `truth` has one chosen for each tensor.
    `progress(stage, done, total)` may be called from any thread.
    Raises `Error` on bad input, and `CheckFailed` if a limit is missed; nothing is then written.
    """
    encoded = encode(CompressOptions, options, scheme=scheme)
    return from_reply(WriteResult, _write(model, output, True, encoded, progress, example_inputs))


def convert(
    model: Path | Mapping[str, Array] | Module,
    output: Path,
    *,
    example_inputs: ExampleInputs | None = None,
    progress: Progress | None = None,
    **options: Unpack[ConvertOptions],
) -> WriteResult:
    """`compress` with no scheme. Into a checkpoint format, it decodes compressed weights."""
    encoded = encode(ConvertOptions, options)
    return from_reply(WriteResult, _write(model, output, False, encoded, progress, example_inputs))


def sweep(
    models: Path | Sequence[Path],
    output: Path,
    scheme: str | Sequence[str] | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[SweepOptions],
) -> SweepResult:
    """Writes one variant of the models for each scheme, each in a folder within `output`.

    By default they are int8_linear, int4_linear, 6bit_palettize and 4bit_palettize.
    """
    paths = [models] if isinstance(models, str | os.PathLike) else models
    encoded = encode(
        SweepOptions,
        options,
        scheme=[scheme] if isinstance(scheme, str) else scheme and list(scheme),
    )
    return from_reply(SweepResult, _core.sweep(paths, output, encoded, progress))


@overload
def run(
    model: Path, inputs: Mapping[str, Array], **options: Unpack[RunOptions]
) -> dict[str, Array]: ...
@overload
def run(
    model: Path,
    inputs: Path | None = None,
    output: Path = "",
    *,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> RunResult: ...
def run(
    model: Path,
    inputs: Mapping[str, Array] | Path | None = None,
    output: Path = "",
    *,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> dict[str, Array] | RunResult:
    """Runs a model. Given a dict of arrays, it returns one; given files, it writes an .npz."""
    if not isinstance(inputs, Mapping):
        encoded = encode(RunOptions, options, inputs=inputs)
        return from_reply(RunResult, _core.run(model, output, encoded, progress))
    views = Views()
    arrays = [(name, views(value)) for name, value in inputs.items()]
    results = _core.run_arrays(model, arrays, encode(RunOptions, options))
    outputs = {name: to_numpy(data) for name, data in results}
    if output:
        save(outputs, output)
    return outputs


def verify(
    reference: Path,
    candidate: Path | None = None,
    *,
    progress: Progress | None = None,
    **options: Unpack[VerifyOptions],
) -> VerifyResult:
    """Compares a candidate with a reference, or one model with `truth`.

    A difference raises nothing: the result is false, and `failures` says why. It is false too
    if the inputs left nothing to compare, and `doubts` says why.
    """
    models = [reference] if candidate is None else [reference, candidate]
    return from_reply(VerifyResult, _core.verify(models, encode(VerifyOptions, options), progress))


def load(
    model: Path, framework: Literal["numpy", "torch"] = "numpy", **options: Unpack[InspectOptions]
) -> dict[str, Array]:
    """A model's tensors by name, with compressed ones decoded and tied ones shared.

    NumPy arrays are read-only, and map the file where they can; bfloat16 becomes float32.
    Torch tensors are copies, in the stored type.
    """
    if framework not in ("numpy", "torch"):
        raise ValueError(f'framework is {framework!r}; use "numpy" or "torch"')
    arrays, messages = _core.load(model, encode(InspectOptions, options))
    for message in messages:
        warnings.warn(message, stacklevel=2)
    loaded: dict[str, Array] = {}
    for names, data in arrays:
        data[2].flags.writeable = False
        loaded |= dict.fromkeys(names, to_torch(data) if framework == "torch" else to_numpy(data))
    return loaded


def save(
    tensors: Mapping[str, Array],
    output: Path,
    scheme: str | None = None,
    **options: Unpack[SweepOptions],
) -> WriteResult:
    """Writes NumPy arrays or torch tensors as a checkpoint: as they are, or with a scheme."""
    compressing = bool(scheme or options.get("set") or options.get("recipe"))
    encoded = encode(SweepOptions if compressing else ConvertOptions, options, scheme=scheme)
    return from_reply(WriteResult, _write(tensors, output, compressing, encoded, None))
