#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"

namespace snugfit::torch {

/// A pickled Python object as inert data. A call is recorded, never made.
struct Object {
  enum class Kind : uint8_t {
    None,
    Bool,
    Int,
    Float,
    Text,
    Bytes,
    Sequence,
    Dict,
    Global,
    Call,
    Persistent
  };

  Kind kind = Kind::None;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;  ///< for a Global and a Call: "module.name"
  std::vector<const Object*>
      items;  ///< a sequence's elements, a call's arguments, a persistent id's
  std::vector<std::pair<const Object*, const Object*>> entries;
  const Object* state = nullptr;

  bool is_call(std::string_view name) const { return kind == Kind::Call && text == name; }
  /// Each throws if the object is of another kind or lacks that item.
  const Object& item(size_t index) const;
  int64_t as_integer() const;
  std::string_view as_text() const;
  /// The value of a string key, or null.
  const Object* find(std::string_view key) const;
};

/// Owns the objects that it reads. They may form cycles, and their text points into the bytes.
class Unpickler {
 public:
  /// Reads one pickle, up to and including its STOP.
  const Object& load(ByteReader& reader);
  const std::deque<Object>& objects() const { return objects_; }

 private:
  friend class PickleMachine;
  std::deque<Object> objects_;
  std::deque<std::string> names_;
};

}  // namespace snugfit::torch
