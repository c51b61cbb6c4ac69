#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/join.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore {

// `cumsum` and `prod`.

using namespace internal;

namespace {

Tensor scanned(const Tensor& values, int dim, DType dtype, bool multiplies, bool backwards) {
  const Tensor x = dense(values, dtype);
  Tensor out = empty_like(x);
  const Shape shape{x.shape().product(0, dim), x.size(dim), x.shape().product(dim + 1, x.rank())};
  if (x.numel() > 0)
    backend_of(x).scan({view_of(x, shape), view_of(out, shape), multiplies, backwards});
  return out;
}

DType result_type(const Tensor& x) { return is_floating(x.dtype()) ? x.dtype() : DType::i64; }

class Cumsum final : public Op {
 public:
  explicit Cumsum(int dim) : dim_(dim) {}

  std::string_view name() const override { return "cumsum"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::fp32}; }
  Tensors forward(const Tensors& inputs) const override {
    return {scanned(inputs[0], dim_, result_type(inputs[0]), false, false)};
  }
  Reads reads(const Needs&) const override { return {}; }
  Tensors backward(const BackwardArgs& args) const override {
    return {scanned(args.grad(), dim_, args.dtype(0), false, true)};
  }

 private:
  int dim_;
};

/// Of each row of a matrix.
struct Prod final : Op {
  std::string_view name() const override { return "prod"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::fp32}; }
  Tensors forward(const Tensors& inputs) const override {
    const Tensor& x = inputs[0];
    if (x.size(1) == 0) return {filled({x.size(0)}, 1, result_type(x), x.device())};
    return {clone(select(scanned(x, 1, result_type(x), true, false), 1, -1))};
  }
  Reads reads(const Needs&) const override { return Reads().input(0); }
  /// The product of those before, times that of those after. Dividing would fail on a zero.
  Tensors backward(const BackwardArgs& args) const override {
    const Tensor x = pad(args.input(0), 1, 1, 1, 1.0);
    const DType wide = compute_type(x.dtype());
    return {slice(scanned(x, 1, wide, true, false), 1, 0, -2) *
            slice(scanned(x, 1, wide, true, true), 1, 2) * unsqueeze(args.grad(), 1)};
  }
};

}  // namespace

Tensor cumsum(const Tensor& x, int dim) {
  return apply_op(Cumsum(normalize_dim("cumsum", dim, x.rank())), {x})[0];
}

Tensor prod(const Tensor& x, const Dims& dims, bool keep) {
  DimSet reduced = checked_dims("prod", dims.list, x.rank());
  if (reduced.none()) reduced.set();
  Shape order, shape, matrix{1, 1};
  for (const bool last : {false, true}) {
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (!last && (keep || !reduced[dim])) shape.push_back(reduced[dim] ? 1 : x.size(dim));
      if (reduced[dim] != last) continue;
      order.push_back(dim);
      matrix[last ? 1 : 0] *= x.size(dim);
    }
  }
  return reshape(apply_op(Prod(), {reshape(permute(x, order), matrix)})[0], shape);
}

}  // namespace encore
