#pragma once

#include <optional>
#include <string_view>

#include "base/bytes.h"

namespace snugfit {

/// A kind of file that people pass by mistake, for a message that says what it is.
struct FileKind {
  std::string_view name;          ///< such as "a JPEG image"
  std::string_view model_advice;  ///< for someone who gave it as a model; may be empty
};

std::optional<FileKind> recognize_file_kind(ByteSpan content);

}  // namespace snugfit
