#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "snugfit/port.h"

namespace snugfit {

/// A figure that is NaN where it could not be measured. JSON then has null, and Python None.
using Figure = double;

/// A tensor as it is stored.
struct TensorInfo {
  std::string name;
  std::vector<int64_t> shape;
  std::string encoding;  ///< as stored: a scheme or an element type
  int64_t bytes = 0;
  double bits_per_weight = 0;  ///< scales and palettes included
  bool is_weight = false;
  std::vector<std::string> aliases;  ///< other names of the same stored values
};

/// How many ops of one kind a model has.
struct OpCount {
  std::string op;
  int64_t count = 0;
};

/// Ops that have something in common.
struct OpGroup {
  std::string reason;
  int64_t count = 0;
  std::vector<std::string> names;  ///< the first few, each by its first output
};

/// What `inspect` found.
struct ModelInfo {
  std::string path;
  std::string format;
  int64_t bytes = 0;
  std::string minimum_os;       ///< or opset; empty for a checkpoint
  std::string minimum_runtime;  ///< the oldest ONNX Runtime or MNN that runs it
  int64_t parameters = 0;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> states;
  std::vector<TensorInfo> tensors;
  std::vector<OpCount> ops;  ///< the most frequent first; constants do not count
  /// The ops of a Core ML package that are known to leave the Neural Engine. This is read from
  /// Apple's documents, and not measured.
  std::vector<OpGroup> off_neural_engine;
  std::vector<std::string> warnings;
};

struct SampleError {
  std::string sample;
  double error = 0;
};

enum class Verdict : uint8_t {
  Passed,        ///< Every output was compared, and is within its limits.
  Failed,        ///< Some output is not, or has a NaN or an infinity in another place.
  NothingShown,  ///< The inputs left nothing to compare.
};

/// One figure that an output is judged by.
struct Measure {
  std::string name;  ///< such as "KL divergence"
  double value = 0;
  std::optional<double> limit;  ///< none if the figure is only shown
  bool within_limit = true;
};

/// How one output, or one tensor of a checkpoint, differs from the reference's. Nothing can be
/// measured if the shapes differ, or if there are no finite values.
struct Comparison {
  std::string name;
  std::string runtime;  ///< if the candidate ran in several modes
  std::string kind;     ///< floats, integers, scores, probabilities or audio
  /// None if the output is judged by what follows from it: words, or the next model's outputs.
  std::optional<Verdict> verdict;
  std::vector<Measure> measures;
  Figure error = 0;  ///< relative L2 over all samples
  Figure max_difference = 0;
  std::optional<double> snr_db;  ///< none if they are equal
  Figure cosine = 1;
  /// A decision is an integer, the largest entry along the last axis, or a lone number's sign.
  int64_t decisions = 0;
  int64_t changed_decisions = 0;
  std::vector<std::string> changed_samples;  ///< the first few
  int64_t new_non_finite = 0;
  int64_t lost_non_finite = 0;  ///< places where only the reference has a NaN or an infinity
  std::string shape_mismatch;
  std::string first_broken_sample;  ///< with any of those three
  std::string worst_sample;
  Figure worst_error = 0;
  std::vector<SampleError> worst_samples;  ///< the worst few
};

/// Bits are in the model's order; '?' is a NaN or an infinity.
struct Counterexample {
  int64_t index = 0;
  std::string inputs;
  std::string expected;
  std::string actual;
};

struct WordChange {
  std::string sample;
  std::string reference;
  std::string candidate;
};

/// Each side's word errors against the true transcripts.
struct TrueWordErrors {
  int64_t words = 0;
  int64_t reference_errors = 0;
  int64_t candidate_errors = 0;
};

/// Word errors as shares of the true transcripts' words.
struct WordErrorRates {
  double reference = 0;
  double candidate = 0;
  double added = 0;      ///< the candidate's less the reference's
  double added_low = 0;  ///< the lower end of its 95% interval
  double added_high = 0;
  int64_t clips = 0;
  int64_t worse_clips = 0;  ///< in which the candidate makes more errors
  int64_t better_clips = 0;
};

/// What a recognizer's candidate says, against what its reference says.
struct Transcripts {
  int64_t words = 0;
  int64_t word_errors = 0;     ///< the edits that turn the reference's words into the candidate's
  double word_error_rate = 0;  ///< the share of words that changed; for errors, see `rates`
  std::vector<WordChange> changes;
  std::optional<TrueWordErrors> truth;  ///< if the recordings have transcripts beside them
  std::optional<WordErrorRates> rates;  ///< if those have any words
  std::vector<Measure> measures;
};

/// In Python, it is true if it passed.
struct VerifyResult {
  std::string reference;
  std::string candidate;
  std::string kind;  ///< outputs, weights, exhaustive, truth or folder
  Verdict verdict = Verdict::Failed;
  bool passed = false;
  std::vector<std::string> failures;
  /// What the inputs could not show: why nothing is shown, or where there is too little to tell.
  std::vector<std::string> doubts;
  std::string runtime;
  std::string inputs;
  bool synthetic = false;
  int64_t cases = 0;  ///< samples, tensors or rows

  std::optional<double> max_error;  ///< the limit on relative L2, where that is the measure
  Figure error = 0;                 ///< the largest of `outputs`
  std::vector<Comparison> outputs;
  std::string first_layer;  ///< where the two part, on failure

  std::optional<Transcripts> transcripts;

  int64_t wrong_cases = 0;
  bool whole_domain = false;
  std::optional<double> smallest_logit;
  std::vector<Counterexample> counterexamples;

  int64_t bytes = 0;  ///< of the candidate
  int64_t passed_units = 0;
  std::vector<VerifyResult> units;  ///< of a folder
  std::vector<std::string> warnings;
};

/// What a recognizer heard in one clip.
struct Transcript {
  std::string sample;
  std::string text;
  std::string language;  ///< as given or detected; empty if the model takes none
  std::vector<int64_t> tokens;
};

struct RunResult {
  std::string model;
  std::string output;
  std::string runtime;
  std::string inputs;
  int64_t samples = 0;
  std::vector<Port> arrays;  ///< what was written to `output`
  std::vector<Transcript> transcripts;
  std::vector<std::string> warnings;
};

/// What one model costs in one mode of its runtime, on this machine, in a fresh process.
struct ModelProfile {
  std::string model;
  std::string runtime;
  int64_t bytes = 0;
  std::string inputs;
  int64_t samples = 0;
  std::optional<double> load_seconds;
  std::optional<double> first_run_seconds;  ///< in which a runtime may still prepare its kernels
  std::optional<double> run_seconds;        ///< the mean over the samples, in the median round
  std::optional<int64_t> peak_bytes;  ///< beyond what the process had before it loaded the model
  std::string note;                   ///< why there are no figures
};

struct ProfileResult {
  std::string machine;
  std::vector<ModelProfile> profiles;
  std::vector<std::string> warnings;
};

/// What was done for a runtime that rounds activations, as the data showed them.
struct EveningResult {
  int64_t layers = 0;                   ///< whose input channels were evened out
  int64_t float_activation_layers = 0;  ///< which would still lose too much, and so round nothing
};

/// The errors are on the held-out samples: KL divergence for logits, else relative squared error.
struct CalibrationResult {
  int64_t samples = 0;
  int64_t held_out = 0;
  int64_t layers = 0;
  double error_before = 0;
  double error_after = 0;
  bool used = false;  ///< if it was no better, the weights were rounded plainly
};

/// What a conversion to fp16 left in fp32, and what its trial run found.
struct Float16Result {
  int64_t ops = 0;  ///< that compute with floats
  int64_t float32_ops = 0;
  double float32_share = 0;  ///< of the multiply-adds
  std::vector<OpGroup> in_float32;
  int64_t rescaled_values = 0;  ///< that a power of two brought within fp16's range
  std::string trial_inputs;     ///< empty if there was no trial
  /// The largest relative L2 error of an output in the trial. None if nothing was compared.
  std::optional<double> trial_error;
};

struct TensorResult : TensorInfo {
  std::string encoding_before;
  int64_t bytes_before = 0;
  bool changed = false;
  /// Relative L2 error of the decoded tensor. None if it is unchanged, or in a dry run.
  std::optional<double> error;
  std::string note;  ///< why it was left as it was, or got another scheme than was asked for
};

/// One written model; or a folder of them, with its totals here and each model in `models`.
struct WriteResult {
  std::string input;
  std::string output;
  std::string format;
  bool dry_run = false;
  int64_t bytes_before = 0;
  int64_t bytes_after = 0;
  double bits_per_weight = 0;  ///< over all weights, compressed or not
  std::string minimum_os_before;
  std::string minimum_os;
  std::string minimum_runtime;         ///< the oldest ONNX Runtime or MNN that runs it
  std::optional<double> weight_error;  ///< relative L2 over all changed tensors
  double squared_signal = 0;           ///< internal: combines the errors of models
  std::string worst_tensor;
  std::optional<double> worst_error;
  std::optional<Float16Result> float16;  ///< if the graph was narrowed to fp16
  /// The size, as floats, of the compressed weights that the runtime decodes when it loads them.
  int64_t float_bytes_in_memory = 0;
  std::optional<EveningResult> evening;
  std::optional<CalibrationResult> calibration;
  std::string recipe;                      ///< where a search saved its plan
  std::optional<VerifyResult> comparison;  ///< with the source's outputs, if there were inputs
  std::vector<TensorResult> tensors;
  std::vector<WriteResult> models;
  std::vector<std::string> side_files;
  std::vector<std::string> warnings;
};

/// One folder of a sweep.
struct Variant : WriteResult {
  std::string name;
  std::string scheme;
  std::vector<ModelProfile> profiles;       ///< if there was data
  std::optional<bool> suits_neural_engine;  ///< for Core ML, by the kinds of its weights
};

struct SweepResult {
  std::string output;
  std::string summary;                  ///< the path of quantization_summary.json
  std::vector<std::string> components;  ///< in the order of each variant's models
  std::vector<Variant> variants;
  std::string machine;  ///< on which the profiles were taken
  std::vector<ModelProfile> source_profiles;
  std::string recommended;     ///< the variant to ship; empty if the data names none
  std::string recommendation;  ///< the reason, or why there is none
};

}  // namespace snugfit
