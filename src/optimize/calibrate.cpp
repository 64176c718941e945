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
    const FloatOutputs& held_out = run_.held_out();
    result.held_out = std::ssize(held_out.inputs);
    result.samples = std::ssize(run_.samples()) - result.held_out;
    {
      Walker plain(graph_, held_out.inputs);
      result.error_before = run_.error(plain, held_out);
    }
    const std::vector<Stage>& stages = run_.stages();
    // A weight that other nodes read too may act before its own layer does, so it is settled first.
    for (size_t stage = 0; stage < stages.size(); ++stage) fit_stage(stage, nullptr);
    Walker walker(graph_, run_.samples());
    for (size_t stage = 0; stage < stages.size(); ++stage) {
      fit_stage(stage, &walker);
      if (progress) progress("calibrating", static_cast<int64_t>(stage) + 1, std::ssize(stages));
    }
    result.layers = std::ssize(calibrated_.weights) + std::ssize(calibrated_.rounded_plainly);
    result.error_after = run_.error(walker, held_out);
    result.used = !calibrated_.weights.empty() && result.error_after < result.error_before;
    return result.used ? std::move(calibrated_) : Calibrated{.result = result};
  }

 private:
  void set(WeightId constant, const Tensor& values) {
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
        set(i, plain_.try_emplace(i, encode(values, decision.encoding), spool_)
                   .first->second.decoded());
    }
  }

  /// Without a walker, it fits the stage's shared weights, and with one, the others.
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
    for (const bool rotates : {false, true}) {
      std::vector<Layer> in_basis = layers;
      std::erase_if(in_basis, [&](const Layer& layer) {
        return plan_.decisions[layer.weight].encoding.is_rotated != rotates;
      });
      if (!in_basis.empty()) fit_layers(in_basis, run_.inputs_of(index, walker, rotates));
    }
  }

  void fit_layers(const std::vector<Layer>& layers, const LayerInputs& inputs) {
    for (const bool have_biases : {true, false}) {
      std::vector<Layer> alike;
      std::vector<WeightToFit> weights;
      for (const Layer& layer : layers) {
        if ((layer.bias && changes_biases_) != have_biases) continue;
        alike.push_back(layer);
        const Tensor& values = model_.constants[layer.weight].values;
        weights.push_back({{values.dtype(), values.shape(), values.bytes()},
                           plan_.decisions[layer.weight].encoding});
      }
      if (alike.empty()) continue;
      std::vector<FittedLayer> fitted = fit_to_inputs(weights, inputs, have_biases, Effort::Full);
      for (size_t i = 0; i < alike.size(); ++i)
        keep_if_better(alike[i], weights[i].values, std::move(fitted[i]), inputs);
    }
  }

  void keep_if_better(const Layer& layer, const Tensor& weight, FittedLayer fitted,
                      const LayerInputs& inputs) {
    const double plain_error = held_out_error(weight, {plain_.at(layer.weight).get()}, inputs);
    if (held_out_error(weight, fitted, inputs) > plain_error) {
      calibrated_.rounded_plainly.insert(layer.weight);
      return;
    }
    set(layer.weight,
        calibrated_.weights.try_emplace(layer.weight, std::move(fitted.encoded), spool_)
            .first->second.decoded());
    if (layer.bias && !fitted.bias_change.empty()) shift_bias(*layer.bias, fitted.bias_change);
  }

  void shift_bias(WeightId constant, const std::vector<float>& change) {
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
  std::map<WeightId, KeptEncoded> plain_;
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
