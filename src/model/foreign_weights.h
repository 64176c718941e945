#pragma once

#include <string>
#include <vector>

#include "model/model.h"

/// Weights that another tool quantized: fp8, GPTQ, AWQ, compressed-tensors, bitsandbytes, MLX and
/// their like. A checkpoint holds each as a tensor of codes and some tables, which only their names
/// tie together. They stay separate constants, since that tool's loader needs them as they are.
namespace snugfit {

enum class Packing : uint8_t {
  OnePerElement,  ///< fp8 or int8
  Gptq,
  Awq,
  CompressedTensors,
  Float4Pairs,
  BitsAndBytes4,
  Mlx,
  Unknown,
};

struct ForeignWeight {
  size_t codes = 0;            ///< an index into the model's constants
  std::vector<size_t> tables;  ///< scales, zero points, group indices
  Packing packing = Packing::Unknown;
  std::string label;  ///< such as "gptq-int4"
  Shape shape;        ///< of the weight; of the codes if the packing is unknown
  int bits = 0;       ///< of a code
  bool bits_are_assumed = false;

  /// The table whose name ends in this way, or null.
  const Tensor* table(const Model& model, std::string_view ending) const;
  /// Of the codes and tables together.
  int64_t size_bytes(const Model& model) const;
};

/// None in a model that has a graph.
std::vector<ForeignWeight> find_foreign_weights(const Model& model);

/// Takes their codes and tables out of a checkpoint's weights, so that `is_foreign` holds for them.
void protect_foreign_weights(Model& model);
/// Whether the constant must be stored exactly as it is. `why_not_weight` then has the reason.
bool is_foreign(const Model& model, const Constant& constant);

}  // namespace snugfit
