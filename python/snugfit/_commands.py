"""The commands as functions. They release the GIL, and Ctrl-C stops them and leaves no trace."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from . import _core
from ._data import Reply, with_data
from ._hub import local
from ._option_types import (
    CompressOptions,
    ConvertOptions,
    Data,
    InspectOptions,
    Path,
    ProfileOptions,
    RunOptions,
    SweepOptions,
    VerifyOptions,
)
from ._options import Progress, encode
from ._result_types import (
    ModelInfo,
    ProfileResult,
    RunResult,
    SweepResult,
    VerifyResult,
    WriteResult,
)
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
        return _core.write(local(model), output, compressing, options, progress)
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
    return from_reply(ModelInfo, _core.inspect(local(model), encode(InspectOptions, options)))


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
    `inputs` and `calibrate` take a path, an array, a dict of arrays, or an iterable of these.
    `progress(stage, done, total)` may be called from any thread.
    Raises `Error` on bad input, and `CheckFailed` if a limit is missed; nothing is then written.
    """

    def call(given: Mapping[str, Any]) -> Reply:
        encoded = encode(CompressOptions, given, scheme=scheme)
        return _write(model, output, True, encoded, progress, example_inputs)

    return from_reply(WriteResult, with_data(options, call))


def convert(
    model: Path | Mapping[str, Array] | Module,
    output: Path,
    *,
    example_inputs: ExampleInputs | None = None,
    progress: Progress | None = None,
    **options: Unpack[ConvertOptions],
) -> WriteResult:
    """`compress` with no scheme. Into a checkpoint format, it decodes compressed weights."""

    def call(given: Mapping[str, Any]) -> Reply:
        encoded = encode(ConvertOptions, given)
        return _write(model, output, False, encoded, progress, example_inputs)

    return from_reply(WriteResult, with_data(options, call))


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
    schemes = [scheme] if isinstance(scheme, str) else scheme and list(scheme)

    def call(given: Mapping[str, Any]) -> Reply:
        encoded = encode(SweepOptions, given, scheme=schemes)
        return _core.sweep([local(path) for path in paths], output, encoded, progress)

    return from_reply(SweepResult, with_data(options, call))


@overload
def run(  # type: ignore[overload-overlap]
    model: Path, inputs: Mapping[str, Array], **options: Unpack[RunOptions]
) -> dict[str, Array]: ...
@overload
def run(
    model: Path,
    inputs: Data | None = None,
    output: Path = "",
    *,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> RunResult: ...
def run(
    model: Path,
    inputs: Data | None = None,
    output: Path = "",
    *,
    progress: Progress | None = None,
    **options: Unpack[RunOptions],
) -> dict[str, Array] | RunResult:
    """Runs a model. Given a dict of arrays, it returns one; given other data, it writes an .npz.

    The result of a recognizer has its `transcripts`.
    """
    if not isinstance(inputs, Mapping):

        def call(given: Mapping[str, Any]) -> Reply:
            return _core.run(local(model), output, encode(RunOptions, options, **given), progress)

        return from_reply(RunResult, with_data({"inputs": inputs}, call))
    views = Views()
    arrays = [(name, views(value)) for name, value in inputs.items()]
    results = _core.run_arrays(local(model), arrays, encode(RunOptions, options))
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

    def call(given: Mapping[str, Any]) -> Reply:
        encoded = encode(VerifyOptions, given)
        return _core.verify([local(model) for model in models], encoded, progress)

    return from_reply(VerifyResult, with_data(options, call))


def profile(
    models: Path | Sequence[Path],
    *,
    progress: Progress | None = None,
    **options: Unpack[ProfileOptions],
) -> ProfileResult:
    """Each model's load time, latency and peak memory on this machine, in a fresh process."""
    paths = [models] if isinstance(models, str | os.PathLike) else models
    encoded = encode(ProfileOptions, options)
    return from_reply(ProfileResult, _core.profile(paths, encoded, progress))


def load(
    model: Path, framework: Literal["numpy", "torch"] = "numpy", **options: Unpack[InspectOptions]
) -> dict[str, Array]:
    """A model's tensors by name, with compressed ones decoded and tied ones shared.

    NumPy arrays are read-only, and map the file where they can; bfloat16 becomes float32.
    Torch tensors are copies, in the stored type.
    """
    if framework not in ("numpy", "torch"):
        raise ValueError(f'framework is {framework!r}; use "numpy" or "torch"')
    arrays, messages = _core.load(local(model), encode(InspectOptions, options))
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
