#include <algorithm>
#include <array>

#include "base/cast.h"
#include "base/error.h"
#include "graph/decompose/decompose.h"
#include "graph/decompose/value.h"
#include "graph/dft_kernel.h"

namespace snugfit::decompose {
namespace {

constexpr int64_t kLongestTransform = 8192;

/// A Fourier transform as one matrix product. Real and imaginary parts lie side by side.
struct Transform {
  int64_t samples;  ///< that it is given; those beyond `length` are ignored
  int64_t parts;    ///< 1 for real samples, and 2 for complex ones
  int64_t length;
  bool is_onesided;
  bool is_inverse = false;

  bool gives_reals() const { return is_inverse && is_onesided; }
  int64_t bins() const { return is_onesided && !is_inverse ? length / 2 + 1 : length; }

  /// How often a sample counts. One side of a spectrum stands for the other side too.
  float copies(int64_t sample) const {
    if (!gives_reals()) return 1;
    return 2 * sample > length ? 0 : 2 * sample % length == 0 ? 1 : 2;
  }

  Tensor basis() const {
    const std::vector<float> kernel = to_floats(dft_kernel(std::vector<float>(length, 1), bins()));
    const int64_t results = gives_reals() ? 1 : 2;
    std::vector<float> values(samples * parts * bins() * results);
    for (int64_t sample = 0; sample < std::min(samples, length); ++sample) {
      for (int64_t bin = 0; bin < bins(); ++bin) {
        const float cosine = kernel[bin * length + sample];
        // The sign of a sine that should be 0 would decide a phase of pi or -pi.
        const float sine =
            2 * (sample * bin) % length == 0
                ? 0
                : kernel[(bins() + bin) * length + sample] * (is_inverse ? -1.0F : 1.0F);
        const std::array<std::array<float, 2>, 2> turn{{{cosine, sine}, {-sine, cosine}}};
        for (int64_t part = 0; part < parts; ++part)
          for (int64_t result = 0; result < results; ++result)
            values[((sample * parts + part) * bins() + bin) * results + result] =
                turn[part][result] * copies(sample);
      }
    }
    return Tensor::of(DType::Float32, {samples * parts, bins() * results}, std::move(values));
  }

  /// `rows` has `leading` axes, and then one for the samples and their parts.
  Value apply(const Value& rows, int64_t leading) const {
    if (std::min(samples, length) < 1 || std::max(samples, length) > kLongestTransform ||
        (parts != 1 && parts != 2))
      fail("its length must be fixed, and at most {}", kLongestTransform);
    Shape shape(leading);
    shape.insert(shape.end(), {bins(), gives_reals() ? 1 : 2});
    const Value product = op("MatMul", {cast(rows, DType::Float32), constant(basis())});
    return cast(reshape(is_inverse ? product / length : product, shape), rows.dtype);
  }
};

}  // namespace

void dft(const Site& site) {
  const int64_t rank = site.rank(0);
  const int64_t axis =
      site.axis(site.has(2) ? to_integers(site.require_constant(2, "axis")).at(0) : -2);
  if (axis == rank - 1) fail("its last axis is for the parts of complex numbers");
  Transform transform{site.known_size(0, axis), site.known_size(0, -1), 0, site.flag("onesided"),
                      site.flag("inverse")};
  transform.length = site.has(1) ? to_integers(site.require_constant(1, "length")).at(0)
                     : transform.gives_reals() ? 2 * (transform.samples - 1)
                                               : transform.samples;
  // Swapping the axis with the second last is its own inverse.
  Shape order = axes_between(0, rank);
  std::swap(order[axis], order[rank - 2]);
  Shape rows(rank - 2);
  rows.push_back(transform.samples * transform.parts);
  site.out(
      transpose(transform.apply(reshape(transpose(site.in(0), order), rows), rank - 2), order));
}

void stft(const Site& site) {
  const int64_t length = site.has(2) ? site.known_size(2, 0)
                                     : to_integers(site.require_constant(3, "frame length")).at(0);
  const int64_t parts = site.sizes(0) && site.rank(0) == 3 && site.known_size(0, 2) == 2 ? 2 : 1;
  const Value step = cast(site.scalar_in(1), DType::Int64);
  const Value starts = range(0, site.size(0, 1) - (length - 1), step) * parts;
  const Value places = range(0, length * parts);
  Value frames = gather(reshape(site.in(0), {0, -1}), unsqueeze(starts, {1}) + places, 1);
  if (site.has(2)) frames = frames * (parts == 1 ? site.in(2) : gather(site.in(2), places / 2));
  site.out(
      Transform{length, parts, length, site.node.integer("onesided", 1) != 0}.apply(frames, 2));
}

}  // namespace snugfit::decompose
