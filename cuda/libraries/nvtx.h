#pragma once

namespace encore::internal::gpu {

/// NVTX ranges of the calling thread. They cost next to nothing unless a profiler is attached.
void push_range(const char* name);
void pop_range();

}  // namespace encore::internal::gpu
