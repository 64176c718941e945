#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codec/encoding.h"
#include "model/capabilities.h"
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

/// Writes one model in one format.
class Writer {
 public:
  explicit Writer(Capabilities declared) : capabilities(std::move(declared)) {}
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  virtual ~Writer() = default;

  const Capabilities capabilities;

  /// Why this weight cannot have a storable scheme, or nothing.
  virtual std::string obstacle(const Constant& /*weight*/, const Scheme& /*scheme*/) const {
    return {};
  }
  virtual Encoding encoding_for(const Constant& weight, const Scheme& scheme,
                                const Magnitudes& magnitudes) const = 0;

  /// Whether the constant, which is compressed, can be written as it is.
  virtual bool can_keep(const Constant& /*constant*/) const { return true; }

  /// There is an assignment for each constant. They must outlive the draft.
  virtual Draft lay_out(const std::vector<Assignment>& assignments) const = 0;
};

}  // namespace snugfit
