#include <algorithm>
#include <utility>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/cast_together.h>

namespace encore::internal {
namespace {

thread_local CastTogether* active = nullptr;

}  // namespace

CastTogether::CastTogether(Tensors weights) : weights_(std::move(weights)) {
  if (weights_.empty() || active != nullptr) return;
  active = this;
  std::erase_if(weights_, [device = weights_[0].device()](const Tensor& x) {
    return x.dtype() != DType::f32 || x.device() != device || !x.is_contiguous() || x.numel() == 0;
  });
}

CastTogether::~CastTogether() {
  if (active == this) active = nullptr;
}

void CastTogether::cast_all(DType dtype) {
  Tensors casts;
  std::vector<CastArgs::Pair> pairs;
  for (const Tensor& x : weights_) {
    const Tensor& cast = casts.emplace_back(empty(x.shape(), dtype, x.device()));
    pairs.push_back({view_of(x, {x.numel()}), view_of(cast, {x.numel()})});
  }
  backend_of(casts[0]).cast_each({pairs});
  casts_ = std::move(casts);
}

Tensor CastTogether::copy_as(const Tensor& x, DType dtype) {
  if (active == nullptr || !is_half(dtype)) return internal::copy_as(x, dtype);
  const Tensors& weights = active->weights_;
  const auto found =
      std::ranges::find_if(weights, [&](const Tensor& weight) { return weight.is(x); });
  if (found == weights.end()) return internal::copy_as(x, dtype);
  if (active->casts_.empty()) active->cast_all(dtype);
  Tensor made = std::move(active->casts_[found - weights.begin()]);
  return made.defined() && made.dtype() == dtype ? made : internal::copy_as(x, dtype);
}

}  // namespace encore::internal
