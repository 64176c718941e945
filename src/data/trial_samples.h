#pragma once

#include <cstdint>
#include <vector>

#include "data/samples.h"

namespace snugfit {

/// The sizes to give a graph's open axes in a trial, in the order in which to try them. A model may
/// need a least size, as an image's or a waveform's does.
std::vector<int64_t> trial_lengths(const Graph& graph);

/// Seeded inputs that bring out what fp16 gets wrong, the most telling first: ordinary ones, very
/// quiet ones with the lowest indices, ones at full scale with the highest indices and late
/// positions, zeros, and quiet positive ones. Masks, lengths and settings stay as a model expects.
Samples trial_samples(const Graph& graph, int64_t length);

}  // namespace snugfit
