#pragma once

#include <cstdint>

namespace encore {

/// Names one stream of random bits. An op that holds a key gives the same result whenever it runs.
struct RandomKey {
  uint64_t seed = 0;
  uint64_t offset = 0;

  bool operator==(const RandomKey& other) const = default;
};

}  // namespace encore
