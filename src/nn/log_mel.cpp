#include "nn/log_mel.h"

#include <numbers>
#include <string>

#include "graph/dft_kernel.h"
#include "graph/mel_filter_bank.h"
#include "graph/passes/float32_islands.h"

namespace snugfit::nn {
namespace {

void start_front_end(Network& net) {
  net.prefix = "mel";
  net.graph().metadata[kKeepFloat32] = "mel/*";
}

Value pad_samples(const Value& audio, int64_t before, int64_t after, const std::string& mode) {
  const int64_t samples = audio.width() == kOpen ? kOpen : audio.width() + before + after;
  return audio.net->op("Pad", {audio, audio.net->integer_list({0, before, 0, after})},
                       {audio.shape[0], samples}, {{"mode", mode}});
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
  const Value earlier = slice(pad_samples(audio.values, 1, 0, "constant"), 1, 0, samples);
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
  constexpr double kRangeInBels = 8;
  start_front_end(*audio.net);
  // One sample fewer at the end drops the frame that would be centred past it.
  const int64_t margin = front_end.fft_size / 2;
  const Value energies =
      mel_energies(pad_samples(audio, margin, margin - 1, "reflect"), front_end.hop, 0, tables);
  const Value bels = unary("Log", binary("Max", energies, 1e-10)) * std::numbers::log10e;
  return (binary("Max", bels, reduce("ReduceMax", bels, {1, 2}) - kRangeInBels) + 4) / 4;
}

}  // namespace snugfit::nn
