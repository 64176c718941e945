#include "formats/mnn/lowering/site.h"

#include <algorithm>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "base/strided.h"

namespace snugfit::mnn {
namespace {

/// Smaller float constants are written as they are, and not reported.
constexpr int64_t kListedElements = 1024;

Value constant_value(Lowerer& lowerer, const std::string& name, const Tensor& tensor) {
  if (tensor.rank() > kMaxRank) fail("MNN's tensors have at most {} axes", kMaxRank);
  if (!is_numeric(tensor.dtype())) fail("MNN has no {} tensors", tensor.dtype());
  if (!is_float(tensor.dtype())) {
    // Computed now, so that a value that does not fit is a refusal of this node.
    const Bytes words =
        in_context(fmt::format("MNN's integers have 32 bits: constant \"{}\"", name),
                   [&] { return cast(tensor, DType::Int32).bytes(); });
    return lowerer.builder.literal({DType::Int32, tensor.shape(), words});
  }
  if (!is_float_matrix(tensor) || tensor.count() < kListedElements)
    return lowerer.builder.literal(cast(tensor, DType::Float32));
  const size_t index = lowerer.add_constant(
      {.name = name,
       .values = tensor,
       .why_not_weight = "MNN compresses only what a convolution, a matrix product or a look-up "
                         "uses, and no stack of very small matrices"});
  return lowerer.builder.add({.kind = op::kConst, .rows = Rows{index}}, {}, {true}).front();
}

}  // namespace

Packed::Form form_for(const Window& window) {
  return window.axes() == 1 ? Packed::Form::Sequence : Packed::Form::Image;
}

Window plane_of(Window window) {
  for (Shape* list :
       {&window.kernel, &window.strides, &window.dilations, &window.before, &window.after}) {
    if (list->size() == 1) list->push_back(list == &window.before || list == &window.after ? 0 : 1);
    list->erase(list->begin(), list->end() - 2);
  }
  return window;
}

Packed pack(Value plain, Packed::Form form, int64_t channels) {
  const Value four_axes = form == Packed::Form::Rows       ? reshape(plain, {-1, channels, 1, 1})
                          : form == Packed::Form::Sequence ? unsqueeze(plain, {3})
                                                           : plain;
  return {converted(four_axes, Order::Nchw, Order::Packed), form, channels,
          form == Packed::Form::Rows ? plain : Value()};
}

Value unpack(const Packed& packed, const std::optional<Shape>& sizes) {
  const Value x = converted(packed.value, Order::Packed, Order::Nchw);
  if (packed.form == Packed::Form::Image) return x;
  if (packed.form == Packed::Form::Sequence) return squeeze(x, {3});
  if (sizes && !sizes->empty()) {
    Shape shape = *sizes;
    shape.back() = packed.channels;
    if (std::ranges::count(shape, -1) <= 1 && std::ranges::count(shape, 0) == 0)
      return reshape(x, shape);
  }
  // The shape keeps this order through both ops, which makes a 0 in it a size of 0.
  const Value like =
      x.builder->add({.kind = op::kShape, .order = Order::Nhwc}, {packed.like}, {false}).front();
  return reshape(x, concat({slice(like, 0, 0, -1), x.builder->integers({packed.channels})}));
}

Value Lowerer::plain(const std::string& name) {
  if (const auto found = plain_values.find(name); found != plain_values.end()) return found->second;
  // The sizes of an output may be only what its author declared.
  if (const auto found = packed_values.find(name); found != packed_values.end())
    return unpack(found->second,
                  index.is_output(name) ? std::nullopt : graph.type_of(name).sizes());
  const Tensor* constant = graph.constant(name);
  if (constant == nullptr) fail("an input that it needs is missing");
  return plain_values[name] = constant_value(*this, name, *constant);
}

size_t Lowerer::add_constant(Constant constant) {
  for (auto [at, end] = constants_by_name.equal_range(constant.name); at != end; ++at) {
    Constant& known = constants[at->second];
    if (known.layout != constant.layout || known.values.source_id() != constant.values.source_id())
      continue;
    known.role = std::max(known.role, constant.role);
    return at->second;
  }
  constant.stored_bytes = constant.values.size_bytes();
  constants_by_name.emplace(constant.name, constants.size());
  constants.push_back(std::move(constant));
  return constants.size() - 1;
}

Value Site::in(size_t input) const { return lowerer.plain(node.input(input)); }

Value Site::bound(size_t input) const {
  const Tensor* tensor = constant(input);
  if (tensor == nullptr || is_float(tensor->dtype())) return in(input);
  std::vector<int32_t> words;
  for (const int64_t value : to_integers(*tensor))
    words.push_back(static_cast<int32_t>(std::clamp(value, -kToTheEnd, kToTheEnd)));
  return builder.literal(Tensor::of(DType::Int32, tensor->shape(), std::move(words)));
}

const Packed* Site::packed(size_t input) const {
  const auto found = lowerer.packed_values.find(node.input(input));
  return found == lowerer.packed_values.end() ? nullptr : &found->second;
}

Packed Site::packed_as(size_t input, Packed::Form form, int64_t channels) const {
  const Packed* known = packed(input);
  return known != nullptr && known->form == form ? *known : pack(in(input), form, channels);
}

Op* Site::sole_convolution(size_t input) const {
  const Packed* value = packed(input);
  if (value == nullptr || !value->is_open || !lowerer.index.has_one_use(node.input(input)))
    return nullptr;
  return &builder.producer(value->value);
}

std::optional<ConstantView> Site::constant_view(size_t input) const {
  return view_weight(node.input(input), lowerer.graph, lowerer.index);
}

Value Site::size(size_t input, int64_t axis) const {
  const int64_t known = known_size(input, axis);
  return known >= 0 ? builder.scalar(static_cast<double>(known), false)
                    : size_of(in(input), this->axis(axis, input));
}

Rows Site::weight(const ConstantView& view, Role role, int out_axis, int in_axis) const {
  Constant constant{.name = view.name, .values = view.values};
  constant.add_consumer(role, view.axes.at(out_axis), view.axes.at(in_axis));
  return {lowerer.add_constant(std::move(constant)), 0, view.size(out_axis)};
}

void Site::out(Value value, size_t output) const {
  if (!node.output(output).empty()) lowerer.plain_values[node.output(output)] = value;
}

void Site::out(const Packed& value) const { lowerer.packed_values[node.output()] = value; }

}  // namespace snugfit::mnn
