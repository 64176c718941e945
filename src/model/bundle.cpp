#include "model/bundle.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/json.h"

namespace snugfit {
namespace {

constexpr int kVersion = 1;

// In the order of their enums.
constexpr auto names_for(Decoding /*value*/) {
  return std::array{"ctc", "transducer", "attention"};
}
constexpr auto names_for(FrontEnd::Kind /*value*/) { return std::array{"whisper", "nemo"}; }
constexpr auto names_for(VocabularyForm /*value*/) {
  return std::array{"json_list", "json_by_id", "lines", "base64_lines"};
}

/// Each struct's fields are listed once, for both writing and reading.
void for_each_field(Wire& wire, const auto& visit) {
  visit("port", wire.port);
  visit("signal", wire.signal);
  visit("time_axis", wire.time_axis);
}

void for_each_field(BundlePart& part, const auto& visit) {
  visit("role", part.role);
  visit("inputs", part.inputs);
  visit("outputs", part.outputs);
}

void for_each_field(FrontEnd& front_end, const auto& visit) {
  visit("kind", front_end.kind);
  visit("mels", front_end.mels);
  visit("fft_size", front_end.fft_size);
  visit("window_size", front_end.window_size);
  visit("hop", front_end.hop);
  visit("preemphasis", front_end.preemphasis);
}

void for_each_field(Recognizer& recognizer, const auto& visit) {
  visit("decoding", recognizer.decoding);
  visit("sample_rate", recognizer.sample_rate);
  visit("max_samples", recognizer.max_samples);
  visit("padded_lengths", recognizer.padded_lengths);
  visit("min_length", recognizer.min_length);
  visit("front_end", recognizer.front_end);
  visit("vocabulary_file", recognizer.vocabulary_file);
  visit("vocabulary_form", recognizer.vocabulary_form);
  visit("blank", recognizer.blank);
  visit("durations", recognizer.durations);
  visit("max_tokens_per_frame", recognizer.max_tokens_per_frame);
  visit("prompt", recognizer.prompt);
  visit("end_token", recognizer.end_token);
  visit("max_tokens", recognizer.max_tokens);
  visit("languages", recognizer.languages);
  visit("default_language", recognizer.default_language);
  visit("suppressed", recognizer.suppressed);
  visit("suppressed_at_first", recognizer.suppressed_at_first);
}

void for_each_field(Membership& membership, const auto& visit) {
  visit("part", membership.part);
  visit("layout", membership.bundle.layout);
  visit("parts", membership.bundle.parts);
  visit("recognizer", membership.bundle.recognizer);
}

struct IgnoreField {
  void operator()(const char* /*key*/, const auto& /*field*/) const {}
};
template <typename T>
concept Listed = requires(T value) { for_each_field(value, IgnoreField()); };
template <typename T>
concept Optional = requires(T value) { value.has_value(); };
template <typename T>
concept List = requires(T value) { value.emplace_back(); };

/// Fields that are absent or empty are left out.
template <typename T>
Json json_of(T value) {
  if constexpr (std::is_enum_v<T>) {
    return names_for(value).at(static_cast<size_t>(value));
  } else if constexpr (Optional<T>) {
    return value ? json_of(*value) : Json();
  } else if constexpr (List<T>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(json_of(item));
    return list;
  } else if constexpr (Listed<T>) {
    Json object = Json::object();
    for_each_field(value, [&](const char* key, const auto& field) {
      if (Json json = json_of(field); !json.empty()) object[key] = std::move(json);
    });
    return object;
  } else {
    return value;
  }
}

template <typename T>
void read_into(const Json& json, T& value) {
  if constexpr (std::is_enum_v<T>) {
    const auto names = names_for(value);
    const auto found = std::ranges::find(names, json.get<std::string>());
    if (found == names.end()) fail("{} is none of {}", json_text(json), fmt::join(names, ", "));
    value = static_cast<T>(found - names.begin());
  } else if constexpr (Optional<T>) {
    read_into(json, value.emplace());
  } else if constexpr (List<T>) {
    for (const Json& item : json) read_into(item, value.emplace_back());
  } else if constexpr (Listed<T>) {
    for_each_field(value, [&](const char* key, auto& field) {
      if (json.contains(key)) read_into(json.at(key), field);
    });
  } else {
    json.get_to(value);
  }
}

const Wire* find_signal(const std::vector<Wire>& wires, std::string_view signal) {
  const auto found = std::ranges::find(wires, signal, &Wire::signal);
  return found == wires.end() ? nullptr : &*found;
}

}  // namespace

const Wire* BundlePart::input(std::string_view signal) const { return find_signal(inputs, signal); }
const Wire* BundlePart::output(std::string_view signal) const {
  return find_signal(outputs, signal);
}

std::optional<size_t> Bundle::index_of(std::string_view role) const {
  const auto found = std::ranges::find(parts, role, &BundlePart::role);
  return found == parts.end() ? std::nullopt : std::optional<size_t>(found - parts.begin());
}

std::string membership_text(const Membership& membership) {
  Json json{{"version", kVersion}};
  json.update(json_of(membership));
  return json_text(json);
}

Membership parse_membership(std::string_view text) {
  return in_context(fmt::format("its metadata \"{}\"", kBundleKey), [&] {
    const Json json = parse_json(text);
    Membership membership;
    reading_json("it", [&] {
      if (json.at("version") != kVersion)
        fail("has version {}, which needs a newer snugfit", json_text(json.at("version")));
      read_into(json, membership);
    });
    if (membership.part >= membership.bundle.parts.size())
      fail("lists no part {}", membership.part);
    return membership;
  });
}

}  // namespace snugfit
