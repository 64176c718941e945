#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <random>
#include <vector>

namespace snugfit {

/// Seeded numbers that are the same under every standard library, whose distributions differ.
class Noise {
 public:
  static constexpr int64_t kPoolSize = 262'139;  // a prime, so that no row length repeats it

  explicit Noise(uint64_t seed) : generator_(seed) {}

  /// In [0, 1).
  float uniform() { return static_cast<float>(generator_() >> 40) * 0x1p-24F; }
  float normal() {
    const float radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi_v<float> * uniform());
  }
  /// What a Random* op is given in a comparison, repeated as often as its shape needs.
  std::vector<float> pool(bool is_normal, float offset, float spread) {
    std::vector<float> values(kPoolSize);
    for (float& value : values) value = offset + spread * (is_normal ? normal() : uniform());
    return values;
  }
  int64_t below(int64_t limit) { return static_cast<int64_t>(generator_() % limit); }

 private:
  std::mt19937_64 generator_;
};

}  // namespace snugfit
