#include "model/foreign_weights.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "model/foreign_packing.h"

namespace snugfit {
namespace {

using Words = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view word, Words words) { return std::ranges::count(words, word) > 0; }

std::string_view leaf_of(std::string_view name) { return name.substr(name.rfind('.') + 1); }

/// Nothing but a quantizer gives a tensor such a name, whatever is stored beside it.
bool names_a_scale(std::string_view name) {
  const std::string_view leaf = leaf_of(name);
  return leaf.find("weight_scale") != std::string_view::npos || leaf.ends_with("_scale_inv") ||
         is_one_of(leaf, {"weight_zero_point", "weight_global_scale", "input_scale",
                          "input_zero_point", "input_global_scale", "output_scale",
                          "activation_scale", "scale_weight", "scale_input", "pre_quant_scale",
                          "k_scale", "v_scale", "kv_scale", "qzeros", "SCB"});
}

/// These belong to the quantized weight of their layer, if it has one.
bool names_a_layers_table(std::string_view name) {
  return names_a_scale(name) ||
         is_one_of(leaf_of(name),
                   {"scales", "scale", "biases", "zeros", "zero", "zero_point", "g_idx",
                    "codebooks", "q_scale", "q_scale_max", "q_groups", "q_invperm"});
}

bool is_float8(DType dtype) { return name_of(dtype).starts_with("float8"); }

bool could_be_codes(const Constant& constant) {
  const DType dtype = constant.values.dtype();
  const bool holds_codes =
      is_float8(dtype) || dtype == DType::Float4 || (is_integer(dtype) && bits_of(dtype) <= 32);
  return holds_codes && constant.values.rank() >= 2 && constant.values.count() > 0 &&
         !names_a_layers_table(constant.name);
}

class Finder {
 public:
  explicit Finder(const Model& model) : model_(model) {
    for (size_t i = 0; i < model.constants.size(); ++i) {
      by_name_.emplace(model.constants[i].name, i);
      for (const std::string& alias : model.constants[i].aliases) by_name_.emplace(alias, i);
    }
  }

  std::vector<ForeignWeight> run() const {
    std::map<size_t, std::vector<size_t>> tables_of;
    std::vector<bool> is_table(model_.constants.size());
    for (size_t i = 0; i < model_.constants.size(); ++i) {
      const std::optional<size_t> codes = codes_for(model_.constants[i].name);
      if (!codes) continue;
      tables_of[*codes].push_back(i);
      is_table[i] = true;
    }
    std::vector<ForeignWeight> weights;
    for (size_t i = 0; i < model_.constants.size(); ++i) {
      const Constant& constant = model_.constants[i];
      // An fp8 matrix is a weight even without a scale.
      const bool stands_alone = is_float8(constant.values.dtype()) && could_be_codes(constant);
      const auto tables = tables_of.find(i);
      if (is_table[i] ||
          !(stands_alone || (tables != tables_of.end() && has_scales(tables->second))))
        continue;
      weights.push_back({i, tables != tables_of.end() ? tables->second : std::vector<size_t>()});
    }
    return weights;
  }

 private:
  bool has_scales(const std::vector<size_t>& tables) const {
    return std::ranges::any_of(tables, [&](size_t table) {
      const std::string_view leaf = leaf_of(model_.constants[table].name);
      return leaf.find("scale") != std::string_view::npos || is_one_of(leaf, {"absmax", "SCB"});
    });
  }

  std::optional<size_t> find_codes(const std::string& start, Words endings) const {
    for (const std::string_view ending : endings) {
      const auto found = by_name_.find(start + std::string(ending));
      if (found != by_name_.end() && could_be_codes(model_.constants[found->second]))
        return found->second;
    }
    return std::nullopt;
  }

  /// The codes that the tensor of this name would be a table of.
  std::optional<size_t> codes_for(const std::string& name) const {
    // bitsandbytes may keep its codes in a tensor of floats.
    for (const char* mark : {".absmax", ".nested_", ".quant_map", ".quant_state"})
      if (const size_t at = name.rfind(mark); at != std::string::npos)
        if (const auto found = by_name_.find(name.substr(0, at)); found != by_name_.end())
          return found->second;
    // A table may be named after its weight: weight_scale_inv, down_proj_scales, weight._scale.
    for (const char* mark : {"_scale", ".scale", "._scale", "._shift", "_global_scale", "_zero",
                             "_offset", "_biases", "_g_idx", "_shape", "_format"})
      if (const size_t at = name.rfind(mark); at != std::string::npos)
        if (const auto codes = find_codes(
                name.substr(0, at), {"", "_packed", "_blocks", "_qdata", "._data", "._data._data"}))
          return codes;
    if (!names_a_layers_table(name)) return std::nullopt;
    return find_codes(name.substr(0, name.size() - leaf_of(name).size()),
                      {"weight", "qweight", "weight_packed", "q_weight", "W_q", "codes"});
  }

  const Model& model_;
  std::unordered_map<std::string_view, size_t> by_name_;
};

void protect(Constant& constant, std::string_view reason) {
  if (constant.compression) return;  // an earlier release compressed it, and it can be decoded
  constant.role = Role::Other;
  constant.layout.reset();
  constant.why_not_weight = reason;
}

}  // namespace

const Tensor* ForeignWeight::table(const Model& model, std::string_view ending) const {
  for (const size_t index : tables)
    if (model.constants[index].name.ends_with(ending)) return &model.constants[index].values;
  return nullptr;
}

int64_t ForeignWeight::size_bytes(const Model& model) const {
  int64_t total = model.constants[codes].stored_bytes;
  for (const size_t index : tables) total += model.constants[index].stored_bytes;
  return total;
}

std::vector<ForeignWeight> find_foreign_weights(const Model& model) {
  if (model.has_graph()) return {};
  std::vector<ForeignWeight> weights = Finder(model).run();
  recognize_packings(model, weights);
  return weights;
}

void protect_foreign_weights(Model& model) {
  if (model.has_graph()) return;
  constexpr std::string_view kTable =
      "a scale or table of another tool's quantization, so it stays exact";
  const std::vector<ForeignWeight> weights = find_foreign_weights(model);
  for (Constant& constant : model.constants) {
    // One shard may have the tables of codes that are in the next.
    const bool is_stray =
        !weights.empty() && is_one_of(leaf_of(constant.name), {"scales", "biases"});
    if (is_stray || names_a_scale(constant.name)) protect(constant, kTable);
  }
  for (const ForeignWeight& weight : weights) {
    protect(model.constants[weight.codes], "quantized by another tool, so it stays as it is");
    for (const size_t table : weight.tables) protect(model.constants[table], kTable);
  }
  if (std::ranges::any_of(weights, &ForeignWeight::bits_are_assumed))
    model.warnings.emplace_back(
        "no config.json beside it gives the bits of its MLX weights, so they are listed as if they "
        "had MLX's default group size");
}

bool is_foreign(const Model& model, const Constant& constant) {
  return !model.has_graph() && !constant.why_not_weight.empty();
}

}  // namespace snugfit
