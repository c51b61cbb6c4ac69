#include <map>
#include <mutex>

#include <encore/core/error.h>
#include <encore/core/internal/backend.h>
#include <encore/cuda/joiner.h>
#include <encore/cuda/kernels.h>
#include <encore/cuda/libraries/conv.h>
#include <encore/cuda/libraries/matmul.h>
#include <encore/cuda/libraries/nccl.h>
#include <encore/cuda/libraries/nvtx.h>

namespace encore {
namespace internal::gpu {
namespace {

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(int index)
      : Backend(Device::Kind::cuda, message("cuda:", index)),
        index_(index),
        context_(index, allocator()) {}

  int index() const override { return index_; }
  void* queue() override { return stream(); }
  const Context& context() const { return context_; }
  /// The stream, with all the calls so far queued on it.
  cudaStream_t stream() {
    const std::lock_guard lock(mutex_);
    const CurrentDevice current(index_);
    joiner_.flush();
    return context_.stream();
  }

  std::string description() const override {
    const cudaDeviceProp& device = context_.properties();
    return message(std::string(device.name), ", compute capability ", device.major, ".",
                   device.minor, ", ", device.totalGlobalMem >> 20, " MiB");
  }

  // These two take no lock: a kernel that holds it may reach them through the allocator.
  void* allocate(int64_t bytes) override {
    const CurrentDevice current(index_);
    return allocate_or_null(bytes);
  }
  void release(void* pointer, int64_t) override {
    const CurrentDevice current(index_);
    // Destructors get here, even after the runtime has shut down. A failed kernel stays failed,
    // so the next call reports it.
    if (cudaFree(pointer) != cudaSuccess) cudaGetLastError();
  }

  void upload(void* device, const void* host, int64_t bytes) override {
    const CurrentDevice current(index_);
    stream();
    context_.upload(device, host, bytes);
  }
  void download(void* host, const void* device, int64_t bytes) override {
    const CurrentDevice current(index_);
    stream();
    context_.download(host, device, bytes);
  }
  void synchronize() override {
    const CurrentDevice current(index_);
    check(cudaStreamSynchronize(stream()), "queued work");
  }
  int64_t scratch_bytes() const override { return context_.scratch_bytes(); }
  void allow_tf32(bool allowed) override {
    const std::lock_guard lock(mutex_);
    context_.allow_tf32(allowed);
  }
  void begin_range(const std::string& name) override { push_range(name.c_str()); }
  void end_range() override { pop_range(); }

#define ENCORE_KERNEL(name, Args) \
  void name(const Args& args) override { run(gpu::name, args); }
  ENCORE_PLAIN_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL
#define ENCORE_KERNEL(name, Args) \
  void name(const Args& args) override { join(&Joiner::name, args); }
  ENCORE_JOINED_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL
  void matmul(const MatmulArgs& args) override { run(matmul_, args); }
  void conv(const ConvArgs& args) override { run(conv_, args, ConvResult::y); }
  void conv_input_grad(const ConvArgs& args) override { run(conv_, args, ConvResult::x); }
  void conv_weight_grad(const ConvArgs& args) override { run(conv_, args, ConvResult::weight); }

 private:
  /// The launches of one call share working space, so no other call may come between them.
  template <class Kernel, class... Args>
  void run(Kernel& kernel, const Args&... args) {
    const std::lock_guard lock(mutex_);
    const CurrentDevice current(index_);
    joiner_.flush();
    const Context::Loan loan(context_);
    kernel(context_, args...);
  }
  template <class Args>
  void join(void (Joiner::*call)(const Args&), const Args& args) {
    const std::lock_guard lock(mutex_);
    const CurrentDevice current(index_);
    const Context::Loan loan(context_);
    (joiner_.*call)(args);
  }

  int index_;
  std::mutex mutex_;
  Context context_;
  Joiner joiner_{context_, allocator()};
  Matmul matmul_;
  Conv conv_{matmul_};
};

struct Census {
  int devices = 0;
  cudaError_t status = cudaSuccess;
};

const Census& census() {
  static const Census found = [] {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    return Census{status == cudaSuccess ? count : 0, status};
  }();
  return found;
}

std::string why_not_available() {
  const auto [devices, status] = census();
  if (status == cudaErrorInsufficientDriver) {
    return message("there is no NVIDIA driver, or it is too old for CUDA ", CUDART_VERSION / 1000);
  }
  if (status != cudaSuccess) return cudaGetErrorString(status);
  return message("this machine has ", devices, devices == 1 ? " CUDA device" : " CUDA devices");
}

}  // namespace
}  // namespace internal::gpu

std::string internal::nccl_device_id(Backend& backend) {
  gpu::load_nccl();
  const cudaUUID_t& id = dynamic_cast<gpu::CudaBackend&>(backend).context().properties().uuid;
  return {id.bytes, sizeof id.bytes};
}

std::unique_ptr<internal::DeviceSums> internal::join_nccl_group(Backend& backend,
                                                                const std::string& group, int rank,
                                                                int size) {
  auto& device = dynamic_cast<gpu::CudaBackend&>(backend);
  return gpu::join_group(
      device.index(), [&device] { return device.stream(); }, group, rank, size);
}

bool cuda_is_built() { return true; }
int cuda_device_count() { return internal::gpu::census().devices; }

Device cuda(int index) {
  if (index < 0 || index >= cuda_device_count()) {
    fail("cuda:", index, " is not available: ", internal::gpu::why_not_available(),
         "; use another device, such as cpu");
  }
  static std::mutex mutex;
  static auto* const backends = new std::map<int, internal::Backend*>;
  const std::lock_guard lock(mutex);
  internal::Backend*& backend = (*backends)[index];
  if (backend == nullptr) backend = new internal::gpu::CudaBackend(index);
  return backend->device();
}

Device internal::cuda_or_cpu(int index) {
  try {
    return cuda_device_count() > 0 ? cuda(index) : cpu();
  } catch (const gpu::UnsupportedGpu& reason) {
    warn(message("using the CPU, since ", reason.what()));
    return cpu();
  }
}

}  // namespace encore
