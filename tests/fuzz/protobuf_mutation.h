#pragma once

#include <optional>
#include <random>
#include <string>

/// Changes, drops or repeats one field, at any depth, and keeps every length right. Changing bytes
/// alone seldom gets past protobuf's own parser. Nothing if it is no message.
std::optional<std::string> mutated_message(const std::string& message, std::mt19937& random);
