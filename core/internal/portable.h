#pragma once

#include <cstdint>

/// Marks a function that is written once, for the host and for CUDA kernels.
#ifdef __CUDACC__
#define ENCORE_PORTABLE __host__ __device__ __forceinline__
#else
#define ENCORE_PORTABLE inline __attribute__((always_inline))
#endif

// Under AddressSanitizer nothing is cached, so that it sees each block's bounds and its end.
#if defined(__SANITIZE_ADDRESS__)
#define ENCORE_ASAN
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define ENCORE_ASAN
#endif
#endif

namespace encore::internal {

ENCORE_PORTABLE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
ENCORE_PORTABLE constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }

}  // namespace encore::internal
