#pragma once

#include <string>
#include <vector>

#include "base/error.h"

/// The engine knows samples by their index, and its callers know their names.
namespace snugfit {

/// A model could not run on one of several samples.
class SampleFailure : public Error {
 public:
  SampleFailure(size_t sample, const Error& cause) : Error(cause), sample(sample) {}

  size_t sample;
};

/// Marks any `Error` that `work` throws as this sample's. A runtime's crash stays what it is.
template <typename Work>
auto for_sample(size_t sample, const Work& work) {
  try {
    return work();
  } catch (const CheckFailed&) {
    throw;
  } catch (const Error& error) {
    throw SampleFailure(sample, error);
  }
}

/// Names the sample in any `SampleFailure` that `work` throws.
template <typename Work>
void naming_samples(const std::vector<std::string>& names, const Work& work) {
  try {
    work();
  } catch (const SampleFailure& failure) {
    fail("cannot run on {}: {}", names.at(failure.sample), failure.what());
  }
}

}  // namespace snugfit
