#pragma once

#include <cstdint>

// Judges kernels' memory accesses as a GPU would meet them: a warp at a time. The lanes' nth
// accesses from one source line, since the warp last met, count as one instruction.

namespace encore::cuda_host {

struct Traffic {
  /// Of global memory: the distinct bytes of each instruction, and those in 16 or more to a lane.
  int64_t bytes = 0, wide_bytes = 0;
  /// Sectors of 32 bytes that instructions touched, and the fewest that could have held their
  /// bytes.
  int64_t sectors = 0, least_sectors = 0;
  /// Passes over the 32 banks of shared memory, and how many there would be without conflicts.
  int64_t passes = 0, least_passes = 0;
};

/// Of the kernels that run, not those that are queued, between the two calls.
void start_counting_traffic();
Traffic stop_counting_traffic();

// The rest is for the scheduler and the kernels' platform.

enum class Space { global, shared };

inline bool counts_traffic = false;
void record_access(Space space, int line, const void* address, int bytes);
/// A null address is a lane that sits the instruction out.
inline void note_access(Space space, int line, const void* address, int bytes) {
  if (counts_traffic) record_access(space, line, address, bytes);
}
/// All the lanes of a warp have come to the same place.
void settle_accesses(int warp);

}  // namespace encore::cuda_host
