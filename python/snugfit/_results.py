"""What the commands return. The fields are those of `--json`, and `str()` gives the usual text."""

import dataclasses
import functools
import json
import types
import typing
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

Verdict: TypeAlias = Literal["passed", "failed", "nothing shown"]


@dataclass(frozen=True)
class Printable:
    _text: str = field(default="", repr=False, compare=False, kw_only=True)

    def __str__(self) -> str:
        return self._text or repr(self)


@dataclass(frozen=True)
class Port:
    """An input, output or state. A dimension is a number, a symbol, a range, choices or "?"."""

    name: str
    dtype: str
    shape: list[str]
    function: str


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it is stored. `bits_per_weight` includes its scales and palettes."""

    name: str
    shape: list[int]
    encoding: str
    bytes: int
    bits_per_weight: float
    is_weight: bool
    aliases: list[str]


@dataclass(frozen=True)
class ModelInfo(Printable):
    """What `inspect` found."""

    path: str
    format: str
    bytes: int
    minimum_os: str
    minimum_runtime: str
    parameters: int
    inputs: list[Port]
    outputs: list[Port]
    states: list[Port]
    tensors: list[TensorInfo] = field(repr=False)
    warnings: list[str]


@dataclass(frozen=True)
class SampleError:
    sample: str
    error: float


@dataclass(frozen=True)
class WordChange:
    sample: str
    reference: str
    candidate: str


@dataclass(frozen=True)
class Measure:
    """One figure that an output is judged by. With no `limit`, it is only shown."""

    name: str
    value: float
    limit: float | None
    within_limit: bool


@dataclass(frozen=True)
class TrueWordErrors:
    """Each side's word errors against the true transcripts."""

    words: int
    reference_errors: int
    candidate_errors: int


@dataclass(frozen=True)
class Transcripts:
    """What a CTC model's candidate says, against what its reference says."""

    words: int
    word_errors: int
    word_error_rate: float
    changes: list[WordChange]
    truth: TrueWordErrors | None
    measures: list[Measure]


@dataclass(frozen=True)
class CalibrationResult:
    """The errors are on the held-out samples: KL for logits, else relative squared error."""

    samples: int
    held_out: int
    layers: int
    error_before: float
    error_after: float
    used: bool


@dataclass(frozen=True)
class Comparison:
    """How one output, or one tensor, differs from the reference's. `error` is relative L2.

    A figure that could not be measured, as when the shapes differ, is None.
    """

    name: str
    runtime: str
    kind: str
    verdict: Verdict | None
    measures: list[Measure]
    error: float | None
    max_difference: float | None
    snr_db: float | None
    cosine: float | None
    decisions: int
    changed_decisions: int
    changed_samples: list[str]
    new_non_finite: int
    lost_non_finite: int
    shape_mismatch: str
    first_broken_sample: str
    worst_sample: str
    worst_error: float | None
    worst_samples: list[SampleError]


@dataclass(frozen=True)
class Counterexample:
    """Bits in the model's order; "?" is a NaN or an infinity."""

    index: int
    inputs: str
    expected: str
    actual: str


@dataclass(frozen=True)
class VerifyResult(Printable):
    """True if it passed. `kind` is "outputs", "weights", "exhaustive", "truth" or "folder"."""

    reference: str
    candidate: str
    kind: str
    verdict: Verdict
    passed: bool
    failures: list[str]
    doubts: list[str]
    runtime: str
    inputs: str
    synthetic: bool
    cases: int
    max_error: float | None
    error: float | None
    outputs: list[Comparison]
    first_layer: str
    transcripts: Transcripts | None
    wrong_cases: int
    whole_domain: bool
    smallest_logit: float | None
    counterexamples: list[Counterexample]
    bytes: int
    passed_units: int
    units: list["VerifyResult"]
    warnings: list[str]

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class RunResult(Printable):
    """`arrays` lists what was written to `output`."""

    model: str
    output: str
    runtime: str
    inputs: str
    samples: int
    arrays: list[Port]
    warnings: list[str]


@dataclass(frozen=True)
class TensorResult(TensorInfo):
    """A written tensor. `error` is relative L2; `note` says why it is not what was asked for."""

    encoding_before: str
    bytes_before: int
    changed: bool
    error: float | None
    note: str


@dataclass(frozen=True)
class WriteResult(Printable):
    """One written model; or a folder of them, with its totals here and each model in `models`."""

    input: str
    output: str
    format: str
    dry_run: bool
    bytes_before: int
    bytes_after: int
    bits_per_weight: float
    minimum_os_before: str
    minimum_os: str
    minimum_runtime: str
    weight_error: float | None
    worst_tensor: str
    worst_error: float | None
    calibration: CalibrationResult | None
    recipe: str
    comparison: VerifyResult | None
    tensors: list[TensorResult] = field(repr=False)
    models: list["WriteResult"]
    side_files: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Variant(WriteResult):
    """One folder of a sweep."""

    name: str
    scheme: str


@dataclass(frozen=True)
class SweepResult(Printable):
    """`components` names each variant's `models`, in order."""

    output: str
    summary: str
    components: list[str]
    variants: list[Variant]


Result = TypeVar("Result", bound=Printable)


@functools.cache
def _nested_types(kind: type) -> dict[str, type]:
    """The fields that hold other results, alone or in lists."""
    nested = {}
    for name, hint in typing.get_type_hints(kind).items():
        wrapped = typing.get_origin(hint) in (list, types.UnionType, typing.Union)
        inner = typing.get_args(hint)[0] if wrapped else hint
        if isinstance(inner, type) and dataclasses.is_dataclass(inner):
            nested[name] = inner
    return nested


def _build(kind: type, value: Any, found_warnings: list[str]) -> Any:
    if isinstance(value, list):
        return [_build(kind, item, found_warnings) for item in value]
    if value is None:
        return None
    found_warnings += value.get("warnings", ())
    for name, inner in _nested_types(kind).items():
        value[name] = _build(inner, value[name], found_warnings)
    return kind(**value)


def from_reply(kind: type[Result], reply: tuple[str, str]) -> Result:
    """Builds a result from the library's JSON and text, and issues its warnings."""
    found_warnings: list[str] = []
    result: Result = _build(kind, json.loads(reply[0]) | {"_text": reply[1]}, found_warnings)
    for message in dict.fromkeys(found_warnings):
        warnings.warn(message, stacklevel=3)
    return result
