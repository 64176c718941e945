#include "optimize/calibrate.h"

#include <algorithm>
#include <cmath>

#include "base/floats.h"
#include "codec/codec.h"
#include "codec/fit_to_inputs.h"
#include "codec/transcode.h"

namespace snugfit {
namespace {

class Calibrator {
 public:
  Calibrator(const FloatRun& run, const Model& model, const Plan& plan, bool changes_biases)
      : run_(run),
        model_(model),
        plan_(plan),
        changes_biases_(changes_biases),
        graph_(run.graph()) {}

  Calibrated fit(const StepProgress& progress) {
    round_plainly();
    CalibrationResult& result = calibrated_.result;
    result = {.samples = std::ssize(run_.samples()),
              .held_out = std::ssize(run_.held_out()),
              .error_before = held_out_error()};
    const std::vector<Stage>& stages = run_.stages();
    // A weight that other nodes read too may act before its own layer does, so it is settled first.
    for (size_t stage = 0; stage < stages.size(); ++stage) fit_stage(stage, nullptr);
    Walker walker(graph_, run_.samples());
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      fit_stage(stage, &walker);
      if (progress) progress("calibrating", static_cast<int64_t>(stage) + 1, std::ssize(stages));
    }
    result.layers = std::ssize(calibrated_.weights);
    result.error_after = held_out_error();
    result.used = result.error_after < result.error_before;
    return result.used ? std::move(calibrated_) : Calibrated{.result = result};
  }

 private:
  void set(size_t constant, const Tensor& values) {
    graph_.constants.at(model_.constants[constant].name) = cast(values, DType::Float32);
  }

  void round_plainly() {
    for (size_t i = 0; i < plan_.decisions.size(); ++i) {
      const Decision& decision = plan_.decisions[i];
      const Tensor& values = model_.constants[i].values;
      const Tensor* own = graph_.constant(model_.constants[i].name);
      if (own == nullptr || own->shape() != values.shape()) continue;
      if (decision.action == Action::Cast) set(i, cast(values, decision.dtype));
      if (decision.action == Action::Encode)
        set(i, KeptEncoded(encode(values, decision.encoding), spool_).decoded());
    }
  }

  double held_out_error() const {
    Walker walker(graph_, run_.held_out());
    return run_.error(walker, true);
  }

  /// Without a walker, the stage's shared weights; with one, the others.
  void fit_stage(size_t index, Walker* walker) {
    const Stage& stage = run_.stages()[index];
    std::vector<Layer> layers = stage.layers;
    std::erase_if(layers, [&](const Layer& layer) {
      const Decision& decision = plan_.decisions[layer.weight];
      return layer.is_shared != (walker == nullptr) || decision.action != Action::Encode ||
             decision.encoding.layout != model_.constants[layer.weight].weight_layout() ||
             can_transcode(model_.constants[layer.weight].values, decision.encoding);
    });
    if (layers.empty()) return;
    if (walker != nullptr) walker->advance(stage.position);
    const std::vector<InputMoments> moments = run_.moments(index, walker);
    for (const Layer& layer : layers) {
      const bool has_bias = layer.bias && changes_biases_;
      FittedLayer fitted =
          fit_to_inputs(model_.constants[layer.weight].values,
                        plan_.decisions[layer.weight].encoding, moments, has_bias, Effort::Full);
      set(layer.weight,
          calibrated_.weights.try_emplace(layer.weight, std::move(fitted.encoded), spool_)
              .first->second.decoded());
      if (!fitted.bias_change.empty()) shift_bias(*layer.bias, fitted.bias_change);
    }
  }

  void shift_bias(size_t constant, const std::vector<float>& change) {
    const Tensor& bias = model_.constants[constant].values;
    const Decision& decision = plan_.decisions[constant];
    const DType dtype = decision.action == Action::Cast ? decision.dtype : bias.dtype();
    std::vector<float> values = to_floats(bias);
    std::ranges::transform(values, change, values.begin(), std::plus());
    if (decision.action != Action::Encode && peak_of(values) <= largest_finite(dtype))
      set(constant,
          calibrated_.biases[constant] = float_tensor(dtype, bias.shape(), std::move(values)));
  }

  const FloatRun& run_;
  const Model& model_;
  const Plan& plan_;
  bool changes_biases_;
  Graph graph_;
  Spool spool_;
  Calibrated calibrated_;
};

}  // namespace

KeptEncoded::KeptEncoded(Encoded encoded, Spool& spool)
    : codes_(spool.keep(
          {DType::UInt8, {encoded.encoding.layout.count()}, std::exchange(encoded.codes, {})})) {
  tables_ = std::make_shared<const Encoded>(std::move(encoded));
}

Encoded KeptEncoded::get() const {
  Encoded encoded = *tables_;
  encoded.codes = codes_.bytes();
  return encoded;
}

Tensor KeptEncoded::decoded() const {
  return Tensor::deferred(DType::Float32, tables_->encoding.layout.shape(), [kept = *this] {
    return cast(decode(kept.get()), DType::Float32).bytes();
  });
}

Calibrated calibrate(const FloatRun& run, const Model& model, const Plan& plan, bool changes_biases,
                     const StepProgress& progress) {
  return Calibrator(run, model, plan, changes_biases).fit(progress);
}

}  // namespace snugfit
