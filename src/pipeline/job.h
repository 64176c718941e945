#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "base/staged_output.h"
#include "model/format.h"
#include "optimize/calibrate.h"
#include "optimize/plan.h"
#include "pipeline/sources.h"
#include "snugfit/results.h"

namespace snugfit {

/// A source made ready for one output format. Jobs that differ only in their schemes share it.
struct Prepared {
  Prepared(ModelPtr source, const Format& format, const ModelPtr& model,
           std::unique_ptr<Writer> writer)
      : source(std::move(source)),
        format(format),
        model(model),
        writer(std::move(writer)),
        statistics(model) {}

  ModelPtr source;
  const Format& format;
  ModelPtr model;  ///< what the writer is given
  std::unique_ptr<Writer> writer;
  StatisticsCache statistics;
  std::optional<EveningResult> evened;
  std::optional<Float16Result> float16;
};

/// One model on its way to one output: a plan, and the files that are laid out from it.
class Job {
 public:
  Job(Prepared& prepared, Plan plan);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;

  const Plan& plan() const { return plan_; }
  const Draft& draft() const { return draft_; }
  const Format& format() const { return prepared_.format; }

  /// Fits the plan's weights to data, once. The output's size stays as it is.
  void calibrate(const FloatRun& run, const Monitor& monitor);
  /// Writes the output under a hidden name, and gives it as it reads back.
  ModelPtr write(const StagedOutput& output, std::string_view stage, const Monitor& monitor);
  /// Empty if the source is of another format.
  Version minimum_os_before() const;
  /// Quantization errors are filled in by write().
  WriteResult result(const fs::path& output) const;

 private:
  void lay_out();
  Assignment assign(WeightId id);
  void check_structure(const Model& written) const;
  TensorResult tensor_result(WeightId id) const;

  Prepared& prepared_;
  Plan plan_;
  std::vector<std::optional<ErrorSums>> errors_;
  std::vector<Assignment> assignments_;
  Draft draft_;
  std::optional<Calibrated> calibrated_;
};

[[noreturn]] void refuse_output(const fs::path& output, std::string_view cause);
TensorInfo tensor_info(const Constant& constant);
/// Adds the sizes and errors of `result.models` to its own.
void add_up_models(WriteResult& result);

}  // namespace snugfit
