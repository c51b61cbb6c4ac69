#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/tests/cuda_stand_ins/memory.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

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
/// A block's shared memory without asking, and at most, as on an H100.
constexpr int usual_shared_bytes = 48 << 10, most_shared_bytes = 227 << 10;

struct Runtime {
  std::mutex mutex;
  Memory memory;
  std::deque<CUstream_st> streams;
  /// Sizes by start.
  std::map<const char*, size_t> pinned;
  std::optional<size_t> capacity;
  Downloads downloads;
  Calls calls;
  /// What each kernel may have on each device.
  std::map<std::pair<const void*, int>, size_t> shared_bytes;
  /// Nothing frees them, and a leak checker must find them.
  std::vector<std::unique_ptr<char[]>> host_allocations;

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

bool may_have(const void* function, size_t shared_bytes) {
  const std::lock_guard lock(runtime().mutex);
  return shared_bytes <= usual_shared_bytes ||
         shared_bytes <= runtime().shared_bytes[{function, current_device}];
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

void launch(const void* function, dim3 blocks, dim3 threads, size_t shared_bytes,
            cudaStream_t stream, GridRunner run) {
  if (!is_within(blocks, {INT32_MAX, 65535, 65535}) || !is_within(threads, {1024, 1024, 64}) ||
      threads.x * threads.y * threads.z > 1024) {
    refuse(cudaErrorInvalidConfiguration);
    return;
  }
  if (!may_have(function, shared_bytes)) {
    refuse(cudaErrorInvalidValue);
    return;
  }
  if (!has_room_to_load()) {
    refuse(cudaErrorMemoryAllocation);
    return;
  }
  count(&Calls::launches);
  if (pretence.skips_work) return;
  auto work = [=, run = std::move(run)] { stream->fault = run(); };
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

Calls calls() {
  const std::lock_guard lock(runtime().mutex);
  return runtime().calls;
}

Calls calls_since(const Calls& before) {
  Calls now = calls();
  for (const auto kind :
       {&Calls::launches, &Calls::library_calls, &Calls::cudnn_plans, &Calls::waits,
        &Calls::allocations, &Calls::frees, &Calls::pageable_uploads, &Calls::pinned_uploads,
        &Calls::tf32_products}) {
    now.*kind -= before.*kind;
  }
  return now;
}

void count(int64_t Calls::*kind) {
  const std::lock_guard lock(runtime().mutex);
  ++(runtime().calls.*kind);
}

int capability_in_environment() {
  const char* chosen = std::getenv("ENCORE_TEST_CAPABILITY");
  return chosen != nullptr ? std::stoi(chosen) : 80;
}

bool has_room_to_load() {
  const std::lock_guard lock(runtime().mutex);
  const std::optional<size_t> capacity = runtime().capacity;
  return pretence.loading_bytes == 0 || !capacity ||
         runtime().memory.live_bytes() + pretence.loading_bytes <= *capacity;
}

bool is_allocated(const void* pointer, int64_t bytes) {
  const std::lock_guard lock(runtime().mutex);
  return runtime().memory.holds(pointer, bytes, current_device);
}

std::span<const char> allocation_around(const void* pointer) {
  return runtime().memory.around(pointer);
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
  std::string_view(device_name).copy(prop->name, sizeof prop->name - 1);
  prop->major = pretence.capability / 10;
  prop->minor = pretence.capability % 10;
  prop->sharedMemPerBlockOptin = most_shared_bytes;
  prop->uuid.bytes[0] = static_cast<char>(device);
  prop->totalGlobalMem = memory_bytes;
  return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attr, const void* /*func*/) {
  *attr = {};
  attr->ptxVersion = pretence.kernel_architecture;
  return attr->ptxVersion > 0 ? cudaSuccess : refuse(cudaErrorNoKernelImageForDevice);
}

cudaError_t cudaFuncSetAttribute(const void* func, cudaFuncAttribute attr, int value) {
  if (attr != cudaFuncAttributeMaxDynamicSharedMemorySize || value > most_shared_bytes)
    return refuse(cudaErrorInvalidValue);
  const std::lock_guard lock(runtime().mutex);
  runtime().shared_bytes[{func, current_device}] = value;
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
  ++runtime().calls.waits;
  return finish(*stream);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (pretence.polls_until_ready == 0) return cudaStreamSynchronize(stream);
  --pretence.polls_until_ready;
  return refuse(cudaErrorNotReady);
}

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

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(runtime().mutex);
  return event->stream == nullptr || event->stream->done >= event->position ? cudaSuccess
                                                                            : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(runtime().mutex);
  ++runtime().calls.waits;
  if (event->stream == nullptr) return cudaSuccess;
  runtime().memory.open();
  event->stream->run_until(event->position);
  runtime().memory.close();
  return cudaSuccess;
}

/// The other stream runs as far as the event and no further, so a missing wait shows.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  if (pretence.forgets_stream_waits) return cudaSuccess;
  const bool queued = enqueue_work(stream, [recorded = *event] {
    if (recorded.stream != nullptr) recorded.stream->run_until(recorded.position);
  });
  return queued ? cudaSuccess : refuse(cudaErrorInvalidResourceHandle);
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(runtime().mutex);
  ++runtime().calls.waits;
  for (CUstream_st& stream : runtime().streams) {
    if (is_current(&stream) && finish(stream) != cudaSuccess) return last_error;
  }
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  const std::lock_guard lock(runtime().mutex);
  ++runtime().calls.allocations;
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
  ++runtime().calls.frees;
  for (CUstream_st& stream : runtime().streams) {
    if (is_current(&stream)) runtime().drain(stream);
  }
  return runtime().memory.release(devPtr) ? cudaSuccess : refuse(cudaErrorInvalidValue);
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned int /*flags*/) {
  const std::lock_guard lock(runtime().mutex);
  ++runtime().calls.allocations;
  char* memory = runtime().host_allocations.emplace_back(new char[size]).get();
  runtime().pinned.emplace(memory, size);
  *pHost = memory;
  return cudaSuccess;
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

/// An upload reads pageable memory at once. All else happens when the stream gets to it.
cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const bool uploads = kind == cudaMemcpyHostToDevice, downloads = kind == cudaMemcpyDeviceToHost;
  const auto is_where_said = [&](const void* pointer, bool on_host) {
    return on_host ? !is_device_address(pointer)
                   : is_allocated(pointer, static_cast<int64_t>(count));
  };
  if (!is_where_said(src, uploads) || !is_where_said(dst, downloads))
    return refuse(cudaErrorInvalidValue);
  const bool is_pageable = uploads && !is_pinned(src);
  if (uploads)
    encore::cuda_host::count(is_pageable ? &Calls::pageable_uploads : &Calls::pinned_uploads);
  if (downloads) {
    const std::lock_guard lock(runtime().mutex);
    ++runtime().downloads.count;
    runtime().downloads.bytes += static_cast<int64_t>(count);
  }
  std::vector<char> staged;
  const auto* bytes = static_cast<const char*>(src);
  if (is_pageable) staged.assign(bytes, bytes + count);
  const bool queued = enqueue_work(stream, [=, staged = std::move(staged)] {
    std::memcpy(dst, staged.empty() ? src : staged.data(), count);
  });
  return queued ? cudaSuccess : refuse(cudaErrorInvalidResourceHandle);
}
