#pragma once

#include <optional>
#include <unordered_map>

#include "formats/coreml/lower/emitter.h"

namespace snugfit::coreml {

/// Python's `begin:end:step` along one axis. A bound that is left out is that end of the axis.
struct AxisSlice {
  int axis = 0;
  std::optional<int64_t> begin;
  std::optional<int64_t> end;
  int64_t step = 1;
  bool drops_axis = false;  ///< for the one element at `begin`
};

/// The ops that lowerings share, each with its result's type. One that would change nothing is
/// not emitted, and chains of reshapes or of transposes become one op.
class TensorOps : public Emitter {
 public:
  using Emitter::Emitter;

  Var scalar(DType dtype, double value);
  Var unary(std::string_view type, const Var& x, Parameters more = {});
  Var binary(std::string_view type, const Var& x, const Var& y);
  Var binary(std::string_view type, const Var& x, double y) {
    return binary(type, x, scalar(x.dtype, y));
  }
  Var compare(std::string_view type, const Var& x, const Var& y);
  Var select(const Var& condition, const Var& a, const Var& b);
  Var cast(const Var& x, DType dtype);
  /// For the ops that take no bools.
  Var as_number(const Var& x) { return x.dtype == DType::Bool ? cast(x, DType::Int32) : x; }
  Var clip(const Var& x, double low, double high);
  Var reduce(std::string_view type, const Var& x, const Shape& axes, bool keep_axes);
  Var linear(const Var& x, const Var& weight, const std::optional<Var>& bias);

  /// At most one size may be unknown.
  Var reshape(const Var& x, const Shape& shape);
  /// To sizes that are known at run time; `shape` has those that are known now.
  Var reshape(const Var& x, const Var& sizes, const Shape& shape);
  Var expand_dims(const Var& x, const Shape& axes);
  Var squeeze(const Var& x, const Shape& axes);
  Var transpose(const Var& x, const Shape& order);
  /// Transposes x as if it had the shape `from`, which may be of any rank. One size may be unknown.
  /// The result has the right elements in the right order, in no particular shape.
  Var rearrange(const Var& x, const Shape& from, const Shape& order);
  /// The value of which x is the transpose in its last two axes, if there is one.
  std::optional<Var> untransposed(const Var& x) const;
  Var slice(const Var& x, const std::vector<AxisSlice>& slices);
  /// Along one axis, with bounds that are vectors of one element. A `size` of -1 takes the rest.
  Var slice_at_run_time(const Var& x, int axis, const Var& begin, const Var& size);
  Var concat(const std::vector<Var>& values, int axis);
  /// The indices must not be negative.
  Var gather(const Var& x, const Var& indices, int axis);
  Var gather_along_axis(const Var& x, const Var& indices, int axis);
  /// Pads as many of the last axes as there are amounts.
  Var pad(const Var& x, const Shape& before, const Shape& after,
          const std::string& mode = "constant", double value = 0);
  Var reverse(const Var& x, int axis);
  Var fill(const Var& sizes, const Var& value, Shape shape);
  /// From 0 to a scalar, exclusive.
  Var count_up(const Var& end);

  /// The sizes of axes `first` to `end`, exclusive, as a vector.
  Var sizes_of(const Var& x, int first, int end);
  Var sizes_of(const Var& x) { return sizes_of(x, 0, x.rank()); }
  /// As a scalar.
  Var size_of(const Var& x, int axis);

 private:
  std::unordered_map<std::string, Var> reshaped_from_;
  std::unordered_map<std::string, std::pair<Var, Shape>> transposed_from_;
};

Shape broadcast(const Shape& a, const Shape& b);

}  // namespace snugfit::coreml
