#include <algorithm>

#include <iterator>
#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"
#include "graph/dft_kernel.h"
#include "graph/window.h"

/// The ops that slide a window: convolutions, pools and the short-time Fourier transform.
namespace snugfit::coreml {
namespace {

Parameters placing(const Window& window) {
  Shape pads;
  for (size_t i = 0; i < window.axes(); ++i)
    pads.insert(pads.end(), {window.before[i], window.after[i]});
  std::string type = std::ranges::max(pads) == 0 ? "valid" : "custom";
  if (window.pads_same) type = window.pads_more_after ? "same" : "same_lower";
  return {{"strides", int_vector(window.strides)}, {"pad_type", type}, {"pad", int_vector(pads)}};
}

Shape result_shape(const Window& window, const Var& x, int64_t channels, bool rounds_up = false) {
  if (window.axes() + 2 != x.shape.size()) fail("its window does not suit its input");
  Shape shape{x.shape[0], channels};
  for (size_t i = 0; i < window.axes(); ++i) {
    const int64_t size = x.shape[i + 2];
    shape.push_back(size == kUnknownSize ? kUnknownSize
                    : window.pads_same   ? divide_up(size, window.strides[i])
                                         : window.count(i, size, rounds_up));
  }
  return shape;
}

Shape kernel_of(const Var& weight) {
  if (weight.rank() < 3) fail("its weight has no kernel");
  return {weight.shape.begin() + 2, weight.shape.end()};
}

Var convolve(Lowerer& to, const Window& window, Parameters parameters, const Shape& shape,
             bool with_bias) {
  std::ranges::move(placing(window), std::back_inserter(parameters));
  parameters.insert(parameters.end(), {{"x", to.in(0)},
                                       {"weight", to.in(1)},
                                       {"dilations", int_vector(window.dilations)},
                                       {"groups", int_scalar(to.node().integer("group", 1))}});
  if (with_bias) parameters.emplace_back("bias", to.in(2));
  return to.op(to.mil_op(), parameters, to.in(0).dtype, shape);
}

Var add_bias(Lowerer& to, const Var& y) {
  return to.binary("add", y, to.expand_dims(to.in(2), axes_between(1, y.rank() - 1)));
}

/// MIL's `same_lower` is wrong in one dimension, so there the pads are spelt out if they can be.
Window pool_window(const NodeView& site) {
  Window window(site.node);
  if (window.axes() == 1 && !window.pads_more_after) window.resolve_same_padding(site.sizes(0));
  return window;
}

/// Whether MIL's `ceil_mode` gives ONNX's windows at every size. Without padding, it keeps a last
/// window that starts past the input.
bool can_round_up(const Window& window) {
  for (size_t i = 0; i < window.axes(); ++i)
    if (window.before[i] == 0 && window.kernel[i] < window.strides[i]) return false;
  return window.axes() <= 2 && window.before == window.after;
}

}  // namespace

Var lower_conv(Lowerer& to) {
  const Var x = to.in(0);
  const Var weight = to.in(1);
  const Window window(to.node(), kernel_of(weight));
  if (window.kernel.size() == 3 || std::ranges::max(window.dilations) > 1)
    to.view().require_constant(1, "weight");
  const bool with_bias = to.fixed(2) != nullptr;
  const Var y = convolve(to, window, {}, result_shape(window, x, weight.shape[0]), with_bias);
  return to.has(2) && !with_bias ? add_bias(to, y) : y;
}

Var lower_conv_transpose(Lowerer& to) {
  const Var x = to.in(0);
  const Tensor& weight = to.view().require_constant(1, "weight");
  Window window(to.node(), kernel_of(to.in(1)));
  window.resolve_cropping(to.node(), x.shape);
  Shape shape{x.shape.at(0), weight.shape()[1] * to.node().integer("group", 1)};
  Shape beyond;  // zeros past the last window
  for (size_t i = 0; i < window.axes(); ++i) {
    window.after[i] += beyond.emplace_back(std::max<int64_t>(-window.after[i], 0));
    const int64_t size = x.shape.at(i + 2);
    shape.push_back(size == kUnknownSize ? kUnknownSize : window.transposed_size(i, size));
  }
  const bool overhangs = std::ranges::max(beyond) > 0;
  const bool with_bias = to.fixed(2) != nullptr && !overhangs;
  Parameters sized;
  if (unknown_sizes(shape) == 0) sized.emplace_back("output_shape", int_vector(shape));
  const Var y = to.pad(convolve(to, window, sized, shape, with_bias), Shape(window.axes()), beyond);
  return to.has(2) && !with_bias ? add_bias(to, y) : y;
}

bool is_native_pool(const NodeView& site) {
  const Window window = pool_window(site);
  const bool is_same_lower_1d = window.axes() == 1 && window.pads_same && !window.pads_more_after;
  return !is_same_lower_1d && !site.wants(1) && std::ranges::max(window.dilations) == 1;
}

Var lower_pool(Lowerer& to) {
  Var x = to.cast(to.in(0), is_float(to.in(0).dtype) ? to.in(0).dtype : DType::Float32);
  Window window = pool_window(to.view());
  bool counts_padding = to.view().flag("count_include_pad");
  const Shape shape = result_shape(window, x, x.shape.at(1), to.view().flag("ceil_mode"));
  bool rounds_up = to.view().flag("ceil_mode") && !window.pads_same &&
                   (unknown_sizes({shape.begin() + 2, shape.end()}) > 0 ||
                    shape != result_shape(window, x, shape[1]));
  if (rounds_up && !can_round_up(window)) {
    // Rounding up is rounding down after more padding at the end, short of a window that holds
    // nothing else. No average counts that padding.
    if (counts_padding) x = to.pad(x, window.before, window.after);
    for (size_t i = 0; i < window.axes(); ++i) {
      const int64_t given = window.after[i];
      window.after[i] = std::max(given, std::min(given + window.strides[i], window.kernel[i]) - 1);
      if (!counts_padding) continue;
      window.before[i] = 0;
      window.after[i] -= given;
    }
    rounds_up = counts_padding = false;
  }
  Parameters parameters = placing(window);
  parameters.insert(parameters.end(), {{"x", x},
                                       {"kernel_sizes", int_vector(window.kernel)},
                                       {"ceil_mode", bool_scalar(rounds_up)}});
  if (to.mil_op() == "avg_pool")
    parameters.emplace_back("exclude_padding_from_average", bool_scalar(!counts_padding));
  return to.op(to.mil_op(), parameters, x.dtype, shape);
}

bool is_native_stft(const NodeView& site) {
  const bool is_real = site.sizes(0) && (site.rank(0) == 2 || site.known_size(0, 2) == 1);
  return is_real && site.constant(1) != nullptr && site.constant(site.has(2) ? 2 : 3) != nullptr;
}

Var lower_stft(Lowerer& to) {
  Var signal = to.in(0);
  if (signal.rank() == 2) signal = to.expand_dims(signal, {2});

  const int64_t step = to_integers(*to.fixed(1)).at(0);
  const int64_t length = to.has(2) ? to.fixed(2)->count() : to_integers(*to.fixed(3)).at(0);
  constexpr int64_t kLongestFrame = 1 << 14;
  if (step < 1 || length < 1 || length > kLongestFrame)
    fail("frames of {} samples, {} apart, are not supported", length, step);
  const int64_t bins = to.node().integer("onesided", 1) != 0 ? length / 2 + 1 : length;
  const Tensor kernel =
      dft_kernel(to.has(2) ? to_floats(*to.fixed(2)) : std::vector<float>(length, 1), bins);
  const int64_t frames =
      signal.shape[1] == kUnknownSize ? kUnknownSize : (signal.shape[1] - length) / step + 1;
  const Var spectrum = to.op("conv",
                             {{"x", to.transpose(signal, {0, 2, 1})},
                              {"weight", to.constant("dft", cast(kernel, signal.dtype))},
                              {"strides", int_vector({step})},
                              {"pad_type", std::string("valid")},
                              {"pad", int_vector({0, 0})},
                              {"dilations", int_vector({1})},
                              {"groups", int_scalar(1)}},
                             signal.dtype, {signal.shape[0], 2 * bins, frames});
  const Var sizes =
      to.concat({to.sizes_of(signal, 0, 1), to.constant(int_vector({2, bins, -1}))}, 0);
  return to.transpose(to.reshape(spectrum, sizes, {signal.shape[0], 2, bins, frames}),
                      {0, 3, 2, 1});
}

}  // namespace snugfit::coreml
