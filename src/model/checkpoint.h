#pragma once

#include <functional>
#include <string>
#include <vector>

#include "model/writer.h"

/// What the formats that hold tensors and no graph have in common.
namespace snugfit {

Constant checkpoint_constant(std::string name, Tensor values);
/// `parts` are named by suffix: ".q", ".s".
Constant compressed_constant(std::string name, Tensor decoded, const Scheme& scheme,
                             std::vector<NamedTensor> parts);

std::vector<Bytes> part_bytes(const std::vector<NamedTensor>& parts);

/// A tensor of the output, known by type and shape before its bytes are.
struct Entry {
  std::string name;
  DType dtype;
  Shape shape;

  int64_t size_bytes() const { return bytes_for(dtype, element_count(shape)); }
};

/// The entries that one constant becomes, and the work that yields their bytes in that order.
struct EntryGroup {
  size_t constant;
  std::vector<Entry> entries;
  int64_t elements;
  std::function<std::vector<Bytes>()> produce;
};

class CheckpointWriter : public Writer {
 public:
  CheckpointWriter(ModelPtr model, std::string_view format, Capabilities declared);

  bool can_keep(const Constant& /*constant*/) const override { return same_format_; }
  Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                        const Magnitudes& magnitudes) const override;

 protected:
  const Model& model() const { return *model_; }

  /// Named by suffix.
  virtual std::vector<Entry> encoded_entries(const Encoding& encoding) const = 0;
  /// It outlives the writer, so it is no member function.
  using Packer = std::vector<Bytes> (*)(const Encoded&);
  /// Fills in `draft.constant_bytes`. Throws if two entries would have one name.
  std::vector<EntryGroup> entry_groups(const std::vector<Assignment>& assignments, Packer pack,
                                       Draft& draft) const;
  /// Repeats the entries under each other name of their constant.
  void add_aliases(EntryGroup& group) const;

 private:
  ModelPtr model_;
  bool same_format_;
};

}  // namespace snugfit
