#pragma once

#include "model/checkpoint.h"

/// Checkpoints with no place for a description hold a compressed weight as an int8 `NAME.q` and a
/// float `NAME.s` that multiplies it by broadcasting.
namespace snugfit {

/// Fills in the model's constants, with each such pair as one.
void add_tensors_and_int8_pairs(const std::vector<NamedTensor>& tensors, Model& model);

class Int8PairWriter : public CheckpointWriter {
 public:
  Int8PairWriter(ModelPtr model, std::string_view format, std::vector<DType> missing_floats = {});

 protected:
  /// Throws if a reader would take a plain tensor for half of a pair.
  std::vector<EntryGroup> pair_groups(const std::vector<Assignment>& assignments,
                                      Draft& draft) const;

 private:
  std::vector<Entry> encoded_entries(const Encoding& encoding) const final;

  std::string_view format_;
};

}  // namespace snugfit
