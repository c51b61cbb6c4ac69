#pragma once

// All that kernels need beyond plain C++ and CUDA's built-in names, inline PTX included. A compiler
// other than nvcc must be given its own version of each before this file, as the host-built test
// device does.

#ifdef __CUDACC__

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
#error "encore's kernels need sm_75 or later: raise CMAKE_CUDA_ARCHITECTURES"
#endif

#include <cstdint>
#include <type_traits>

#include <encore/core/dtype.h>

/// Declares a variable in the block's shared memory.
#define ENCORE_SHARED(Type, name) __shared__ std::type_identity_t<Type> name
#define ENCORE_UNROLL _Pragma("unroll")
#define ENCORE_UNROLL_BY_4 _Pragma("unroll 4")
#define ENCORE_NO_UNROLL _Pragma("unroll 1")
/// For a function that takes registers by reference: a real call would put them in memory.
#define ENCORE_INLINE __device__ __forceinline__

namespace encore::internal::gpu {

/// Every access to global memory goes through here.
template <class T>
ENCORE_INLINE T& global(T* pointer) {
  return *pointer;
}

/// The hot kernels' accesses to shared memory go through these, where bank conflicts are counted.
template <class T>
ENCORE_INLINE T& shared(T* pointer) {
  return *pointer;
}
ENCORE_INLINE float shared_or_zero(bool exists, const float* pointer) {
  return exists ? *pointer : 0;
}
ENCORE_INLINE void set_shared_if(bool exists, float* pointer, float value) {
  if (exists) *pointer = value;
}

/// The `Grid::shared_bytes` of the launch.
ENCORE_INLINE char* dynamic_shared() {
  extern __shared__ uint4 dynamic_memory[];
  return reinterpret_cast<char*>(dynamic_memory);
}

ENCORE_INLINE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy from global to shared memory. Unless `exists`, it reads nothing and writes zeros.
template <int Bytes>
ENCORE_INLINE void start_copy(void* to, const void* from, bool exists) {
  const uint32_t address = shared_address(to), read = exists ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from),
                 "r"(read));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(address), "l"(from),
                 "n"(Bytes), "r"(read));
  }
}

/// Waits for this thread's copies. Other threads need a barrier too before they read them.
ENCORE_INLINE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Four 8 by 8 matrices of 16-bit elements, which a warp holds. A lane has a word of each: row
/// `lane / 4`, columns `lane % 4 * 2` and the next.
struct Matrices {
  uint4 bits;
};
ENCORE_INLINE uint4 words_of(const Matrices& matrices) { return matrices.bits; }

/// From shared memory. Lanes 8m to 8m + 7 give the rows of matrix m, each `Offset` elements on.
template <bool Transposed, int Offset = 0>
ENCORE_INLINE Matrices load_matrices(const uint16_t* row) {
  uint4 m;
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4+%5];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row)), "n"(2 * Offset));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4+%5];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(shared_address(row)), "n"(2 * Offset));
  }
  return {m};
}

/// The warp's `c += a · b`, all 16 by 16, where `c` is the lane's eight floats. The matrices of `a`
/// and `c` go down and then across, and so do those of `b`, each of which is transposed.
template <DType Half>
ENCORE_INLINE void multiply_add(float (&c)[8], const Matrices& a, const Matrices& b) {
#define ENCORE_MMA(type, first, low, high)                                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                             \
               ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"         \
               : "=f"(c[first]), "=f"(c[first + 1]), "=f"(c[first + 2]), "=f"(c[first + 3])       \
               : "r"(a.bits.x), "r"(a.bits.y), "r"(a.bits.z), "r"(a.bits.w), "r"(low), "r"(high), \
                 "f"(c[first]), "f"(c[first + 1]), "f"(c[first + 2]), "f"(c[first + 3]))
  if constexpr (Half == DType::bf16) {
    ENCORE_MMA("bf16", 0, b.bits.x, b.bits.y);
    ENCORE_MMA("bf16", 4, b.bits.z, b.bits.w);
  } else {
    ENCORE_MMA("f16", 0, b.bits.x, b.bits.y);
    ENCORE_MMA("f16", 4, b.bits.z, b.bits.w);
  }
#undef ENCORE_MMA
}

/// Whether this is the last of `count` threads of the grid to come to a counter. That one sees all
/// that the others wrote before, and leaves the counter at zero again.
ENCORE_INLINE bool is_last_to_arrive(unsigned* counter, unsigned count) {
  unsigned before;
  asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
               : "=r"(before)
               : "l"(__cvta_generic_to_global(counter)), "r"(count - 1)
               : "memory");
  return before == count - 1;
}

ENCORE_INLINE uint64_t wide_product(uint32_t a, uint32_t b) {
  uint64_t product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

/// The low word first.
ENCORE_INLINE uint2 words_of(uint64_t value) {
  uint2 words;
  asm("mov.b64 {%0, %1}, %2;" : "=r"(words.x), "=r"(words.y) : "l"(value));
  return words;
}

/// A function of three words, bit by bit. `Table` is that function of `bits_a`, `bits_b` and
/// `bits_c`.
template <int Table>
ENCORE_INLINE uint32_t bitwise(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, %4;" : "=r"(result) : "r"(a), "r"(b), "r"(c), "n"(Table));
  return result;
}

/// Fills each half of a word with that half's top bit.
ENCORE_INLINE uint32_t spread_tops(uint32_t word) {
  uint32_t result;
  asm("prmt.b32 %0, %1, 0, 0xBB99;" : "=r"(result) : "r"(word));
  return result;
}

/// The same value, of which the compiler knows nothing.
ENCORE_INLINE int opaque(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

/// `exp` in two instructions, for results that are rounded to a half.
ENCORE_INLINE float quick_exp(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x * 1.442695041F));
  return y;
}

template <class... Parameters>
cudaError_t enqueue(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, size_t shared_bytes,
                    cudaStream_t stream, const std::type_identity_t<Parameters>&... arguments) {
  kernel<<<blocks, threads, shared_bytes, stream>>>(arguments...);
  return cudaGetLastError();
}

}  // namespace encore::internal::gpu

#endif

namespace encore::internal::gpu {

/// Whether the code that is being compiled may use `start_copy` and `multiply_add`.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool targets_tensor_cores = false;
#else
constexpr bool targets_tensor_cores = true;
#endif

constexpr int bits_a = 0xF0, bits_b = 0xCC, bits_c = 0xAA;

}  // namespace encore::internal::gpu
