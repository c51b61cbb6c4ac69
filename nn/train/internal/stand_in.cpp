#include <span>

#include <encore/core/internal/map.h>
#include <encore/nn/train/internal/stand_in.h>

namespace encore::internal {
namespace {

std::span<Tensor> tensors_in(std::any& row) {
  if (auto* one = std::any_cast<Tensor>(&row)) return {one, 1};
  if (auto* many = std::any_cast<Tensors>(&row)) return *many;
  return {};
}

}  // namespace

void StandIn::keep(const std::any& row) {
  std::any copy = row;
  devices_.clear();
  for (Tensor& x : tensors_in(copy)) {
    devices_.push_back(x.defined() ? x.device() : cpu());
    if (x.defined()) x = transfer(x, cpu());
  }
  row_ = std::move(copy);
}

std::any StandIn::row() const {
  std::any copy = row_;
  auto device = devices_.begin();
  for (Tensor& x : tensors_in(copy)) {
    if (x.defined()) x = x.to(*device);
    ++device;
  }
  return copy;
}

}  // namespace encore::internal
