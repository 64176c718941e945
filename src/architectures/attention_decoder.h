#pragma once

#include "architectures/settings.h"
#include "architectures/speech_model.h"
#include "nn/transformer.h"

/// The signals of a decoder that attends to an encoder, and caches its own keys and values.
namespace snugfit {

void check_transformer(const nn::Transformer& stack, int64_t most_positions, Problems& problems);
/// Ports are made for each layer, so the checkpoint must bear out their number beforehand.
void require_layers(const nn::Transformer& decoder, const nn::Weights& weights);

/// Adds the axes of its signals. The model's recognizer must have its `max_tokens`.
void declare_attention_decoder(SpeechModel& model, const nn::Transformer& decoder,
                               const InputAxes& axes, const Axis& encoded_frames);

void give_cross_signals(Signals& signals, const nn::KeysAndValues& cross);
nn::DecoderStep take_decoder_step(Signals& signals);
/// `logits` are rows.
void give_decoder_step(Signals& signals, const nn::DecoderStep& step, const nn::Value& logits);

}  // namespace snugfit
