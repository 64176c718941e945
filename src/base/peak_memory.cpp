#include "base/peak_memory.h"

#include <fstream>
#include <string>

#ifdef __APPLE__
#include <libproc.h>
#endif

namespace snugfit::platform {

int64_t peak_memory_bytes(int process) {
#ifdef __APPLE__
  rusage_info_v4 usage{};
  proc_pid_rusage(process, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage));
  return static_cast<int64_t>(usage.ri_lifetime_max_phys_footprint);
#else
  // What getrusage reports would start from the parent's peak.
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  int64_t kibibytes = 0;
  for (std::string word; status >> word;)
    if (word == "VmHWM:") status >> kibibytes;
  return kibibytes * 1024;
#endif
}

}  // namespace snugfit::platform
