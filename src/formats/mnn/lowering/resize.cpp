#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/cast.h"
#include "base/error.h"
#include "formats/mnn/lowering/rules.h"

namespace snugfit::mnn {
namespace {

class Resize {
 public:
  explicit Resize(const Site& site)
      : site_(site),
        is_old_(site.node.is("Upsample") || site.opset() < 11),
        mode_(site.text("mode", "nearest")),
        transform_(
            site.text("coordinate_transformation_mode", is_old_ ? "asymmetric" : "half_pixel")),
        rounding_(site.text("nearest_mode", is_old_ ? "floor" : "round_prefer_floor")),
        has_sizes_(site.has(3) && site.known_size(3, 0) != 0),
        target_(has_sizes_ ? 3
                : is_old_  ? 1
                           : 2) {
    if (site.flag("antialias")) fail("antialiasing is not supported");
    if (site.text("keep_aspect_ratio_policy", "stretch") != "stretch")
      fail("keeping the aspect ratio is not supported");
    const int64_t count = site.known_size(target_, 0);
    const Shape* axes = site.node.find<Shape>("axes");
    rank_ = axes != nullptr || count < 0 ? site.rank(0) : count;
    if (rank_ > kMaxRank) fail("MNN's tensors have at most {} axes", kMaxRank);
    axes_.resize(rank_);
    std::iota(axes_.begin(), axes_.end(), 0);
    if (axes != nullptr) axes_ = *axes;
    for (int64_t& axis : axes_) axis = site.axis(axis);
    if (const Tensor* fixed = site.constant(target_)) {
      fixed_ = to_floats(cast(*fixed, DType::Float32));
      if (fixed_.size() != axes_.size()) fail("its sizes and axes differ in number");
    }
    // At a fractional size, ONNX's definition and ONNX Runtime disagree. Open sizes follow ONNX
    // Runtime, as PyTorch does.
    if (transform_ == "align_corners" && !has_sizes_ && (fixed_.empty() || has_fractional_size()))
      fail("align_corners needs sizes, or constant scales that give whole sizes");
  }

  void lower() const {
    if (suits_mnn()) return lower_to_interp();
    Value x = site_.in(0);
    for (size_t i = 0; i < axes_.size(); ++i)
      if (!keeps_size(i)) x = resized(x, i);
    site_.out(x);
  }

 private:
  bool has_whole_scales() const {
    return !has_sizes_ && !fixed_.empty() &&
           std::ranges::all_of(fixed_, [](float scale) { return scale == std::floor(scale); });
  }

  bool has_fractional_size() const {
    for (size_t i = 0; i < axes_.size(); ++i) {
      const float size = fixed_[i] * static_cast<float>(site_.known_size(0, axes_[i]));
      if (size > 0 && size != std::floor(size)) return true;
    }
    return false;
  }

  bool keeps_size(size_t entry) const {
    if (!has_sizes_) return !fixed_.empty() && fixed_[entry] == 1;
    const auto from = site_.type(0).dims;
    const auto to = site_.output_type().dims;
    const int64_t axis = axes_[entry];
    if (from && to && from->size() == to->size() && (*from)[axis] == (*to)[axis] &&
        (*from)[axis] != Dim())
      return true;
    return !fixed_.empty() && fixed_[entry] == static_cast<float>(site_.known_size(0, axis));
  }

  bool suits_mnn() const {
    const std::optional<DType> dtype = site_.type(0).dtype;
    if (axes_ != Shape{0, 1, 2, 3} || !dtype || !is_float(*dtype) || !keeps_size(0) ||
        !keeps_size(1))
      return false;
    if (mode_ == "linear")
      return (has_sizes_ || has_whole_scales()) &&
             (transform_ == "half_pixel" || transform_ == "align_corners");
    // MNN multiplies by the inverse of the scale, which is exact only for these.
    const auto is_power_of_two = [](float scale) {
      return std::exp2(std::round(std::log2(scale))) == scale;
    };
    return mode_ == "nearest" && transform_ == "asymmetric" && rounding_ == "floor" &&
           has_whole_scales() && std::ranges::all_of(fixed_, is_power_of_two);
  }

  void lower_to_interp() const {
    constexpr uint8_t kAlignCorners = 1;
    constexpr uint8_t kHalfPixel = 2;
    constexpr uint8_t kAsymmetric = 4;
    Table parameters;
    parameters.integer(interp_field::Mode, mode_ == "linear" ? 2 : 1)
        .byte(interp_field::Transform, transform_ == "align_corners" ? kAlignCorners
                                       : transform_ == "half_pixel"  ? kHalfPixel
                                                                     : kAsymmetric);
    const Packed x = site_.packed_as(0, Packed::Form::Image, site_.known_size(0, 1));
    const Value sizes =
        has_sizes_
            ? site_.in(3)
            : shape_of(x.value) * site_.builder.integers(Shape(fixed_.begin(), fixed_.end()));
    site_.out(
        x.with(site_.builder.add(op::kInterp, {x.value, sizes}, true, std::move(parameters))));
  }

  /// Where each place of the result lies in the input.
  Value source_places(Value size, size_t entry) const {
    const Value target =
        gather(site_.in(target_), site_.builder.scalar(static_cast<double>(entry), false), 0);
    const Value count = has_sizes_ ? target : as_integer(size * target);
    const Value scale = has_sizes_ ? as_float(count) / size : target;
    const Value places = as_float(range(0, count));
    if (transform_ == "asymmetric") return places / scale;
    if (transform_ == "align_corners") {
      const Value stretched = places * (size - 1);
      return stretched / maximum(as_float(count) - 1, 1);
    }
    const Value centers = (places + 0.5) / scale;
    if (transform_ == "tf_half_pixel_for_nn") return centers;
    const Value shifted = centers - 0.5;
    if (transform_ == "half_pixel") return shifted;
    if (transform_ == "pytorch_half_pixel") return select(count > 1, shifted, 0);
    if (transform_ != "half_pixel_symmetric") fail("{} is not supported", transform_);
    return (size - as_float(count) / scale) * 0.5 + shifted;
  }

  Value nearest(Value places) const {
    if (rounding_ == "floor") return unary(Unary::Floor, places);
    if (rounding_ == "ceil") return unary(Unary::Ceil, places);
    if (rounding_ == "round_prefer_ceil") return unary(Unary::Floor, places + 0.5);
    return unary(Unary::Ceil, places - 0.5);
  }

  /// Of the neighbour `offset` places after the one below.
  Value weight(Value fraction, int offset) const {
    const Value d = unary(Unary::Abs, fraction - offset);
    if (mode_ == "linear") return 1 - d;
    if (mode_ != "cubic") fail("mode \"{}\" is unknown", mode_);
    const double a = site_.node.get("cubic_coeff_a", -0.75F);
    if (offset == 0 || offset == 1) return (d * (a + 2) - (a + 3)) * d * d + 1;
    return ((d * a - 5 * a) * d + 8 * a) * d - 4 * a;
  }

  Value resized(Value x, size_t entry) const {
    const int64_t axis = axes_[entry];
    const Value size = as_float(size_of(x, axis));
    const Value places = source_places(size, entry);
    const Value last = size - 1;
    const auto at = [&](Value place) { return gather(x, as_integer(clamp(place, 0, last)), axis); };
    if (mode_ == "nearest") return at(nearest(places));
    if (!x.is_float) fail("only floats can be interpolated");
    const Value inside = mode_ == "linear" ? clamp(places, 0, last) : places;
    const Value below = unary(Unary::Floor, inside);
    const int reach = mode_ == "linear" ? 1 : 2;
    Value sum;
    Value total;
    for (int offset = 1 - reach; offset <= reach; ++offset) {
      const Value place = below + offset;
      Value share = weight(inside - below, offset);
      if (site_.flag("exclude_outside"))
        share = select(differs(clamp(place, 0, last), place), 0, share);
      const Value values = at(place);
      const Value term = values * along(share, axis, rank_);
      sum = sum ? sum + term : term;
      total = total ? total + share : share;
    }
    return site_.flag("exclude_outside") ? sum / along(total, axis, rank_) : sum;
  }

  const Site& site_;
  bool is_old_;
  std::string mode_;
  std::string transform_;
  std::string rounding_;
  bool has_sizes_;
  size_t target_;  ///< the input that holds the sizes or the scales
  int64_t rank_ = 0;
  Shape axes_;
  std::vector<float> fixed_;  ///< that input, if it is a constant
};

}  // namespace

void lower_resize(const Site& site) { Resize(site).lower(); }

}  // namespace snugfit::mnn
