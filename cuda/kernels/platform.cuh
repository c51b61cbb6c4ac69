#pragma once

// All that kernels need beyond plain C++ and CUDA's built-in names. A compiler other than nvcc must
// be given its own version of each before this file, as the host-built test device does.

#ifdef __CUDACC__

#include <type_traits>

/// Declares a variable in the block's shared memory.
#define ENCORE_SHARED(Type, name) __shared__ std::type_identity_t<Type> name
#define ENCORE_UNROLL _Pragma("unroll")

namespace encore::internal::gpu {

/// Every access to global memory goes through here.
template <class T>
__device__ __forceinline__ T& global(T* pointer) {
  return *pointer;
}

template <class... Parameters>
cudaError_t enqueue(void (*kernel)(Parameters...), dim3 blocks, dim3 threads, cudaStream_t stream,
                    const std::type_identity_t<Parameters>&... arguments) {
  kernel<<<blocks, threads, 0, stream>>>(arguments...);
  return cudaGetLastError();
}

}  // namespace encore::internal::gpu

#endif
