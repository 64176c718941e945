#include "formats/torch/pickle.h"

#include <algorithm>
#include <array>
#include <bit>
#include <unordered_map>

#include "base/error.h"
#include "base/limits.h"
#include "base/text.h"

namespace snugfit::torch {

using Kind = Object::Kind;

const Object& Object::item(size_t index) const {
  if (index >= items.size()) fail("its pickle has a record with too few fields");
  return *items[index];
}

int64_t Object::as_integer() const {
  if (kind != Kind::Int && kind != Kind::Bool)
    fail("its pickle has another value where an integer belongs");
  return integer;
}

std::string_view Object::as_text() const {
  if (kind != Kind::Text) fail("its pickle has another value where a string belongs");
  return text;
}

const Object* Object::find(std::string_view key) const {
  for (const auto& [name, value] : entries)
    if (name->kind == Kind::Text && name->text == key) return value;
  return nullptr;
}

/// The stack machine of pickle protocols 1 to 5.
class PickleMachine {
 public:
  PickleMachine(Unpickler& owner, ByteReader& reader) : owner_(owner), in_(reader) {}

  const Object& run() {
    for (uint8_t opcode = in_.read<uint8_t>(); opcode != '.'; opcode = in_.read<uint8_t>()) {
      if (!(push_scalar(opcode) || build_container(opcode) || build_object(opcode) ||
            manage_stack(opcode)))
        fail("its pickle has the unsupported opcode {:#x} at byte {}", opcode, in_.position() - 1);
      if (owner_.objects_.size() + stack_.size() + marks_.size() + memo_.size() + copied_ >
          limits::kObjects)
        fail("its pickle has more than the limit of {} objects", limits::kObjects);
    }
    return pop();
  }

 private:
  bool push_scalar(uint8_t opcode) {
    switch (opcode) {
      case 'N': push(Kind::None); break;
      case 0x88: push(Kind::Bool).integer = 1; break;
      case 0x89: push(Kind::Bool); break;
      case 'K': push(Kind::Int).integer = in_.read<uint8_t>(); break;
      case 'M': push(Kind::Int).integer = in_.read<uint16_t>(); break;
      case 'J': push(Kind::Int).integer = in_.read<int32_t>(); break;
      case 0x8A: push_long(in_.take(in_.read<uint8_t>())); break;
      case 0x8B: push_long(in_.take(in_.read<uint32_t>())); break;
      case 'G':
        push(Kind::Float).real = std::bit_cast<double>(__builtin_bswap64(in_.read<uint64_t>()));
        break;
      case 'U':
      case 0x8C: push_text<uint8_t>(Kind::Text); break;
      case 'T':
      case 'X': push_text<uint32_t>(Kind::Text); break;
      case 0x8D: push_text<uint64_t>(Kind::Text); break;
      case 'C': push_text<uint8_t>(Kind::Bytes); break;
      case 'B': push_text<uint32_t>(Kind::Bytes); break;
      case 0x8E:
      case 0x96: push_text<uint64_t>(Kind::Bytes); break;
      default: return false;
    }
    return true;
  }

  bool build_container(uint8_t opcode) {
    switch (opcode) {
      case ')':
      case ']':
      case 0x8F: push(Kind::Sequence); break;
      case '}': push(Kind::Dict); break;
      case 0x85:
      case 0x86:
      case 0x87: push_sequence(pop_items(opcode - 0x84)); break;
      case 't':
      case 'l':
      case 0x91: push_sequence(pop_to_mark()); break;
      case 'a': extend(pop_items(1)); break;
      case 'e':
      case 0x90: extend(pop_to_mark()); break;
      case 's': set_items(pop_items(2)); break;
      case 'u': set_items(pop_to_mark()); break;
      default: return false;
    }
    return true;
  }

  bool build_object(uint8_t opcode) {
    switch (opcode) {
      case 'c': {
        const std::string_view module = line();
        push_global(module, line());
        break;
      }
      case 0x93: {
        const auto names = pop_items(2);
        push_global(names[0]->as_text(), names[1]->as_text());
        break;
      }
      case 0x92: pop(); [[fallthrough]];  // keyword arguments
      case 'R':
      case 0x81: {
        const auto parts = pop_items(2);
        push_with_items(Kind::Call, *parts[1]).text = parts[0]->text;
        break;
      }
      case 'b': {
        const Object& state = pop();
        top().state = &state;
        break;
      }
      case 'Q': push_with_items(Kind::Persistent, pop()); break;
      default: return false;
    }
    return true;
  }

  bool manage_stack(uint8_t opcode) {
    switch (opcode) {
      case 0x80: in_.take(1); break;  // protocol
      case 0x95: in_.take(8); break;  // frame
      case '(': marks_.push_back(stack_.size()); break;
      case '0': pop(); break;
      case '1': pop_to_mark(); break;
      case '2': stack_.push_back(&top()); break;
      case 'q': memo_[in_.read<uint8_t>()] = &top(); break;
      case 'r': memo_[in_.read<uint32_t>()] = &top(); break;
      case 0x94: memo_.emplace(memo_.size(), &top()); break;
      case 'h': recall(in_.read<uint8_t>()); break;
      case 'j': recall(in_.read<uint32_t>()); break;
      default: return false;
    }
    return true;
  }

  Object& push(Kind kind) {
    return *stack_.emplace_back(&owner_.objects_.emplace_back(Object{.kind = kind}));
  }

  Object& push_with_items(Kind kind, const Object& sequence) {
    Object& object = push(kind);
    object.items = sequence.items;
    copied_ += object.items.size();
    return object;
  }

  template <typename Length>
  void push_text(Kind kind) {
    push(kind).text = text_of(in_.take(in_.read<Length>()));
  }

  void push_long(ByteSpan bytes) {
    if (bytes.size() > 8) {  // such as the legacy format's magic number, or a random seed
      push(Kind::Bytes).text = text_of(bytes);
      return;
    }
    std::array<uint8_t, 8> word;
    word.fill(!bytes.empty() && bytes.back() >= 0x80 ? 0xFF : 0);
    for (size_t i = 0; i < word.size() && i < bytes.size(); ++i) word[i] = bytes[i];
    push(Kind::Int).integer = load_unaligned<int64_t>(word.data());
  }

  void push_global(std::string_view module, std::string_view name) {
    constexpr size_t kLongestName = 200;
    push(Kind::Global).text = owner_.names_.emplace_back(
        fmt::format("{}.{}", module.substr(0, kLongestName), name.substr(0, kLongestName)));
  }

  void push_sequence(std::vector<const Object*> items) {
    push(Kind::Sequence).items = std::move(items);
  }

  void extend(const std::vector<const Object*>& items) {
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void set_items(const std::vector<const Object*>& items) {
    for (size_t i = 0; i + 1 < items.size(); i += 2)
      top().entries.emplace_back(items[i], items[i + 1]);
  }

  std::string_view line() {
    const size_t length = std::min(text_of(in_.rest()).find('\n'), in_.rest().size());
    return text_of(in_.take(length + 1).first(length));
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) fail("its pickle refers to an object that it never stored");
    stack_.push_back(found->second);
  }

  Object& top() {
    if (stack_.empty()) fail("its pickle is damaged at byte {}", in_.position());
    return *stack_.back();
  }

  Object& pop() {
    Object& object = top();
    stack_.pop_back();
    return object;
  }

  std::vector<const Object*> pop_items(size_t count) {
    if (count > stack_.size()) fail("its pickle is damaged at byte {}", in_.position());
    std::vector<const Object*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<const Object*> pop_to_mark() {
    if (marks_.empty()) fail("its pickle is damaged at byte {}", in_.position());
    const size_t mark = marks_.back();
    marks_.pop_back();
    return pop_items(stack_.size() - mark);
  }

  Unpickler& owner_;
  ByteReader& in_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, Object*> memo_;
  size_t copied_ = 0;
};

const Object& Unpickler::load(ByteReader& reader) { return PickleMachine(*this, reader).run(); }

}  // namespace snugfit::torch
