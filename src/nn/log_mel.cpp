#include "nn/log_mel.h"

#include <cmath>
#include <numbers>
#include <string>

#include "graph/dft_kernel.h"
#include "graph/mel_filter_bank.h"
#include "graph/passes/float32_islands.h"

namespace snugfit::nn {
namespace {

/// Whisper's features are in bels, within a range below the loudest, shifted and scaled.
constexpr double kLowestBels = -10;
constexpr double kRangeInBels = 8;
constexpr double kBelsPerUnit = 4;

void start_front_end(Network& net) {
  net.prefix = "mel";
  net.graph().metadata[kKeepFloat32] = "mel/*";
}

/// Along the last axis. `mode` is that of ONNX's Pad, whose constant is 0.
Value pad(const Value& x, int64_t before, const Size& after, const std::string& mode = "constant") {
  Network& net = *x.net;
  Shape shape = x.shape;
  shape.back() = x.width() == kOpen || after.computed ? kOpen : before + x.width() + after.number;
  Shape others(2 * x.shape.size() - 1);
  others[x.rank() - 1] = before;
  const Value pads = concat({net.integer_list(others), after.value_in(net)}, 0);
  return net.op("Pad", {x, pads}, shape, {{"mode", mode}});
}

/// `margin` is the number of zeros on each side of the audio.
Value mel_energies(const Value& audio, int64_t hop, int64_t margin, const MelTables& tables) {
  Network& net = *audio.net;
  const int64_t size = std::ssize(tables.window);
  const int64_t bins = size / 2 + 1;
  const int64_t frames =
      audio.width() == kOpen ? kOpen : (audio.width() + 2 * margin - size) / hop + 1;
  const Value parts =
      net.op("Conv", {unsqueeze(audio, {1}), net.table("mel/dft", dft_kernel(tables.window, bins))},
             {audio.shape[0], 2 * bins, frames},
             {{"strides", Shape{hop}}, {"pads", Shape{margin, margin}}});
  const Value squares = parts * parts;
  const Value real = slice(squares, 1, 0, bins);
  const Value power = real + slice(squares, 1, bins, 2 * bins);
  return matmul(net.table("mel/filter_bank", tables.filter_bank), power);
}

}  // namespace

MelTables usual_mel_tables(const FrontEnd& front_end, int64_t sample_rate) {
  const int64_t size = front_end.window_size;
  const int64_t period = front_end.kind == FrontEnd::Kind::Whisper ? size : size - 1;
  return {hann_window(front_end.fft_size, size, period),
          mel_filter_bank(sample_rate, front_end.fft_size, front_end.mels)};
}

Sequence nemo_log_mel(const Sequence& audio, const FrontEnd& front_end, const MelTables& tables) {
  start_front_end(*audio.values.net);
  const int64_t hop = front_end.hop;
  const Size samples = size_of(audio.values, 1);
  const Value earlier = slice(pad(audio.values, 1, 0), 1, 0, samples);
  const Value emphasized = audio.values - earlier * front_end.preemphasis;
  const Value sound = masked(emphasized, valid_places(samples, audio.lengths));
  const Value logs =
      unary("Log", mel_energies(sound, hop, front_end.fft_size / 2, tables) + 0x1p-24);

  // A frame counts if a whole hop of audio follows its centre.
  const Value valid_frames = valid_places(size_of(logs, 2), audio.lengths, hop, hop - 1);
  const Value lengths = count_valid(valid_frames);
  const Value valid = unsqueeze(valid_frames, {1});
  const Value count = unsqueeze(cast(lengths, DType::Float32), {1, 2});
  const auto mean = [](const Value& x, const Value& divisor) {
    const Value sum = reduce("ReduceSum", x, {2});
    return sum / binary("Max", divisor, 1);
  };
  const Value centred = masked(logs - mean(masked(logs, valid), count), valid);
  const Value squares = centred * centred;
  return {centred / (unary("Sqrt", mean(squares, count - 1)) + 1e-5), lengths};
}

Value whisper_log_mel(const Value& audio, const FrontEnd& front_end, const MelTables& tables) {
  start_front_end(*audio.net);
  // One sample fewer at the end drops the frame that would be centred past it.
  const int64_t margin = front_end.fft_size / 2;
  const Value energies =
      mel_energies(pad(audio, margin, margin - 1, "reflect"), front_end.hop, 0, tables);
  const Value bels =
      unary("Log", binary("Max", energies, std::pow(10, kLowestBels))) * std::numbers::log10e;
  return (binary("Max", bels, reduce("ReduceMax", bels, {1, 2}) - kRangeInBels) + kBelsPerUnit) /
         kBelsPerUnit;
}

Value pad_with_silence(const Value& features, int64_t frames) {
  Network& net = *features.net;
  net.prefix = "padding";
  const Value padded = reshape(pad(features, 0, Size(frames) - size_of(features, 2)),
                               {size_of(features, 0), features.shape[1], frames});
  const Value is_sound = binary("Greater", reduce("ReduceMax", unary("Abs", padded), {1}), 0);
  const Value lowest = net.number(kLowestBels / kBelsPerUnit + 1);
  const Value loudest = reduce("ReduceMax", where(is_sound, padded, lowest), {1, 2});
  return where(is_sound, padded, binary("Max", loudest - kRangeInBels / kBelsPerUnit, lowest));
}

}  // namespace snugfit::nn
