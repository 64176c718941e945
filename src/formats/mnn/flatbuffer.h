#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "base/shape.h"

/// FlatBuffers whose large vectors follow all else, so that they can be written in any order and
/// read without being touched. The FlatBuffers library builds a whole file in memory, back to
/// front.
namespace snugfit::mnn {

/// A table to be written.
class Table {
 public:
  Table& flag(int slot, bool value) { return byte(slot, static_cast<uint8_t>(value)); }
  Table& byte(int slot, uint8_t value);
  /// Throws if it does not fit 32 bits; likewise for `integers`.
  Table& integer(int slot, int64_t value);
  Table& real(int slot, float value);
  Table& text(int slot, const std::string& value);
  Table& texts(int slot, const std::vector<std::string>& values);
  Table& integers(int slot, const Shape& values);
  Table& longs(int slot, const Shape& values);
  Table& reals(int slot, const std::vector<float>& values);
  Table& vector(int slot, ByteSpan bytes, size_t element_bytes);
  Table& table(int slot, Table value);
  Table& tables(int slot, std::vector<Table> values);
  /// A large vector, by a number that several fields may share.
  Table& large_vector(int slot, size_t number);

 private:
  friend class Serializer;
  enum class Kind : uint8_t { Scalar, Vector, Text, Texts, Table, Tables, Large };
  struct Field {
    Kind kind;
    std::string bytes;
    size_t number = 0;  ///< an element's size, or a large vector's number
    std::vector<std::string> texts;
    std::vector<Table> tables;
  };
  Table& set(int slot, Field field);

  std::map<int, Field> fields_;
};

/// All of a file but its large vectors.
struct Structure {
  std::string bytes;
  /// The fields that refer to each large vector.
  std::multimap<size_t, size_t> references;

  /// `offset` is that of the vector's 32-bit length, which its elements follow.
  void place(size_t large_vector, int64_t offset);
};

Structure serialize(const Table& root);

/// A file that is being read.
struct FlatFile {
  explicit FlatFile(const MappedFile& file) : bytes(file), budget(2 * file.size()) {}

  MappedFile bytes;
  /// Of elements to visit. Any number of fields may share one vector, so a small file could
  /// otherwise take any time.
  size_t budget;
};

/// A table in a file. Every access is checked against the file's size.
class TableView {
 public:
  static TableView root(FlatFile& file);

  bool has(int slot) const { return field(slot) != 0; }
  template <typename T>
  T scalar(int slot, T otherwise = {}) const {
    const size_t at = field(slot);
    return at == 0 ? otherwise : load<T>(at);
  }
  /// What is absent is empty.
  std::string text(int slot) const;
  std::vector<std::string> texts(int slot) const;
  Shape integers(int slot) const;
  Shape longs(int slot) const;
  std::optional<TableView> table(int slot) const;
  std::vector<TableView> tables(int slot) const;
  /// The elements, unread.
  MappedFile vector(int slot, size_t element_bytes) const;

 private:
  TableView(FlatFile& file, size_t position) : file_(&file), position_(position) {}

  template <typename T>
  T load(size_t at) const {
    require_range(at, sizeof(T), file_->bytes.size());
    return load_unaligned<T>(file_->bytes.span().data() + at);
  }
  void spend(size_t elements) const;
  size_t field(int slot) const;
  size_t follow(size_t at) const { return at + load<uint32_t>(at); }
  std::string text_at(size_t at) const;
  /// The position of each element.
  std::vector<size_t> elements(int slot, size_t element_bytes) const;

  FlatFile* file_;
  size_t position_;
};

}  // namespace snugfit::mnn
