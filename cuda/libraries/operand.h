#pragma once

#include <cstdint>

#include <encore/core/dtype.h>
#include <encore/core/error.h>

// What the calls to cuBLAS and to cuDNN share.

namespace encore::internal::gpu {

/// Both run their fastest kernels at this. Reporting no more keeps the choice of a kernel, and so
/// the result's bits, apart from where the allocator put a tensor.
constexpr int64_t full_alignment = 16;

/// The largest power of two, up to `full_alignment`, that divides `bytes`.
inline int64_t alignment_of(int64_t bytes) {
  const int64_t bits = bytes | full_alignment;
  return bits & -bits;
}

inline int64_t alignment_of(const void* pointer) {
  return alignment_of(reinterpret_cast<intptr_t>(pointer));
}

/// The library's name for a dtype.
template <class Name>
Name float_type(DType dtype, Name f32, Name bf16, Name f16) {
  if (dtype == DType::f32) return f32;
  if (!is_half(dtype)) fail("CUDA has no ", dtype, " kernels: use f32, or the cpu device");
  return dtype == DType::bf16 ? bf16 : f16;
}

/// Tries one of a library's ways to do something. If that fails, it warns, and the caller takes the
/// next. Running out of memory throws instead, so that no choice depends on free memory.
template <class Attempt>
bool succeeds(const Attempt& attempt) {
  try {
    attempt();
    return true;
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    warn(message(error.what(), "; trying another way"));
    return false;
  }
}

/// Plans depend on shapes, which vary without end in some programs; a full cache starts again.
constexpr size_t max_cached_plans = 4096;

}  // namespace encore::internal::gpu
