// A libFuzzer target for each parser, chosen by --parser=NAME. Whatever the file holds, a command
// must finish or throw snugfit::Error.

#include <snugfit/snugfit.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "data/transcripts.h"
#include "model/bundle.h"
#include "model/vocabulary.h"
#include "protobuf_mutation.h"

namespace {

namespace fs = std::filesystem;

struct Parser {
  const char* input;
  std::vector<const char*> outputs;
};

const std::map<std::string, Parser> kParsers{
    {"safetensors", {"in.safetensors", {"out.safetensors"}}},
    {"pickle", {"in.pt", {"out.pt"}}},
    {"npy", {"in.npz", {"out.npz"}}},
    {"boopit", {"in.boopit", {"out.safetensors"}}},
    {"nemo", {"in.nemo", {"out.safetensors"}}},
    {"onnx", {"in.onnx", {"out.onnx"}}},
    {"coreml", {"in.mlpackage", {"out.mlpackage"}}},
    {"mnn", {"in.mnn", {"out.safetensors"}}},
    {"recipe", {"in.toml", {"out.safetensors"}}},
    {"onnx-export", {"in.onnx", {"out.mnn", "out.mlpackage"}}},
    {"coreml-lift", {"in.mlpackage", {"out.onnx"}}},
};

template <typename Step>
void allowing_errors(const Step& step) {
  try {
    step();
  } catch (const snugfit::Error&) {
  }
}

void read_vocabularies(std::string_view text) {
  using enum snugfit::VocabularyForm;
  const auto forms = {JsonList, JsonById, Lines, Base64Lines};
  const auto use = [&](const snugfit::Vocabulary& vocabulary) {
    std::vector<int64_t> ids(vocabulary.tokens.size() + 2);
    std::iota(ids.begin(), ids.end(), -1);
    vocabulary.text_of(ids);
    for (const auto form : forms) allowing_errors([&] { vocabulary_text(vocabulary, form); });
  };
  allowing_errors([&] { use(snugfit::read_tokenizer_json(text)); });
  for (const auto form : forms) allowing_errors([&] { use(parse_vocabulary(text, form)); });
}

/// These read what lies beside a model or in its metadata, which only a whole recognizer reaches.
const std::map<std::string, void (*)(std::string_view)> kTextParsers{
    {"vocabulary", read_vocabularies},
    {"bundle", [](std::string_view text) { membership_text(snugfit::parse_membership(text)); }},
    {"transcript", [](std::string_view text) { snugfit::words_of(text); }},
};

std::string parser_name;

void write_file(const fs::path& path, std::string_view bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

/// A package's input is the length of the specification, the specification, and the weight file.
std::pair<std::string_view, std::string_view> package_parts(std::string_view bytes) {
  uint32_t length = 0;
  if (bytes.size() >= sizeof length) std::memcpy(&length, bytes.data(), sizeof length);
  bytes.remove_prefix(std::min(bytes.size(), sizeof length));
  return {bytes.substr(0, length), bytes.substr(std::min<size_t>(length, bytes.size()))};
}

void write_package(const fs::path& path, std::string_view bytes) {
  const auto [specification, weights] = package_parts(bytes);
  const fs::path data = path / "Data/com.apple.CoreML";
  fs::create_directories(data / "weights");
  write_file(
      path / "Manifest.json",
      R"({"itemInfoEntries": {"m": {"path": "com.apple.CoreML/model.mlmodel"}}, "rootModelIdentifier": "m"})");
  write_file(data / "model.mlmodel", specification);
  write_file(data / "weights/weight.bin", weights);
}

template <typename Command>
bool is_accepted(const Command& command) {
  try {
    const auto result = command();
    snugfit::to_text(result);
    snugfit::to_json(result);
    return true;
  } catch (const snugfit::Error&) {
    return false;
  }
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  for (const std::string_view word : std::span(*words, *count))
    if (word.starts_with("--parser=")) parser_name = word.substr(word.find('=') + 1);
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  std::mt19937 random(seed);
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  std::optional<std::string> changed;
  if (parser_name.starts_with("onnx")) changed = mutated_message(bytes, random);
  if (parser_name.starts_with("coreml")) {
    const auto [specification, weights] = package_parts(bytes);
    if (const auto message = mutated_message(std::string(specification), random)) {
      const auto length = static_cast<uint32_t>(message->size());
      changed = std::string(reinterpret_cast<const char*>(&length), sizeof length)
                    .append(*message)
                    .append(weights);
    }
  }
  if (!changed || changed->size() > most || random() % 4 == 0)
    return LLVMFuzzerMutate(data, size, most);
  std::ranges::copy(*changed, data);
  return changed->size();
}

/// Works in the current folder, where the recipes' model is weights.safetensors.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view bytes(reinterpret_cast<const char*>(data), size);
  if (const auto found = kTextParsers.find(parser_name); found != kTextParsers.end()) {
    allowing_errors([&] { found->second(bytes); });
    return 0;
  }
  const Parser& parser = kParsers.at(parser_name);
  fs::path model = parser.input;
  (model.extension() == ".mlpackage" ? write_package : write_file)(model, bytes);
  snugfit::Options options{.threads = 1};
  if (model.extension() == ".toml") options.recipe = std::exchange(model, "weights.safetensors");

  // A small file may rightly repeat its values, and writing them all would only slow the search.
  int64_t values = 0;
  const auto inspect = [&] {
    snugfit::ModelInfo info = snugfit::inspect(model, options);
    values = info.parameters;
    return info;
  };
  if (!is_accepted(inspect) || values > 1 << 18) return 0;
  for (const char* output : parser.outputs)
    if (!is_accepted([&] { return snugfit::compress(model, output, options); }))
      is_accepted([&] { return snugfit::convert(model, output, options); });
  return 0;
}
