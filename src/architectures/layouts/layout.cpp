#include "architectures/layouts/layout.h"

#include <array>

#include "base/text.h"

namespace snugfit {
namespace {

constexpr auto kClients = std::to_array<Client>({
    {"sherpa-onnx", "onnx", sherpa_onnx_layouts},
    {"fluidaudio", "mlpackage", fluidaudio_layouts},
});

std::string_view family_name(Family family) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"Parakeet CTC", "Parakeet transducers", "Whisper", "Cohere Transcribe"});
  return kNames.at(static_cast<size_t>(family));
}

}  // namespace

const Client& client_named(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Client& client : kClients) {
    if (client.name == lowercase(name)) return client;
    names.push_back(client.name);
  }
  fail("--layout {}: use {}", name, fmt::join(names, " or "));
}

FolderLayout find_layout(std::string_view client, Family family) {
  std::vector<std::string_view> families;
  for (FolderLayout& layout : client.empty() ? own_layouts() : client_named(client).layouts()) {
    layout.client = client;
    if (layout.family == family) return layout;
    families.push_back(family_name(layout.family));
  }
  fail("--layout {} is for {}, and not for {}", client, fmt::join(families, ", "),
       family_name(family));
}

}  // namespace snugfit
