#pragma once

#include <atomic>
#include <cstdint>

#include <encore/core/random_key.h>

namespace encore {

/// A counter-based source of randomness (Philox). Each random op takes one key, whatever its size
/// or device, so a seed gives the same masks everywhere. Several threads may draw at once.
class Generator {
 public:
  explicit Generator(uint64_t seed = 0) : seed_(seed) {}

  RandomKey next_key();
  /// On the host, in [0, 1).
  double uniform();
  /// On the host, in [0, count).
  int64_t below(int64_t count);

  /// The key that comes next: all there is to save and restore.
  RandomKey state() const { return {seed_, offset_}; }
  void set_state(RandomKey state);

 private:
  std::atomic<uint64_t> seed_;
  std::atomic<uint64_t> offset_{0};
};

/// The generator of the innermost `UseGenerator` on this thread, or else the process's.
Generator& default_generator();
/// Restarts `default_generator()`.
void manual_seed(uint64_t seed);

/// Makes a private generator this thread's default for a scope.
class UseGenerator {
 public:
  [[nodiscard]] explicit UseGenerator(Generator& generator);
  ~UseGenerator();
  UseGenerator(const UseGenerator&) = delete;
  UseGenerator& operator=(const UseGenerator&) = delete;

 private:
  Generator* previous_;
};

}  // namespace encore
