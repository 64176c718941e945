#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "optimize/float_run.h"
#include "pipeline/chain.h"
#include "pipeline/check_sources.h"
#include "pipeline/job.h"
#include "verify/judge.h"

namespace snugfit {

/// The indices of one model, or of the parts of a chain or a recognizer in the order that they run.
using Group = std::vector<size_t>;

/// The models, and what is learnt about them from the user's data, each thing when it is
/// first asked for. All the variants of a sweep share it.
class Inputs : public CheckedSources {
 public:
  Inputs(CheckedSources models, const WriteRequest& request, const Monitor& monitor);

  std::deque<Prepared> prepared;  ///< one for each model, once `prepare_models` has run

  bool has_data() const { return request_.has_data(); }
  /// The sources, as models that can be run.
  const std::vector<ModelPtr>& runnable();
  /// Every model, in groups that are judged as one.
  std::vector<Group> groups();
  /// Compares the written models of a group with their sources: on --inputs, or else on the part of
  /// --calibrate that nothing is fitted to.
  VerifyResult judge(const Group& group, const std::vector<ModelPtr>& written,
                     const Judge::WantsLayer& wants_layer = {});
  /// The same for a candidate of a search. With --max-wer it has clips of its own, and the word
  /// error rate must stay `margin` standard errors below the limit.
  VerifyResult judge_candidate(const Group& group, const std::vector<ModelPtr>& written,
                               double margin);
  /// On --calibrate, or else on --inputs.
  const FloatRun& float_run(size_t model);
  /// The samples of that run, for a graph with the model's inputs.
  FittedSamples fitting_samples(size_t model, const Graph& graph) {
    return samples_for(model, graph, &Split::fitting, &GroupData::fitting_by_part);
  }

 private:
  /// The user's data for the first model of a group, by what it is used for.
  struct Split {
    Samples fitting;
    Samples held_out;  ///< checks the fit; empty without --calibrate
    std::optional<Samples> searching;
    Samples judging;
  };
  struct GroupData {
    std::optional<Split> split;
    std::optional<Judge> judge;
    std::optional<Judge> search_judge;
    /// What each part of a recognizer is fed, for the clips of `fitting` and of `held_out`.
    std::vector<Samples> fitting_by_part;
    std::vector<Samples> held_out_by_part;
  };

  void find_groups();
  bool is_recognizer(const Group& group) const;
  Samples read(const Group& group, const fs::path& path, size_t fewest);
  Split split_data(const Group& group);
  const Split& split_of(const Group& group);
  VerifyResult compare(std::optional<Judge>& judge, const Group& group, const Samples& samples,
                       const std::vector<ModelPtr>& written, double margin,
                       const Judge::WantsLayer& wants_layer);
  void record_recognizer(const Group& group);
  FittedSamples samples_for(size_t model, const Graph& graph, Samples Split::* given,
                            std::vector<Samples> GroupData::* by_part);

  const WriteRequest& request_;
  const Monitor& monitor_;
  std::vector<ModelPtr> runnable_;
  std::optional<Chain> chain_;
  std::optional<RecognizerModels> recognizer_;  // set if the data is speech for it
  std::vector<Group> groups_;
  std::map<Group, GroupData> data_;
  std::map<size_t, FloatRun> float_runs_;
};

}  // namespace snugfit
