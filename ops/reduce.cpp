#include <algorithm>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/internal/cast.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

using How = ReduceArgs::Kind;

class Reduce final : public Op {
 public:
  Reduce(std::string_view name, How how, const Tensor& x, const Dims& dims, bool keep)
      : name_(name), how_(how), dims_(checked_dims(name, dims.list, x.rank())) {
    if (dims_.none()) dims_.set();
    for (int dim = 0; dim < x.rank(); ++dim) {
      kept_.push_back(dims_[dim] ? 1 : x.shape()[dim]);
      if (keep || !dims_[dim]) shape_.push_back(kept_[-1]);
      count_ *= dims_[dim] ? x.shape()[dim] : 1;
    }
    if (count_ == 0 && how != How::sum)
      fail(name, ": there is nothing to choose from in ", x.shape());
  }

  /// Turns a sum of floats into a mean.
  Reduce& divided_by_count_less(double correction) {
    return divided_by(std::max(static_cast<double>(count_) - correction, 0.0));
  }
  Reduce& divided_by(double divisor) {
    divisor_ = divisor;
    return *this;
  }

  std::string_view name() const override { return name_; }
  AutocastRule autocast_rule() const override {
    return {how_ == How::sum ? AutocastRule::Runs::fp32 : AutocastRule::Runs::promoted};
  }

  Tensors forward(const Tensors& inputs) const override {
    const DType given = inputs[0].dtype();
    const bool counts =
        how_ == How::argmax || how_ == How::argmin || (how_ == How::sum && !is_floating(given));
    return {strided(reduce_dims(inputs[0], dims_, how_, counts ? DType::i64 : given, divisor_),
                    shape_, dense_strides(shape_))};
  }

  Reads reads(const Needs&) const override {
    return how_ == How::sum ? Reads() : Reads::everything();
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = reshape(args.grad(), kept_);
    if (how_ == How::sum) return {expand(divisor_ == 1 ? grad : grad / divisor_, args.shape(0))};
    const Tensor chosen = args.input(0) == reshape(args.output(), kept_);
    return {where(chosen, grad / reduce_dims(chosen, dims_, How::sum, DType::i64), 0)};
  }

 private:
  std::string_view name_;
  How how_;
  DimSet dims_;
  /// The result's shape, and the same with the reduced dimensions kept.
  Shape shape_, kept_;
  int64_t count_ = 1;
  double divisor_ = 1;
};

Tensor reduce(std::string_view name, How how, const Tensor& x, const Dims& dims, bool keep) {
  return apply_op(Reduce(name, how, x, dims, keep), {x})[0];
}

Tensor average(std::string_view name, const Tensor& x, const Dims& dims, bool keep,
               double correction) {
  const Tensor floats = is_floating(x.dtype()) ? x : x.to(DType::f32);
  return apply_op(Reduce(name, How::sum, floats, dims, keep).divided_by_count_less(correction),
                  {floats})[0];
}

Tensor mean_square_deviation(std::string_view name, const Tensor& x, const Dims& dims, bool keep,
                             double correction) {
  return average(name, square(x - average(name, x, dims, true, 0)), dims, keep, correction);
}

}  // namespace

Tensor sum(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("sum", How::sum, x, dims, keep);
}

Tensor mean(const Tensor& x, const Dims& dims, bool keep) {
  return average("mean", x, dims, keep, 0);
}

Tensor internal::mean_over(const Tensor& x, int64_t count) {
  return apply_op(Reduce("mean", How::sum, x, {}, false).divided_by(static_cast<double>(count)),
                  {x})[0];
}

Tensor variance(const Tensor& x, const Dims& dims, bool keep, double correction) {
  return rounded_once(x, [&](const Tensor& wide) {
    return mean_square_deviation("variance", wide, dims, keep, correction);
  });
}

Tensor standard_deviation(const Tensor& x, const Dims& dims, bool keep, double correction) {
  return rounded_once(x, [&](const Tensor& wide) {
    const Tensor squares =
        mean_square_deviation("standard_deviation", wide, dims, keep, correction);
    return sqrt(where(squares == 0, 0, squares));  // so that its infinite slope there goes nowhere
  });
}

Tensor logsumexp(const Tensor& x, const Dims& dims, bool keep) {
  return rounded_once(x, [&](const Tensor& wide) {
    if (x.numel() == 0) return log(reduce("logsumexp", How::sum, wide, dims, keep));
    const Tensor top = reduce("logsumexp", How::max, wide.detach(), dims, true);
    const Tensor shift = where(isfinite(top), top, 0);
    const Tensor total = log(sum(exp(wide - shift), dims, keep));
    return total + reshape(shift, total.shape());
  });
}

Tensor max(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("max", How::max, x, dims, keep);
}

Tensor min(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("min", How::min, x, dims, keep);
}

Tensor argmax(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("argmax", How::argmax, x, dims, keep);
}

Tensor argmin(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("argmin", How::argmin, x, dims, keep);
}

Tensor any(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("any", How::sum, x != 0, dims, keep) > 0;
}

Tensor all(const Tensor& x, const Dims& dims, bool keep) {
  return reduce("all", How::sum, x == 0, dims, keep) == 0;
}

}  // namespace encore
