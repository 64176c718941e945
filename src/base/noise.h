#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>

namespace snugfit {

/// Seeded numbers that are the same under every standard library, whose distributions differ.
class Noise {
 public:
  explicit Noise(uint64_t seed) : generator_(seed) {}

  /// In [0, 1).
  float uniform() { return static_cast<float>(generator_() >> 40) * 0x1p-24F; }
  float normal() {
    const float radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi_v<float> * uniform());
  }
  int64_t below(int64_t limit) { return static_cast<int64_t>(generator_() % limit); }

 private:
  std::mt19937_64 generator_;
};

}  // namespace snugfit
