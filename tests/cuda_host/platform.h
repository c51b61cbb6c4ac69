#pragma once

// What nvcc and `cuda/kernels/platform.cuh` give a kernel, for a host compiler. The build puts
// this file before each `.cu` file.

#include <cuda_runtime_api.h>

#include <atomic>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include <encore/core/dtype.h>
#include <encore/tests/cuda_host/instructions.h>
#include <encore/tests/cuda_host/scheduler.h>
#include <encore/tests/cuda_host/traffic.h>
#include <encore/tests/cuda_stand_ins/memory.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

// Not `static`: each block gets a poisoned allocation of the exact size, which sanitizers can
// guard.
#define ENCORE_SHARED(Type, name)                         \
  static const char name##_declaration = 0;               \
  auto& name = *static_cast<std::type_identity_t<Type>*>( \
      ::encore::cuda_host::shared_memory(&name##_declaration, sizeof(Type)))
#define ENCORE_UNROLL
#define ENCORE_UNROLL_BY_4
#define ENCORE_NO_UNROLL
#define ENCORE_INLINE inline
#undef __launch_bounds__
// NOLINTNEXTLINE(bugprone-reserved-identifier)
#define __launch_bounds__(...)

using encore::cuda_host::blockDim, encore::cuda_host::blockIdx, encore::cuda_host::gridDim,
    encore::cuda_host::threadIdx;

// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline void __syncthreads(int line = __builtin_LINE()) { encore::cuda_host::block_barrier(line); }
// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline void __syncwarp() { encore::cuda_host::warp_barrier(); }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline float __shfl_xor_sync(unsigned mask, float value, int distance) {
  return encore::cuda_host::shuffle_xor(mask, value, distance);
}

// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline float __fadd_rn(float a, float b) { return a + b; }
// NOLINTNEXTLINE(bugprone-reserved-identifier)
inline float __fmul_rn(float a, float b) { return a * b; }
#if !__GLIBC_PREREQ(2, 41)
inline float sinpif(float x) { return static_cast<float>(std::sin(M_PI * x)); }
inline float cospif(float x) { return static_cast<float>(std::cos(M_PI * x)); }
#endif

namespace encore::internal::gpu {

using cuda_host::dynamic_shared, cuda_host::finish_copies, cuda_host::Matrices, cuda_host::words_of;
using std::exp, std::fmax, std::log;

template <class T>
T& global(T* pointer, int line = __builtin_LINE()) {
  if (!cuda_host::is_device_address(pointer)) cuda_host::fault("a kernel touched host memory");
  if (reinterpret_cast<uintptr_t>(pointer) % alignof(T) != 0)
    cuda_host::fault("misaligned address");
  cuda_host::note_access(cuda_host::Space::global, line, pointer, sizeof(T));
  return *pointer;
}

template <class T>
T& shared(T* pointer, int line = __builtin_LINE()) {
  if (reinterpret_cast<uintptr_t>(pointer) % alignof(T) != 0)
    cuda_host::fault("misaligned address");
  cuda_host::note_access(cuda_host::Space::shared, line, pointer, sizeof(T));
  return *pointer;
}

inline float shared_or_zero(bool exists, const float* pointer, int line = __builtin_LINE()) {
  cuda_host::note_access(cuda_host::Space::shared, line, exists ? pointer : nullptr, sizeof(float));
  return exists ? *pointer : 0;
}

inline void set_shared_if(bool exists, float* pointer, float value, int line = __builtin_LINE()) {
  cuda_host::note_access(cuda_host::Space::shared, line, exists ? pointer : nullptr, sizeof(float));
  if (exists) *pointer = value;
}

template <int Bytes>
void start_copy(void* to, const void* from, bool exists, int line = __builtin_LINE()) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  cuda_host::start_copy(to, from, Bytes, exists, line);
}

template <bool Transposed, int Offset = 0>
Matrices load_matrices(const uint16_t* row) {
  return cuda_host::load_matrices(row + Offset, Transposed);
}

template <DType Half>
void multiply_add(float (&c)[8], const Matrices& a, const Matrices& b) {
  cuda_host::multiply_add(Half, c, a, b);
}

inline bool is_last_to_arrive(unsigned* counter, unsigned count, int line = __builtin_LINE()) {
  const std::atomic_ref arrived(global(counter, line));
  if (arrived.fetch_add(1, std::memory_order_acq_rel) != count - 1) return false;
  arrived.store(0, std::memory_order_relaxed);
  return true;
}

inline uint64_t wide_product(uint32_t a, uint32_t b) { return uint64_t{a} * b; }

inline uint2 words_of(uint64_t value) {
  return {static_cast<uint32_t>(value), static_cast<uint32_t>(value >> 32)};
}

template <int Table>
uint32_t bitwise(uint32_t a, uint32_t b, uint32_t c) {
  const auto choose = [](uint32_t by, uint32_t one, uint32_t zero) {
    return (by & one) | (~by & zero);
  };
  const auto of_c = [&](int row) {
    return choose(c, -(Table >> (row + 1) & 1U), -(Table >> row & 1U));
  };
  return choose(a, choose(b, of_c(6), of_c(4)), choose(b, of_c(2), of_c(0)));
}

inline uint32_t spread_tops(uint32_t word) { return (word >> 15 & 0x10001) * 0xFFFF; }

inline int opaque(int value) { return value; }

inline float quick_exp(float x) {
  const float y = std::exp2(x * 1.442695041F);
  return y < 0x1p-126F ? 0 : y;
}

template <class... Parameters>
cudaError_t enqueue(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, size_t shared_bytes,
                    cudaStream_t stream, const std::type_identity_t<Parameters>&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  // NOLINTNEXTLINE(bugprone-sizeof-expression)
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "a kernel's arguments may have 4 KB");
  const auto run = [=] {
    return cuda_host::run_grid(blocks, threads, shared_bytes, [&] { kernel(arguments...); });
  };
  cuda_host::launch(reinterpret_cast<const void*>(kernel), blocks, threads, shared_bytes, stream,
                    run);
  return cudaGetLastError();
}

}  // namespace encore::internal::gpu
