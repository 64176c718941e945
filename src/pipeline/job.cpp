#include "pipeline/job.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "codec/codec.h"
#include "pipeline/foreign_listing.h"

namespace snugfit {
namespace {

double bits_per_weight(int64_t bytes, int64_t count) {
  return count == 0 ? 0 : 8.0 * static_cast<double>(bytes) / static_cast<double>(count);
}

double bits_over_weights(const std::vector<const WriteResult*>& results) {
  double bits = 0;
  double count = 0;
  for (const WriteResult* result : results) {
    for (const TensorResult& tensor : result->tensors) {
      if (!tensor.is_weight) continue;
      const auto weights = static_cast<double>(element_count(tensor.shape));
      bits += tensor.bits_per_weight * weights;
      count += weights;
    }
  }
  return count == 0 ? 0 : bits / count;
}

void note_error(WriteResult& result, const std::string& tensor, double error) {
  if (result.worst_error && error <= *result.worst_error) return;
  result.worst_error = error;
  result.worst_tensor = tensor;
}

int64_t float_bytes_in_memory(const Prepared& prepared, const Plan& plan) {
  int64_t bytes = 0;
  for (size_t i = 0; i < plan.decisions.size(); ++i) {
    const Constant& weight = prepared.model->constants[i];
    if (plan.decisions[i].action == Action::Encode &&
        !prepared.writer->capabilities.stays_compressed(weight, plan.decisions[i].encoding))
      bytes += weight.values.size_bytes();
  }
  return bytes;
}

}  // namespace

Job::Job(Prepared& prepared, Plan plan)
    : prepared_(prepared), plan_(std::move(plan)), errors_(plan_.decisions.size()) {
  lay_out();
}

void Job::lay_out() {
  assignments_.clear();
  for (size_t i = 0; i < plan_.decisions.size(); ++i) assignments_.push_back(assign(i));
  draft_ = prepared_.writer->lay_out(assignments_);
}

void Job::calibrate(const FloatRun& run, const Monitor& monitor) {
  if (calibrated_) return;
  const bool changes_biases = !format().lowering.is_final;
  calibrated_ = snugfit::calibrate(run, *prepared_.model, plan_, changes_biases, monitor.progress);
  const int64_t size = draft_.size_bytes();
  lay_out();
  expect(draft_.size_bytes() == size, "calibration to change values only");
}

Assignment Job::assign(WeightId id) {
  const Decision& decision = plan_.decisions[id];
  const Constant& constant = prepared_.model->constants[id];
  const auto where = [&constant] { return fmt::format("tensor \"{}\"", constant.name); };
  Assignment assignment{.action = decision.action, .encoding = decision.encoding};
  if (calibrated_ && calibrated_->biases.contains(id)) {
    assignment = {Action::Cast, calibrated_->biases.at(id)};
  } else if (calibrated_ && calibrated_->weights.contains(id)) {
    assignment.encode = [this, id, &constant] {
      const KeptEncoded& kept = calibrated_->weights.at(id);
      errors_[id] = measure_error(constant.values, kept.decoded());
      return kept.get();
    };
  } else if (decision.action == Action::Encode) {
    assignment.encode = [this, id, &constant, &decision, where] {
      return in_context(where(), [&] {
        return encode(constant.values, decision.encoding, &errors_[id].emplace());
      });
    };
  } else if (decision.action == Action::Cast) {
    const Tensor& values = constant.values;
    assignment.values =
        Tensor::deferred(decision.dtype, values.shape(), [this, id, &values, &decision, where] {
          return in_context(where(), [&] {
            const Tensor source(values.dtype(), values.shape(), values.bytes());
            const Tensor result(decision.dtype, values.shape(),
                                cast(source, decision.dtype).bytes());
            if (source.dtype() != result.dtype() &&
                bits_of(result.dtype()) <= bits_of(source.dtype()))
              if (const ErrorSums sums = measure_error(source, result);
                  std::isfinite(sums.relative()))
                errors_[id] = sums;
            return result.bytes();
          });
        });
  }
  return assignment;
}

ModelPtr Job::write(const StagedOutput& output, std::string_view stage, const Monitor& monitor) {
  draft_.write(output, [&](int64_t done, int64_t total) {
    if (monitor.progress) monitor.progress(stage, done, total);
  });
  try {
    const std::shared_ptr<Model> written = format().read(output.path(), {});
    written->format = format().name;
    written->path = output.path();
    check_structure(*written);
    return written;
  } catch (const Error& error) {
    refuse_output(output.destination(), error.what());
  }
}

void refuse_output(const fs::path& output, std::string_view cause) {
  fail<CheckFailed>("{}: was not written, because it failed its check: {}", output.string(), cause);
}

void Job::check_structure(const Model& written) const {
  std::unordered_map<std::string_view, int64_t> counts;
  for (const Constant& constant : written.constants) {
    counts[constant.name] = constant.values.count();
    for (const std::string& alias : constant.aliases) counts[alias] = constant.values.count();
  }
  for (WeightId id = 0; id < plan_.decisions.size(); ++id) {
    const Constant& constant = prepared_.model->constants[id];
    const auto renamed = draft_.stored_names.find(id);
    const auto name = renamed != draft_.stored_names.end() ? renamed->second : constant.name;
    if (!name || (format().has_graph && !constant.is_weight())) continue;
    if (const auto found = counts.find(*name);
        found == counts.end() || found->second != constant.values.count())
      fail("tensor \"{}\" is missing or has another size", constant.name);
  }
  const auto same_names = [](const std::vector<ModelPort>& a, const std::vector<ModelPort>& b) {
    return std::ranges::equal(a, b, {}, &Port::name, &Port::name);
  };
  if (format().has_graph && !(same_names(written.inputs, prepared_.model->inputs) &&
                              same_names(written.outputs, prepared_.model->outputs)))
    fail("its inputs or outputs changed");
}

TensorInfo tensor_info(const Constant& constant) {
  return {.name = constant.name,
          .shape = constant.values.shape(),
          .encoding = constant.encoding_label(),
          .bytes = constant.stored_bytes,
          .bits_per_weight = bits_per_weight(constant.stored_bytes, constant.values.count()),
          .is_weight = constant.is_weight(),
          .aliases = constant.aliases};
}

TensorResult Job::tensor_result(WeightId id) const {
  const Constant& constant = prepared_.model->constants[id];
  const Decision& decision = plan_.decisions[id];
  TensorResult tensor{tensor_info(constant), constant.encoding_label(), constant.stored_bytes,
                      decision.action != Action::Keep};
  if (decision.action == Action::Encode) tensor.encoding = format_as(decision.encoding.scheme);
  if (decision.action == Action::Cast) tensor.encoding = name_of(decision.dtype);
  tensor.bytes = draft_.constant_bytes[id];
  tensor.bits_per_weight = bits_per_weight(tensor.bytes, constant.values.count());
  if (const auto& sums = errors_[id]) tensor.error = sums->relative();
  tensor.note = decision.note;
  if (calibrated_ && calibrated_->rounded_plainly.contains(id))
    tensor.note = "rounded plainly, since its fit was worse on the held-out samples";
  if (calibrated_ && calibrated_->biases.contains(id)) {
    tensor.changed = true;
    tensor.note = "a bias, which takes up its layer's mean error";
  }
  return tensor;
}

Version Job::minimum_os_before() const {
  const Model& source = *prepared_.source;
  return source.format == format().name ? source.minimum_os : Version();
}

WriteResult Job::result(const fs::path& output) const {
  const Model& source = *prepared_.source;
  WriteResult result{.input = source.path,
                     .output = output,
                     .format = std::string(format().name),
                     .bytes_before = source.size_bytes(),
                     .bytes_after = draft_.size_bytes(),
                     .minimum_os_before = minimum_os_before().name,
                     .minimum_os = draft_.minimum_os.name,
                     .minimum_runtime = draft_.minimum_runtime.name,
                     .calibration = calibrated_ ? std::optional(calibrated_->result) : std::nullopt,
                     .warnings = prepared_.model->warnings};
  result.warnings.insert(result.warnings.end(), draft_.warnings.begin(), draft_.warnings.end());
  ErrorSums total;
  std::set<std::string_view> warned;
  for (size_t i = 0; i < plan_.decisions.size(); ++i) {
    result.tensors.push_back(tensor_result(i));
    if (const std::string& warning = plan_.decisions[i].warning;
        !warning.empty() && warned.insert(warning).second)
      result.warnings.push_back(warning);
    if (const auto& sums = errors_[i]) {
      total += *sums;
      note_error(result, result.tensors.back().name, sums->relative());
    }
  }
  result.evening = prepared_.evened;
  result.float16 = prepared_.float16;
  result.float_bytes_in_memory = float_bytes_in_memory(prepared_, plan_);
  if (result.worst_error) result.weight_error = total.relative();
  result.squared_signal = total.squared_signal;
  list_foreign_weights(*prepared_.model, result.tensors);
  result.bits_per_weight = bits_over_weights({&result});
  return result;
}

void add_up_models(WriteResult& result) {
  ErrorSums total;
  std::vector<const WriteResult*> models;
  for (const WriteResult& model : result.models) {
    models.push_back(&model);
    result.bytes_before += model.bytes_before;
    result.bytes_after += model.bytes_after;
    result.float_bytes_in_memory += model.float_bytes_in_memory;
    result.format = model.format;
    total +=
        {std::pow(model.weight_error.value_or(0), 2) * model.squared_signal, model.squared_signal};
    if (model.worst_error) note_error(result, model.worst_tensor, *model.worst_error);
  }
  if (result.worst_error) result.weight_error = total.relative();
  result.squared_signal = total.squared_signal;
  result.bits_per_weight = bits_over_weights(models);
}

}  // namespace snugfit
