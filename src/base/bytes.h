#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace snugfit {

static_assert(std::endian::native == std::endian::little, "every format here is little-endian");

using ByteSpan = std::span<const uint8_t>;

template <typename Range>
ByteSpan bytes_of(const Range& values) {
  return {reinterpret_cast<const uint8_t*>(std::data(values)),
          std::size(values) * sizeof(*std::data(values))};
}

inline std::string_view text_of(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

template <typename T>
T load_unaligned(const uint8_t* at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

template <typename T>
void append_little_endian(std::string& out, T value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof value);
}

/// Immutable bytes that keep their owner alive. They need not be aligned.
class Bytes {
 public:
  Bytes() = default;
  Bytes(ByteSpan span, std::shared_ptr<const void> owner) : span_(span), owner_(std::move(owner)) {}

  /// Takes over a vector or a string.
  template <typename Container>
  static Bytes owning(Container values) {
    auto owner = std::make_shared<const Container>(std::move(values));
    return {bytes_of(*owner), owner};
  }

  const uint8_t* data() const { return span_.data(); }
  size_t size() const { return span_.size(); }
  ByteSpan span() const { return span_; }
  Bytes slice(size_t offset, size_t size) const { return {span_.subspan(offset, size), owner_}; }

 private:
  ByteSpan span_;
  std::shared_ptr<const void> owner_;
};

/// Uninitialized, aligned memory to fill and then share as Bytes.
class Buffer {
 public:
  explicit Buffer(size_t size);

  uint8_t* data() const { return memory_.get(); }
  size_t size() const { return size_; }
  template <typename T>
  std::span<T> as() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }
  Bytes share() const { return {{data(), size_}, memory_}; }

 private:
  std::shared_ptr<uint8_t> memory_;
  size_t size_;
};

/// The same bytes, copied if they do not start on a multiple of `alignment`.
Bytes aligned(Bytes bytes, size_t alignment);

/// Reads fields in order, and throws where the data ends early.
class ByteReader {
 public:
  explicit ByteReader(ByteSpan bytes) : bytes_(bytes) {}

  ByteSpan take(uint64_t size);
  template <typename T>
  T read() {
    return load_unaligned<T>(take(sizeof(T)).data());
  }
  size_t position() const { return position_; }
  ByteSpan rest() const { return bytes_.subspan(position_); }

 private:
  ByteSpan bytes_;
  size_t position_ = 0;
};

/// Throws, with the size expected, unless `size` bytes at `offset` lie within `available`.
void require_range(uint64_t offset, uint64_t size, uint64_t available);

}  // namespace snugfit
