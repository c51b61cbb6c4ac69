#pragma once

#include <cstdint>
#include <string>

#include <encore/core/device.h>
#include <encore/core/internal/allocator.h>
#include <encore/core/internal/kernel_args.h>

namespace encore::internal {

/// A device's memory and kernels. `kernel_args.h` states each kernel's contract.
///
/// A kernel gives the same bits whenever it is given the same values in the same layout: it uses no
/// floating-point atomics, and no algorithm is chosen by a clock or by free memory. Work runs in
/// the order of the calls, which may come from several threads. Back ends are never destroyed, so
/// tensors may outlive `main`.
class Backend {
 public:
  Backend(Device::Kind kind, std::string name);
  virtual ~Backend();
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;

  static Backend& of(Device device) { return *device.backend_; }
  Device device() { return Device(*this); }
  Device::Kind kind() const { return kind_; }
  const std::string& name() const { return name_; }
  Allocator& allocator() { return allocator_; }
  virtual std::string description() const = 0;

  /// Null when there is no memory left. Only `Allocator` calls these two.
  virtual void* allocate(int64_t bytes) = 0;
  virtual void release(void* pointer, int64_t bytes) = 0;
  /// `host` may be reused as soon as these return.
  virtual void upload(void* device, const void* host, int64_t bytes) = 0;
  virtual void download(void* host, const void* device, int64_t bytes) = 0;
  virtual void synchronize() = 0;
  /// The working space that kernels hold outside the ledger.
  virtual int64_t scratch_bytes() const = 0;
  /// See `Device::stream`.
  virtual void* queue() { return nullptr; }
  virtual int index() const { return 0; }
  virtual void allow_tf32(bool /*allowed*/) {}
  /// Nested ranges of this thread's calls, for the device's profiler.
  virtual void begin_range(const std::string& /*name*/) {}
  virtual void end_range() {}

#define ENCORE_KERNEL(name, Args) virtual void name(const Args& args) = 0;
  ENCORE_KERNELS(ENCORE_KERNEL)
#undef ENCORE_KERNEL

 private:
  Device::Kind kind_;
  std::string name_;
  Allocator allocator_;
};

/// `cuda(index)`; or if that GPU is one that the kernels cannot run on, the CPU and a warning.
Device cuda_or_cpu(int index);

inline Backend& backend_of(Device device) { return Backend::of(device); }

}  // namespace encore::internal
