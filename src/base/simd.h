#pragma once

// Include this before <hwy/foreach_target.h>. The targets left out add nothing that our kernels
// use, and each would add to the build time.
#define HWY_DISABLED_TARGETS                                                            \
  (HWY_SSSE3 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16)
