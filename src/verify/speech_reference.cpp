#include "verify/speech_reference.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "base/cast.h"
#include "base/error.h"
#include "base/strided.h"
#include "engine/spool.h"
#include "verify/divergence.h"
#include "verify/verdict.h"

namespace snugfit {
namespace {

/// Tensor errors are only shown, so the first windows do for them.
constexpr int64_t kKeptBytesPerOutput = int64_t{64} << 20;

std::optional<Tensor> scores_by_step(std::span<const DecodingStep> steps) {
  std::vector<float> values;
  for (const DecodingStep& step : steps)
    if (step.scores) std::ranges::copy(to_floats(*step.scores), std::back_inserter(values));
  if (values.empty()) return std::nullopt;
  const Shape shape{std::ssize(steps), std::ssize(values) / std::ssize(steps)};
  return Tensor::of(DType::Float32, shape, std::move(values));
}

/// How many steps the two took from the same history. The first at which they differ is one.
int64_t comparable_steps(const std::vector<DecodingStep>& a, const std::vector<DecodingStep>& b) {
  const auto choice = [](const DecodingStep& step) { return std::pair(step.token, step.frames); };
  const int64_t alike = std::ranges::mismatch(a, b, {}, choice, choice).in1 - a.begin();
  return std::min<int64_t>({alike + 1, std::ssize(a), std::ssize(b)});
}

Tensor first_rows(const Tensor& matrix, int64_t rows) {
  return strided_view(matrix, 0, {rows, matrix.shape()[1]}, {matrix.shape()[1], 1});
}

struct Gathered {
  const Wire* wire;
  bool is_of_steps;
  std::vector<Tensor> values;
  int64_t bytes = 0;
};

/// Of the parts that take steps, only the scores can be paired between two runs.
std::vector<Gathered> outputs_to_compare(const Bundle& bundle) {
  std::vector<Gathered> outputs;
  for (const BundlePart& part : bundle.parts)
    for (const Wire& wire : part.outputs)
      if (const bool steps = Transcriber::takes_steps(part);
          !steps || wire.signal == signals::kScores)
        outputs.push_back({&wire, steps});
  return outputs;
}

}  // namespace

SpeechReference::SpeechReference(const RecognizerModels& models, Samples clips, Request request)
    : clips_(std::move(clips)),
      request_(std::move(request)),
      truths_(read_transcripts(clips_)),
      transcriber_(std::move(Transcriber::for_each_mode(models, {}).front())) {
  request_.max_samples = std::min(request_.max_samples, transcriber_.max_samples());
  std::vector<Gathered> gathered = outputs_to_compare(models.bundle);
  Spool spool;
  const auto listen = [&](const HeardWindow& window) {
    if (steps_.empty()) first_window_ = window.signals;
    for (Gathered& output : gathered) {
      const bool keeps_all = request_.keeps_all_scores && output.wire->signal == signals::kScores;
      if (output.bytes >= kKeptBytesPerOutput && !keeps_all) continue;
      const Tensor value = output.is_of_steps
                               ? scores_by_step(window.decoded.steps).value_or(Tensor())
                               : window.signals.at(output.wire->signal);
      output.values.push_back(spool.keep(value));
      output.bytes += value.size_bytes();
    }
    for (DecodingStep& step : steps_.emplace_back(window.decoded.steps)) step.scores.reset();
  };
  transcripts_ = transcriber_.transcribe(
      clips_, {request_.language, request_.max_samples, listen, [&](size_t done, size_t total) {
                 request_.progress("running the reference", done, total);
               }});
  for (Gathered& output : gathered) {
    const Tensor& largest = *std::ranges::max_element(output.values, {}, &Tensor::count);
    if (!is_float(largest.dtype()) || largest.count() == 0) continue;
    const std::string& port = output.wire->port;
    const std::optional<OutputKind> given = given_kind(request_.kinds, port, largest);
    const OutputKind kind =
        output.wire->signal == signals::kScores ? OutputKind::Scores : OutputKind::Floats;
    ExpectedOutput expected{.name = port,
                            .traits = {given.value_or(kind), largest.rank() - 1},
                            .variation = Variation(output.values),
                            .inputs_vary = true,
                            .is_kind_given = given.has_value()};
    outputs_.push_back(
        {output.wire->signal, output.is_of_steps, std::move(expected), std::move(output.values)});
  }
}

bool SpeechReference::compare(Transcriber& candidate, bool has_same_layout, const Limits& limits,
                              const std::optional<WordLimit>& word_limit, const std::string& mode,
                              VerifyResult& result) const {
  std::map<size_t, OutputCheck> checks;
  size_t windows = 0;
  const auto listen = [&](const HeardWindow& window) {
    const size_t index = windows++;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const KeptOutput& output = outputs_[i];
      if (index >= output.values.size() || output.values[index].count() == 0) continue;
      Tensor expected = output.values[index];
      std::optional<Tensor> actual;
      if (output.is_of_steps) {
        const int64_t steps = comparable_steps(steps_[index], window.decoded.steps);
        expected = first_rows(expected, steps);
        actual = scores_by_step(std::span(window.decoded.steps).first(steps));
      } else if (has_same_layout && window.signals.contains(output.signal)) {
        actual = window.signals.at(output.signal);
      }
      // Two recognizers may pad differently, or have other vocabularies, and still be compared.
      if (actual && actual->shape() == expected.shape())
        checks.try_emplace(i, output.expected).first->second.add(expected, *actual, window.name);
    }
  };
  const std::vector<Transcript> heard = candidate.transcribe(
      clips_, {request_.language, request_.max_samples, listen,
               [&](size_t done, size_t total) { request_.progress("comparing", done, total); }});

  std::vector<HeardClip> pairs;
  for (size_t i = 0; i < heard.size(); ++i)
    pairs.push_back({clips_.names[i], words_of(transcripts_[i].text), words_of(heard[i].text),
                     truths_.empty() ? std::nullopt : std::optional(truths_[i])});
  const bool has_words = judge_words(pairs, limits, word_limit, mode, result);

  // The app reads what the last part gives, so that is what a limit on tensors applies to.
  bool shows_something = has_words;
  if (checks.empty() && limits.is_given)
    fail("--max-error: the two recognizers have no output that can be compared; use --max-wer");
  for (const auto& [index, check] : checks) {
    const bool is_last = index == checks.rbegin()->first;
    const bool decides = outputs_[index].expected.is_kind_given ||
                         (is_last && (limits.is_given || (!has_words && !word_limit)));
    Finding finding = check.finding(limits, decides);
    add_finding(finding, mode, result);
    shows_something = shows_something || finding.comparison.verdict == Verdict::Passed;
    if (is_last) result.error = larger_error(result.error, finding.comparison.error);
  }
  if (checks.empty()) result.error = NAN;
  return shows_something;
}

std::string SpeechReference::first_layer(Transcriber& candidate, double threshold) {
  for (size_t i = 0; i < std::min(transcriber_.parts().size(), candidate.parts().size()); ++i) {
    PartRunner& own = transcriber_.parts()[i];
    PartRunner& other = candidate.parts()[i];
    if (own.wiring() != other.wiring() || Transcriber::takes_steps(own.wiring()) ||
        own.runner().graph() == nullptr || other.runner().graph() == nullptr)
      break;
    const Sample own_inputs = own.inputs_for(first_window_);
    const Sample other_inputs = other.inputs_for(first_window_);
    if (!std::ranges::is_permutation(own_inputs, other_inputs, [](const auto& a, const auto& b) {
          return a.second.shape() == b.second.shape();
        }))
      break;
    if (std::string layer = first_divergence(*own.runner().graph(), own_inputs,
                                             *other.runner().graph(), other_inputs, threshold);
        !layer.empty())
      return layer;
  }
  return {};
}

}  // namespace snugfit
