#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/tests/cuda_host/memory.h>
#include <encore/tests/cuda_host/runtime.h>
#include <encore/tests/cuda_host/scheduler.h>

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  int device;
  std::vector<std::function<void()>> queue;
  /// Of a kernel, until a synchronisation has reported it.
  const char* fault = nullptr;
  /// Of all the work ever queued, how much has run, and how much has left the queue.
  size_t done = 0, cleared = 0;

  /// Device memory must be open.
  void run_until(size_t position) {
    while (done < position) {
      const std::function<void()>& work = queue[done++ - cleared];
      if (fault == nullptr) work();
    }
  }
  size_t end() const { return cleared + queue.size(); }
};

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  CUstream_st* stream = nullptr;
  size_t position = 0;
};

struct CUctx_st {};  // NOLINT(readability-identifier-naming)

namespace encore::cuda_host {
namespace {

constexpr int device_count = 2;
constexpr size_t max_queue = 1024;

struct Runtime {
  std::mutex mutex;
  Memory memory;
  std::deque<CUstream_st> streams;
  /// Sizes by start.
  std::map<const char*, size_t> pinned;
  std::optional<size_t> capacity;
  Downloads downloads;

  void drain(CUstream_st& stream) {
    if (stream.queue.empty()) return;
    memory.open();
    stream.run_until(stream.end());
    stream.cleared = stream.done;
    stream.queue.clear();
    memory.close();
  }
  void push(CUstream_st& stream, std::function<void()> work) {
    if (stream.queue.size() == max_queue) drain(stream);
    stream.queue.push_back(std::move(work));
  }
};

Runtime& runtime() {
  static auto* const instance = new Runtime;
  return *instance;
}

thread_local int current_device = 0;
thread_local bool has_device = false;
thread_local cudaError_t last_error = cudaSuccess;
thread_local const char* last_fault = "a kernel failed";

cudaError_t refuse(cudaError_t error) { return last_error = error; }

/// The back end must name a stream of its own, so there is no default one.
bool is_current(cudaStream_t stream) {
  return stream != nullptr && stream->device == current_device;
}

cudaError_t finish(CUstream_st& stream) {
  runtime().drain(stream);
  if (stream.fault == nullptr) return cudaSuccess;
  last_fault = std::exchange(stream.fault, nullptr);
  return refuse(cudaErrorLaunchFailure);
}

bool is_pinned(const void* pointer) {
  const std::lock_guard lock(runtime().mutex);
  return std::ranges::any_of(runtime().pinned, [&](const auto& range) {
    return pointer >= range.first && pointer < range.first + range.second;
  });
}

bool is_within(dim3 size, dim3 limit) {
  return size.x > 0 && size.y > 0 && size.z > 0 && size.x <= limit.x && size.y <= limit.y &&
         size.z <= limit.z;
}

}  // namespace

void launch(dim3 blocks, dim3 threads, cudaStream_t stream, std::function<void()> kernel) {
  if (!is_within(blocks, {INT32_MAX, 65535, 65535}) || !is_within(threads, {1024, 1024, 64}) ||
      threads.x * threads.y * threads.z > 1024) {
    refuse(cudaErrorInvalidConfiguration);
    return;
  }
  auto work = [=, kernel = std::move(kernel)] {
    stream->fault = run_grid(blocks, threads, kernel);
  };
  if (!enqueue_work(stream, std::move(work))) refuse(cudaErrorInvalidResourceHandle);
}

bool enqueue_work(cudaStream_t stream, std::function<void()> work) {
  if (!is_current(stream)) return false;
  const std::lock_guard lock(runtime().mutex);
  runtime().push(*stream, std::move(work));
  return true;
}

Downloads downloads() {
  const std::lock_guard lock(runtime().mutex);
  return runtime().downloads;
}

bool is_allocated(const void* pointer, int64_t bytes) {
  const std::lock_guard lock(runtime().mutex);
  return runtime().memory.holds(pointer, bytes, current_device);
}

void leave_room(std::optional<int64_t> bytes) {
  const std::lock_guard lock(runtime().mutex);
  runtime().capacity.reset();
  if (bytes) runtime().capacity = runtime().memory.live_bytes() + *bytes;
}

}  // namespace encore::cuda_host

using namespace encore::cuda_host;

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorString(cudaError_t error) {
  switch (error) {
    case cudaSuccess:
      return "no error";
    case cudaErrorMemoryAllocation:
      return "out of memory";
    case cudaErrorInvalidConfiguration:
      return "invalid configuration argument";
    case cudaErrorInvalidResourceHandle:
      return "invalid resource handle";
    case cudaErrorInvalidDevice:
      return "invalid device ordinal";
    case cudaErrorLaunchFailure:
      return last_fault;
    default:
      return "invalid argument";
  }
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = device_count;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= device_count) return refuse(cudaErrorInvalidDevice);
  current_device = device;
  has_device = true;
  return cudaSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  static CUctx_st context;
  *pctx = has_device ? &context : nullptr;
  return CUDA_SUCCESS;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  if (device < 0 || device >= device_count) return refuse(cudaErrorInvalidDevice);
  *prop = {};
  std::string_view("host-built test device, not a GPU").copy(prop->name, sizeof prop->name - 1);
  prop->major = 8;
  prop->uuid.bytes[0] = static_cast<char>(device);
  prop->totalGlobalMem = memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int /*flags*/) {
  const std::lock_guard lock(runtime().mutex);
  *pStream = &runtime().streams.emplace_back(CUstream_st{current_device, {}});
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (stream == nullptr) return refuse(cudaErrorInvalidResourceHandle);
  const std::lock_guard lock(runtime().mutex);
  return finish(*stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaStreamSynchronize(stream); }

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (!is_current(stream)) return refuse(cudaErrorInvalidResourceHandle);
  const std::lock_guard lock(runtime().mutex);
  *event = {stream, stream->end()};
  return cudaSuccess;
}

/// The other stream runs as far as the event and no further, so a missing wait shows.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  const bool queued = enqueue_work(stream, [recorded = *event] {
    if (recorded.stream != nullptr) recorded.stream->run_until(recorded.position);
  });
  return queued ? cudaSuccess : refuse(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(runtime().mutex);
  for (CUstream_st& stream : runtime().streams) {
    if (is_current(&stream) && finish(stream) != cudaSuccess) return last_error;
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  const std::lock_guard lock(runtime().mutex);
  const std::optional<size_t> capacity = runtime().capacity;
  if (capacity && runtime().memory.live_bytes() + size > *capacity)
    return refuse(cudaErrorMemoryAllocation);
  void* pointer = runtime().memory.allocate(size, current_device);
  if (pointer == nullptr) return refuse(cudaErrorMemoryAllocation);
  *devPtr = pointer;
  return cudaSuccess;
}

cudaError_t cudaFree(void* devPtr) {
  if (devPtr == nullptr) return cudaSuccess;
  const std::lock_guard lock(runtime().mutex);
  for (CUstream_st& stream : runtime().streams) {
    if (is_current(&stream)) runtime().drain(stream);
  }
  return runtime().memory.release(devPtr) ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned int /*flags*/) {
  const std::lock_guard lock(runtime().mutex);
  const bool is_new = runtime().pinned.emplace(static_cast<char*>(ptr), size).second;
  return is_new ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaHostUnregister(void* ptr) {
  const std::lock_guard lock(runtime().mutex);
  const bool was_pinned = runtime().pinned.erase(static_cast<char*>(ptr)) == 1;
  return was_pinned ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* ptr) {
  *attributes = {};
  if (is_pinned(ptr)) attributes->type = cudaMemoryTypeHost;
  if (is_device_address(ptr)) attributes->type = cudaMemoryTypeDevice;
  return cudaSuccess;
}

/// An upload reads pageable memory at once. All else happens when the stream gets to it.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice;
  if ((!uploads && kind != cudaMemcpyDeviceToHost) || is_device_address(uploads ? src : dst) ||
      !is_allocated(uploads ? dst : src, static_cast<int64_t>(count))) {
    return refuse(cudaErrorInvalidValue);
  }
  if (!uploads) {
    const std::lock_guard lock(runtime().mutex);
    ++runtime().downloads.count;
    runtime().downloads.bytes += static_cast<int64_t>(count);
  }
  std::vector<char> staged;
  const auto* bytes = static_cast<const char*>(src);
  if (uploads && !is_pinned(src)) staged.assign(bytes, bytes + count);
  const bool queued = enqueue_work(stream, [=, staged = std::move(staged)] {
    std::memcpy(dst, staged.empty() ? src : staged.data(), count);
  });
  return queued ? cudaSuccess : refuse(cudaErrorInvalidResourceHandle);
}
