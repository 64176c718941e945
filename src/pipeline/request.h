#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "architectures/mlp.h"
#include "model/format.h"
#include "optimize/rules.h"
#include "verify/judge.h"

/// What a command was asked to do, with every option parsed. Each request adds to the one before
/// it, so a stage takes the narrowest that it needs. An empty path is one that was not given.
namespace snugfit {

struct ReadRequest {
  FormatSettings settings;
  /// The names of the given options that only some formats take.
  std::vector<std::string_view> format_options;
  /// Takes a checkpoint of linear layers as a model.
  std::optional<Activation> mlp;
  std::string layout;  ///< the client whose files a recognizer is cut into; empty for our own
};

struct RunRequest : ReadRequest, JudgeRequest {
  bool in_place = false;
};

struct VerifyRequest : RunRequest {
  fs::path truth;
  bool exhaustive = false;
  fs::path report;

  bool checks_exactly() const { return exhaustive || !truth.empty(); }
};

/// One folder of a sweep.
struct VariantRequest {
  std::string name;
  std::string spelling;  ///< of its scheme, for the summary
  Scheme scheme;
};

/// For `compress`, `convert` and `sweep`.
struct WriteRequest : VerifyRequest {
  /// If false, weights stay as wide as they are, and a checkpoint's are decoded.
  bool compresses = true;
  Rules rules;
  fs::path recipe;  ///< the file that some of the rules came from
  std::vector<VariantRequest> variants;
  bool for_neural_engine = false;
  fs::path calibrate;
  std::optional<int64_t> budget_bytes;
  /// Whether a search may choose forms that the runtime expands to floats.
  bool smallest_download = false;
  std::vector<std::string> drop;  ///< globs of tensors

  const Format* format = nullptr;  ///< null if the output's extension decides
  std::string name_pattern;
  std::optional<int64_t> max_bytes;
  bool simplifies = true;
  bool tries_float16 = true;
  bool has_float16_ports = false;
  bool dry_run = false;

  bool has_limit() const { return max_error || max_wer; }
  /// Whether schemes are chosen to keep within --max-wer.
  bool searches_by_words() const {
    return max_wer && compresses && !rules.scheme && !budget_bytes && variants.empty();
  }
  bool has_data() const { return !inputs.empty() || !calibrate.empty(); }
};

}  // namespace snugfit
