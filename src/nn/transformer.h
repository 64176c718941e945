#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "nn/layers.h"
#include "nn/sequence.h"

/// Stacks of transformer layers that put a norm before each branch. Values are rows.
namespace snugfit::nn {

/// What a checkpoint calls the pieces of a layer, where checkpoints differ.
struct TransformerNames {
  const char* self_norm;
  const char* cross_norm;
  const char* feed_forward_norm;
  const char* feed_forward_prefix;
  const char* attention_output;
};

struct Transformer {
  std::string name;  ///< its layers are NAME.layers.0 and so on
  TransformerNames names{};
  int64_t layers = 0;
  int64_t width = 0;
  int64_t heads = 0;
  int64_t feed_forward_width = 0;
  Activation activation = Activation::Gelu;
  Bias attention_bias = Bias::Present;
  Bias key_bias = Bias::Present;
};

/// One of each for every layer.
struct KeysAndValues {
  std::vector<Value> keys;
  std::vector<Value> values;
};

Value transformer_encoder(const Transformer& encoder, Value x, const RowSizes& sizes);

/// What a decoder attends to in the encoder's output. It is computed once for all tokens, and is
/// split into heads already.
KeysAndValues cross_keys_and_values(const Transformer& decoder, const Value& encoded,
                                    const RowSizes& sizes);

struct DecoderStep {
  RowSizes sizes;
  Value position;  ///< int32 [1]: how many tokens the cache holds
  /// [batch, most tokens, width]. What it holds from `position` on has no effect.
  KeysAndValues cache;
  KeysAndValues cross;
  std::optional<Value> cross_mask;
};

/// The sum of the tokens' rows in `token_table` and their positions' rows in `position_table`.
Value embed_tokens(const Value& tokens, const Value& token_table, const Value& position_table,
                   const DecoderStep& step);
/// Also writes the new tokens' keys and values into `step.cache`.
Value transformer_decoder(const Transformer& decoder, Value x, DecoderStep& step);

}  // namespace snugfit::nn
