#include "base/tensor.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/error.h"

namespace snugfit {

Tensor::Tensor(Source source, DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      count_(element_count(shape_)),
      source_(std::move(source)) {}

Tensor::Tensor(DType dtype, Shape shape, Bytes bytes)
    : Tensor(deferred(dtype, std::move(shape), [bytes] { return bytes; })) {
  if (std::cmp_not_equal(bytes.size(), size_bytes()))
    fail("{} of shape {} takes {} bytes, but {} are stored", dtype, shape_text(shape_),
         size_bytes(), bytes.size());
}

Tensor Tensor::deferred(DType dtype, Shape shape, std::function<Bytes()> source) {
  return {std::make_shared<const std::function<Bytes()>>(std::move(source)), dtype,
          std::move(shape)};
}

Bytes Tensor::bytes() const {
  Bytes bytes = (*source_)();
  expect(std::cmp_equal(bytes.size(), size_bytes()), "a tensor's source to fill its shape");
  return bytes;
}

Tensor Tensor::viewed_as(DType dtype, Shape shape) const {
  Tensor view(source_, dtype, std::move(shape));
  if (view.size_bytes() != size_bytes())
    fail("{} bytes cannot be read as {} of shape {}", size_bytes(), dtype,
         shape_text(view.shape()));
  return view;
}

std::vector<size_t> find_equal_tensors(const std::vector<Tensor>& tensors) {
  std::vector<size_t> first(tensors.size());
  std::iota(first.begin(), first.end(), 0);
  std::map<std::pair<DType, Shape>, std::vector<size_t>> by_shape;
  for (size_t i = 0; i < tensors.size(); ++i)
    by_shape[{tensors[i].dtype(), tensors[i].shape()}].push_back(i);

  const auto split = [&](const std::vector<size_t>& alike, size_t hashed_bytes) {
    std::map<uint64_t, std::vector<size_t>> groups;
    for (const size_t i : alike) {
      const Bytes bytes = tensors[i].bytes();
      groups[XXH3_64bits(bytes.data(), std::min(bytes.size(), hashed_bytes))].push_back(i);
    }
    std::erase_if(groups, [](const auto& group) { return group.second.size() < 2; });
    return groups;
  };
  for (const auto& [shape, alike] : by_shape) {
    if (alike.size() < 2) continue;
    // The first bytes tell nearly all weights apart, so that few are read in full.
    for (const auto& [start_hash, same_start] : split(alike, 256)) {
      for (const auto& [hash, same] : split(same_start, SIZE_MAX)) {
        const Bytes original = tensors[same.front()].bytes();
        for (const size_t i : std::span(same).subspan(1))
          if (text_of(tensors[i].bytes().span()) == text_of(original.span()))
            first[i] = same.front();
      }
    }
  }
  return first;
}

}  // namespace snugfit
