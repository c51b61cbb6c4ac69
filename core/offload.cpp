#include <cmath>

#include <encore/core/error.h>
#include <encore/core/internal/offload/offloader.h>
#include <encore/core/offload.h>

namespace encore {

using namespace internal;

double usual_flops_per_byte(Device::Kind kind) { return kind == Device::Kind::cuda ? 10'000 : 100; }

Offloading::Offloading(Device device, const OffloadOptions& options) {
  if (options.folder.empty() != options.to_host)
    fail("offloading needs one place: a folder, or on a GPU the host");
  if (options.to_host && device == cpu())
    fail("only a GPU can offload to the host: on the CPU, give a folder on a disk");
  const double price = options.flops_per_byte.value_or(usual_flops_per_byte(device.kind()));
  if (!(price >= 0 && std::isfinite(price)))
    fail("offloading: flops_per_byte must be at least 0, got ", price);

  offloader_ = std::make_shared<Offloader>(backend_of(device), options.folder, price);
  const OffloadLock lock;
  if (is_offloading(device)) fail(device, " is already offloading");
  backend_of(device).allocator().offloader = offloader_.get();
}

Offloading::~Offloading() {
  const OffloadLock lock;
  offloader_->backend().allocator().offloader = nullptr;
}

bool is_offloading(Device device) { return Offloader::of(device) != nullptr; }

void offload(const Tensors& tensors) {
  const OffloadLock lock;
  for (const Tensor& x : tensors) {
    if (Offloader* offloader = x.defined() ? Offloader::of(x.device()) : nullptr)
      offloader->send_out(*data_of(x).storage);
  }
}

OffloadStats offload_stats(Device device) {
  const OffloadLock lock;
  Offloader* offloader = Offloader::of(device);
  return offloader != nullptr ? offloader->store().stats() : OffloadStats();
}

}  // namespace encore
