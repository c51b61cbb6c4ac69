// Takes the place of `cuda/libraries/nvtx.cpp`, and keeps what a profiler would see.

#include <utility>

#include <encore/core/error.h>
#include <encore/cuda/libraries/nvtx.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore {
namespace {

thread_local cuda_host::Ranges ranges;

}  // namespace

void internal::gpu::push_range(const char* name) {
  ranges.begun.push_back(std::string(ranges.open++, '>') + name);
}

void internal::gpu::pop_range() {
  if (ranges.open == 0) fail("NVTX: no range is open");
  --ranges.open;
}

cuda_host::Ranges cuda_host::take_ranges() {
  return {std::exchange(ranges.begun, {}), ranges.open};
}

}  // namespace encore
