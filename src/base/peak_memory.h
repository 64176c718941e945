#pragma once

#include <cstdint>

namespace snugfit::platform {

/// The most physical memory that a running process has had. 0 if the system does not say.
int64_t peak_memory_bytes(int process);

}  // namespace snugfit::platform
