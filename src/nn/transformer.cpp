#include "nn/transformer.h"

#include <optional>

#include "base/error.h"
#include "nn/attention.h"

namespace snugfit::nn {
namespace {

class Layer {
 public:
  Layer(const Transformer& stack, int64_t index)
      : stack_(stack), name_(fmt::format("{}.layers.{}.", stack.name, index)) {}

  Value norm(const char* name, const Value& x) const { return layer_norm(name_ + name, x); }

  Value keys(const std::string& attention, const Value& x) const {
    return linear(name_ + attention + ".k_proj", x, stack_.width, stack_.key_bias);
  }
  Value values(const std::string& attention, const Value& x) const {
    return project(attention + ".v_proj", x);
  }

  /// The keys and values are split into heads.
  Value attend(const std::string& attention, const Value& x, const RowSizes& sizes,
               const Value& keys, const Value& values, const std::optional<Value>& mask) const {
    const Value query = split_heads(project(attention + ".q_proj", x), sizes, stack_.heads);
    Value scores = matmul(scale_query(query), keys);
    if (mask) scores = scores + *mask;
    return project(attention + "." + stack_.names.attention_output, mix_values(scores, values));
  }

  Value feed_forward(const Value& x) const {
    const std::string prefix = name_ + stack_.names.feed_forward_prefix;
    const Value hidden =
        linear(prefix + "fc1", norm(stack_.names.feed_forward_norm, x), stack_.feed_forward_width);
    return linear(prefix + "fc2", activate(stack_.activation, hidden), stack_.width);
  }

 private:
  Value project(const std::string& name, const Value& x) const {
    return linear(name_ + name, x, stack_.width, stack_.attention_bias);
  }

  const Transformer& stack_;
  std::string name_;
};

Value token_places(const DecoderStep& step) {
  if (step.sizes.frames.number == 1) return step.position;
  return count_up(*step.position.net, step.sizes.frames) + step.position;
}

/// Writes a step's rows into a cache of fixed size. It selects where it could scatter, since every
/// runtime and compute unit has a fast op for that. The last row also fills the unused slots.
class CacheWriter {
 public:
  CacheWriter(const Value& slots, const DecoderStep& step)
      : sizes_(step.sizes), is_past_(unsqueeze(less(slots, step.position), {0, 2})) {
    if (sizes_.frames.number == 1) return;
    const Value last_row = cast(sizes_.frames.value_in(*slots.net), DType::Int32) - 1;
    row_of_slot_ = binary("Min", binary("Max", slots - step.position, 0), last_row);
  }

  Value written(const Value& cache, const Value& rows) const {
    const Value fresh = sizes_.unflatten(rows);
    return where(is_past_, cache, row_of_slot_ ? gather(fresh, 1, *row_of_slot_) : fresh);
  }

 private:
  RowSizes sizes_;
  Value is_past_;
  std::optional<Value> row_of_slot_;
};

}  // namespace

Value transformer_encoder(const Transformer& encoder, Value x, const RowSizes& sizes) {
  for (int64_t index = 0; index < encoder.layers; ++index) {
    const Layer layer(encoder, index);
    const Value normed = layer.norm(encoder.names.self_norm, x);
    const Value keys = split_key_heads(layer.keys("self_attn", normed), sizes, encoder.heads);
    const Value values = split_heads(layer.values("self_attn", normed), sizes, encoder.heads);
    x = x + layer.attend("self_attn", normed, sizes, keys, values, std::nullopt);
    x = x + layer.feed_forward(x);
  }
  return x;
}

KeysAndValues cross_keys_and_values(const Transformer& decoder, const Value& encoded,
                                    const RowSizes& sizes) {
  KeysAndValues cross;
  for (int64_t index = 0; index < decoder.layers; ++index) {
    const Layer layer(decoder, index);
    cross.keys.push_back(
        split_key_heads(layer.keys("encoder_attn", encoded), sizes, decoder.heads));
    cross.values.push_back(
        split_heads(layer.values("encoder_attn", encoded), sizes, decoder.heads));
  }
  return cross;
}

Value embed_tokens(const Value& tokens, const Value& token_table, const Value& position_table,
                   const DecoderStep& step) {
  const Value positions = gather(position_table, 0, token_places(step));
  return to_rows(gather(token_table, 0, tokens) + positions);
}

Value transformer_decoder(const Transformer& decoder, Value x, DecoderStep& step) {
  x.net->prefix = decoder.name + ".cache";
  const RowSizes cached{step.sizes.batch, step.cache.keys.front().shape[1]};
  const Value slots = count_up(*x.net, cached.frames);
  const CacheWriter writer(slots, step);
  const Value causal_mask = attention_mask(valid_places(cached.frames, token_places(step) + 1));

  for (int64_t index = 0; index < decoder.layers; ++index) {
    const Layer layer(decoder, index);
    Value& keys = step.cache.keys[index];
    Value& values = step.cache.values[index];
    const Value normed = layer.norm(decoder.names.self_norm, x);
    keys = writer.written(keys, layer.keys("self_attn", normed));
    values = writer.written(values, layer.values("self_attn", normed));
    const Value key_heads = split_key_heads(keys, cached, decoder.heads);
    x = x + layer.attend("self_attn", normed, step.sizes, key_heads,
                         split_heads(values, cached, decoder.heads), causal_mask);
    x = x + layer.attend("encoder_attn", layer.norm(decoder.names.cross_norm, x), step.sizes,
                         step.cross.keys[index], step.cross.values[index], step.cross_mask);
    x = x + layer.feed_forward(x);
  }
  return x;
}

}  // namespace snugfit::nn
