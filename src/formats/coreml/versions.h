#pragma once

#include <string>
#include <string_view>

/// A package's specification version, which fixes its opset and its minimum OS.
namespace snugfit::coreml {

constexpr int kIos15 = 6;
constexpr int kIos16 = 7;
constexpr int kIos17 = 8;
constexpr int kIos18 = 9;
constexpr int kIos26 = 10;

/// "CoreML7".
std::string opset_name(int version);
/// Throws on an opset that we do not know.
int version_of_opset(std::string_view opset);
/// "iOS 17 / macOS 14".
std::string minimum_os(int version);
/// From "ios17" or "macos14".
int parse_target(std::string_view target);

}  // namespace snugfit::coreml
