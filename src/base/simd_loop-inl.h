// Compiled once for each SIMD target, hence Highway's form of include guard.
#if defined(SNUGFIT_SIMD_LOOP_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SNUGFIT_SIMD_LOOP_INL_H
#undef SNUGFIT_SIMD_LOOP_INL_H
#else
#define SNUGFIT_SIMD_LOOP_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace snugfit::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
constexpr Floats kFloats;

/// The lanes of one step of a loop. A short load is filled with zeros.
template <bool kWhole>
struct Part {
  static constexpr bool whole = kWhole;
  size_t count;

  template <typename D>
  HWY_INLINE hn::Vec<D> load(D d, const hn::TFromD<D>* from) const {
    return kWhole ? hn::LoadU(d, from) : hn::LoadN(d, from, count);
  }
  template <typename D>
  HWY_INLINE void store(hn::Vec<D> vector, D d, hn::TFromD<D>* to) const {
    kWhole ? hn::StoreU(vector, d, to) : hn::StoreN(vector, d, to, count);
  }
};

/// Calls `step(index, part)` for each vector of floats in `size`, and then for the ragged end.
template <typename Step>
HWY_INLINE void for_each_vector(size_t size, const Step& step) {
  const size_t lanes = hn::Lanes(kFloats);
  size_t i = 0;
  for (; i + lanes <= size; i += lanes) step(i, Part<true>{lanes});
  if (i < size) step(i, Part<false>{size - i});
}

}  // namespace snugfit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
