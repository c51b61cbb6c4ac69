#include <charconv>
#include <utility>

#include <encore/core/device.h>
#include <encore/core/error.h>
#include <encore/core/internal/backend.h>
#include <encore/core/internal/thread_state.h>

namespace encore {

Device::Kind Device::kind() const { return backend_->kind(); }
std::string Device::description() const { return backend_->description(); }
void Device::synchronize() const { backend_->synchronize(); }
void* Device::stream() const { return backend_->queue(); }
int Device::index() const { return backend_->index(); }
void Device::allow_tf32(bool allowed) const { backend_->allow_tf32(allowed); }

Device parse_device(std::string_view name) {
  if (name == "auto") return internal::cuda_or_cpu(0);
  if (name == "cpu") return cpu();
  if (name == "meta") return meta();
  if (name == "cuda") return cuda();
  if (constexpr std::string_view prefix = "cuda:"; name.starts_with(prefix)) {
    const char* end = name.data() + name.size();
    int index = 0;
    const auto parsed = std::from_chars(name.data() + prefix.size(), end, index);
    if (parsed.ec == std::errc() && parsed.ptr == end && index >= 0) return cuda(index);
  }
  fail("unknown device '", name, "': use auto, cpu, cuda or cuda:N");
}

std::string to_string(Device device) { return internal::backend_of(device).name(); }

Device default_device() {
  internal::Backend* chosen = internal::thread_state().default_backend;
  return chosen != nullptr ? chosen->device() : cpu();
}

DefaultDevice::DefaultDevice(Device device)
    : previous_(
          std::exchange(internal::thread_state().default_backend, &internal::backend_of(device))) {}

DefaultDevice::~DefaultDevice() { internal::thread_state().default_backend = previous_; }

}  // namespace encore
