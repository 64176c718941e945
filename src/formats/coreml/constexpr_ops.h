#pragma once

#include <string>
#include <vector>

#include "formats/coreml/program_index.h"
#include "model/model.h"

/// Reading the ops that hold compressed constants.
namespace snugfit::coreml {

/// The value of an output of a `const` or `constexpr_*` op. Lazy.
Tensor constant_value(const Definition& output, const ProgramIndex& index, const Blobs& blobs);

/// The op, and the `constexpr_*` ops that feed it.
std::vector<const pb::Operation*> constexpr_chain(const pb::Operation& op,
                                                  const ProgramIndex& index);
/// The tensors that an op holds, by operand.
std::vector<std::pair<std::string, const pb::Value*>> stored_operands(const pb::Operation& op,
                                                                      const ProgramIndex& index);

/// Names the scheme, given the axes of the weight that the op yields.
Compression describe_compression(const pb::Operation& op, const std::optional<Layout>& layout,
                                 const ProgramIndex& index, const Blobs& blobs);

/// The indices and palettes of a `constexpr_lut_to_dense`, in their iOS 18 shapes.
std::pair<Tensor, Tensor> palette_operands(const pb::Operation& op, const ProgramIndex& index,
                                           const Blobs& blobs);
/// The mask of a `constexpr_sparse_to_dense`, likewise.
Tensor sparse_mask(const pb::Operation& op, const ProgramIndex& index, const Blobs& blobs);

/// uint1 to uint8; nothing for a width that Core ML lacks.
std::optional<DType> index_type(int bits);

}  // namespace snugfit::coreml
