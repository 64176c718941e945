#pragma once

#include <deque>
#include <string>
#include <vector>

#include "optimize/float_run.h"
#include "pipeline/chain.h"
#include "pipeline/prepare_models.h"
#include "verify/judge.h"

namespace snugfit {

/// The indices of one model, or of the two of a chain in the order that they run.
using Group = std::vector<size_t>;

/// The prepared models, and what is learnt about them from the user's data, each thing when it is
/// first asked for. All the variants of a sweep share it.
class Inputs : public PreparedModels {
 public:
  Inputs(PreparedModels models, const WriteRequest& request, const Monitor& monitor);

  bool has_data() const { return request_.has_data(); }
  /// The sources, as models that can be run.
  const std::vector<ModelPtr>& runnable();
  const std::optional<Chain>& chain();
  /// Every model, in groups that are judged as one.
  std::vector<Group> groups();
  /// Compares the written models of a group with their sources: on --inputs, or else on the part of
  /// --calibrate that nothing is fitted to.
  VerifyResult judge(const Group& group, const std::vector<ModelPtr>& written,
                     const Judge::WantsLayer& wants_layer = {});
  /// On --calibrate, or else on --inputs.
  const FloatRun& float_run(size_t model);

 private:
  struct Data {
    std::optional<Samples> fitting;
    std::optional<Samples> held_out;
    std::optional<Samples> judging;
    std::optional<FloatRun> run;
    std::optional<Judge> judge;
  };
  const Samples& judging_samples(size_t model);
  Samples read(size_t model, const fs::path& path);
  void split_calibration_data(size_t model);

  const WriteRequest& request_;
  const Monitor& monitor_;
  std::vector<ModelPtr> runnable_;
  std::optional<Chain> chain_;
  std::deque<Data> data_;
};

}  // namespace snugfit
