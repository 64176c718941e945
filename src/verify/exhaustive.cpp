#include "verify/exhaustive.h"

#include <algorithm>
#include <cmath>
#include <mutex>

#include "base/cast.h"
#include "base/error.h"
#include "base/parallel.h"
#include "engine/graph_runner.h"
#include "formats/numpy/numpy.h"
#include "verify/verdict.h"

namespace snugfit {
namespace {

constexpr int64_t kMostBits = 32;
constexpr size_t kCounterexamples = 5;
/// Few enough for a wide layer's activations to stay in the second cache.
constexpr int64_t kRowsPerBatch = 256;

/// A model seen as a function from rows of bits to rows of logits.
class BitFunction {
 public:
  explicit BitFunction(const Model& model) : path_(model.path) {
    in_context(path_, [&] {
      runner_ = std::move(runners_for(model, {}).front());
      for (const TypedName& input : runner_->inputs) add_input(input);
      if (runner_->graph() != nullptr)
        session_ = std::make_unique<Session>(*runner_->graph(), Session::Use::InParallel);
    });
  }

  int64_t bits() const { return bits_; }
  const std::string& runtime() const { return runner_->runtime; }

  /// May be called from several threads at once.
  std::vector<float> operator()(std::span<const float> bits) const {
    const int64_t rows = std::ssize(bits) / bits_;
    std::vector<float> logits;
    const int64_t step = takes_batches_ ? rows : 1;
    for (int64_t row = 0; row < rows; row += step)
      append_logits(bits.subspan(row * bits_, step * bits_), step, logits);
    return logits;
  }

 private:
  void add_input(const TypedName& input) {
    Shape shape = input.type.sizes().value_or(Shape{-1, -1});
    const bool has_batch = !shape.empty() && shape[0] < 0;
    if (has_batch) shape[0] = 1;
    if (std::ranges::count(shape, -1) > 0 || element_count(shape) == 0)
      fail(
          "the input \"{}\" has no fixed number of bits; each axis after its batch needs one size, "
          "not a list or a range, from --shape (for an .mnn, when it is converted)",
          input.name);
    takes_batches_ = takes_batches_ && has_batch;
    bits_ += element_count(shape);
    shapes_.push_back(shape);
  }

  std::vector<Tensor> run(const Sample& sample) const {
    if (session_) return session_->run(widened(sample));
    const std::scoped_lock lock(mutex_);
    const Sample outputs = runner_->run(sample);
    std::vector<Tensor> ordered;
    for (const std::string& name : runner_->outputs) ordered.push_back(outputs.at(name));
    return ordered;
  }

  void append_logits(std::span<const float> bits, int64_t rows, std::vector<float>& logits) const {
    Sample sample;
    int64_t first = 0;
    for (size_t i = 0; i < shapes_.size(); ++i) {
      const int64_t width = element_count(shapes_[i]);
      std::vector<float> values;
      values.reserve(rows * width);
      for (int64_t row = 0; row < rows; ++row)
        values.insert(values.end(), &bits[row * bits_ + first], &bits[row * bits_ + first] + width);
      Shape shape = shapes_[i];
      if (takes_batches_) shape[0] = rows;
      sample.emplace(runner_->inputs[i].name,
                     float_tensor(runner_->inputs[i].type.dtype.value_or(DType::Float32), shape,
                                  std::move(values)));
      first += width;
    }
    std::vector<std::vector<float>> outputs;
    for (const Tensor& output : in_context(path_, [&] { return run(sample); }))
      outputs.push_back(to_floats(output));
    for (int64_t row = 0; row < rows; ++row)
      for (const std::vector<float>& output : outputs) {
        const int64_t width = std::ssize(output) / rows;
        logits.insert(logits.end(), output.begin() + row * width,
                      output.begin() + (row + 1) * width);
      }
  }

  std::string path_;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Session> session_;
  std::vector<Shape> shapes_;
  int64_t bits_ = 0;
  bool takes_batches_ = true;
  mutable std::mutex mutex_;
};

std::string bit_text(std::span<const float> values) {
  std::string text;
  for (const float value : values) text += !std::isfinite(value) ? '?' : value > 0 ? '1' : '0';
  return text;
}

/// Gives `count` rows from `first` on.
using Rows = std::function<std::vector<float>(int64_t first, int64_t count)>;

void check_cases(
    const BitFunction& model, const Rows& inputs,
    const std::function<std::vector<float>(int64_t, std::span<const float>)>& expected_for,
    const Monitor& monitor, VerifyResult& result) {
  std::mutex mutex;
  int64_t done = 0;
  float smallest = HUGE_VALF;
  parallel_ranges(result.cases, kRowsPerBatch, [&](int64_t begin, int64_t end) {
    const std::vector<float> bits = inputs(begin, end - begin);
    const std::vector<float> logits = model(bits);
    const std::vector<float> expected = expected_for(begin, bits);
    const size_t width = logits.size() / (end - begin);
    if (expected.size() != logits.size() || width == 0)
      fail("{}: has {} output bits, where {} are expected", result.candidate, width,
           expected.size() / (end - begin));
    std::vector<int64_t> wrong;
    float least = HUGE_VALF;
    for (int64_t row = 0; row < end - begin; ++row) {
      bool right = true;
      for (size_t i = row * width; i < (row + 1) * width; ++i) {
        right &= static_cast<int>(std::isfinite(logits[i])) &
                 static_cast<int>(std::isfinite(expected[i])) &
                 ((logits[i] > 0) == (expected[i] > 0));
        least = std::min(least, std::abs(logits[i]));
      }
      if (!right) wrong.push_back(row);
    }
    const std::scoped_lock lock(mutex);
    smallest = std::min(smallest, least);
    result.wrong_cases += std::ssize(wrong);
    for (const int64_t row : std::span(wrong).first(std::min(wrong.size(), kCounterexamples))) {
      const auto own = std::span(logits).subspan(row * width, width);
      result.counterexamples.push_back(
          {begin + row, bit_text(std::span(bits).subspan(row * model.bits(), model.bits())),
           bit_text(std::span(expected).subspan(row * width, width)), bit_text(own)});
    }
    std::ranges::sort(result.counterexamples, {}, &Counterexample::index);
    result.counterexamples.resize(std::min(result.counterexamples.size(), kCounterexamples));
    if (monitor.progress) monitor.progress("checking", done += end - begin, result.cases);
  });
  result.runtime = model.runtime();
  if (std::isfinite(smallest)) result.smallest_logit = smallest;
  if (result.wrong_cases > 0)
    result.failures.push_back(
        fmt::format("{} of {} cases are wrong", result.wrong_cases, result.cases));
  conclude(result);
}

Tensor table_array(const std::vector<NamedTensor>& arrays, const std::string& name) {
  const auto found = std::ranges::find(arrays, name, &NamedTensor::name);
  if (found == arrays.end() || found->tensor.rank() == 0)
    fail("has no array \"{}\"; a table has \"inputs\" and \"outputs\", one row a case", name);
  const Tensor array =
      is_float(found->tensor.dtype()) ? cast(found->tensor, DType::Float32) : found->tensor;
  return {array.dtype(), array.shape(), array.bytes()};
}

Rows rows_of(const Tensor& array, bool must_be_bits) {
  return [array, must_be_bits](int64_t first, int64_t count) {
    const int64_t width = array.count() / array.shape()[0];
    const Bytes bytes = array.bytes().slice(bytes_for(array.dtype(), first * width),
                                            bytes_for(array.dtype(), count * width));
    std::vector<float> values = to_floats({array.dtype(), {count * width}, bytes});
    if (must_be_bits)
      for (const float value : values)
        if (value != 0 && value != 1) fail("the table's outputs hold {}, which is no bit", value);
    return values;
  };
}

}  // namespace

VerifyResult check_table(const Model& model, const fs::path& table, bool require_domain,
                         const Monitor& monitor) {
  VerifyResult result{.reference = table,
                      .candidate = model.path,
                      .kind = "truth",
                      .inputs = table,
                      .bytes = model.size_bytes()};
  const BitFunction function(model);
  return in_context(table.native(), [&] {
    const std::vector<NamedTensor> arrays = numpy::read_npz(table);
    const Tensor inputs = table_array(arrays, "inputs");
    const Tensor outputs = table_array(arrays, "outputs");
    result.cases = inputs.shape()[0];
    if (outputs.shape()[0] != result.cases)
      fail("has {} rows of inputs and {} of outputs", result.cases, outputs.shape()[0]);
    if (result.cases == 0) {
      result.failures.emplace_back("the table is empty, so nothing was checked");
      return result;
    }
    const int64_t bits = function.bits();
    if (inputs.count() != result.cases * bits)
      fail("has {} inputs a row, but {} takes {}", inputs.count() / result.cases, result.candidate,
           bits);

    const bool may_cover = bits <= kMostBits && result.cases >= int64_t{1} << bits;
    std::vector<std::atomic<bool>> seen(may_cover ? size_t{1} << bits : 0);
    const Rows expected = rows_of(outputs, true);
    check_cases(
        function, rows_of(inputs, false),
        [&](int64_t first, std::span<const float> rows) {
          for (size_t at = 0; may_cover && at < rows.size(); at += bits) {
            size_t number = 0;
            for (int64_t bit = 0; bit < bits; ++bit)
              number |= static_cast<size_t>(rows[at + bit] > 0) << bit;
            seen[number].store(true, std::memory_order_relaxed);
          }
          return expected(first, std::ssize(rows) / bits);
        },
        monitor, result);
    result.whole_domain =
        may_cover && std::ranges::all_of(seen, [](const auto& flag) { return flag.load(); });
    if (require_domain && !result.whole_domain)
      result.failures.push_back(fmt::format("the table does not list all 2^{} inputs", bits));
    conclude(result);
    return result;
  });
}

VerifyResult compare_exhaustively(const Model& reference, const Model& candidate,
                                  const Monitor& monitor) {
  const BitFunction expected(reference);
  const BitFunction actual(candidate);
  const int64_t bits = expected.bits();
  if (bits != actual.bits())
    fail("{} takes {} bits, but {} takes {}", reference.path.string(), bits,
         candidate.path.string(), actual.bits());
  if (bits > kMostBits || bits == 0)
    fail("{}: takes {} bits, and --exhaustive enumerates 1 to {}; use --truth or --inputs",
         reference.path.string(), bits, kMostBits);
  VerifyResult result{.reference = reference.path,
                      .candidate = candidate.path,
                      .kind = "exhaustive",
                      .cases = int64_t{1} << bits,
                      .whole_domain = true,
                      .bytes = candidate.size_bytes()};
  const auto counting = [bits](int64_t first, int64_t count) {
    std::vector<float> rows(count * bits);
    for (int64_t row = 0; row < count; ++row)
      for (int64_t bit = 0; bit < bits; ++bit)
        rows[row * bits + bit] = static_cast<float>((first + row) >> bit & 1);
    return rows;
  };
  check_cases(
      actual, counting, [&](int64_t, std::span<const float> rows) { return expected(rows); },
      monitor, result);
  return result;
}

}  // namespace snugfit
