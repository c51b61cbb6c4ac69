// The CUDA kernel of own_kernel.cpp.

#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>

__global__ void times_relu_kernel(float factor, const float* a, const float* b, float* out,
                                  int64_t count) {
  const int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = factor * a[i] * fmaxf(b[i], 0);
}

void launch_times_relu(float factor, const float* a, const float* b, float* out, int64_t count,
                       int gpu, void* stream) {
  constexpr unsigned threads = 256;
  if (count == 0) return;
  void* arguments[] = {&factor, &a, &b, &out, &count};
  cudaError_t status = cudaSetDevice(gpu);
  if (status == cudaSuccess) {
    status = cudaLaunchKernel(times_relu_kernel, static_cast<unsigned>((count - 1) / threads + 1),
                              threads, arguments, 0, static_cast<cudaStream_t>(stream));
  }
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}
