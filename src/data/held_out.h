#pragma once

#include <cstddef>
#include <cstdint>

#include "data/samples.h"

namespace snugfit {

struct SplitSamples {
  Samples kept;
  Samples held_out;
};

struct HoldOut {
  size_t one_in;
  size_t most = SIZE_MAX;
  /// Steps that carry a state must stay in order, so the last ones are held out. Other samples are
  /// taken evenly from the whole list.
  bool are_steps = false;
};

/// Holds out at least one sample, of two or more. The windows of a recording stay together if there
/// are several recordings, since a fit to one window says much about the next.
SplitSamples hold_out(const Samples& all, const HoldOut& rule);

}  // namespace snugfit
