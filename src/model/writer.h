#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codec/encoding.h"
#include "model/draft.h"
#include "model/model.h"

namespace snugfit {

enum class Action : uint8_t {
  Keep,    ///< as it is stored
  Cast,    ///< as plain values of another type, decoded if need be
  Encode,  ///< as codes and tables
};

/// What becomes of one constant.
struct Assignment {
  Action action = Action::Keep;
  Tensor values;                    ///< for Cast
  Encoding encoding;                ///< for Encode
  std::function<Encoded()> encode;  ///< for Encode; call it once, from any thread
};

/// What a writer needs to know of a weight's values to choose types for its scales.
struct Magnitudes {
  float peak = 0;
  float least_group_peak = 0;  ///< of the groups that share a scale and are not all zeros

  /// Whether fp16 scales neither overflow nor flatten a small group.
  bool suit_float16_scales() const { return peak <= 65504 && least_group_peak >= 0x1p-14F; }
};

/// Writes one model in one format, and says what that format can store.
class Writer {
 public:
  Writer() = default;
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  /// Throws, naming the schemes that it can store, if it cannot store this one.
  virtual void require_storable(const Scheme& scheme) const = 0;
  /// Why this weight cannot have a storable scheme, or nothing.
  virtual std::string obstacle(const Constant& /*weight*/, const Scheme& /*scheme*/) const {
    return {};
  }
  virtual Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                                const Magnitudes& magnitudes) const = 0;

  /// The scheme to use when none is named, for a format that has only one. A weight gets it only
  /// if that loses nothing.
  virtual std::optional<Scheme> native_scheme() const { return {}; }

  /// Whether the constant, which is compressed, can be written as it is.
  virtual bool can_keep(const Constant& /*constant*/) const { return true; }
  /// A checkpoint has no graph that depends on its tensors' presence or types.
  virtual bool is_checkpoint() const { return false; }
  /// The type that this format gives to floats that are not encoded, if it has one.
  virtual std::optional<DType> plain_float_type(bool /*encodes_weights*/) const { return {}; }
  /// The type itself or, if the format lacks it, one that holds all its values.
  virtual DType storable_float(DType dtype) const { return dtype; }
  /// Whether floats can be of no other type than that.
  virtual bool has_one_float_type() const { return false; }

  /// There is an assignment for each constant. They must outlive the draft.
  virtual Draft lay_out(const std::vector<Assignment>& assignments) const = 0;
};

}  // namespace snugfit
