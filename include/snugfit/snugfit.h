#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "snugfit/error.h"
#include "snugfit/export.h"
#include "snugfit/options.h"
#include "snugfit/results.h"

/// The commands as functions. Each throws `Error` on bad usage or input, and then has changed
/// nothing on disk. They may be called from several threads at once.
namespace snugfit {

SNUGFIT_EXPORT std::string version();

/// What a model holds. Reads no weights.
SNUGFIT_EXPORT ModelInfo inspect(const std::filesystem::path& model, const Options& options = {});

/// Writes a model, or each model of a folder, with compressed weights. The format is that of the
/// output's extension. Throws `CheckFailed` if the result would miss `max_size`.
SNUGFIT_EXPORT WriteResult compress(const std::filesystem::path& model,
                                    const std::filesystem::path& output,
                                    const Options& options = {}, const Monitor& monitor = {});

/// `compress` with no scheme. Into a checkpoint format, it decodes compressed weights to floats.
SNUGFIT_EXPORT WriteResult convert(const std::filesystem::path& model,
                                   const std::filesystem::path& output, const Options& options = {},
                                   const Monitor& monitor = {});

/// Writes one variant of the models for each of `options.schemes`, each in a folder of its own.
SNUGFIT_EXPORT SweepResult sweep(const std::vector<std::filesystem::path>& models,
                                 const std::filesystem::path& output, const Options& options = {},
                                 const Monitor& monitor = {});

/// Runs a model on `options.inputs`, and writes its outputs as an .npz unless `output` is empty.
SNUGFIT_EXPORT RunResult run(const std::filesystem::path& model,
                             const std::filesystem::path& output, const Options& options = {},
                             const Monitor& monitor = {});

/// Compares a candidate with a reference, which comes first; or one model with `options.truth`.
/// A difference is no exception: see `verdict`.
SNUGFIT_EXPORT VerifyResult verify(const std::vector<std::filesystem::path>& models,
                                   const Options& options = {}, const Monitor& monitor = {});

/// Measures each model's load time, latency and peak memory in its own runtime, in a fresh process.
/// For ONNX that process is the snugfit program, which is installed with this library.
SNUGFIT_EXPORT ProfileResult profile(const std::vector<std::filesystem::path>& models,
                                     const Options& options = {}, const Monitor& monitor = {});

/// What the command line prints for a result, and what it prints with --json.
SNUGFIT_EXPORT std::string to_text(const ModelInfo& info);
SNUGFIT_EXPORT std::string to_text(const std::vector<TensorInfo>& tensors);
SNUGFIT_EXPORT std::string to_text(const WriteResult& result);
SNUGFIT_EXPORT std::string to_text(const SweepResult& result);
SNUGFIT_EXPORT std::string to_text(const RunResult& result);
SNUGFIT_EXPORT std::string to_text(const CalibrationResult& result);
SNUGFIT_EXPORT std::string to_text(const VerifyResult& result);
SNUGFIT_EXPORT std::string to_text(const ProfileResult& result);
SNUGFIT_EXPORT std::string to_json(const ModelInfo& info);
SNUGFIT_EXPORT std::string to_json(const WriteResult& result);
SNUGFIT_EXPORT std::string to_json(const SweepResult& result);
SNUGFIT_EXPORT std::string to_json(const RunResult& result);
SNUGFIT_EXPORT std::string to_json(const VerifyResult& result);
SNUGFIT_EXPORT std::string to_json(const ProfileResult& result);

/// The page that --report writes.
SNUGFIT_EXPORT std::string to_html(const WriteResult& result);
SNUGFIT_EXPORT std::string to_html(const SweepResult& result);
SNUGFIT_EXPORT std::string to_html(const VerifyResult& result);

}  // namespace snugfit
