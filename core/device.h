#pragma once

#include <string>
#include <string_view>

namespace encore {

namespace internal {
class Backend;
}

/// A handle to the place where tensors live and kernels run.
class Device {
 public:
  enum class Kind { cpu, cuda, meta };

  Kind kind() const;
  /// The processor or GPU behind the handle, in words.
  std::string description() const;
  /// Waits for the device's queued work.
  void synchronize() const;
  /// A GPU's `cudaStream_t`, with all of the library's work so far queued on it. A kernel of your
  /// own that is launched there runs in order with the rest. Null for other devices.
  void* stream() const;
  /// Which GPU, as `cudaSetDevice` counts them. Zero for other devices.
  int index() const;
  /// Lets a GPU round the factors of f32 products and convolutions to TF32's 10 bits, for tensor
  /// cores. At first it may not. Change it between steps only, or a replay gives other bits.
  void allow_tf32(bool allowed) const;

  bool operator==(const Device& other) const = default;

 private:
  friend class internal::Backend;
  explicit Device(internal::Backend& backend) : backend_(&backend) {}

  internal::Backend* backend_;
};

Device cpu();
/// An error, with the reason, where the build or the machine has no such GPU.
Device cuda(int index = 0);
/// Holds no data and runs no kernel, but counts bytes and FLOPs as a real device does.
Device meta();
/// Zero without CUDA in the build, a driver or a GPU.
int cuda_device_count();
/// Whether this build has the CUDA back end.
bool cuda_is_built();

/// `cpu`, `cuda`, `cuda:N`, `meta`, or `auto` for the first GPU if there is one and else the CPU.
Device parse_device(std::string_view name);
std::string to_string(Device device);

/// Where this thread makes tensors and modules when no device is named. At first the CPU.
Device default_device();

/// Sets `default_device()` for a scope.
class DefaultDevice {
 public:
  [[nodiscard]] explicit DefaultDevice(Device device);
  ~DefaultDevice();
  DefaultDevice(const DefaultDevice&) = delete;
  DefaultDevice& operator=(const DefaultDevice&) = delete;

 private:
  internal::Backend* previous_;
};

}  // namespace encore
