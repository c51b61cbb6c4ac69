#include <cmath>

#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/internal/cast.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/vector_norm.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

Tensor norm_of(const Tensor& x, double p, const Dims& dims, bool keep) {
  if (p == 0) return sum(sign(abs(x)), dims, keep);
  if (p == 1 || x.numel() == 0) return sum(abs(x), dims, keep);
  if (std::isinf(p)) return p > 0 ? max(abs(x), dims, keep) : min(abs(x), dims, keep);
  // At zero these powers have an infinite slope, which `where` keeps from going further.
  const auto blocking_zeros = [](const Tensor& y) { return where(y == 0, 0, y); };
  const Tensor powers = p == 2 ? x * x : pow(p < 1 ? blocking_zeros(abs(x)) : abs(x), p);
  const Tensor total = blocking_zeros(sum(powers, dims, keep));
  return p == 2 ? sqrt(total) : pow(total, 1 / p);
}

Tensor unit_vectors(const Tensor& x, double p, int dim, double epsilon) {
  return x / clamp(norm_of(x, p, dim, true), epsilon, INFINITY);
}

}  // namespace

Tensor norm(const Tensor& x, double p, const Dims& dims, bool keep) {
  check_floating("norm", x);
  checked_dims("norm", dims.list, x.rank());
  return rounded_once(x, [&](const Tensor& wide) { return norm_of(wide, p, dims, keep); });
}

Tensor normalize(const Tensor& x, double p, int dim, double epsilon) {
  check_floating("normalize", x);
  dim = normalize_dim("normalize", dim, x.rank());
  return rounded_once(x, [&](const Tensor& wide) { return unit_vectors(wide, p, dim, epsilon); });
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, int dim, double epsilon) {
  const Shape shape = broadcast_shapes("cosine_similarity", a.shape(), b.shape());
  const int from_end = normalize_dim("cosine_similarity", dim, shape.rank()) - shape.rank();
  const Tensor first = a.to(promote(a.dtype(), b.dtype()));
  check_floating("cosine_similarity", first);
  return rounded_once(first, [&](const Tensor& wide) {
    // Each side is normalised before it is broadcast, except along the vectors themselves.
    const auto unit = [&](const Tensor& x) {
      Shape own = x.shape();
      while (own.rank() < shape.rank()) own.insert(0, 1);
      return unit_vectors(expand(x, own.with(from_end, shape[from_end])), 2, from_end, epsilon);
    };
    return sum(unit(wide) * unit(b.to(wide.dtype())), from_end);
  });
}

}  // namespace encore
