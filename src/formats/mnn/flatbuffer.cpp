#include "formats/mnn/flatbuffer.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"

namespace snugfit::mnn {
namespace {

template <typename T>
std::string little_endian(T value) {
  std::string bytes;
  append_little_endian(bytes, value);
  return bytes;
}

int32_t narrowed(int64_t value) {
  if (!std::in_range<int32_t>(value)) fail("{} does not fit MNN's 32-bit integers", value);
  return static_cast<int32_t>(value);
}

/// An offset counts forward from where it is stored.
void point(std::string& bytes, size_t from, size_t to) {
  bytes.replace(from, 4, little_endian(static_cast<uint32_t>(to - from)));
}

}  // namespace

Table& Table::set(int slot, Field field) {
  fields_.insert_or_assign(slot, std::move(field));
  return *this;
}

Table& Table::byte(int slot, uint8_t value) {
  return set(slot, {Kind::Scalar, little_endian(value)});
}

Table& Table::integer(int slot, int64_t value) {
  return set(slot, {Kind::Scalar, little_endian(narrowed(value))});
}

Table& Table::real(int slot, float value) {
  return set(slot, {Kind::Scalar, little_endian(value)});
}

Table& Table::text(int slot, const std::string& value) { return set(slot, {Kind::Text, value}); }

Table& Table::texts(int slot, const std::vector<std::string>& values) {
  return set(slot, {.kind = Kind::Texts, .texts = values});
}

Table& Table::integers(int slot, const Shape& values) {
  std::vector<int32_t> words(values.size());
  std::ranges::transform(values, words.begin(), narrowed);
  return vector(slot, bytes_of(words), 4);
}

Table& Table::longs(int slot, const Shape& values) { return vector(slot, bytes_of(values), 8); }

Table& Table::reals(int slot, const std::vector<float>& values) {
  return vector(slot, bytes_of(values), 4);
}

Table& Table::vector(int slot, ByteSpan bytes, size_t element_bytes) {
  return set(slot, {Kind::Vector, std::string(text_of(bytes)), element_bytes});
}

Table& Table::table(int slot, Table value) {
  Field field{Kind::Table};
  field.tables.push_back(std::move(value));
  return set(slot, std::move(field));
}

Table& Table::tables(int slot, std::vector<Table> values) {
  return set(slot, {.kind = Kind::Tables, .tables = std::move(values)});
}

Table& Table::large_vector(int slot, size_t number) {
  return set(slot, {.kind = Kind::Large, .number = number});
}

class Serializer {
 public:
  Structure run(const Table& root) {
    out_.bytes.resize(4);
    point(out_.bytes, 0, write(root));
    return std::move(out_);
  }

 private:
  using Kind = Table::Kind;

  /// So that `skipped` bytes further on, the position is aligned.
  size_t align(size_t alignment, size_t skipped = 0) {
    out_.bytes.resize(round_up(out_.bytes.size() + skipped, alignment) - skipped);
    return out_.bytes.size();
  }

  size_t write(const Table& table) {
    std::string body(4, '\0');
    std::vector<uint16_t> layout(table.fields_.empty() ? 2 : table.fields_.rbegin()->first + 3);
    for (const auto& [slot, field] : table.fields_) {
      const std::string value = field.kind == Kind::Scalar ? field.bytes : std::string(4, '\0');
      body.resize(round_up(body.size(), value.size()));
      layout[2 + slot] = body.size();
      body += value;
    }
    layout[0] = 2 * layout.size();
    layout[1] = body.size();
    const auto [shared, is_new] = layouts_.emplace(text_of(bytes_of(layout)), align(2));
    if (is_new) out_.bytes += shared->first;
    const size_t start = align(4);
    out_.bytes += body.replace(0, 4, little_endian(static_cast<int32_t>(start - shared->second)));
    for (const auto& [slot, field] : table.fields_) {
      const size_t at = start + layout[2 + slot];
      if (field.kind == Kind::Large)
        out_.references.emplace(field.number, at);
      else if (field.kind != Kind::Scalar)
        point(out_.bytes, at, write(field));
    }
    return start;
  }

  size_t write(const Table::Field& field) {
    if (field.kind == Kind::Vector) return write_vector(field.bytes, field.number);
    if (field.kind == Kind::Text) return write(field.bytes);
    if (field.kind == Kind::Table) return write(field.tables.front());
    return field.kind == Kind::Texts ? write_each(field.texts) : write_each(field.tables);
  }

  size_t write(const std::string& text) {
    const size_t start = write_vector(text, 1);
    out_.bytes += '\0';
    return start;
  }

  size_t write_vector(const std::string& bytes, size_t element_bytes) {
    const size_t start = align(std::max<size_t>(element_bytes, 4), 4);
    append_little_endian(out_.bytes, static_cast<uint32_t>(bytes.size() / element_bytes));
    out_.bytes += bytes;
    return start;
  }

  template <typename T>
  size_t write_each(const std::vector<T>& values) {
    const size_t start = write_vector(std::string(4 * values.size(), '\0'), 4);
    for (size_t i = 0; i < values.size(); ++i)
      point(out_.bytes, start + 4 + 4 * i, write(values[i]));
    return start;
  }

  Structure out_;
  std::unordered_map<std::string, size_t> layouts_;
};

Structure serialize(const Table& root) { return Serializer().run(root); }

void Structure::place(size_t large_vector, int64_t offset) {
  for (auto [at, end] = references.equal_range(large_vector); at != end; ++at)
    point(bytes, at->second, offset);
}

TableView TableView::root(FlatFile& file) { return {file, TableView(file, 0).follow(0)}; }

void TableView::spend(size_t elements) const {
  if (elements > file_->budget) fail("is damaged: its fields repeat one another too often");
  file_->budget -= elements;
}

size_t TableView::field(int slot) const {
  const size_t layout = position_ - load<int32_t>(position_);
  const size_t entry = 4 + 2 * slot;
  const uint16_t offset = entry + 2 <= load<uint16_t>(layout) ? load<uint16_t>(layout + entry) : 0;
  return offset == 0 ? 0 : position_ + offset;
}

std::vector<size_t> TableView::elements(int slot, size_t element_bytes) const {
  if (!has(slot)) return {};
  const size_t start = follow(field(slot));
  const size_t count = load<uint32_t>(start);
  require_range(start + 4, count * element_bytes, file_->bytes.size());
  spend(count);
  std::vector<size_t> positions(count);
  for (size_t i = 0; i < count; ++i) positions[i] = start + 4 + i * element_bytes;
  return positions;
}

std::string TableView::text_at(size_t at) const {
  const auto size = load<uint32_t>(at);
  require_range(at + 4, size, file_->bytes.size());
  spend(size / 4);
  return std::string(text_of(file_->bytes.part(at + 4, size).span()));
}

std::string TableView::text(int slot) const {
  return has(slot) ? text_at(follow(field(slot))) : "";
}

std::vector<std::string> TableView::texts(int slot) const {
  std::vector<std::string> values;
  for (const size_t at : elements(slot, 4)) values.push_back(text_at(follow(at)));
  return values;
}

Shape TableView::integers(int slot) const {
  Shape values;
  for (const size_t at : elements(slot, 4)) values.push_back(load<int32_t>(at));
  return values;
}

Shape TableView::longs(int slot) const {
  Shape values;
  for (const size_t at : elements(slot, 8)) values.push_back(load<int64_t>(at));
  return values;
}

std::optional<TableView> TableView::table(int slot) const {
  if (!has(slot)) return {};
  return TableView(*file_, follow(field(slot)));
}

std::vector<TableView> TableView::tables(int slot) const {
  std::vector<TableView> values;
  for (const size_t at : elements(slot, 4)) values.push_back({*file_, follow(at)});
  return values;
}

MappedFile TableView::vector(int slot, size_t element_bytes) const {
  if (!has(slot)) return file_->bytes.part(0, 0);
  const size_t start = follow(field(slot));
  // The length lies among the weights, whose pages must not stay resident.
  const auto count = load_unaligned<uint32_t>(file_->bytes.part(start, 4).read().data());
  return file_->bytes.part(start + 4, count * element_bytes);
}

}  // namespace snugfit::mnn
