#include "speech/first_input.h"

#include <algorithm>

#include "base/error.h"
#include "base/strided.h"
#include "speech/decoding.h"

namespace snugfit {
namespace {

/// For a model that takes any length. Attention's memory grows with the square of the window.
constexpr int64_t kLongestSeconds = 60;
/// Features are normalized over time, which takes a few frames.
constexpr int64_t kShortestMilliseconds = 50;

/// What the file says of an axis, which may have been fixed since the bundle was described.
SizeChoice sizes_of_axis(const Model& model, const TypedName& input, int axis) {
  const auto port = std::ranges::find(model.inputs, input.name, &Port::name);
  if (port == model.inputs.end()) return {};
  if (axis < 0) axis += static_cast<int>(port->sizes.size());
  return axis >= 0 && axis < std::ssize(port->sizes) ? port->sizes[axis] : SizeChoice();
}

}  // namespace

FirstInput::FirstInput(const Recognizer& recognizer, const PartRunner& part)
    : min_samples_(recognizer.sample_rate * kShortestMilliseconds / 1000),
      max_samples_(recognizer.max_samples > 0 ? recognizer.max_samples
                                              : recognizer.sample_rate * kLongestSeconds),
      lengths_(recognizer.padded_lengths),
      min_length_(recognizer.min_length) {
  const char* signal = recognizer.front_end ? signals::kFeatures : signals::kAudio;
  const TypedName* input = part.input(signal);
  if (input == nullptr) fail("is a recognizer's first part, but takes no {}", signal);
  const int time_axis = part.wiring().input(signal)->time_axis.value_or(-1);
  if (recognizer.front_end) front_end_.emplace(*recognizer.front_end, recognizer.sample_rate);
  has_frames_first_ = front_end_ && (time_axis == 1 || time_axis == -2);

  const SizeChoice declared = sizes_of_axis(part.model(), *input, time_axis);
  int64_t max_length = -1;
  if (declared.is_range) {
    min_length_ = std::max(min_length_, declared.sizes.front());
    max_length = declared.sizes.back();
  } else if (!declared.sizes.empty()) {
    lengths_ = declared.sizes;
  }
  std::ranges::sort(lengths_);
  if (!lengths_.empty()) max_length = lengths_.back();
  if (max_length > 0)
    max_samples_ =
        std::min(max_samples_, front_end_ ? front_end_->samples_for(max_length) : max_length);
  if (max_samples_ < 1) fail("takes too little sound to hear anything in");
  min_samples_ = std::min(min_samples_, max_samples_);
}

int64_t FirstInput::padded(int64_t length) const {
  const auto listed = std::ranges::lower_bound(lengths_, length);
  return listed != lengths_.end() ? *listed : std::max(length, min_length_);
}

Signals FirstInput::signals_for(std::span<const float> window) const {
  std::vector<float> audio(window.begin(), window.end());
  const int64_t samples = std::max<int64_t>(std::ssize(window), min_samples_);
  if (!front_end_) {
    const Shape shape{1, padded(samples)};
    audio.resize(shape[1]);
    return {{signals::kAudio, Tensor::of(DType::Float32, shape, std::move(audio))},
            {signals::kAudioLength, integer_signal(samples)}};
  }
  audio.resize(samples);
  int64_t frames = 0;
  const Tensor features =
      front_end_->features(std::move(audio), padded(front_end_->frames_for(samples)), frames);
  return {{signals::kFeatures, has_frames_first_ ? permuted(features, {0, 2, 1}) : features},
          {signals::kFeaturesLength, integer_signal(frames)}};
}

}  // namespace snugfit
