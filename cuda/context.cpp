#include <cuda.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/portable.h>
#include <encore/cuda/context.h>
#include <encore/cuda/kernels.h>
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

int architecture_of(int index, const cudaDeviceProp& device) {
  constexpr int least = 75;
  const int own = 10 * device.major + device.minor;
  const auto refuse = [&](const std::string& reason) {
    throw UnsupportedGpu(message("cuda:", index, " (", std::string(device.name),
                                 ") has compute capability ", device.major, ".", device.minor,
                                 reason));
  };
  if (own < least) refuse(", and encore's kernels need 7.5 or later");
  int architecture = 0;
  const cudaError_t status = find_kernel_architecture(architecture);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    cudaGetLastError();
    refuse(message(", which this build has no kernels for: add ", own,
                   " to CMAKE_CUDA_ARCHITECTURES"));
  }
  check(status, "loading the kernels");
  return architecture;
}

}  // namespace

void check(cudaError_t status, std::string_view what) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  const std::string text = message("CUDA: ", what, " failed: ", cudaGetErrorString(status));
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
  architecture_ = architecture_of(index, properties_);
  check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
  staging_ = std::make_unique<Staging>(stream_);
  // Made now, so that an optimizer's step does not run out of memory.
  void* space = nullptr;
  const std::vector<unsigned> zeros(counter_count);
  constexpr int64_t counter_bytes = counter_count * sizeof(unsigned);
  scratch_bytes_ = shelves * shelf_bytes + counter_bytes;
  check(cudaMalloc(&space, scratch_bytes_), "allocating memory");
  counters_ = static_cast<unsigned*>(space) + shelves * shelf_bytes / sizeof(unsigned);
  upload(counters_, zeros.data(), counter_bytes);
  for (int64_t i = 0; i < shelves; ++i)
    shelves_.push_back({static_cast<char*>(space) + i * shelf_bytes, {}});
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

const void* Context::stage_bytes(std::span<const std::byte> bytes) {
  if (bytes.empty()) return nullptr;
  if (std::ssize(bytes) > shelf_bytes) {
    void* copy = next_buffer(std::ssize(bytes));
    upload(copy, bytes.data(), std::ssize(bytes));
    return copy;
  }
  auto shelf = std::ranges::find_if(shelves_, [&](const Shelf& x) {
    return x.holds.size() == bytes.size() &&
           std::memcmp(x.holds.data(), bytes.data(), bytes.size()) == 0;
  });
  if (shelf == shelves_.end()) {
    shelf = shelves_.begin();
    shelf->holds.clear();  // in case the upload throws
    upload(shelf->data, bytes.data(), std::ssize(bytes));
    shelf->holds.assign(bytes.begin(), bytes.end());
  }
  std::rotate(shelf, shelf + 1, shelves_.end());
  return shelves_.back().data;
}

}  // namespace encore::internal::gpu
