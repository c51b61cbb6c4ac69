#pragma once

#include <cudnn.h>

#include <cstdint>
#include <initializer_list>
#include <memory>

#include <encore/core/error.h>
#include <encore/cuda/libraries/shared_library.h>

// cuDNN's graph API, loaded on first use.

namespace encore::internal::gpu {

struct Cudnn {
  SharedLibrary library{message("libcudnn.so.", CUDNN_MAJOR)};
  ENCORE_IMPORT(cudnnCreate);
  ENCORE_IMPORT(cudnnSetStream);
  ENCORE_IMPORT(cudnnGetErrorString);
  ENCORE_IMPORT(cudnnGetLastErrorString);
  ENCORE_IMPORT(cudnnBackendCreateDescriptor);
  ENCORE_IMPORT(cudnnBackendDestroyDescriptor);
  ENCORE_IMPORT(cudnnBackendSetAttribute);
  ENCORE_IMPORT(cudnnBackendGetAttribute);
  ENCORE_IMPORT(cudnnBackendFinalize);
  ENCORE_IMPORT(cudnnBackendExecute);
};

const Cudnn& cudnn();

/// Throws an `Error` with cuDNN's own reason unless `status` is success.
void check(cudnnStatus_t status);

/// Owns a descriptor: set its attributes, finalize it, and then read or use it.
class CudnnDescriptor {
 public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  explicit CudnnDescriptor(cudnnBackendDescriptorType_t type);

  cudnnBackendDescriptor_t get() const { return handle_.get(); }

  void set(Name name, Type type, int64_t count, const void* values) const;
  template <class T>
  void set(Name name, Type type, T value) const {
    set(name, type, 1, &value);
  }
  void set(Name name, std::initializer_list<int64_t> values) const {
    set(name, CUDNN_TYPE_INT64, std::ssize(values), values.begin());
  }
  void set(Name name, const CudnnDescriptor& value) const {
    set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, value.get());
  }

  void finalize() const;
  /// False where cuDNN does not support what is described. Other failures throw.
  bool finalize_if_supported() const;

  /// Returns how many values it wrote.
  int64_t read(Name name, Type type, int64_t capacity, void* values) const;

 private:
  std::unique_ptr<std::remove_pointer_t<cudnnBackendDescriptor_t>,
                  decltype(&cudnnBackendDestroyDescriptor)>
      handle_;
};

}  // namespace encore::internal::gpu
