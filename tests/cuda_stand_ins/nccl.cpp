// Stands in for NCCL between the processes of one machine, through shared memory. A sum runs when
// its stream gets to it, and fails on every rank unless all have come to the same call with the
// same count. Two ranks on one device are refused, as NCCL refuses them.

#if __has_include(<nccl.h>)

#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include <encore/tests/cuda_stand_ins/runtime.h>

namespace {

constexpr int most_ranks = 8;
constexpr size_t chunk = 1 << 14;

struct Post {
  int device;
  uint64_t call;
  size_t count;
  std::array<float, chunk> values;
};

/// It starts as zeros.
struct Shared {
  std::atomic<uint64_t> arrivals;
  std::array<Post, most_ranks> posts;
};

std::atomic<int64_t> sums_queued = 0;

}  // namespace

struct ncclComm {  // NOLINT(readability-identifier-naming)
  Shared* shared;
  int rank, size, device;
  uint64_t calls = 0, meetings = 0;
  ncclResult_t failure = ncclSuccess;

  /// Waits for every rank. One that never comes is an error here, where NCCL would hang.
  bool meet() {
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::minutes(5);
    ++meetings;
    ++shared->arrivals;
    while (failure == ncclSuccess && shared->arrivals < meetings * size) {
      if (std::chrono::steady_clock::now() > give_up) failure = ncclRemoteError;
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return failure == ncclSuccess;
  }

  void sum(uint64_t call, const float* from, float* to, size_t count) {
    Post& own = shared->posts.at(rank);
    for (size_t done = 0; done < count && failure == ncclSuccess; done += chunk) {
      const size_t part = std::min(chunk, count - done);
      own.call = call;
      own.count = count;
      std::copy_n(from + done, part, own.values.begin());
      if (!meet()) return;
      std::fill_n(to + done, part, 0.0F);
      bool alike = true;
      for (int other = 0; other < size; ++other) {
        const Post& post = shared->posts.at(other);
        alike = alike && post.call == call && post.count == count;
        for (size_t i = 0; i < part; ++i) to[done + i] += post.values[i];
      }
      if (meet() && !alike) failure = ncclInvalidUsage;
    }
  }
};

int64_t encore::cuda_host::nccl_sums() { return sums_queued; }

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclInvalidUsage) return "the ranks' calls differ, or two share a device";
  return result == ncclRemoteError ? "a rank never made the call" : "invalid argument";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "/encore-nccl-%d-%u", getpid(),
                std::random_device()());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  if (rank < 0 || rank >= nranks || nranks > most_ranks) return ncclInvalidArgument;
  const int file = shm_open(commId.internal, O_RDWR | O_CREAT, 0600);
  if (file < 0) return ncclSystemError;
  void* memory = ftruncate(file, sizeof(Shared)) == 0
                     ? mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                     : MAP_FAILED;
  close(file);
  if (memory == MAP_FAILED) return ncclSystemError;  // NOLINT(performance-no-int-to-ptr)
  ncclComm& group = *(*comm = new ncclComm{static_cast<Shared*>(memory), rank, nranks, 0});
  cudaGetDevice(&group.device);
  group.shared->posts.at(rank).device = group.device;
  group.meet();
  shm_unlink(commId.internal);
  for (int a = 0; a < nranks; ++a) {
    for (int b = 0; b < a; ++b) {
      if (group.shared->posts.at(a).device == group.shared->posts.at(b).device)
        return ncclInvalidUsage;
    }
  }
  return group.failure;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  *asyncError = comm->failure;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  munmap(comm->shared, sizeof(Shared));
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  using namespace encore::cuda_host;
  const auto bytes = static_cast<int64_t>(count * sizeof(float));
  int device = -1;
  cudaGetDevice(&device);
  if (datatype != ncclFloat32 || op != ncclSum || device != comm->device ||
      !is_allocated(sendbuff, bytes) || !is_allocated(recvbuff, bytes)) {
    return ncclInvalidArgument;
  }
  ++sums_queued;
  const bool queued = enqueue_work(stream, [=, call = comm->calls++] {
    comm->sum(call, static_cast<const float*>(sendbuff), static_cast<float*>(recvbuff), count);
  });
  return queued ? ncclSuccess : ncclInvalidArgument;
}

#endif
