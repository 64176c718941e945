#include <algorithm>
#include <numeric>

#include "base/cast.h"
#include "base/derivation.h"
#include "base/error.h"
#include "base/strided.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// The weights of one or of several groups.
struct Filter {
  std::optional<Rows> rows;  ///< if they are constant
  Value given;               ///< if not: [first, rest, height, width]
  std::vector<float> bias;   ///< for each output
  int64_t inputs = 0;        ///< of all groups together
  int64_t groups = 1;

  int64_t outputs() const { return std::ssize(bias); }

  Filter group(int64_t index, bool is_transposed) const {
    const int64_t count = outputs() / groups;
    Filter part{rows,
                {},
                {bias.begin() + index * count, bias.begin() + (index + 1) * count},
                inputs / groups};
    const int64_t first_axis = is_transposed ? part.inputs : count;
    if (rows)
      part.rows = Rows{rows->constant, index * rows->count / groups, rows->count / groups};
    else
      part.given = slice(given, 0, index * first_axis, (index + 1) * first_axis);
    return part;
  }
};

Value one_op(OpKind kind, Value x, const Filter& filter, const Window& plane, const Shape& extra) {
  namespace field = common_field;
  constexpr uint8_t kSamePadding = 2;
  Op op{.kind = kind, .rows = filter.rows, .bias = filter.bias};
  const auto pair = [&](int x_slot, const Shape& values) {
    op.parameters.integer(x_slot, values[1]).integer(x_slot + 1, values[0]);
  };
  pair(field::KernelX, plane.kernel);
  pair(field::StrideX, plane.strides);
  pair(field::DilateX, plane.dilations);
  pair(field::PadX, plane.before);
  op.parameters.integer(field::Group, filter.groups)
      .integer(field::Outputs, filter.outputs())
      .integer(field::Inputs, filter.inputs);
  if (plane.pads_same)
    op.parameters.byte(field::PadMode, kSamePadding);
  else
    op.parameters.integers(field::Pads,
                           {plane.before[0], plane.before[1], plane.after[0], plane.after[1]});
  if (!extra.empty()) op.parameters.integers(field::OutPads, extra);
  Values inputs{x};
  if (!filter.rows)
    inputs.insert(inputs.end(),
                  {filter.given, x.builder->literal(
                                     Tensor::of(DType::Float32, {filter.outputs()}, filter.bias))});
  return x.builder->add(std::move(op), inputs, {true}).front();
}

/// `extra` is the output padding of a transposed convolution, and empty for any other.
Packed convolve(const Packed& x, Filter filter, const Window& window, const Shape& extra = {}) {
  const bool is_transposed = !extra.empty();
  const Window plane = plane_of(window);
  Packed result{x.value, x.form, filter.outputs(), {}, filter.rows.has_value()};
  if (filter.groups > 1 && filter.groups == filter.inputs && filter.outputs() > filter.inputs) {
    // With each channel repeated, this too is depthwise.
    Shape sources(filter.outputs());
    for (int64_t i = 0; i < filter.outputs(); ++i)
      sources[i] = i / (filter.outputs() / filter.inputs);
    const Value plain = converted(x.value, Order::Packed, Order::Nchw);
    result.value =
        converted(gather(plain, plain.builder->integers(sources), 1), Order::Nchw, Order::Packed);
    filter.inputs = filter.groups = filter.outputs();
    if (!filter.rows)
      filter.given = reshape(filter.given, {-1, 1, plane.kernel[0], plane.kernel[1]});
  }
  if (filter.groups == 1) {
    result.value = one_op(is_transposed ? op::kDeconvolution : op::kConvolution, result.value,
                          filter, plane, extra);
  } else if (filter.groups == filter.inputs) {
    result.value = one_op(is_transposed ? op::kDeconvolutionDepthwise : op::kConvolutionDepthwise,
                          result.value, filter, plane, extra);
  } else {
    // MNN's integer kernels take one group at a time.
    const int64_t inputs = filter.inputs / filter.groups;
    Values parts;
    for (int64_t i = 0; i < filter.groups; ++i) {
      const Packed part = x.with(slice(x.value, 1, i * inputs, (i + 1) * inputs));
      parts.push_back(convolve(part, filter.group(i, is_transposed), window, extra).value);
    }
    result = result.with(concat(parts, 1));
  }
  return result;
}

/// As an image for each output depth, whose channels are the input's times the kernel's depth.
Value convolve_volume(Value x, Filter filter, const Window& window) {
  Builder& builder = *x.builder;
  const Value padded =
      pad(x, builder.integers({0, 0, 0, 0, window.before[0], window.after[0], 0, 0, 0, 0}));
  const Value starts = range(0, size_of(padded, 2) - static_cast<double>(window.span(0) - 1),
                             static_cast<double>(window.strides[0]));
  const Value taps = range(0, builder.scalar(static_cast<double>(window.span(0)), false),
                           static_cast<double>(window.dilations[0]));
  const Value stacks =
      permute(gather(padded, unsqueeze(starts, {1}) + taps, 2), {0, 2, 1, 3, 4, 5});
  filter.inputs *= window.kernel[0];
  const Value images =
      reshape(stacks, concat({builder.integers({-1, filter.inputs}), sizes_of(x, 3, 5)}));
  const Value y =
      unpack(convolve(pack(images, Packed::Form::Image, filter.inputs), filter, window));
  return permute(reshape_exactly(y, concat({sizes_of(stacks, 0, 2), sizes_of(y, 1, 4)})),
                 {0, 2, 1, 3, 4});
}

/// What Conv and ConvTranspose share.
struct Layer {
  explicit Layer(const Site& node_site)
      : site(node_site),
        shape(weight_shape(node_site)),
        window(node_site.node, Shape(shape.begin() + 2, shape.end())),
        view(node_site.constant_view(1)) {
    filter.groups = site.node.integer("group", 1);
    if (filter.groups <= 0 || shape[0] % filter.groups != 0)
      fail("its groups do not divide its weight");
    const bool is_transposed = site.node.is("ConvTranspose");
    filter.inputs = is_transposed ? shape[0] : shape[1] * filter.groups;
    filter.bias.resize(is_transposed ? shape[1] * filter.groups : shape[0]);
    if (const Tensor* bias = site.constant(2)) {
      if (bias->count() != filter.outputs()) fail("its bias does not suit its weight");
      filter.bias = to_floats(*bias);
    }
    if (view && !std::ranges::is_sorted(view->axes)) store_as(permuted(view->values, view->axes));
  }

  static Shape weight_shape(const Site& site) {
    const std::optional<Shape> shape = site.type(1).static_shape();
    if (!shape || element_count(*shape) == 0 || element_count(*shape) > INT32_MAX)
      fail("the shape of its weight must be fixed");
    if (shape->size() < 3 || shape->size() > 5) fail("only 1 to 3 spatial axes are supported");
    return *shape;
  }

  void store_as(Tensor values) {
    view->values = std::move(values);
    view->axes.resize(view->rank());
    std::iota(view->axes.begin(), view->axes.end(), 0);
  }

  /// For weights that are known only at run time, and have `first` entries along the first axis.
  void give(Value weights, int64_t first) {
    const Window plane = plane_of(window);
    filter.given = reshape(weights, {first, -1, plane.kernel[0], plane.kernel[1]});
  }

  bool has_late_bias() const { return site.has(2) && site.constant(2) == nullptr; }

  void finish(Value y) const {
    site.out(has_late_bias() ? y + along(site.in(2), 1, std::ssize(shape)) : y);
  }

  void finish(const Packed& y) const {
    if (has_late_bias()) return finish(unpack(y));
    site.out(y);
  }

  const Site& site;
  Shape shape;
  Window window;
  std::optional<ConstantView> view;
  Filter filter;
};

/// With the values of each run of `size` in the opposite order. Lazy.
Tensor runs_reversed(const Tensor& tensor, int64_t size) {
  Shape places(size);
  std::iota(places.rbegin(), places.rend(), 0);
  return picked(tensor.reshaped({tensor.count() / size, size}), 1, places).reshaped(tensor.shape());
}

Value cropped(Value y, const Shape& before, const Shape& after) {
  for (int64_t axis = 0; axis < std::ssize(before); ++axis)
    y = slice(y, 2 + axis, before[axis], after[axis] > 0 ? -after[axis] : kToTheEnd);
  return y;
}

bool splits_into_phases(const Layer& layer) {
  const Window& window = layer.window;
  for (size_t axis = 0; axis < window.axes(); ++axis)
    if (window.kernel[axis] % window.strides[axis] != 0 || window.dilations[axis] != 1)
      return false;
  return layer.view && layer.filter.groups == 1 && window.axes() <= 2 &&
         window.strides.front() == window.strides.back();
}

/// As a plain convolution with an output channel for each place within a stride. That gives each
/// output channel scales of its own, which MNN's transposed convolution cannot have.
void lower_by_phases(Layer& layer) {
  const Window plane = plane_of(layer.window);
  const int64_t inputs = layer.shape[0];
  const int64_t outputs = layer.shape[1];
  const int64_t phases = plane.strides[0] * plane.strides[1];
  const Shape taps{plane.kernel[0] / plane.strides[0], plane.kernel[1] / plane.strides[1]};
  const Tensor split = layer.view->values.reshaped(
      {inputs, outputs, taps[0], plane.strides[0], taps[1], plane.strides[1]});
  layer.store_as(runs_reversed(permuted(split, {1, 3, 5, 0, 2, 4}), taps[0] * taps[1])
                     .reshaped({outputs * phases, inputs, taps[0], taps[1]}));
  Filter filter{layer.site.weight(*layer.view, Role::Convolution, 0, 1), {}, {}, inputs};
  for (const float bias : layer.filter.bias) filter.bias.insert(filter.bias.end(), phases, bias);

  Window window = layer.window;
  Shape cut_after = window.after;
  for (size_t axis = 0; axis < window.axes(); ++axis) {
    const int64_t more_steps =
        divide_up(std::max<int64_t>(-cut_after[axis], 0), window.strides[axis]);
    cut_after[axis] += more_steps * window.strides[axis];
    window.kernel[axis] = taps[axis];
    window.strides[axis] = 1;
    window.before[axis] = taps[axis] - 1;
    window.after[axis] = taps[axis] - 1 + more_steps;
  }
  Value y = unpack(convolve(layer.site.packed_as(0, form_for(window), inputs), filter, window));
  if (window.axes() == 1) {
    // With an empty batch, a size of -1 could not be worked out.
    const Value shape =
        concat({sizes_of(y, 0, 1), y.builder->integers({outputs}),
                exactly(Reduction::Prod, sizes_of(y, 2, 3), static_cast<double>(phases))});
    y = reshape_exactly(permute(reshape(y, {-1, phases, 0}), {0, 2, 1}), shape);
  } else if (phases > 1) {
    y = y.builder->add(op::kDepthToSpace, {y}, true,
                       Table().integer(0, plane.strides[0]).flag(1, true));
  }
  layer.finish(cropped(y, layer.window.before, cut_after));
}

/// As a plain convolution, with the kernel mirrored, of the input with zeros between its values.
void lower_by_spreading(Layer& layer) {
  const Site& site = layer.site;
  Window& window = layer.window;
  const int64_t groups = layer.filter.groups;
  const Shape grouped{groups, layer.shape[0] / groups, layer.shape[1],
                      element_count(window.kernel)};
  if (layer.view) {
    Shape shape = layer.shape;
    shape[0] = layer.filter.outputs();
    shape[1] = grouped[1];
    layer.store_as(
        runs_reversed(permuted(layer.view->values.reshaped(grouped), {0, 2, 1, 3}), grouped[3])
            .reshaped(shape));
    layer.filter.rows = site.weight(*layer.view, Role::Convolution, 0, 1);
  } else {
    layer.give(reversed(permute(reshape(site.in(1), grouped), {0, 2, 1, 3}), 3),
               layer.filter.outputs());
  }
  Value x = site.in(0);
  const Shape cut_before = window.before;
  Shape cut_after = window.after;
  for (int64_t axis = 0; axis < std::ssize(cut_after); ++axis) {
    const int64_t stride = std::exchange(window.strides[axis], 1);
    Shape gaps(2 * (layer.shape.size() + 1));
    gaps[2 * (axis + 3) + 1] = stride - 1;
    Shape factors(layer.shape.size(), 1);
    factors[axis + 2] = stride;
    const Value shape = shape_of(x) * site.builder.integers(factors);
    x = reshape_exactly(pad(unsqueeze(x, {axis + 3}), site.builder.integers(gaps)), shape);
    cut_after[axis] += stride - 1;
    window.before[axis] = window.span(axis) - 1;
    window.after[axis] = window.before[axis] - std::min<int64_t>(cut_after[axis], 0);
  }
  layer.finish(cropped(convolve_volume(x, layer.filter, window), cut_before, cut_after));
}

/// In low-memory mode, MNN's own padding of an input with one place spoils weights in blocks.
bool pads_a_single_place(const Site& site, const Window& window) {
  for (size_t axis = 0; axis < window.axes(); ++axis)
    if (site.known_size(0, 2 + static_cast<int64_t>(axis)) != 1) return false;
  return element_count(window.kernel) > 1;
}

Value with_padding(Value x, const Window& window) {
  Shape amounts(4);
  for (size_t axis = 0; axis < window.axes(); ++axis)
    amounts.insert(amounts.end(), {window.before[axis], window.after[axis]});
  return pad(x, x.builder->integers(amounts));
}

Value padded_same(const Site& site, const Window& window) {
  Values amounts{site.builder.integers({0, 0, 0, 0})};
  for (size_t axis = 0; axis < window.axes(); ++axis) {
    const Value size = unsqueeze(site.size(0, 2 + static_cast<int64_t>(axis)), {0});
    const Value last_step =
        binary(Binary::Mod, size - 1, static_cast<double>(window.strides[axis])) + 1;
    const Value total = maximum(static_cast<double>(window.span(axis)) - last_step, 0);
    const Value before = (total + (window.pads_more_after ? 0 : 1)) / 2;
    amounts.insert(amounts.end(), {before, total - before});
  }
  return pad(site.in(0), concat(amounts));
}

}  // namespace

void lower_conv(const Site& site) {
  Layer layer(site);
  Window& window = layer.window;
  window.resolve_same_padding(site.sizes(0));
  if (layer.view)
    layer.filter.rows = site.weight(*layer.view, Role::Convolution, 0, 1);
  else
    layer.give(site.in(1), layer.shape[0]);
  // MNN's own automatic padding is SAME_UPPER, and covers two axes.
  Value padded;
  if (window.pads_same && (!window.pads_more_after || window.axes() == 3)) {
    padded = padded_same(site, window);
    window.pads_same = false;
  } else if (layer.filter.groups < layer.filter.inputs && pads_a_single_place(site, window)) {
    padded = with_padding(site.in(0), window);
    window.before = window.after = Shape(window.axes());
  }
  if (window.axes() == 3)
    return layer.finish(convolve_volume(padded ? padded : site.in(0), layer.filter, window));
  const int64_t inputs = layer.filter.inputs;
  const Packed x =
      padded ? pack(padded, form_for(window), inputs) : site.packed_as(0, form_for(window), inputs);
  layer.finish(convolve(x, layer.filter, window));
}

void lower_conv_transpose(const Site& site) {
  Layer layer(site);
  layer.window.resolve_cropping(site.node, site.sizes(0));
  if (splits_into_phases(layer)) return lower_by_phases(layer);
  Window& window = layer.window;
  if (window.axes() == 3) return lower_by_spreading(layer);
  if (layer.view) {
    // MNN's scales run through the weights as stored, so only a scale for each pair of an input
    // and an output channel keeps output channels apart.
    layer.store_as(layer.view->values.reshaped(
        {layer.shape[0] * layer.shape[1], 1, element_count(window.kernel)}));
    layer.filter.rows = site.weight(*layer.view, Role::TransposedConvolution, 0, 1);
  } else {
    layer.give(site.in(1), layer.shape[0]);
  }
  Shape extra(2);
  for (size_t axis = 0; axis < window.axes(); ++axis) {
    extra[axis] = std::max<int64_t>(-window.after[axis], 0);
    window.after[axis] += extra[axis];
  }
  layer.finish(convolve(site.packed_as(0, form_for(window), layer.filter.inputs), layer.filter,
                        window, extra));
}

}  // namespace snugfit::mnn
