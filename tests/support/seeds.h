#pragma once

// Seeds and random choices for property tests. The same seed gives the same choices on every platform.

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <vector>

namespace metatrace::test {

/// The first `usual` seeds. METATRACE_SEED_SCALE=N runs N times as many, and METATRACE_SEED=S runs S alone.
inline std::vector<uint64_t> seeds(uint64_t usual) {
  if (const char* only = std::getenv("METATRACE_SEED")) return {std::strtoull(only, nullptr, 10)};
  const char* scale = std::getenv("METATRACE_SEED_SCALE");
  std::vector<uint64_t> all(usual * (scale ? std::strtoull(scale, nullptr, 10) : 1));
  for (size_t i = 0; i < all.size(); ++i) all[i] = i;
  return all;
}

class Random {
public:
  explicit Random(uint64_t seed) : state_(seed) {}

  /// Both ends are included.
  int64_t between(int64_t lo, int64_t hi) { return lo + static_cast<int64_t>(next() % (hi - lo + 1)); }
  bool oneIn(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return items.begin()[next() % items.size()];
  }

private:
  /// SplitMix64.
  uint64_t next() {
    uint64_t z = state_ += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return z ^ (z >> 31);
  }

  uint64_t state_;
};

}  // namespace metatrace::test
