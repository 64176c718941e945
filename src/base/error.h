#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "snugfit/error.h"

namespace snugfit {

template <typename Exception = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Exception(fmt::format(message, std::forward<Args>(args)...));
}

/// For our own bugs. It throws because the library runs inside other people's processes.
inline void expect(bool holds, const char* what) {
  if (!holds) fail<std::logic_error>("internal error: expected {}", what);
}

/// Names the file, tensor or rule in any error that `work` throws.
template <typename Work>
auto in_context(std::string_view where, Work&& work) {
  const auto located = [&](const Error& error) {
    const std::string_view message = error.what();
    const std::string prefix = fmt::format("{}: ", where);
    return where.empty() || message.starts_with(prefix) ? std::string(message)
                                                        : prefix + error.what();
  };
  try {
    return std::forward<Work>(work)();
  } catch (const CheckFailed& error) {
    throw CheckFailed(located(error));
  } catch (const Error& error) {
    throw Error(located(error));
  }
}

}  // namespace snugfit
