#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include <encore/core/tensor.h>

namespace encore {

namespace internal {
class Offloader;
}

struct OffloadOptions {
  /// A folder on a disk. The file there has no name, so it goes with the process, however that
  /// ends.
  std::filesystem::path folder{};
  /// For a GPU, in place of a folder: the host's memory.
  bool to_host = false;
  /// The FLOPs that take as long as reading or writing one byte. A budget rebuilds a value when
  /// that costs less than moving it out and back. By default, `usual_flops_per_byte` of the device.
  std::optional<double> flops_per_byte{};
};

/// A constant for each kind of device, so that no choice depends on a clock.
double usual_flops_per_byte(Device::Kind kind);

/// For a scope, and on all threads, gives a device's memory limit or budget a second place for
/// bytes. When memory runs short, tensors that no op is using leave, and each comes back when it is
/// used. No result changes. Those that are out when the scope ends still come back.
///
/// If a transfer fails, every later use of a tensor that may have moved throws that `Error`.
/// On `meta()` nothing is written, and the same choices are made.
class Offloading {
 public:
  [[nodiscard]] Offloading(Device device, const OffloadOptions& options);
  ~Offloading();
  Offloading(const Offloading&) = delete;
  Offloading& operator=(const Offloading&) = delete;

 private:
  std::shared_ptr<internal::Offloader> offloader_;
};

bool is_offloading(Device device);

/// Moves out now those of the tensors whose device is offloading, except for small ones. A tensor
/// that was made before the scope leaves only after its first use, or by this.
void offload(const Tensors& tensors);

/// Since the device's `Offloading` began, or all zero. Copies to the host, as for a save, are left
/// out.
struct OffloadStats {
  int64_t written_bytes = 0, read_bytes = 0;
  /// The time for which ops waited for transfers.
  double wait_seconds = 0;

  friend OffloadStats operator-(const OffloadStats& a, const OffloadStats& b) {
    return {a.written_bytes - b.written_bytes, a.read_bytes - b.read_bytes,
            a.wait_seconds - b.wait_seconds};
  }
};

OffloadStats offload_stats(Device device);

}  // namespace encore
