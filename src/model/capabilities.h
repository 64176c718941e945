#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "codec/encoding.h"
#include "model/model.h"

namespace snugfit {

/// A family of schemes that a format stores in one way. An empty list allows anything.
struct StoredForm {
  Codes codes;
  std::vector<int> bits;
  std::vector<Grouping> groupings;
  /// Whether it excludes zero points and, under palettes, scales for each channel.
  bool is_basic = false;
  TableForm table_form = TableForm::Plain;
  Version least_os;  ///< empty if any that runs the model will do
  /// Whether the runtime holds such a weight in about its stored size. Null if it always does.
  std::function<bool(const Constant& weight, const Encoding& encoding)> stays_compressed;

  bool includes(const Scheme& scheme) const;
};

/// What a writer can store. A weight's bytes are not listed: a `Draft` gives them exactly.
struct Capabilities {
  /// The first form that includes a scheme applies to it.
  std::vector<StoredForm> forms;
  /// For refusals: "NAME cannot store SCHEME; it has SCHEMES".
  std::string name;
  std::string schemes;
  int64_t block_multiple = 1;  ///< of which a block's size must be a multiple
  /// The newest OS that the user lets the model need, and the schemes that old ones have.
  std::optional<Version> target_os;
  std::string schemes_of_old_os;

  /// The scheme to use when none is named, for a format that has only one. A weight gets it only
  /// if that loses nothing.
  std::optional<Scheme> native_scheme;
  /// A checkpoint has no graph that depends on its tensors' presence or types.
  bool is_checkpoint = false;
  std::vector<DType> missing_floats;  ///< the types that are stored as float32 instead
  std::optional<DType> only_float;    ///< if floats can have no other type
  /// The type that the other floats get when some weights have codes.
  std::optional<DType> float_beside_codes;

  /// Why the scheme cannot be stored, with those that can. Empty if it can be.
  std::string refusal(const Scheme& scheme) const;
  bool can_store(const Scheme& scheme) const { return refusal(scheme).empty(); }
  /// The scheme must be one that can be stored.
  const StoredForm& form_of(const Scheme& scheme) const;
  bool stays_compressed(const Constant& weight, const Encoding& encoding) const;
  /// The type itself or, if the format lacks it, one that holds all its values.
  DType storable_float(DType dtype) const;
};

}  // namespace snugfit
