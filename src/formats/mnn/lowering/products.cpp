#include <algorithm>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"
#include "graph/recurrent.h"

namespace snugfit::mnn {
namespace {

/// Packed rows times the transpose of `weight`, plus a bias if there is one.
Packed linear(const Packed& rows, Rows weight, std::vector<float> bias = {}) {
  bias.resize(weight.count);
  Op op{.kind = op::kConvolution, .rows = weight, .bias = std::move(bias)};
  op.parameters.integer(common_field::Outputs, weight.count)
      .integer(common_field::Inputs, rows.channels);
  const Value result = rows.value.builder->add(std::move(op), {rows.value}, {true}).front();
  return {result, rows.form, weight.count, rows.like, true};
}

/// The input as a weight, if it is a constant matrix.
std::optional<ConstantView> matrix(const Site& site, size_t input) {
  std::optional<ConstantView> view = site.constant_view(input);
  return view && view->rank() == 2 ? view : std::nullopt;
}

Shape last_two_swapped(int64_t rank) {
  Shape order = axes_between(0, rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return order;
}

/// An operand, and whether MatMul is left to transpose it.
struct Factor {
  Value value;
  bool is_transposed = false;
};

Factor factor(const Site& site, size_t input) {
  const Node* transpose = site.lowerer.index.producer(site.node.input(input), "Transpose");
  const Shape* order = transpose != nullptr ? transpose->find<Shape>("perm") : nullptr;
  if (order == nullptr || order->size() < 2 || order->end()[-2] != std::ssize(*order) - 1)
    return {site.in(input), false};
  Shape rest = *order;
  std::swap(rest.end()[-2], rest.back());
  return {permute(site.lowerer.plain(transpose->input(0)), rest), true};
}

/// The input as a weight, if it is a constant stack of matrices. Each becomes a layer of its own,
/// and a layer of very few weights would take more bytes than it saves.
std::optional<ConstantView> stack_of_matrices(const Site& site, size_t input) {
  constexpr int64_t kFewestWeights = 256;
  std::optional<ConstantView> view = site.constant_view(input);
  if (!view || view->rank() < 3 || !site.sizes(1 - input) || site.rank(1 - input) < 2) return {};
  const int64_t weights = view->size(view->rank() - 1) * view->size(view->rank() - 2);
  return weights >= kFewestWeights ? view : std::nullopt;
}

/// `x`, of this rank, times each matrix of a stack whose outputs run along `out_axis`.
Value times_stack(const Site& site, Value x, int64_t rank, const ConstantView& stack,
                  int out_axis) {
  const int batch_rank = stack.rank() - 2;
  const int in_axis = out_axis == batch_rank ? batch_rank + 1 : batch_rank;
  const int64_t inputs = stack.size(in_axis);
  const int64_t outputs = stack.size(out_axis);
  Shape stored_order = axes_between(0, batch_rank);
  stored_order.insert(stored_order.end(), {out_axis, in_axis});
  const Rows all = site.weight(stack.as_matrix(stored_order, stack.values.count() / inputs),
                               Role::Product, 0, 1);

  // The axes that choose a matrix go first, and all that lies along the others is its rows.
  rank = std::max<int64_t>(rank, stack.rank());
  Shape stack_sizes(rank, 1);
  for (int axis = 0; axis < batch_rank; ++axis)
    stack_sizes[rank - stack.rank() + axis] = stack.size(axis);
  Shape order = axes_between(0, rank);
  std::ranges::stable_partition(order, [&](int64_t axis) { return stack_sizes[axis] > 1; });
  const Value sorted = permute(broadcast(x, site.builder.integers(stack_sizes)), order);
  const int64_t count = all.count / outputs;
  const Value matrices = reshape(sorted, {count, -1, inputs});
  Values parts;
  for (int64_t i = 0; i < count; ++i) {
    const Packed rows = pack(slice(matrices, 0, i, i + 1), Packed::Form::Rows, inputs);
    parts.push_back(unpack(linear(rows, {all.constant, i * outputs, outputs}), Shape{-1, outputs}));
  }
  const Value shape = concat({sizes_of(sorted, 0, -1), site.builder.integers({outputs})});
  Shape inverse(rank);
  for (int64_t axis = 0; axis < rank; ++axis) inverse[order[axis]] = axis;
  return permute(reshape_exactly(concat(parts), shape), inverse);
}

/// Whether MNN can be left to match the operands' batch axes, at every size that they may have.
bool mnn_matches_batches(const Site& site) {
  const auto a = site.type(0).dims.value_or(std::vector<Dim>());
  const auto b = site.type(1).dims.value_or(std::vector<Dim>());
  const auto is_one_matrix = [](const std::vector<Dim>& dims) {
    return dims.size() <= 2 ||
           std::all_of(dims.begin(), dims.end() - 2, [](const Dim& dim) { return dim.size == 1; });
  };
  if (is_one_matrix(a) || is_one_matrix(b)) return true;
  if (a.size() != b.size()) return false;

  return a.size() == 3 || std::equal(a.begin(), a.end() - 2, b.begin(), are_equal);
}

/// Repeats `x` along the batch axes of `other`.
Value with_batch_of(Value x, Value other) {
  return broadcast(x, concat({sizes_of(other, 0, -2), x.builder->integers({1, 1})}));
}

/// After one call with an inner size of 0, MNN's product of two matrices gives zeros for good. Its
/// product of batches recovers.
Value matrix_product(const Factor& a, const Factor& b, bool may_be_empty) {
  if (!may_be_empty) return matmul(a.value, b.value, a.is_transposed, b.is_transposed);
  return squeeze(matmul(unsqueeze(a.value, {0}), b.value, a.is_transposed, b.is_transposed), {0});
}

/// MNN crashes if a product's rank changes between calls. So both factors become batches here, and
/// the axes that this adds are dropped from the result.
Value product_of_any_ranks(const Factor& a, const Factor& b) {
  Builder& builder = *a.value.builder;
  const Value one = builder.integers({1});
  const auto is_vector = [](Value x) { return equals(shape_of(shape_of(x)), 1); };
  const auto axis_if_vector = [&](Value x) { return fill(is_vector(x), builder.scalar(1, false)); };
  const Value left =
      reshape_exactly(a.value, concat({one, axis_if_vector(a.value), shape_of(a.value)}));
  const Value right =
      reshape_exactly(b.value, concat({one, shape_of(b.value), axis_if_vector(b.value)}));
  const Value y = matmul(with_batch_of(left, right), with_batch_of(right, left), a.is_transposed,
                         b.is_transposed);
  const auto unless_vector = [&](Value x, Value size) {
    return slice(size, is_vector(x), one, {0});
  };
  return reshape_exactly(y, concat({sizes_of(y, 1, -2), unless_vector(a.value, sizes_of(y, -2, -1)),
                                    unless_vector(b.value, sizes_of(y, -1, kToTheEnd))}));
}

}  // namespace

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
  if (const auto stack = stack_of_matrices(site, 1))
    return site.out(times_stack(site, site.in(0), site.rank(0), *stack, stack->rank() - 1));
  if (const auto stack = stack_of_matrices(site, 0)) {
    const Value columns = permute(site.in(1), last_two_swapped(site.rank(1)));
    const Value y = times_stack(site, columns, site.rank(1), *stack, stack->rank() - 2);
    return site.out(permute(y, last_two_swapped(std::max<int64_t>(site.rank(1), stack->rank()))));
  }
  Factor a = factor(site, 0);
  Factor b = factor(site, 1);
  if (!site.sizes(0) || !site.sizes(1)) return site.out(product_of_any_ranks(a, b));
  Shape added;
  if (site.rank(0) == 1) a.value = unsqueeze(a.value, {added.emplace_back(-2)});
  if (site.rank(1) == 1) b.value = unsqueeze(b.value, {added.emplace_back(-1)});
  if (!mnn_matches_batches(site)) {
    a.value = with_batch_of(a.value, b.value);
    b.value = with_batch_of(b.value, a.value);
  }
  const bool are_matrices = site.rank(0) <= 2 && site.rank(1) <= 2;
  const Value y = matrix_product(a, b, are_matrices && site.known_size(0, -1) <= 0);
  site.out(added.empty() ? y : squeeze(y, added));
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
    if (alpha == 1 && !site.has(2)) return site.out(linear(rows, weight));
    if (const auto bias =
            find_bias(site.node, weight.count, site.lowerer.graph, site.lowerer.index))
      return site.out(linear(rows, weight, to_floats(bias->values)));
    y = unpack(linear(rows, weight), Shape{-1, weight.count});
  } else if (const auto left = matrix(site, 0)) {
    const int out_axis = site.flag("transA") ? 1 : 0;
    const Rows weight = site.weight(*left, Role::Product, out_axis, 1 - out_axis);
    const Value columns = site.flag("transB") ? site.in(1) : permute(site.in(1), {1, 0});
    const Packed rows = pack(columns, Packed::Form::Rows, left->size(1 - out_axis));
    y = permute(unpack(linear(rows, weight), Shape{-1, weight.count}), {1, 0});
  } else {
    const Factor a{site.in(0), site.flag("transA")};
    y = matrix_product(a, {site.in(1), site.flag("transB")},
                       site.known_size(0, a.is_transposed ? 0 : 1) <= 0);
  }
  if (alpha != 1) y = y * alpha;
  if (site.has(2) && beta != 0) y = y + (beta == 1 ? site.in(2) : site.in(2) * beta);
  site.out(y);
}

// The recurrent layers are loops over linear layers, whose weights MNN can hold compressed, unlike
// those of its own recurrent ops.
void lower_recurrent_product(const Site& site) {
  const RecurrentRows rows(site);
  const ConstantView view{site.node.input(1), rows.matrix, {0, 1}};
  const Rows weight{site.weight(view, Role::Recurrent, 0, 1).constant, rows.first, rows.count};
  site.out(linear(site.packed_as(0, Packed::Form::Rows, view.size(1)), weight));
}

}  // namespace snugfit::mnn
