#pragma once

#include <string>

#include "architectures/fastconformer/config.h"
#include "architectures/fastconformer/weights.h"
#include "graph/editing.h"

namespace snugfit::fastconformer {

/// A value, and an int32 vector of one element that says how many of its frames are not padding.
struct Sequence {
  std::string values;
  std::string length;
};

/// Builds one graph, for a batch of one. Sizes along time may be left to run time.
class Network : public GraphBuilder {
 public:
  Network(Graph& graph, Weights& weights) : GraphBuilder(graph), weights_(weights) {
    graph.opsets[""] = 17;
  }

  std::string input(const std::string& name, DType dtype, const Shape& shape,
                    const char* time_symbol = "");
  /// Makes the last node's result an output.
  void output(const std::string& name, DType dtype, const Shape& shape);
  void finish() { graph().main.nodes = std::move(nodes); }

  std::string weight(const std::string& name, const Shape& shape);
  /// Of [frames, inputs]. Gemm takes the weight as it is stored, so nothing is transposed.
  std::string linear(const std::string& layer, const std::string& x, int64_t inputs,
                     int64_t outputs, bool has_bias = true);
  std::string reshape(const std::string& x, const Shape& shape) {
    return add("Reshape", {x, integers(shape)});
  }
  std::string transpose(const std::string& x, const Shape& order) {
    return add("Transpose", {x}, {{"perm", order}});
  }
  std::string slice(const std::string& x, int64_t axis, const std::string& begin,
                    const std::string& end);
  std::string number(float value) { return scalar(DType::Float32, value); }
  /// As an int64 vector of one element.
  std::string size_of(const std::string& x, int64_t axis);
  /// For each of 0, `step`, 2 * `step` and so on below `size`, whether it is below `length` less
  /// `margin`. It takes no division, and no float.
  std::string valid_places(const std::string& size, int64_t step, const std::string& length,
                           int64_t margin = 0);
  /// How many are true, as a length.
  std::string count(const std::string& flags);

 private:
  Weights& weights_;
};

/// From audio of [1, samples] to normalized log-mel features of [1, mels, frames].
Sequence add_mel_front_end(Network& net, const Sequence& audio, const MelConfig& config,
                           int64_t mels);

struct Encoded {
  std::string rows;   ///< [frames, width]
  std::string valid;  ///< bool [frames, 1]
  std::string length;
};

/// From features of [1, mels, frames], of which there are at most `most_frames`. What the padding
/// holds has no effect on anything.
Encoded add_encoder(Network& net, const Sequence& features, const EncoderConfig& config,
                    int64_t most_frames);

}  // namespace snugfit::fastconformer
