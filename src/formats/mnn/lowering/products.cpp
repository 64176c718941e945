#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

/// The input as a weight, if it is a constant matrix.
std::optional<ConstantView> matrix(const Site& site, size_t input) {
  std::optional<ConstantView> view = site.constant_view(input);
  return view && view->rank() == 2 ? view : std::nullopt;
}

Shape last_two_swapped(int64_t rank) {
  Shape order(rank);
  for (int64_t axis = 0; axis < rank; ++axis) order[axis] = axis;
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

/// An operand, and whether MatMul is left to transpose it.
std::pair<Value, bool> operand(const Site& site, size_t input) {
  const Node* transpose = site.lowerer.index.producer(site.node.input(input), "Transpose");
  const Shape* order = transpose != nullptr ? transpose->find<Shape>("perm") : nullptr;
  if (order == nullptr || order->size() < 2 || order->end()[-2] != std::ssize(*order) - 1)
    return {site.in(input), false};
  Shape rest = *order;
  std::swap(rest.end()[-2], rest.back());
  return {permute(site.lowerer.plain(transpose->input(0)), rest), true};
}

/// [length, bins * 2], with each bin's real and imaginary parts side by side.
Tensor fourier_basis(int64_t length, int64_t bins) {
  std::vector<float> basis;
  for (int64_t time = 0; time < length; ++time) {
    for (int64_t bin = 0; bin < bins; ++bin) {
      const int64_t turns = time * bin % length;
      const double angle =
          2 * std::numbers::pi * static_cast<double>(turns) / static_cast<double>(length);
      basis.push_back(static_cast<float>(std::cos(angle)));
      basis.push_back(2 * turns % length == 0 ? 0 : static_cast<float>(-std::sin(angle)));
    }
  }
  return Tensor::of(DType::Float32, {length, 2 * bins}, std::move(basis));
}

}  // namespace

Packed linear(const Packed& rows, Rows weight, std::vector<float> bias) {
  bias.resize(weight.count);
  Op op{.kind = op::kConvolution, .rows = weight, .bias = std::move(bias)};
  op.parameters.integer(common_field::Outputs, weight.count)
      .integer(common_field::Inputs, rows.channels);
  const Value result = rows.value.builder->add(std::move(op), {rows.value}, {true}).front();
  return {result, rows.form, weight.count, rows.like, true};
}

void lower_matmul(const Site& site) {
  if (const auto weight = matrix(site, 1)) {
    const Packed rows = site.packed_as(0, Packed::Form::Rows, weight->size(0));
    return site.out(linear(rows, site.weight(*weight, Role::Product, 1, 0)));
  }
  if (const auto weight = matrix(site, 0); weight && site.sizes(1) && site.rank(1) >= 2) {
    const Shape order = last_two_swapped(site.rank(1));
    const Packed rows = pack(permute(site.in(1), order), Packed::Form::Rows, weight->size(1));
    return site.out(
        permute(unpack(linear(rows, site.weight(*weight, Role::Product, 0, 1))), order));
  }
  auto [a, transposes_a] = operand(site, 0);
  auto [b, transposes_b] = operand(site, 1);
  Shape added;
  if (site.sizes(0) && site.rank(0) == 1) a = unsqueeze(a, {added.emplace_back(-2)});
  if (site.sizes(1) && site.rank(1) == 1) b = unsqueeze(b, {added.emplace_back(-1)});
  const Value product = matmul(a, b, transposes_a, transposes_b);
  site.out(added.empty() ? product : squeeze(product, added));
}

void lower_gemm(const Site& site) {
  const float alpha = site.node.get("alpha", 1.0F);
  const float beta = site.node.get("beta", 1.0F);
  Value y;
  if (const auto view = matrix(site, 1)) {
    const int out_axis = site.flag("transB") ? 0 : 1;
    const Rows weight = site.weight(*view, Role::Product, out_axis, 1 - out_axis);
    const int64_t inputs = view->size(1 - out_axis);
    const Packed rows = site.flag("transA")
                            ? pack(permute(site.in(0), {1, 0}), Packed::Form::Rows, inputs)
                            : site.packed_as(0, Packed::Form::Rows, inputs);
    const Tensor* bias = site.constant(2);
    const bool is_row = bias != nullptr && bias->rank() > 0 && bias->count() == weight.count &&
                        bias->shape().back() == weight.count;
    if (alpha == 1 && !site.has(2)) return site.out(linear(rows, weight));
    if (alpha == 1 && beta == 1 && is_row) return site.out(linear(rows, weight, to_floats(*bias)));
    y = unpack(linear(rows, weight), Shape{-1, weight.count});
  } else {
    const Value a = site.in(0);
    y = matmul(a, site.in(1), site.flag("transA"), site.flag("transB"));
  }
  if (alpha != 1) y = y * alpha;
  if (site.has(2) && beta != 0) y = y + (beta == 1 ? site.in(2) : site.in(2) * beta);
  site.out(y);
}

void lower_stft(const Site& site) {
  constexpr int64_t kLongestFrame = 8192;
  Builder& builder = site.builder;
  const int64_t length = site.has(2) ? site.known_size(2, 0)
                                     : static_cast<int64_t>(std::clamp<float>(
                                           site.scalar(3).value_or(0), 0, kLongestFrame + 1));
  if (length <= 0 || length > kLongestFrame)
    fail("its frame length must be fixed, and at most {}", kLongestFrame);
  if (site.sizes(0) && site.rank(0) == 3 && site.known_size(0, 2) > 1)
    fail("only real signals are supported");
  const int64_t bins = site.node.integer("onesided", 1) != 0 ? length / 2 + 1 : length;
  const Value signal = reshape(site.in(0), Shape{0, 0});
  const Value frame = builder.scalar(static_cast<double>(length), false);
  const Value step = squeeze(site.in(1));
  const Value starts = range(0, size_of(signal, 1) - frame + 1, step);
  const Value within = range(0, frame);
  Value frames = gather(signal, unsqueeze(starts, {1}) + within, 1);
  if (site.has(2)) frames = frames * site.in(2);
  const Value spectrum =
      reshape(matmul(frames, builder.literal(fourier_basis(length, bins))), {0, 0, bins, 2});
  // Models take a phase as atan(imaginary / real), and count on rounding to keep that from 0 / 0.
  // Here an empty bin can cancel exactly, so it gets a real part far below any rounding.
  site.out(spectrum + builder.literal(Tensor::of(DType::Float32, {2}, std::vector{1e-18F, 0.0F})));
}

}  // namespace snugfit::mnn
