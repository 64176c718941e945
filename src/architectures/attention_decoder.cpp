#include "architectures/attention_decoder.h"

namespace snugfit {

using namespace signals;

void check_transformer(const nn::Transformer& stack, int64_t most_positions, Problems& problems) {
  if (problems.check_sizes(
          {stack.layers, stack.width, stack.heads, stack.feed_forward_width, most_positions}) &&
      stack.width % stack.heads != 0)
    problems.add(fmt::format("the {}'s width must be a multiple of its heads", stack.name));
}

void require_layers(const nn::Transformer& decoder, const nn::Weights& weights) {
  weights.require(
      fmt::format("{}.layers.{}.self_attn.q_proj.weight", decoder.name, decoder.layers - 1));
}

void declare_attention_decoder(SpeechModel& model, const nn::Transformer& decoder,
                               const InputAxes& axes, const Axis& encoded_frames) {
  const int64_t head_size = decoder.width / decoder.heads;
  model.recognizer.decoding = Decoding::Attention;
  model.decoder_layers = decoder.layers;
  model.facts["decoder_width"] = decoder.width;
  model.axes[kToken] = {axes.batch, axes.tokens};
  model.axes[kPosition] = {Axis(1)};
  model.axes[kCrossKeys] = {axes.batch, decoder.heads, head_size, encoded_frames};
  model.axes[kCrossValues] = {axes.batch, decoder.heads, encoded_frames, head_size};
  for (const char* cache : {kSelfKeys, kSelfValues})
    model.axes[cache] = {axes.batch, model.recognizer.max_tokens, decoder.width};
}

void give_cross_signals(Signals& signals, const nn::KeysAndValues& cross) {
  signals.by_layer[kCrossKeys] = cross.keys;
  signals.by_layer[kCrossValues] = cross.values;
}

nn::DecoderStep take_decoder_step(Signals& signals) {
  auto& by_layer = signals.by_layer;
  return {.sizes = {nn::size_of(signals[kToken], 0), nn::size_of(signals[kToken], 1)},
          .position = signals[kPosition],
          .cache = {by_layer[kSelfKeys], by_layer[kSelfValues]},
          .cross = {by_layer[kCrossKeys], by_layer[kCrossValues]}};
}

void give_decoder_step(Signals& signals, const nn::DecoderStep& step, const nn::Value& logits) {
  signals[kScores] = step.sizes.unflatten(logits);
  signals.by_layer[kSelfKeys] = step.cache.keys;
  signals.by_layer[kSelfValues] = step.cache.values;
}

}  // namespace snugfit
