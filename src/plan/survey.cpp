#include "plan/survey.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>

#include "base/floats.h"
#include "base/parallel.h"
#include "plan/exact_values.h"

namespace snugfit {

Survey survey(const Tensor& tensor) {
  Survey result{.magnitudes = {0, FLT_MAX}};
  if (tensor.count() == 0) return result;
  const FloatReader values(tensor);
  const int64_t columns = tensor.rank() < 2 ? tensor.count() : tensor.count() / tensor.shape()[0];
  std::mutex mutex;
  parallel_ranges(
      tensor.count() / columns, divide_up(kElementsPerTask, columns),
      [&](int64_t begin, int64_t end) {
        std::vector<float> scratch;
        Magnitudes found{0, FLT_MAX};
        bool finite = true;
        for (int64_t row = begin; row < end; ++row) {
          float row_peak = 0;
          for (int64_t at = 0; at < columns; at += kFloatsPerRun) {
            const float peak = peak_of(
                values.read(row * columns + at, std::min(kFloatsPerRun, columns - at), scratch));
            finite = finite && std::isfinite(peak);
            row_peak = std::max(row_peak, peak);
          }
          found.peak = std::max(found.peak, row_peak);
          if (row_peak > 0) found.least_row_peak = std::min(found.least_row_peak, row_peak);
        }
        const std::scoped_lock lock(mutex);
        result.finite = result.finite && finite;
        result.magnitudes = {std::max(result.magnitudes.peak, found.peak),
                             std::min(result.magnitudes.least_row_peak, found.least_row_peak)};
      });
  if (result.finite && tensor.rank() >= 2)
    result.exact_kind = recognize_exact_values(values, tensor.shape());
  return result;
}

const Survey& Surveys::operator[](size_t constant) {
  std::optional<Survey>& known = surveys_[constant];
  if (!known) known = survey(model_->constants[constant].values);
  return *known;
}

}  // namespace snugfit
