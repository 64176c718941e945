"""The keywords of each command.

`./dev generate` writes this file from the table of options.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

Path: TypeAlias = str | os.PathLike[str]
#: A file or folder, an array, a dict of arrays, or an iterable of any of these.
Data: TypeAlias = Path | Mapping[str, Any] | Iterable[Any]

LISTS = ["carry", "drop", "judge", "set", "shape"]
SIZES = ["budget", "max_size"]


class _ForCompressSweep(TypedDict, total=False):
    profile: str
    """neural-engine: only palettes, and scales per channel."""
    recipe: Path
    """A TOML file of schemes for tensors."""
    set: Mapping[str, str] | Sequence[str] | str
    """A scheme for some tensors; the last match wins."""
    calibrate: Data
    """Fit the weights to these inputs: an .npz or audio file, or a folder of them."""


class _ForCompress(TypedDict, total=False):
    budget: int | str
    """Choose the schemes of least error within this size."""
    smallest_download: bool
    """Let a search choose forms that become floats in memory."""


class _ForCompressConvertSweep(TypedDict, total=False):
    precision: str
    """float16 or float32, for floats that are not compressed."""
    drop: Sequence[str] | str
    """Leave these tensors out of a checkpoint."""
    format: str
    """mlpackage, onnx, mnn, safetensors, pt, npz or boopit."""
    layout: str
    """Write a recognizer as the files that sherpa-onnx or fluidaudio loads."""
    max_size: int | str
    """Fail, before writing, above this size: 60MB, 7MiB."""
    name: str
    """Names in an output folder, from {stem} and {bits}."""
    dry_run: bool
    """Give exact sizes and write nothing."""
    no_simplify: bool
    """Convert the graph without folding or fusing."""
    no_check: bool
    """Skip the trial run of a conversion to fp16."""
    float16_io: bool
    """Make float inputs and outputs fp16 too."""
    target: str
    """Pin an .mlpackage's minimum OS: ios16, ios17, ios18."""
    config: Mapping[str, Any] | Path
    """A .boopit's config: a JSON object or file."""
    extra: Mapping[str, Any] | Path
    """A .boopit's extra: a JSON object or file."""
    biz_code: str
    """An .mnn's bizCode."""
    standard_ops: bool
    """Keep an .onnx to the standard domain."""
    static_functions: bool
    """Give an .mlpackage one function for each size that --shape lists (iOS 18)."""
    weight_only: bool
    """Round no activations in an .onnx; most weights are then floats in memory."""
    round_rows: bool
    """Let an .onnx round activations without rotating them first: faster, but often less
    exact."""
    inputs: Data
    """Compare the outputs with the source's on these inputs: an .npz or audio file, or a folder
    of them."""


class _ForCompressConvertSweepRun(TypedDict, total=False):
    in_place: bool
    """Allow the output to replace an input, or models in the output folder."""


class _ForCompressConvertSweepRunVerifyProfile(TypedDict, total=False):
    shape: Mapping[str, Sequence[int] | str | int] | Sequence[str] | str
    """Fix an input's size: features=1x128x3001."""
    carry: Mapping[str, str] | Sequence[str] | str
    """Feed outputs to the next sample: out_state_=state_."""


class _ForVerifyProfile(TypedDict, total=False):
    inputs: Data
    """An .npz or audio file, or a folder of them; default: seeded synthetic inputs."""


class _ForCompressConvertSweepVerify(TypedDict, total=False):
    judge: Mapping[str, str] | Sequence[str] | str
    """What outputs hold, if not what snugfit takes them for: floats, integers, scores,
    probabilities or audio."""
    max_error: float
    """Fail above this relative L2 error of the outputs. Given no scheme, compress finds the
    smallest model within it."""
    max_wer: float
    """Fail if a recognizer's word error rate rises by more. Given no scheme, compress finds the
    smallest model within it."""
    report: Path
    """Write a self-contained .html page."""


class _ForCompressConvertSweepRunVerify(TypedDict, total=False):
    language: str
    """The language that a recognizer hears, such as de; default: Whisper detects it."""


class _ForCompressVerify(TypedDict, total=False):
    exhaustive: bool
    """Check all 2^n inputs of n bits. Given no scheme, compress finds the smallest model that
    stays exact."""
    truth: Path
    """Likewise for an .npz of inputs and outputs, or a folder of them."""


class _ForRunVerifyProfile(TypedDict, total=False):
    runtime: str
    """apple: run packages in Core ML itself, on a Mac, and not in an emulation."""


class _ForInspectCompressConvertSweepRunVerify(TypedDict, total=False):
    key: str
    """Which dictionary of a .pt holds the weights."""
    mlp: str
    """Take a checkpoint of linear layers as a model: relu, gelu, silu or tanh."""


class _ForInspectCompressConvertSweepRunVerifyProfile(TypedDict, total=False):
    threads: int
    """Default: every core."""


class InspectOptions(
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class CompressOptions(
    _ForCompressSweep,
    _ForCompress,
    _ForCompressConvertSweep,
    _ForCompressConvertSweepRun,
    _ForCompressConvertSweepRunVerifyProfile,
    _ForCompressConvertSweepVerify,
    _ForCompressConvertSweepRunVerify,
    _ForCompressVerify,
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class ConvertOptions(
    _ForCompressConvertSweep,
    _ForCompressConvertSweepRun,
    _ForCompressConvertSweepRunVerifyProfile,
    _ForCompressConvertSweepVerify,
    _ForCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class SweepOptions(
    _ForCompressSweep,
    _ForCompressConvertSweep,
    _ForCompressConvertSweepRun,
    _ForCompressConvertSweepRunVerifyProfile,
    _ForCompressConvertSweepVerify,
    _ForCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class RunOptions(
    _ForCompressConvertSweepRun,
    _ForCompressConvertSweepRunVerifyProfile,
    _ForCompressConvertSweepRunVerify,
    _ForRunVerifyProfile,
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class VerifyOptions(
    _ForCompressConvertSweepRunVerifyProfile,
    _ForVerifyProfile,
    _ForCompressConvertSweepVerify,
    _ForCompressConvertSweepRunVerify,
    _ForCompressVerify,
    _ForRunVerifyProfile,
    _ForInspectCompressConvertSweepRunVerify,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass


class ProfileOptions(
    _ForCompressConvertSweepRunVerifyProfile,
    _ForVerifyProfile,
    _ForRunVerifyProfile,
    _ForInspectCompressConvertSweepRunVerifyProfile,
    total=False,
):
    pass
