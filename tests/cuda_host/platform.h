#pragma once

// What nvcc and `cuda/kernels/platform.cuh` give a kernel, for a host compiler. The build puts
// this file before each `.cu` file.

#include <cuda_runtime_api.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include <encore/tests/cuda_host/memory.h>
#include <encore/tests/cuda_host/runtime.h>
#include <encore/tests/cuda_host/scheduler.h>

// Not `static`: each block gets a poisoned allocation of the exact size, which sanitizers can
// guard.
#define ENCORE_SHARED(Type, name)                         \
  static const char name##_declaration = 0;               \
  auto& name = *static_cast<std::type_identity_t<Type>*>( \
      ::encore::cuda_host::shared_memory(&name##_declaration, sizeof(Type)))
#define ENCORE_UNROLL

using encore::cuda_host::blockDim, encore::cuda_host::blockIdx, encore::cuda_host::gridDim,
    encore::cuda_host::threadIdx;

// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline void __syncthreads(int line = __builtin_LINE()) { encore::cuda_host::block_barrier(line); }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  const auto bits = std::bit_cast<uint32_t>(value);
  return std::bit_cast<float>(encore::cuda_host::shuffle_xor(mask, bits, distance));
}

namespace encore::internal::gpu {

using std::exp, std::fmax, std::log;

template <class T>
T& global(T* pointer) {
  if (!cuda_host::is_device_address(pointer)) cuda_host::fault("a kernel touched host memory");
  if (reinterpret_cast<uintptr_t>(pointer) % alignof(T) != 0)
    cuda_host::fault("misaligned address");
  return *pointer;
}

template <class... Parameters>
cudaError_t enqueue(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, cudaStream_t stream,
                    const std::type_identity_t<Parameters>&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments may have 4 KB");
  cuda_host::launch(blocks, threads, stream, [=] { kernel(arguments...); });
  return cudaGetLastError();
}

}  // namespace encore::internal::gpu
