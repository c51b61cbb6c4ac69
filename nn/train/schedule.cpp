#include <algorithm>
#include <cmath>
#include <numbers>

#include <encore/core/error.h>
#include <encore/nn/train/schedule.h>

namespace encore::nn::schedule {
namespace {

/// `decay` is asked only for the updates after the warm-up.
template <class Decay>
Schedule after_warmup(int64_t warmup, Decay decay) {
  if (warmup < 0) fail("a schedule's warm-up must be at least 0 updates, got ", warmup);
  return [=](int64_t update) {
    const auto at = static_cast<double>(update);
    return update <= warmup ? at / static_cast<double>(std::max<int64_t>(warmup, 1)) : decay(at);
  };
}

/// `shape` takes the share of the decay that has passed.
Schedule down_to_zero(int64_t warmup, int64_t last, double (*shape)(double)) {
  if (last < warmup) {
    fail("a schedule cannot end at update ", last, ", inside its warm-up of ", warmup);
  }
  const auto top = static_cast<double>(std::max<int64_t>(warmup, 1));
  const double span = std::max(static_cast<double>(last) + 1 - top, 1.0);
  return after_warmup(warmup, [=](double at) { return shape(std::min((at - top) / span, 1.0)); });
}

}  // namespace

Schedule constant(int64_t warmup) {
  return after_warmup(warmup, [](double) { return 1.0; });
}

Schedule inverse_sqrt(int64_t warmup) {
  const auto top = static_cast<double>(std::max<int64_t>(warmup, 1));
  return after_warmup(warmup, [=](double at) { return std::sqrt(top / at); });
}

Schedule linear(int64_t warmup, int64_t last) {
  return down_to_zero(warmup, last, [](double done) { return 1 - done; });
}

Schedule cosine(int64_t warmup, int64_t last) {
  return down_to_zero(warmup, last,
                      [](double done) { return (1 + std::cos(std::numbers::pi * done)) / 2; });
}

}  // namespace encore::nn::schedule
