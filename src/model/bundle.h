#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/recognizer.h"

namespace snugfit {

/// Joins a port to a signal, which is a value that parts and their client pass to one another. An
/// input takes the latest value of its signal. A signal that one part both takes and gives is a
/// state, and starts as zeros.
struct Wire {
  std::string port;
  std::string signal;
  /// Set on the ports of features and of encoded frames, since layouts order their axes
  /// differently.
  std::optional<int> time_axis;

  bool operator==(const Wire&) const = default;
};

struct BundlePart {
  std::string role;  ///< unique within the bundle
  std::vector<Wire> inputs;
  std::vector<Wire> outputs;

  /// Null if no port has this signal.
  const Wire* input(std::string_view signal) const;
  const Wire* output(std::string_view signal) const;

  bool operator==(const BundlePart&) const = default;
};

/// A model of one or more parts, and how they are wired. Each part's file carries the whole
/// description in its metadata, so it survives a change of name or format, and a missing part is
/// noticed.
struct Bundle {
  std::string layout;             ///< as --layout spells it; empty for our own
  std::vector<BundlePart> parts;  ///< in the order that they first run
  std::optional<Recognizer> recognizer;

  std::optional<size_t> index_of(std::string_view role) const;

  bool operator==(const Bundle&) const = default;
};

/// The entry of a model's metadata that holds its `Membership`.
inline constexpr const char* kBundleKey = "snugfit.bundle";

/// What a model says about the bundle that it belongs to.
struct Membership {
  Bundle bundle;
  size_t part = 0;
};

std::string membership_text(const Membership& membership);
/// Throws if the text is malformed, or of a later version.
Membership parse_membership(std::string_view text);

}  // namespace snugfit
