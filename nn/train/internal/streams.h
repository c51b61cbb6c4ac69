#pragma once

#include <cstdint>
#include <initializer_list>

#include <encore/core/internal/philox.h>

namespace encore::internal {

/// What a run draws random numbers for. Saved runs depend on these values.
enum class Stream { order = 1, step = 2, row = 3, evaluation = 4 };

/// The seed of one stream at one place in a run, such as a step and a replica. No stream depends on
/// what was drawn before it, so a retry or a resumed run has no random state to restore.
inline uint64_t seed_of(uint64_t seed, Stream stream, std::initializer_list<int64_t> place) {
  for (const int64_t coordinate : place) {
    const RandomBits bits = philox({seed, ~static_cast<uint64_t>(stream)}, coordinate);
    seed = uint64_t{bits.x} << 32 | bits.y;
  }
  return seed;
}

}  // namespace encore::internal
