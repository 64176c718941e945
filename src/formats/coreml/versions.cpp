#include "formats/coreml/versions.h"

#include <array>

#include "base/error.h"
#include "base/suggestions.h"
#include "base/text.h"

namespace snugfit::coreml {
namespace {

struct Release {
  int ios;
  int macos;
};
constexpr std::array<Release, 5> kReleases{{{15, 12}, {16, 13}, {17, 14}, {18, 15}, {26, 26}}};

}  // namespace

std::string opset_name(int version) { return fmt::format("CoreML{}", version - 1); }

int version_of_opset(std::string_view opset) {
  for (int version = kIos15; version <= kIos26; ++version)
    if (opset == opset_name(version)) return version;
  fail("uses the opset \"{}\"; this release knows {} to {}", opset, opset_name(kIos15),
       opset_name(kIos26));
}

std::string minimum_os(int version) {
  const Release release = kReleases.at(version - kIos15);
  return fmt::format("iOS {} / macOS {}", release.ios, release.macos);
}

int parse_target(std::string_view target) {
  std::string name = lowercase(target);
  std::erase(name, ' ');
  std::string same_release;  // for "17", "ios-17" or "iOS17.0"
  for (int version = kIos15; version <= kIos26; ++version) {
    const Release release = kReleases.at(version - kIos15);
    if (name == fmt::format("ios{}", release.ios) || name == fmt::format("macos{}", release.macos))
      return version;
    const int number = name.starts_with('m') ? release.macos : release.ios;
    if (name.find(fmt::to_string(number)) != std::string::npos)
      same_release = fmt::format("{}{}", name.starts_with('m') ? "macos" : "ios", number);
  }
  fail("\"{}\" is not a Core ML target{}; use ios15, ios16, ios17, ios18 or ios26", target,
       suggesting(same_release));
}

}  // namespace snugfit::coreml
