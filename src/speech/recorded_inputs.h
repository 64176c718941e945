#pragma once

#include <vector>

#include "speech/transcriber.h"

namespace snugfit {

/// Transcribes the clips, and gives what each part was fed, by port and in the bundle's order. The
/// parts that take steps so see the model's own tokens. Their samples are a bounded, seeded choice
/// among the steps; but an attention decoder that can take a whole sentence gets each as one
/// sample.
std::vector<Samples> record_part_inputs(Transcriber& transcriber, const Samples& clips,
                                        TranscribeRequest request);

}  // namespace snugfit
