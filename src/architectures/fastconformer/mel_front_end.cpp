
#include "architectures/fastconformer/network.h"
#include "graph/dft_kernel.h"
#include "graph/mel_filter_bank.h"
#include "graph/passes/float32_islands.h"

namespace snugfit::fastconformer {
namespace {

/// [1, mels, frames], of audio with zeros for its padding and around it.
std::string log_mel(Network& net, const Sequence& audio, const MelConfig& config, int64_t mels) {
  std::string x = audio.values;
  const std::string earlier = net.add(
      "Pad", {net.slice(x, 1, net.integers({0}), net.integers({-1})), net.integers({0, 1, 0, 0})});
  x = net.add("Sub",
              {x, net.add("Mul", {earlier, net.number(static_cast<float>(config.preemphasis))})});
  x = net.add("Where",
              {net.valid_places(net.size_of(audio.values, 1), 1, audio.length), x, net.number(0)});

  const int64_t bins = config.fft_size / 2 + 1;
  const int64_t margin = config.fft_size / 2;
  const std::string parts =
      net.add("Conv",
              {net.add_with_axes("Unsqueeze", x, {1}),
               net.constant("mel/dft", dft_kernel(hann_window(config.fft_size, config.window_size,
                                                              config.window_size - 1),
                                                  bins))},
              {{"strides", Shape{config.hop}}, {"pads", Shape{margin, margin}}});
  const std::string squares = net.add("Mul", {parts, parts});
  const std::string power =
      net.add("Add", {net.slice(squares, 1, net.integers({0}), net.integers({bins})),
                      net.slice(squares, 1, net.integers({bins}), net.integers({2 * bins}))});
  const std::string energies = net.add(
      "MatMul",
      {net.constant("mel/filter_bank", mel_filter_bank(config.sample_rate, config.fft_size, mels)),
       power});
  return net.add("Log", {net.add("Add", {energies, net.number(0x1p-24F)})});
}

}  // namespace

Sequence add_mel_front_end(Network& net, const Sequence& audio, const MelConfig& config,
                           int64_t mels) {
  // The energies of speech span more than fp16 does.
  net.prefix = "mel";
  net.graph().metadata[kKeepFloat32] = "mel/*";
  const std::string features = log_mel(net, audio, config, mels);

  // A frame counts if a whole hop of audio follows its centre.
  const std::string span = net.add("Mul", {net.size_of(features, 2), net.integers({config.hop})});
  const std::string valid = net.valid_places(span, config.hop, audio.length, config.hop - 1);
  const std::string length = net.count(valid);
  const std::string count = net.cast(length, DType::Float32);
  const auto mean_of_valid = [&](const std::string& x, const std::string& divisor) {
    const std::string sum =
        net.add_with_axes("ReduceSum", net.add("Where", {valid, x, net.number(0)}), {2});
    return net.add("Div", {sum, net.add("Max", {divisor, net.number(1)})});
  };
  const std::string centred = net.add("Sub", {features, mean_of_valid(features, count)});
  const std::string variance =
      mean_of_valid(net.add("Mul", {centred, centred}), net.add("Sub", {count, net.number(1)}));
  return {
      net.add("Div", {centred, net.add("Add", {net.add("Sqrt", {variance}), net.number(1e-5F)})}),
      length};
}

}  // namespace snugfit::fastconformer
