#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>

#include "base/mapped_file.h"
#include "formats/torch/pickle.h"

namespace snugfit::torch {

bool is_torch_file(ByteSpan content);
/// Whether the object is a call that would rebuild a tensor.
bool is_tensor(const Object& object);

/// What `torch.save` wrote, in its zip form or the older one: objects, and the storages that
/// their tensors view.
class Archive {
 public:
  explicit Archive(const MappedFile& file);

  const Object& root() const { return *root_; }
  const std::deque<Object>& objects() const { return unpickler_.objects(); }
  /// Lazy. Equal views of one storage give tensors with one source.
  Tensor tensor(const Object& object);

 private:
  void read_zip_form(const MappedFile& file);
  void read_legacy_form(const MappedFile& file);
  Tensor view(const std::vector<const Object*>& arguments, std::optional<DType> dtype);
  Tensor rebuild(std::string_view function, const Object& arguments, int depth);

  Bytes pickle_;
  Unpickler unpickler_;
  const Object* root_ = nullptr;
  std::unordered_map<std::string, Tensor> storages_;
  std::map<std::string, Tensor> views_;
};

}  // namespace snugfit::torch
