#include <encore/ops/cpu/kernels/backend.h>

extern "C" encore::internal::Backend* ENCORE_CPU_FACTORY(const char* name) {
  return new encore::internal::cpu_kernels::CpuBackend(name);
}
