#include <algorithm>
#include <cstring>

#include <encore/core/internal/portable.h>
#include <encore/cuda/context.h>
#include <encore/cuda/staging.h>

namespace encore::internal::gpu {

Staging::Staging(cudaStream_t work) : work_(work) {
  for (cudaStream_t* stream : {&copies_, &downloads_})
    check(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "making a stream");
  for (cudaEvent_t* event : {&landed_, &made_})
    check(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "making an event");
  for (cudaEvent_t& event : emptied_)
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "making an event");
  void* pinned = nullptr;
  check(cudaHostAlloc(&pinned, ring_bytes, cudaHostAllocDefault), "pinning memory");
  pinned_ = static_cast<std::byte*>(pinned);
}

int64_t Staging::device_bytes() const {
  const std::lock_guard lock(mutex_);
  return landing_ != nullptr ? ring_bytes : 0;
}

int64_t Staging::reserve(int64_t bytes) {
  constexpr int64_t alignment = 256;
  if (used_ + bytes > segment_bytes) {
    const int64_t next = (segment_ + 1) % segments;
    check(cudaEventRecord(emptied_.at(segment_), work_), "recording an event");
    if (cudaEventQuery(emptied_.at(next)) != cudaSuccess) {
      cudaGetLastError();  // or the next launch might report that it was not ready
      check(cudaEventSynchronize(emptied_.at(next)), "queued work");
    }
    segment_ = next;
    used_ = 0;
  }
  const int64_t offset = segment_ * segment_bytes + used_;
  used_ += round_up(bytes, alignment);
  return offset;
}

void Staging::download(void* host, const void* device, int64_t bytes) {
  const auto copy = [&](cudaStream_t stream) {
    check(cudaMemcpyAsync(host, device, bytes, cudaMemcpyDeviceToHost, stream),
          "copying from the device");
    check(cudaStreamSynchronize(stream), "queued work");
  };
  if (bytes < least_side_copy) return copy(work_);
  const std::lock_guard lock(download_mutex_);
  check(cudaEventRecord(made_, work_), "recording an event");
  check(cudaStreamWaitEvent(downloads_, made_, 0), "waiting for an event");
  copy(downloads_);
}

void Staging::upload(void* device, const void* host, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes >= least_side_copy && landing_ == nullptr)
    landing_ = static_cast<std::byte*>(allocate_or_null(ring_bytes));
  for (int64_t done = 0; done < bytes; done += segment_bytes) {
    const int64_t count = std::min(segment_bytes, bytes - done), offset = reserve(count);
    const auto copy = [&](void* to, const void* from, cudaMemcpyKind kind, cudaStream_t stream) {
      check(cudaMemcpyAsync(to, from, count, kind, stream), "copying to the device");
    };
    std::memcpy(pinned_ + offset, static_cast<const std::byte*>(host) + done, count);
    void* to = static_cast<std::byte*>(device) + done;
    if (count < least_side_copy || landing_ == nullptr) {
      copy(to, pinned_ + offset, cudaMemcpyHostToDevice, work_);
      continue;
    }
    copy(landing_ + offset, pinned_ + offset, cudaMemcpyHostToDevice, copies_);
    check(cudaEventRecord(landed_, copies_), "recording an event");
    check(cudaStreamWaitEvent(work_, landed_, 0), "waiting for an event");
    copy(to, landing_ + offset, cudaMemcpyDeviceToDevice, work_);
  }
}

}  // namespace encore::internal::gpu
