#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#endif

#include <encore/core/error.h>
#include <encore/cuda/libraries/nvtx.h>

namespace encore::internal::gpu {

#ifdef NVTX_VERSION

void push_range(const char* name) { nvtxRangePushA(name); }
void pop_range() { nvtxRangePop(); }

#else

void push_range(const char* /*name*/) {
  fail("encore was built without nvtx3/nvToolsExt.h: install NVTX and build again");
}
void pop_range() {}

#endif

}  // namespace encore::internal::gpu
