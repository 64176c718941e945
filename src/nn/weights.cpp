#include "nn/weights.h"

#include "base/cast.h"
#include "base/error.h"
#include "base/text.h"
#include "model/foreign_decoding.h"

namespace snugfit::nn {
namespace {

std::string usual_name(const std::string& stored_name, std::span<const Renaming> renamings) {
  std::string name = "^" + stored_name;
  for (const auto& [stored, usual] : renamings) {
    const size_t anchor = stored.starts_with('^') ? 1 : 0;
    if (const size_t at = name.find(stored); at != std::string::npos)
      name.replace(at + anchor, stored.size() - anchor, usual);
  }
  return name.substr(1);
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Weights::Weights(const Model& checkpoint, std::span<const Renaming> renamings)
    : constants_(constants_with_foreign_decoded(checkpoint)) {
  for (const Constant& constant : constants_) {
    std::vector<std::string> names = constant.aliases;
    names.push_back(constant.name);
    for (const std::string& name : names) {
      const auto entry = by_name_.emplace(usual_name(name, renamings), &constant).first;
      if (entry->second != &constant) fail("has \"{}\" in two namings", entry->first);
    }
  }
}

const Constant& Weights::find(const std::string& name) const {
  if (!has(name)) fail("lacks the tensor \"{}\", in any naming, which its config calls for", name);
  return *by_name_.at(name);
}

int64_t Weights::rows_of(const std::string& name) const {
  const Shape& shape = find(name).values.shape();
  return shape.empty() ? 1 : shape[0];
}

NamedTensor Weights::take(const std::string& name, const Shape& shape) {
  const Constant& constant = find(name);
  const Tensor& values = constant.values;
  if (!is_float(values.dtype()) || values.count() == 0 ||
      without_ones(values.shape()) != without_ones(shape))
    fail("tensor \"{}\" is {} of shape {}, but its config calls for floats of shape {}",
         constant.name, values.dtype(), shape_text(values.shape()), shape_text(shape));
  taken_.insert(&constant);
  return {constant.name, cast(values, DType::Float32).reshaped(shape)};
}

void Weights::pass_over(const std::string& glob) {
  for (const auto& [name, constant] : by_name_)
    if (matches_glob(glob, name)) taken_.insert(constant);
}

void Weights::require_all_taken() const {
  std::vector<std::string> left;
  for (const Constant& constant : constants_)
    if (!taken_.contains(&constant)) left.push_back(constant.name);
  if (!left.empty())
    fail("has {} that its config has no place for, such as \"{}\"",
         count_text(std::ssize(left), "tensor"), left.front());
}

}  // namespace snugfit::nn
