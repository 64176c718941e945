#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// The most channels that any CPU packs together.
constexpr int64_t kWidestPack = 16;

/// The packed input that the others match, if each is packed alike or is a scalar constant.
const Packed* common_packing(const Site& site, size_t count) {
  const Packed* common = nullptr;
  for (size_t i = 0; i < count; ++i) {
    if (site.scalar(i) && site.constant(i)->rank() <= 1) continue;
    const Packed* packed = site.packed(i);
    if (packed == nullptr) return nullptr;
    if (common != nullptr && (packed->form != common->form || packed->like.id != common->like.id ||
                              packed->channels != common->channels))
      return nullptr;
    common = packed;
  }
  return common;
}

/// The least and the greatest value of an integer type that is narrower than MNN's.
std::optional<std::pair<double, double>> narrow_range(std::optional<DType> dtype) {
  if (!dtype || !is_integer(*dtype) || bits_of(*dtype) >= 32) return {};
  const double count = std::ldexp(1, bits_of(*dtype));
  const double least = is_signed_integer(*dtype) ? -count / 2 : 0;
  return std::pair{least, least + count - 1};
}

/// Overflows as the source's type would.
Value wrapped(Value x, std::optional<DType> dtype) {
  const auto range = narrow_range(dtype);
  if (!range || x.is_float) return x;
  const auto [least, most] = *range;
  if (least == 0) return binary(Binary::BitAnd, x, most);
  return binary(Binary::BitAnd, x - least, most - least) + least;
}

}  // namespace

void lower_elementwise(const Site& site, size_t count, bool keeps_zero,
                       const std::function<Value(const Values&)>& compute) {
  const Packed* packing = common_packing(site, count);
  if (packing != nullptr &&
      (packing->channels <= 1 || (!keeps_zero && packing->channels % kWidestPack != 0)))
    packing = nullptr;
  Values inputs;
  for (size_t i = 0; i < count; ++i)
    inputs.push_back(packing != nullptr && site.packed(i) != nullptr ? site.packed(i)->value
                                                                     : site.in(i));
  const Value result = compute(inputs);
  if (packing != nullptr)
    site.out(packing->with(result));
  else
    site.out(wrapped(result, site.type(0).dtype));
}

void lower_unary(const Site& site, Unary operation) {
  lower_elementwise(site, 1, operation == Unary::Tanh, [&](const Values& x) {
    if (x[0].is_float || operation == Unary::Abs || operation == Unary::Neg ||
        operation == Unary::Sign)
      return unary(operation, x[0]);
    return as_integer(unary(operation, as_float(x[0])));
  });
}

void lower_binary(const Site& site, Binary operation) {
  using enum Binary;
  if (operation == Greater || operation == GreaterOrEqual || operation == Less ||
      operation == LessOrEqual) {
    const Value a = site.in(0);
    return site.out(binary(operation, a, site.in(1)));
  }
  const bool keeps_zero =
      operation != Div && site.constant(0) == nullptr && site.constant(1) == nullptr;
  lower_elementwise(
      site, std::max<size_t>(site.node.inputs.size(), 1), keeps_zero, [&](const Values& x) {
        return std::accumulate(x.begin() + 1, x.end(), x[0], [&](Value a, Value b) {
          if (a.is_float || (operation != Mul && operation != Min && operation != Max))
            return binary(operation, a, b);
          if (operation != Mul && x.size() == 2 && site.sizes(1) == Shape())
            return operation == Min ? minimum(a, b) : maximum(a, b);
          const std::optional<Shape> shape = site.type(0).static_shape();
          return exactly(operation == Mul   ? Reduction::Prod
                         : operation == Min ? Reduction::Min
                                            : Reduction::Max,
                         a, b, x.size() == 2 && shape && shape == site.type(1).static_shape());
        });
      });
}

void lower_add(const Site& site) {
  for (const size_t side : {0, 1}) {
    Op* convolution = site.sole_convolution(side);
    const Tensor* bias = site.constant(1 - side);
    if (convolution == nullptr || bias == nullptr) continue;
    const Packed& packed = *site.packed(side);
    const bool is_rows = packed.form == Packed::Form::Rows;
    const int channel_axis = bias->rank() - (is_rows                                 ? 1
                                             : packed.form == Packed::Form::Sequence ? 2
                                                                                     : 3);
    const bool keeps_rank =
        channel_axis <= (is_rows ? 0 : 1) || (site.sizes(side) && bias->rank() <= site.rank(side));
    if (channel_axis < 0 || !keeps_rank || bias->count() != packed.channels ||
        bias->shape()[channel_axis] != packed.channels)
      continue;
    std::ranges::transform(convolution->bias, to_floats(*bias), convolution->bias.begin(),
                           std::plus());
    return site.out(packed);
  }
  lower_binary(site, Binary::Add);
}

void lower_mod(const Site& site) {
  lower_elementwise(site, 2, false, [&](const Values& x) {
    if (x[0].is_float || !site.flag("fmod")) return binary(Binary::Mod, x[0], x[1]);
    const Value remainder = binary(Binary::Mod, unary(Unary::Abs, x[0]), unary(Unary::Abs, x[1]));
    return select(x[0] < 0, -remainder, remainder);
  });
}

void lower_pow(const Site& site) {
  const std::optional<float> exponent = site.scalar(1);
  if ((exponent == 2 || exponent == 3) &&
      site.constant(1)->rank() <= (site.sizes(0) ? site.rank(0) : 0))
    return lower_elementwise(site, 1, true, [&](const Values& x) {
      const Value square = unary(Unary::Square, x[0]);
      if (exponent == 2) return square;
      return square.is_float ? square * x[0] : exactly(Reduction::Prod, square, x[0], true);
    });
  const Value x = site.in(0);
  const Value y = site.in(1);
  if (x.is_float == y.is_float) return site.out(binary(Binary::Pow, x, y));
  const Value power = binary(Binary::Pow, as_float(x), as_float(y));
  site.out(x.is_float ? power : as_integer(power));
}

void lower_bit_shift(const Site& site) {
  const Binary shift = site.choice("direction", {"RIGHT", "LEFT"}) == "LEFT" ? Binary::ShiftLeft
                                                                             : Binary::ShiftRight;
  lower_elementwise(site, 2, false, [&](const Values& x) { return binary(shift, x[0], x[1]); });
}

void lower_bitwise_not(const Site& site) { site.out(wrapped(-1 - site.in(0), site.type(0).dtype)); }

void lower_not(const Site& site) { site.out(1 - site.in(0)); }

void lower_equal(const Site& site) {
  const Value a = site.in(0);
  site.out(equals(a, site.in(1)));
}

void lower_is_nan(const Site& site) { site.out(differs(site.in(0), site.in(0))); }

void lower_is_inf(const Site& site) {
  const Value x = site.in(0);
  const bool positive = site.node.integer("detect_positive", 1) != 0;
  const bool negative = site.node.integer("detect_negative", 1) != 0;
  if (!positive && !negative) return site.out(fill(shape_of(x), site.builder.scalar(0, false)));
  // In fp16, MNN turns this constant into the largest finite number, but not every input.
  const Value turned = positive && negative ? unary(Unary::Abs, x) : positive ? x : -x;
  site.out(binary(Binary::GreaterOrEqual, turned, HUGE_VAL));
}

void lower_round(const Site& site) { site.out(round_to_even(site.in(0))); }

void lower_where(const Site& site) {
  const auto is_single = [&](size_t input) {
    const std::optional<Shape> shape = site.type(input).static_shape();
    return shape && element_count(*shape) == 1;
  };
  const Value condition = site.in(0);
  const Value a = site.in(1);
  const Value b = site.in(2);
  // MNN does not broadcast the last input if the one before it has the size of the result.
  site.out(select(condition, a, is_single(1) || is_single(2) ? b : broadcast(b, shape_of(a))));
}

void lower_identity(const Site& site) {
  if (const Packed* packed = site.packed(0))
    site.out(packed->with(packed->value));
  else
    site.out(site.in(0));
}

void lower_cast(const Site& site) {
  const std::optional<DType> to = onnx_type(site.node.integer("to", 0));
  if (!to) fail("its type is unknown");
  const bool from_float = site.packed(0) != nullptr || site.in(0).is_float;
  if (from_float && is_float(*to)) return lower_identity(site);
  const Value x = site.in(0);
  if (is_float(*to)) return site.out(as_float(x));
  if (site.type(0).dtype == DType::Bool) return site.out(x);
  site.out(to == DType::Bool ? differs(x, 0) : wrapped(as_integer(x), to));
}

}  // namespace snugfit::mnn
