#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include <encore/core/error.h>
#include <encore/cuda/libraries/nccl.h>
#include <encore/cuda/libraries/shared_library.h>

#if __has_include(<nccl.h>)
#include <nccl.h>

namespace encore::internal {
namespace gpu {
namespace {

struct Nccl {
  SharedLibrary library{message("libnccl.so.", NCCL_MAJOR)};
  ENCORE_IMPORT(ncclGetErrorString);
  ENCORE_IMPORT(ncclGetUniqueId);
  ENCORE_IMPORT(ncclCommInitRank);
  ENCORE_IMPORT(ncclCommGetAsyncError);
  ENCORE_IMPORT(ncclCommAbort);
  ENCORE_IMPORT(ncclAllReduce);
};

const Nccl& nccl() {
  static const auto* const functions = new Nccl;
  return *functions;
}

void check_nccl(ncclResult_t status, std::string_view what) {
  if (status == ncclSuccess) return;
  fail("NCCL: ", what, " failed: ", nccl().ncclGetErrorString(status),
       "; set NCCL_DEBUG=WARN to see why");
}

class NcclSums final : public DeviceSums {
 public:
  NcclSums(int device, WorkStream work) : device_(device), work_(std::move(work)) {}
  ~NcclSums() override {
    const CurrentDevice current(device_);
    // Unlike ncclCommDestroy, it does not wait for replicas that may have gone.
    if (group_ != nullptr) nccl().ncclCommAbort(group_);
    if (ready_ != nullptr) cudaEventDestroy(ready_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }
  NcclSums(const NcclSums&) = delete;
  NcclSums& operator=(const NcclSums&) = delete;

  void join(const ncclUniqueId& id, int rank, int size) {
    const CurrentDevice current(device_);
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "making a stream");
    check(cudaEventCreateWithFlags(&ready_, cudaEventDisableTiming), "making an event");
    check_nccl(nccl().ncclCommInitRank(&group_, size, id, rank), "joining the other replicas");
  }

  void start(const View& values) override {
    const CurrentDevice current(device_);
    check(cudaEventRecord(ready_, work_()), "recording an event");
    check(cudaStreamWaitEvent(stream_, ready_, 0), "waiting for an event");
    check_nccl(nccl().ncclAllReduce(values.data, values.data, values.shape.numel(), ncclFloat32,
                                    ncclSum, group_, stream_),
               "summing gradients");
  }

  /// It polls, since a stream whose peer has failed never finishes.
  void finish() override {
    const CurrentDevice current(device_);
    while (true) {
      const cudaError_t status = cudaStreamQuery(stream_);
      ncclResult_t failure = ncclSuccess;
      check_nccl(nccl().ncclCommGetAsyncError(group_, &failure), "asking for errors");
      check_nccl(failure, "summing gradients");
      if (status != cudaErrorNotReady) return check(status, "summing gradients");
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

 private:
  int device_;
  WorkStream work_;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t ready_ = nullptr;
  ncclComm_t group_ = nullptr;
};

}  // namespace

void load_nccl() { nccl(); }

std::unique_ptr<DeviceSums> join_group(int device, const WorkStream& work, const std::string& group,
                                       int rank, int size) {
  ncclUniqueId id{};
  if (group.size() != sizeof id) fail("NCCL: the replicas' versions differ");
  std::memcpy(&id, group.data(), sizeof id);
  auto sums = std::make_unique<NcclSums>(device, work);
  sums->join(id, rank, size);
  return sums;
}

}  // namespace gpu

std::string new_nccl_group() {
  ncclUniqueId id{};
  gpu::check_nccl(gpu::nccl().ncclGetUniqueId(&id), "making a group");
  return {id.internal, sizeof id.internal};
}

}  // namespace encore::internal

#else

namespace encore::internal {

void gpu::load_nccl() { new_nccl_group(); }

std::unique_ptr<DeviceSums> gpu::join_group(int, const WorkStream&, const std::string&, int, int) {
  load_nccl();
  return nullptr;
}

std::string new_nccl_group() {
  fail("encore was built without nccl.h: install NCCL and build again");
}

}  // namespace encore::internal

#endif
