#include <algorithm>

#include "formats/coreml/lower/lowerer.h"
#include "formats/coreml/lower/table.h"
#include "graph/dft_kernel.h"

/// The ops that slide a window: convolutions, pools and the short-time Fourier transform.
namespace snugfit::coreml {
namespace {

struct Window {
  Window(Lowerer& to, const Var& x, Shape kernel_sizes)
      : kernel(std::move(kernel_sizes)),
        strides(to.per_axis("strides", kernel.size(), 1)),
        dilations(to.per_axis("dilations", kernel.size(), 1)),
        auto_pad(to.choice("auto_pad", {"NOTSET", "SAME_LOWER", "SAME_UPPER", "VALID"})) {
    if (kernel.empty() || kernel.size() + 2 != x.shape.size() || unknown_sizes(kernel) > 0 ||
        std::ranges::min(strides) < 1 || std::ranges::min(dilations) < 1)
      fail("its window does not suit its input");
    const Shape ends = to.per_axis("pads", 2 * kernel.size(), 0);
    if (std::ranges::min(ends) < 0) fail("has negative pads");
    for (size_t i = 0; i < kernel.size(); ++i)
      pads.insert(pads.end(), {ends[i], ends[kernel.size() + i]});
    if (auto_pad != "NOTSET") std::ranges::fill(pads, 0);
  }

  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool is_same() const { return auto_pad.starts_with("SAME"); }
  std::string pad_type() const {
    if (is_same()) return auto_pad == "SAME_LOWER" ? "same_lower" : "same";
    return std::ranges::count(pads, 0) == std::ssize(pads) ? "valid" : "custom";
  }
  Parameters parameters() const {
    return {{"strides", int_vector(strides)}, {"pad_type", pad_type()}, {"pad", int_vector(pads)}};
  }
  Shape result_shape(const Var& x, int64_t channels, bool round_up = false) const {
    Shape shape{x.shape[0], channels};
    for (size_t i = 0; i < kernel.size(); ++i) {
      const int64_t size = x.shape[i + 2];
      const int64_t padding = pads[2 * i] + pads[2 * i + 1];
      const int64_t room = size + padding - span(i);
      int64_t steps = is_same()  ? (size - 1) / strides[i]
                      : round_up ? divide_up(room, strides[i])
                                 : room / strides[i];
      if (round_up && padding > 0 && steps * strides[i] >= size + pads[2 * i]) --steps;
      shape.push_back(size == kUnknownSize ? kUnknownSize : steps + 1);
    }
    return shape;
  }

  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;  ///< before and after, for each axis in turn
  std::string auto_pad;
};

Shape kernel_of(const Var& weight) {
  if (weight.rank() < 3) fail("its weight has no kernel");
  return {weight.shape.begin() + 2, weight.shape.end()};
}

Var convolve(Lowerer& to, const Window& window, Parameters parameters, const Shape& shape,
             bool with_bias) {
  const Parameters placing = window.parameters();
  parameters.insert(parameters.end(), placing.begin(), placing.end());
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

/// For the axes from the third on.
Var pad_with_zeros(Lowerer& to, const Var& x, const Shape& pads) {
  if (std::ranges::max(pads) == 0) return x;
  Shape shape = x.shape;
  for (size_t axis = 2; axis < shape.size(); ++axis)
    if (shape[axis] != kUnknownSize) shape[axis] += pads[2 * axis - 4] + pads[2 * axis - 3];
  Shape all(4);
  all.insert(all.end(), pads.begin(), pads.end());
  return to.op("pad",
               {{"x", x},
                {"pad", int_vector(all)},
                {"mode", std::string("constant")},
                {"constant_val", to.scalar(x.dtype, 0)}},
               x.dtype, shape);
}

struct Pooling {
  Window window;
  bool rounds_up = false;
  bool counts_padding = false;

  /// Whether MIL's `ceil_mode` gives ONNX's windows at every size. Without padding, it keeps a last
  /// window that starts past the input.
  bool can_round_up() const {
    for (size_t i = 0; i < window.kernel.size(); ++i)
      if (i == 2 || window.pads[2 * i] != window.pads[2 * i + 1] ||
          (window.pads[2 * i] == 0 && window.kernel[i] < window.strides[i]))
        return false;
    return true;
  }

  /// Rounding up is rounding down after more padding at the end, short of a window that holds
  /// nothing else. No average counts that padding.
  Var round_up_by_padding(Lowerer& to, const Var& x) {
    const Shape given = window.pads;
    for (size_t i = 0; i < window.kernel.size(); ++i) {
      int64_t& after = window.pads[2 * i + 1];
      after = std::max(after, std::min(after + window.strides[i], window.kernel[i]) - 1);
    }
    rounds_up = false;
    if (!std::exchange(counts_padding, false)) return x;
    std::ranges::transform(window.pads, given, window.pads.begin(), std::minus());
    return pad_with_zeros(to, x, given);
  }

  Var apply(Lowerer& to, const Var& x) const {
    Parameters parameters = window.parameters();
    parameters.insert(parameters.end(), {{"x", x},
                                         {"kernel_sizes", int_vector(window.kernel)},
                                         {"ceil_mode", bool_scalar(rounds_up)}});
    if (to.mil_op() == "avg_pool")
      parameters.emplace_back("exclude_padding_from_average", bool_scalar(!counts_padding));
    return to.op(to.mil_op(), parameters, x.dtype, window.result_shape(x, x.shape[1], rounds_up));
  }

  /// MIL's `same_lower` is wrong in one dimension. The pads are spelt out, or if they depend on a
  /// flexible size, the pool gets a second dimension.
  Var apply_same_lower_1d(Lowerer& to, const Var& x) {
    const int64_t stride = window.strides[0];
    if (x.shape[2] == kUnknownSize && stride > 1) {
      for (Shape* sizes : {&window.kernel, &window.strides, &window.dilations})
        sizes->insert(sizes->begin(), 1);
      window.pads.assign(4, 0);
      return to.squeeze(apply(to, to.expand_dims(x, {2})), {2});
    }
    const int64_t in_last_step = stride == 1 ? 1 : (x.shape[2] - 1) % stride + 1;
    const int64_t total = std::max<int64_t>(0, window.kernel[0] - in_last_step);
    window.pads = {total - total / 2, total / 2};
    window.auto_pad = "NOTSET";
    return apply(to, x);
  }
};

}  // namespace

Var lower_conv(Lowerer& to) {
  const Var x = to.in(0);
  const Var weight = to.in(1);
  const Window window(to, x, kernel_of(weight));
  if (window.kernel.size() == 3 || std::ranges::max(window.dilations) > 1)
    to.require_fixed(1, "weight");
  const bool with_bias = to.fixed(2) != nullptr;
  const Var y = convolve(to, window, {}, window.result_shape(x, weight.shape[0]), with_bias);
  return to.has(2) && !with_bias ? add_bias(to, y) : y;
}

Var lower_conv_transpose(Lowerer& to) {
  const Var x = to.in(0);
  const Tensor& weight = to.require_fixed(1, "weight");
  Window window(to, x, kernel_of(to.in(1)));
  const size_t axes = window.kernel.size();
  const Shape extra = to.per_axis("output_padding", axes, 0);
  const auto* wanted = to.node().find<Shape>("output_shape");

  Shape shape{x.shape[0], weight.shape()[1] * to.node().integer("group", 1)};
  Shape beyond(2 * axes);  // zeros past the last window
  for (size_t i = 0; i < axes; ++i) {
    const int64_t size = x.shape[i + 2];
    const int64_t full = (size - 1) * window.strides[i] + window.span(i);
    int64_t& before = window.pads[2 * i];
    int64_t& after = window.pads[2 * i + 1];
    if (wanted != nullptr || window.is_same()) {
      if (wanted != nullptr && size == kUnknownSize)
        fail("output_shape needs sizes that are fixed");
      const int64_t total =
          full + extra[i] -
          (wanted != nullptr ? wanted->at(wanted->size() - axes + i) : size * window.strides[i]);
      before =
          std::max<int64_t>(0, window.auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2);
      after = total - before;
    }
    beyond[2 * i + 1] = std::max<int64_t>(0, extra[i] - after);
    after = std::max<int64_t>(0, after - extra[i]);
    shape.push_back(size == kUnknownSize ? kUnknownSize : full - before - after);
  }
  window.auto_pad = "NOTSET";

  const bool overhangs = std::ranges::max(beyond) > 0;
  const bool with_bias = to.fixed(2) != nullptr && !overhangs;
  Parameters sized;
  if (unknown_sizes(shape) == 0) sized.emplace_back("output_shape", int_vector(shape));
  const Var y = pad_with_zeros(to, convolve(to, window, sized, shape, with_bias), beyond);
  return to.has(2) && !with_bias ? add_bias(to, y) : y;
}

Var lower_pool(Lowerer& to) {
  const Var x = to.cast(to.in(0), is_float(to.in(0).dtype) ? to.in(0).dtype : DType::Float32);
  const Window window(to, x, to.node().get("kernel_shape", Shape{}));
  if (std::ranges::max(window.dilations) > 1) fail("Core ML's pools have no dilation");
  Pooling pooling{window, to.node().integer("ceil_mode", 0) != 0 && !window.is_same(),
                  to.node().integer("count_include_pad", 0) != 0};
  if (window.auto_pad == "SAME_LOWER" && x.rank() == 3) return pooling.apply_same_lower_1d(to, x);
  const Shape rounded_down = window.result_shape(x, 1);
  if (unknown_sizes({rounded_down.begin() + 2, rounded_down.end()}) == 0 &&
      rounded_down == window.result_shape(x, 1, /*round_up=*/true))
    pooling.rounds_up = false;
  if (!pooling.rounds_up || pooling.can_round_up()) return pooling.apply(to, x);
  const Var padded = pooling.round_up_by_padding(to, x);
  return pooling.apply(to, padded);
}

Var lower_stft(Lowerer& to) {
  Var signal = to.in(0);
  if (signal.rank() == 2) signal = to.expand_dims(signal, {2});
  if (signal.rank() != 3 || signal.shape[2] != 1) fail("a complex signal is not supported");
  const int64_t step = to_integers(to.require_fixed(1, "step")).at(0);
  const int64_t length = to.has(2) ? to.require_fixed(2, "window").count()
                                   : to_integers(to.require_fixed(3, "frame length")).at(0);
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
