#pragma once

#include <optional>
#include <span>

#include "architectures/fastconformer/config.h"
#include "nn/sequence.h"

namespace snugfit::fastconformer {

/// From NeMo's names of tensors to those of transformers.
std::span<const nn::Renaming> renamings();

struct Encoded {
  nn::Value rows;  ///< [batch * frames, width]
  nn::RowSizes sizes;
  nn::Value valid;  ///< bool [batch, frames]

  /// Rows like its own as [batch, frames, width], with zeros for the padding.
  nn::Value padded_with_zeros(const nn::Value& like_rows) const;
};

/// Takes features of [batch, mels, frames], whose padding has no effect. If the frames have a
/// bound, the sinusoids of their positions are stored, and otherwise they are computed.
Encoded encode(const nn::Sequence& features, const EncoderConfig& config,
               std::optional<int64_t> most_frames);

}  // namespace snugfit::fastconformer
