#include <cuda.h>

#include <bit>
#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/portable.h>
#include <encore/cuda/context.h>
#include <encore/cuda/libraries/shared_library.h>

namespace encore::internal::gpu {
namespace {

/// Growing a buffer waits for the device, so sizes go up in steps.
int64_t buffer_size_for(int64_t bytes) {
  constexpr int64_t largest_step = int64_t{8} << 20;
  if (bytes > largest_step) return round_up(bytes, largest_step);
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(bytes)));
}

/// Only the driver can say: the runtime answers "device 0" for a thread that has none.
bool thread_has_device() {
  struct Driver {
    SharedLibrary library{"libcuda.so.1"};
    ENCORE_IMPORT(cuCtxGetCurrent);
  };
  static const auto* const driver = new Driver;
  CUcontext current = nullptr;
  return driver->cuCtxGetCurrent(&current) == CUDA_SUCCESS && current != nullptr;
}

}  // namespace

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  const bool lacks_code = status == cudaErrorNoKernelImageForDevice;
  const std::string text =
      message("CUDA: ", what, " failed: ", cudaGetErrorString(status),
              lacks_code ? "; build with this GPU in CMAKE_CUDA_ARCHITECTURES" : "");
  if (status == cudaErrorMemoryAllocation) throw OutOfMemory(text);
  throw Error(text);
}

CurrentDevice::CurrentDevice(int index) : index_(index), previous_(index) {
  if (thread_has_device()) cudaGetDevice(&previous_);
  cudaSetDevice(index_);
}

CurrentDevice::~CurrentDevice() {
  if (previous_ != index_) cudaSetDevice(previous_);
}

void* allocate_or_null(int64_t bytes) {
  void* pointer = nullptr;
  const cudaError_t status = cudaMalloc(&pointer, static_cast<size_t>(bytes));
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    return nullptr;
  }
  check(status, "allocating memory");
  return pointer;
}

Context::Context(int index, Allocator& allocator) : index_(index), allocator_(allocator) {
  const CurrentDevice current(index);
  check(cudaGetDeviceProperties(&properties_, index), "reading the device's properties");
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
}

void* Context::next_buffer(int64_t bytes) {
  if (buffers_in_use_ == buffers_.size()) buffers_.emplace_back();
  Buffer& buffer = buffers_[buffers_in_use_++];
  if (bytes <= buffer.bytes) return buffer.data;

  scratch_bytes_ -= std::exchange(buffer.bytes, 0);
  // cudaFree waits for the queued work that may still use the buffer.
  check(cudaFree(std::exchange(buffer.data, nullptr)), "freeing working space");
  const int64_t size = buffer_size_for(bytes);
  buffer.data = allocate_or_null(size);
  if (buffer.data == nullptr) {
    allocator_.release_cache();
    buffer.data = allocate_or_null(size);
  }
  if (buffer.data == nullptr) {
    throw OutOfMemory(message("out of memory on cuda:", index_, ": a kernel needs ", size,
                              " bytes of working space; use a smaller batch or a checkpoint "
                              "policy"));
  }
  buffer.bytes = size;
  scratch_bytes_ += size;
  return buffer.data;
}

const int64_t* Context::stage(std::span<const int64_t> values) {
  auto* copy = scratch<int64_t>(std::ssize(values));
  if (!values.empty()) upload(copy, values.data(), static_cast<int64_t>(values.size_bytes()));
  return copy;
}

void Context::upload(void* device, const void* host, int64_t bytes) const {
  check(cudaMemcpyAsync(device, host, static_cast<size_t>(bytes), cudaMemcpyHostToDevice, stream_),
        "copying to the device");
  // By now the runtime has read pageable memory, but not memory that the user has pinned.
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, host), "copying to the device");
  if (attributes.type != cudaMemoryTypeUnregistered) {
    check(cudaStreamSynchronize(stream_), "queued work");
  }
}

}  // namespace encore::internal::gpu
