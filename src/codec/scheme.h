#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace snugfit {

/// Names a row of the table of codecs. Code outside a codec asks for the scheme's `Codes` instead.
enum class Method : uint8_t { Float, Affine, Palette, Ternary };

/// What a file holds for each weight. It is all that a format needs to know of a codec.
enum class Codes : uint8_t {
  None,      ///< the weight is a plain float
  Integers,  ///< steps on a uniform grid
  Indices,   ///< places in a palette
  Trits,     ///< -1, 0 or 1
};

/// What shares one scale or one palette.
enum class Grouping : uint8_t {
  Tensor,
  Channel,
  Block,     ///< `group_size` inputs of one output channel
  Channels,  ///< `group_size` output channels
};

/// A way to store a weight, as users name it: "int4-b64-asym", "lut6-g16".
struct Scheme {
  Method method = Method::Float;
  int bits = 32;  ///< 2 for ternary, however it is packed
  Grouping grouping = Grouping::Tensor;
  int64_t group_size = 0;
  bool asymmetric = false;      ///< integers: each group has a zero point
  bool channel_scales = false;  ///< palette: each output channel has a scale
  bool is_bfloat = false;       ///< float: the 16 bits are bfloat16

  bool operator==(const Scheme&) const = default;
  Codes codes() const;
  bool is_float() const { return codes() == Codes::None; }
  bool is_integer() const { return codes() == Codes::Integers; }
  bool has_palettes() const { return codes() == Codes::Indices; }
  bool is_ternary() const { return codes() == Codes::Trits; }
  bool has_group_size() const {
    return grouping == Grouping::Block || grouping == Grouping::Channels;
  }
  /// Orders schemes by the values that a weight can take.
  double information_bits() const { return is_ternary() ? 1.6 : bits; }
};

/// Throws, listing the accepted forms, on anything else.
Scheme parse_scheme(std::string_view text);
/// Whether the text spells out a block or group size, which must then be met exactly.
bool names_group_size(std::string_view text);
/// `parse_scheme` reads it back.
std::string format_as(const Scheme& scheme);

}  // namespace snugfit
