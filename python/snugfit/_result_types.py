"""What the commands return.

`./dev generate` writes this file from the public C++ headers.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from ._results import Printable, Verdict


@dataclass(frozen=True)
class Port:
    """An input, output or state of a model."""

    name: str
    dtype: str
    shape: list[str]
    """Each dimension is a number, a symbol, a range ("1..3000"), choices ("128|256") or "?"."""
    function: str
    """Empty unless the model has several."""


@dataclass(frozen=True)
class TensorInfo:
    """A tensor as it is stored."""

    name: str
    shape: list[int]
    encoding: str
    """As stored: a scheme or an element type."""
    bytes: int
    bits_per_weight: float
    """Scales and palettes included."""
    is_weight: bool
    aliases: list[str]
    """Other names of the same stored values."""


@dataclass(frozen=True)
class OpCount:
    """How many ops of one kind a model has."""

    op: str
    count: int


@dataclass(frozen=True)
class OpGroup:
    """Ops that have something in common."""

    reason: str
    count: int
    names: list[str]
    """The first few, each by its first output."""


@dataclass(frozen=True)
class ModelInfo(Printable):
    """What `inspect` found."""

    path: str
    format: str
    bytes: int
    minimum_os: str
    """Or opset; empty for a checkpoint."""
    minimum_runtime: str
    """The oldest ONNX Runtime or MNN that runs it."""
    parameters: int
    inputs: list[Port]
    outputs: list[Port]
    states: list[Port]
    tensors: list[TensorInfo] = field(repr=False)
    ops: list[OpCount]
    """The most frequent first; constants do not count."""
    off_neural_engine: list[OpGroup]
    """The ops of a Core ML package that are known to leave the Neural Engine. This is read from
    Apple's documents, and not measured."""
    warnings: list[str]


@dataclass(frozen=True)
class SampleError:
    sample: str
    error: float


@dataclass(frozen=True)
class Measure:
    """One figure that an output is judged by."""

    name: str
    """Such as "KL divergence"."""
    value: float
    limit: float | None
    """None if the figure is only shown."""
    within_limit: bool


@dataclass(frozen=True)
class Comparison:
    """How one output, or one tensor of a checkpoint, differs from the reference's. Nothing can
    be measured if the shapes differ, or if there are no finite values."""

    name: str
    runtime: str
    """If the candidate ran in several modes."""
    kind: str
    """Floats, integers, scores, probabilities or audio."""
    verdict: Verdict | None
    """None if the output is judged by what follows from it: words, or the next model's
    outputs."""
    measures: list[Measure]
    error: float | None
    """Relative L2 over all samples."""
    max_difference: float | None
    snr_db: float | None
    """None if they are equal."""
    cosine: float | None
    decisions: int
    """A decision is an integer, the largest entry along the last axis, or a lone number's
    sign."""
    changed_decisions: int
    changed_samples: list[str]
    """The first few."""
    new_non_finite: int
    lost_non_finite: int
    """Places where only the reference has a NaN or an infinity."""
    shape_mismatch: str
    first_broken_sample: str
    """With any of those three."""
    worst_sample: str
    worst_error: float | None
    worst_samples: list[SampleError]
    """The worst few."""


@dataclass(frozen=True)
class Counterexample:
    """Bits are in the model's order; '?' is a NaN or an infinity."""

    index: int
    inputs: str
    expected: str
    actual: str


@dataclass(frozen=True)
class WordChange:
    sample: str
    reference: str
    candidate: str


@dataclass(frozen=True)
class TrueWordErrors:
    """Each side's word errors against the true transcripts."""

    words: int
    reference_errors: int
    candidate_errors: int


@dataclass(frozen=True)
class WordErrorRates:
    """Word errors as shares of the true transcripts' words."""

    reference: float
    candidate: float
    added: float
    """The candidate's less the reference's."""
    added_low: float
    """The lower end of its 95% interval."""
    added_high: float
    clips: int
    worse_clips: int
    """In which the candidate makes more errors."""
    better_clips: int


@dataclass(frozen=True)
class Transcripts:
    """What a recognizer's candidate says, against what its reference says."""

    words: int
    word_errors: int
    """The edits that turn the reference's words into the candidate's."""
    word_error_rate: float
    """The share of words that changed; for errors, see `rates`."""
    changes: list[WordChange]
    truth: TrueWordErrors | None
    """If the recordings have transcripts beside them."""
    rates: WordErrorRates | None
    """If those have any words."""
    measures: list[Measure]


@dataclass(frozen=True)
class VerifyResult(Printable):
    """In Python, it is true if it passed."""

    reference: str
    candidate: str
    kind: str
    """Outputs, weights, exhaustive, truth or folder."""
    verdict: Verdict
    passed: bool
    failures: list[str]
    doubts: list[str]
    """What the inputs could not show: why nothing is shown, or where there is too little to
    tell."""
    runtime: str
    inputs: str
    synthetic: bool
    cases: int
    """Samples, tensors or rows."""
    max_error: float | None
    """The limit on relative L2, where that is the measure."""
    error: float | None
    """The largest of `outputs`."""
    outputs: list[Comparison]
    first_layer: str
    """Where the two part, on failure."""
    transcripts: Transcripts | None
    wrong_cases: int
    whole_domain: bool
    smallest_logit: float | None
    counterexamples: list[Counterexample]
    bytes: int
    """Of the candidate."""
    passed_units: int
    units: list[VerifyResult]
    """Of a folder."""
    warnings: list[str]

    def __bool__(self) -> bool:
        return self.passed


@dataclass(frozen=True)
class Transcript:
    """What a recognizer heard in one clip."""

    sample: str
    text: str
    language: str
    """As given or detected; empty if the model takes none."""
    tokens: list[int]


@dataclass(frozen=True)
class RunResult(Printable):
    model: str
    output: str
    runtime: str
    inputs: str
    samples: int
    arrays: list[Port]
    """What was written to `output`."""
    transcripts: list[Transcript]
    warnings: list[str]


@dataclass(frozen=True)
class ModelProfile:
    """What one model costs in one mode of its runtime, on this machine, in a fresh process."""

    model: str
    runtime: str
    bytes: int
    inputs: str
    samples: int
    load_seconds: float | None
    first_run_seconds: float | None
    """In which a runtime may still prepare its kernels."""
    run_seconds: float | None
    """The mean over the samples, in the median round."""
    peak_bytes: int | None
    """Beyond what the process had before it loaded the model."""
    note: str
    """Why there are no figures."""


@dataclass(frozen=True)
class ProfileResult(Printable):
    machine: str
    profiles: list[ModelProfile]
    warnings: list[str]


@dataclass(frozen=True)
class EveningResult:
    """What was done for a runtime that rounds activations, as the data showed them."""

    layers: int
    """Whose input channels were evened out."""
    float_activation_layers: int
    """Which would still lose too much, and so round nothing."""


@dataclass(frozen=True)
class CalibrationResult:
    """The errors are on the held-out samples: KL divergence for logits, else relative squared
    error."""

    samples: int
    held_out: int
    layers: int
    error_before: float
    error_after: float
    used: bool
    """If it was no better, the weights were rounded plainly."""


@dataclass(frozen=True)
class Float16Result:
    """What a conversion to fp16 left in fp32, and what its trial run found."""

    ops: int
    """That compute with floats."""
    float32_ops: int
    float32_share: float
    """Of the multiply-adds."""
    in_float32: list[OpGroup]
    rescaled_values: int
    """That a power of two brought within fp16's range."""
    trial_inputs: str
    """Empty if there was no trial."""
    trial_error: float | None
    """The largest relative L2 error of an output in the trial. None if nothing was compared."""


@dataclass(frozen=True)
class TensorResult(TensorInfo):
    encoding_before: str
    bytes_before: int
    changed: bool
    error: float | None
    """Relative L2 error of the decoded tensor. None if it is unchanged, or in a dry run."""
    note: str
    """Why it was left as it was, or got another scheme than was asked for."""


@dataclass(frozen=True)
class WriteResult(Printable):
    """One written model; or a folder of them, with its totals here and each model in
    `models`."""

    input: str
    output: str
    format: str
    dry_run: bool
    bytes_before: int
    bytes_after: int
    bits_per_weight: float
    """Over all weights, compressed or not."""
    minimum_os_before: str
    minimum_os: str
    minimum_runtime: str
    """The oldest ONNX Runtime or MNN that runs it."""
    weight_error: float | None
    """Relative L2 over all changed tensors."""
    worst_tensor: str
    worst_error: float | None
    float16: Float16Result | None
    """If the graph was narrowed to fp16."""
    float_bytes_in_memory: int
    """The size, as floats, of the compressed weights that the runtime decodes when it loads
    them."""
    evening: EveningResult | None
    calibration: CalibrationResult | None
    recipe: str
    """Where a search saved its plan."""
    comparison: VerifyResult | None
    """With the source's outputs, if there were inputs."""
    tensors: list[TensorResult] = field(repr=False)
    models: list[WriteResult]
    side_files: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Variant(WriteResult):
    """One folder of a sweep."""

    name: str
    scheme: str
    profiles: list[ModelProfile]
    """If there was data."""
    suits_neural_engine: bool | None
    """For Core ML, by the kinds of its weights."""


@dataclass(frozen=True)
class SweepResult(Printable):
    output: str
    summary: str
    """The path of quantization_summary.json."""
    components: list[str]
    """In the order of each variant's models."""
    variants: list[Variant]
    machine: str
    """On which the profiles were taken."""
    source_profiles: list[ModelProfile]
    recommended: str
    """The variant to ship; empty if the data names none."""
    recommendation: str
    """The reason, or why there is none."""
