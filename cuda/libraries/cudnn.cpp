#include <algorithm>
#include <array>

#include <encore/cuda/libraries/cudnn.h>

namespace encore::internal::gpu {

const Cudnn& cudnn() {
  static const auto* const functions = new Cudnn;
  return *functions;
}

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  cudaGetLastError();  // or the next launch would report it again
  std::array<char, 512> reason{};
  cudnn().cudnnGetLastErrorString(reason.data(), reason.size());
  const std::string text =
      message("conv: cuDNN: ", cudnn().cudnnGetErrorString(status), ": ", reason.data());
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) throw OutOfMemory(text);
  throw Error(text);
}

CudnnDescriptor::CudnnDescriptor(cudnnBackendDescriptorType_t type)
    : handle_(nullptr, cudnn().cudnnBackendDestroyDescriptor) {
  cudnnBackendDescriptor_t made = nullptr;
  check(cudnn().cudnnBackendCreateDescriptor(type, &made));
  handle_.reset(made);
}

void CudnnDescriptor::set(Name name, Type type, int64_t count, const void* values) const {
  check(cudnn().cudnnBackendSetAttribute(get(), name, type, count, values));
}

void CudnnDescriptor::finalize() const { check(cudnn().cudnnBackendFinalize(get())); }

bool CudnnDescriptor::finalize_if_supported() const {
  const cudnnStatus_t status = cudnn().cudnnBackendFinalize(get());
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return false;
  check(status);
  return true;
}

int64_t CudnnDescriptor::read(Name name, Type type, int64_t capacity, void* values) const {
  int64_t count = 0;
  check(cudnn().cudnnBackendGetAttribute(get(), name, type, capacity, &count, values));
  return std::min(count, capacity);
}

}  // namespace encore::internal::gpu
