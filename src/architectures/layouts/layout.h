#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/json.h"
#include "model/vocabulary.h"

/// A layout says as data how a client wants a recognizer cut into files.
namespace snugfit {

/// The kinds of recognizer that have the same stages and signals.
enum class Family : uint8_t { Ctc, Transducer, Whisper, Cohere };

/// A piece of a recognizer's computation, from some signals to others.
enum class Stage : uint8_t {
  FrontEnd,
  Padding,  ///< turns features that are short, or padded with zeros, into a whole window
  Encoder,
  Head,
  Decoder,
  Suppression,  ///< rules out the tokens that decoding must not choose
  Joint,
  Decision,
};

/// The signals that pass between stages, beside those that decoding knows.
namespace signals {
inline constexpr const char* kPredicted = "predicted";
inline constexpr const char* kHidden = "hidden";
inline constexpr const char* kCell = "cell";
inline constexpr const char* kChosenProbability = "chosen_probability";
inline constexpr const char* kBestTokens = "best_tokens";
inline constexpr const char* kBestScores = "best_scores";
inline constexpr const char* kCrossKeys = "cross_keys";
inline constexpr const char* kCrossValues = "cross_values";
inline constexpr const char* kSelfKeys = "self_keys";
inline constexpr const char* kSelfValues = "self_values";
}  // namespace signals

/// How a port holds a signal that has a value for each layer.
enum class Layers : uint8_t {
  None,
  Stacked,  ///< along a new first axis
  Apart,    ///< there is a port for each layer, whose name ends in its number
};

struct PortLayout {
  std::string name;
  std::string signal;
  DType dtype = DType::Float32;
  Layers layers = Layers::None;
};

struct PartLayout {
  std::string stem;
  std::string role;  ///< empty for a file that is no recognizer and belongs to none
  std::vector<Stage> stages;
  std::vector<PortLayout> inputs;
  std::vector<PortLayout> outputs;
  /// Whether the signals that it both takes and gives become states, where the target has those.
  bool has_states = false;
};

/// Something that a client takes for granted about a model. See `SpeechModel::facts`.
struct Assumption {
  std::string fact;
  Json value;
  bool only_warns = false;
};

struct MetadataEntry {
  std::string key;
  std::string fact;  ///< empty if it is the key
};

enum class Sizing : uint8_t {
  Chosen,  ///< by --shape, or else fixed at the usual sizes
  Usual,
  Open,  ///< the batch, the time and the number of tokens
};

struct FolderLayout {
  std::string client;  ///< as --layout spells it; empty for our own
  Family family;
  std::vector<PartLayout> parts;
  std::optional<PartLayout> whole;  ///< its form as a single file
  Sizing sizing = Sizing::Chosen;
  std::vector<Assumption> assumptions;

  std::string vocabulary_file;
  VocabularyForm vocabulary_form = VocabularyForm::JsonList;
  std::string blank_token;  ///< set if the vocabulary must list the blank

  std::vector<MetadataEntry> metadata;
  std::string metadata_file;  ///< empty if the first part holds the entries
};

/// A client that --layout can name.
struct Client {
  std::string_view name;
  std::string_view format;  ///< that it loads
  std::vector<FolderLayout> (*layouts)();
};

/// Throws, naming the clients, if there is none of this name.
const Client& client_named(std::string_view name);
/// Throws if the client cannot load this family. An empty name gives our own layout.
FolderLayout find_layout(std::string_view client, Family family);

std::vector<FolderLayout> own_layouts();
std::vector<FolderLayout> sherpa_onnx_layouts();
std::vector<FolderLayout> fluidaudio_layouts();

}  // namespace snugfit
