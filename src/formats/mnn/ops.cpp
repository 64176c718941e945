#include "formats/mnn/ops.h"

#include <algorithm>

#include "base/cast.h"
#include "base/error.h"

namespace snugfit::mnn {
namespace {

/// An op whose result has the type of its first input.
Value same_type(OpKind kind, const Values& inputs, Table parameters = {}) {
  if (inputs.empty() || !inputs.front()) fail("an input that it needs is missing");
  return inputs.front().builder->add(kind, inputs, inputs.front().is_float, std::move(parameters));
}

bool is_comparison(Binary operation) {
  using enum Binary;
  return std::ranges::count(std::array{Greater, GreaterOrEqual, Less, LessOrEqual, Equal, NotEqual},
                            operation) > 0;
}

/// Whether it is a constant that a float holds exactly, with room for a difference of two.
bool is_small_constant(Value x) {
  constexpr int64_t kLimit = 1 << 23;
  const std::optional<Tensor>& literal = x.builder->producer(x).literal;
  return literal && std::ranges::all_of(to_integers(*literal),
                                        [](int64_t value) { return std::abs(value) < kLimit; });
}

bool is_single_constant(Value x) {
  const std::optional<Tensor>& literal = x.builder->producer(x).literal;
  return literal && literal->count() == 1;
}

Table reshaping() { return Table().byte(1, fmt::underlying(Order::Nchw)); }

}  // namespace

Value unary(Unary operation, Value x) {
  // MNN computes these two in floats, which lose the low digits of an integer above 2^24.
  if (!x.is_float && operation == Unary::Abs) return maximum(x, -x);
  if (!x.is_float && operation == Unary::Square) return exactly(Reduction::Prod, x, x, true);
  return same_type(op::kUnary, {x}, Table().integer(0, fmt::underlying(operation)));
}

Value binary(Binary operation, Operand a, Operand b) {
  // With AVX-512, MNN's Less is wrong.
  if (operation == Binary::Less) return binary(Binary::Greater, b, a);
  Value first = a.like(b.value);
  Value second = b.like(first);
  if (first.is_float != second.is_float) fail("its operands differ in type");
  // Where a comparison broadcasts floats itself, MNN takes their bits for integers.
  if (first.is_float && is_comparison(operation) && first.id != second.id &&
      !is_single_constant(first) && !is_single_constant(second)) {
    first = broadcast(first, shape_of(second));
    second = broadcast(second, shape_of(first));
  }
  return first.builder->add(op::kBinary, {first, second},
                            first.is_float && !is_comparison(operation),
                            Table().integer(0, fmt::underlying(operation)));
}

Value equals(Operand a, Operand b) {
  // On x86, MNN's Equal compares the bits of floats: NaN equals NaN, and 0 differs from -0.
  return a.like(b.value).is_float ? 1 - differs(a, b) : binary(Binary::Equal, a, b);
}

Value minimum(Operand a, Operand b) {
  return a.like(b.value).is_float ? binary(Binary::Min, a, b) : select(a > b, b, a);
}

Value maximum(Operand a, Operand b) {
  return a.like(b.value).is_float ? binary(Binary::Max, a, b) : select(a > b, a, b);
}

Value exactly(Reduction operation, Value a, Operand b, bool have_one_shape) {
  Values both{a, b.like(a)};
  if (!have_one_shape) both = {broadcast(a, shape_of(both[1])), broadcast(both[1], shape_of(a))};
  return reduce(operation, same_type(op::kStack, both), {0}, false);
}

Value relu(Value x, float slope) {
  return x.is_float ? same_type(op::kRelu, {x}, Table().real(0, slope))
                    : exactly(Reduction::Max, x, 0);
}

Value round_to_even(Value x) {
  const Value away = unary(Unary::RoundAway, x);
  const Value is_no_tie = differs(unary(Unary::Abs, x - away), 0.5);
  return select(is_no_tie, away, unary(Unary::RoundAway, x * 0.5) * 2);
}

Value select(Value condition, Operand a, Operand b) {
  const Value first = a.like(b.value);
  return first.builder->add(op::kSelect, {condition, first, b.like(first)}, first.is_float);
}

Value cast(Value x, Type type) {
  return x.builder->add(op::kCast, {x}, type == Type::Float,
                        Table().integer(1, fmt::underlying(type)));
}

Value as_float(Value x) { return x.is_float ? x : cast(x, Type::Float); }
Value as_integer(Value x) { return x.is_float ? cast(x, Type::Int32) : x; }

Value converted(Value x, Order from, Order to) {
  return same_type(op::kConvertTensor, {x},
                   Table().byte(0, fmt::underlying(from)).byte(1, fmt::underlying(to)));
}

Value shape_of(Value x) { return x.builder->add(op::kShape, {x}, false); }

Value sizes_of(Value x, int64_t begin, int64_t end) { return slice(shape_of(x), 0, begin, end); }

Value size_of(Value x, int64_t axis) {
  if (axis >= 0) return gather(shape_of(x), x.builder->scalar(static_cast<double>(axis), false), 0);
  return squeeze(sizes_of(x, axis, axis == -1 ? kToTheEnd : axis + 1));
}

Value product(Value sizes) {
  return reduce(Reduction::Prod, concat({sizes.builder->integers({1}), sizes}), {0}, true);
}

Value reshape(Value x, const Shape& shape) {
  if (std::ssize(shape) > kMaxRank) fail("MNN's tensors have at most {} axes", kMaxRank);
  return shape.empty() ? squeeze(x) : same_type(op::kReshape, {x}, reshaping().integers(0, shape));
}

Value reshape(Value x, Value shape) { return same_type(op::kReshape, {x, shape}, reshaping()); }

Value reshape_exactly(Value x, Value shape) {
  // MNN takes a shape in this order for one from TensorFlow, where 0 has no other meaning. A sum
  // has the order of its first term.
  const Op zero{.kind = op::kConst,
                .order = Order::Nhwc,
                .literal = Tensor::of(DType::Int32, {1}, std::vector{0})};
  return reshape(x, x.builder->add(zero, {}, {false}).front() + shape);
}

Value squeeze(Value x, const Shape& axes) {
  return same_type(op::kSqueeze, {x}, axes.empty() ? Table() : Table().integers(0, axes));
}

Value unsqueeze(Value x, const Shape& axes) {
  return axes.empty() ? x : same_type(op::kUnsqueeze, {x}, Table().integers(0, axes));
}

Value along(Value vector, int64_t axis, int64_t rank) {
  if (axis == rank - 1) return vector;
  Shape shape(rank - axis, 1);
  shape.front() = -1;
  return reshape(vector, shape);
}

Value permute(Value x, const Shape& order) {
  return std::ranges::is_sorted(order) ? x
                                       : same_type(op::kPermute, {x}, Table().integers(0, order));
}

Value concat(const Values& parts, int64_t axis) {
  return parts.size() == 1 ? parts.front()
                           : same_type(op::kConcat, parts, Table().integer(0, axis));
}

Value broadcast(Value x, Value shape) { return same_type(op::kBroadcastTo, {x, shape}); }

Value fill(Value shape, Value scalar) {
  return shape.builder->add(op::kFill, {shape, scalar}, scalar.is_float);
}

Value slice(Value x, Value starts, Value ends, const Shape& axes) {
  return same_type(op::kStridedSlice, {x, starts, ends, x.builder->integers(axes)},
                   Table().integer(slice_field::IsOnnx, 1));
}

Value slice(Value x, int64_t axis, int64_t start, int64_t end) {
  if (start == 0 && end == kToTheEnd) return x;
  const Value starts = x.builder->integers({start});
  return slice(x, starts, x.builder->integers({end}), {axis});
}

Value range(Operand start, Value end, Operand step) {
  const Values bounds{start.like(end), end, step.like(end)};
  if (std::ranges::all_of(bounds, is_small_constant)) return same_type(op::kRange, bounds);
  // MNN works out the length in floats. So it gets a range from 0 that is a little too long.
  const bool is_from_zero = !start.value && start.number == 0;
  const Value span = is_from_zero ? end : end - start;
  const Value longer =
      same_type(op::kRange, {end.builder->scalar(0, false), span + span / (1 << 20), bounds[2]});
  const Value count =
      !step.value && step.number == 1 ? span : (span + step - unary(Unary::Sign, bounds[2])) / step;
  const Value offsets =
      slice(longer, end.builder->integers({0}), unsqueeze(maximum(count, 0), {0}), {0});
  return is_from_zero ? offsets : offsets + start;
}

Value gather(Value x, Value indices, int64_t axis) {
  if (axis >= 0) return same_type(op::kGather, {x, indices}, Table().integer(0, axis));
  // This may be the first axis, which MNN will not count from the end.
  const Value from_start = size_of(shape_of(x), 0) + static_cast<double>(axis);
  return same_type({op::kGather.type, 0}, {x, indices, from_start});
}

Value reversed(Value x, int64_t axis) {
  const Value last = size_of(x, axis) - 1;
  return gather(x, range(last, x.builder->scalar(-1, false), -1), axis);
}

Value pad(Value x, Value amounts) { return same_type(op::kPadding, {x, amounts}); }

Value reduce(Reduction operation, Value x, const Shape& axes, bool keep_dims) {
  Table parameters;
  parameters.byte(reduction_field::Operation, fmt::underlying(operation))
      .flag(reduction_field::KeepDims, keep_dims);
  if (!axes.empty()) parameters.integers(reduction_field::Axes, axes);
  return same_type(op::kReduction, {x}, std::move(parameters));
}

Value reduce_or(Reduction operation, Value x, int64_t axis, double of_nothing) {
  if (operation == Reduction::Sum || operation == Reduction::Mean)
    return reduce(operation, x, {axis}, true);
  Values shape{sizes_of(x, 0, axis), x.builder->integers({1})};
  if (axis != -1) shape.push_back(sizes_of(x, axis + 1, kToTheEnd));
  const Value neutral = fill(concat(shape), x.builder->scalar(of_nothing, x.is_float));
  return reduce(operation, concat({x, neutral}, axis), {axis}, true);
}

Value matmul(Value a, Value b, bool transpose_a, bool transpose_b) {
  if (!a.is_float) fail("MNN multiplies matrices of floats only");
  return same_type(op::kMatMul, {a, b}, Table().flag(1, transpose_a).flag(2, transpose_b));
}

}  // namespace snugfit::mnn
