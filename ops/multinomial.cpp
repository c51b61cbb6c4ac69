#include <bit>
#include <cmath>

#include <encore/autograd/grad_mode.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/gather.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sort.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// The first class whose running sum reaches a uniform draw, found one bit at a time.
Tensor with_replacement(const Tensor& weights, int64_t count) {
  const int dim = weights.rank() - 1;
  const int64_t classes = weights.size(dim);
  const Tensor sums = cumsum(weights, dim);
  const Shape shape = weights.shape().with(dim, count);
  const Tensor draws = (1 - rand(shape, sums.dtype(), sums.device())) * slice(sums, dim, -1);
  Tensor passed = zeros(shape, DType::i64, sums.device());
  for (auto step = static_cast<int64_t>(std::bit_floor<uint64_t>(classes)); step > 0; step /= 2) {
    const Tensor probe = minimum(passed + (step - 1), classes - 1);
    passed = where(gather_unchecked("multinomial", sums, dim, probe) < draws, probe + 1, passed);
  }
  return passed;
}

/// A race, in which each class arrives after an exponential time at the rate of its weight.
Tensor without_replacement(const Tensor& weights, int64_t count) {
  const Tensor waits = -log1p(-rand(weights.shape(), weights.dtype(), weights.device()));
  return topk(where(weights > 0, weights / waits, -1), count).indices;
}

}  // namespace

Tensor multinomial(const Tensor& weights, int64_t count, bool replacement) {
  check_floating("multinomial", weights);
  if (weights.rank() < 1 || weights.rank() > 2 || weights.size(-1) == 0)
    fail("multinomial: expected [classes] or [rows, classes], got shape ", weights.shape());
  if (count < 1 || (!replacement && count > weights.size(-1))) {
    fail("multinomial: cannot draw ", count, " of ", weights.size(-1), " classes",
         replacement ? "" : " without replacement");
  }
  const NoGrad no_grad;
  const Tensor wide = weights.to(compute_type(weights.dtype()));
  const Tensor top = max(wide, -1, true);
  const Tensor valid = all((top > 0) & (top < INFINITY) & (min(wide, -1, true) >= 0));
  if (valid.device() != meta() && !valid.item<bool>())
    fail("multinomial: weights must be finite and not negative, and each row needs a positive one");
  return replacement ? with_replacement(wide / top, count) : without_replacement(wide / top, count);
}

}  // namespace encore
