#include <cmath>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/gather.h>
#include <encore/ops/scatter.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// Takes a table, checked indices and the values to put.
class Scatter final : public Op {
 public:
  enum class How { scatter, scatter_add, index_add };
  Scatter(How how, int dim) : how_(how), dim_(dim) {}

  std::string_view name() const override {
    return how_ == How::scatter ? "scatter" : how_ == How::index_add ? "index_add" : "scatter_add";
  }

  Tensors forward(const Tensors& inputs) const override {
    return {put(inputs[0], inputs[1], inputs[2], promote(inputs[0].dtype(), inputs[2].dtype()))};
  }

  Reads reads(const Needs&) const override { return Reads().input(1); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = args.grad(), &index = args.input(1);
    Tensors grads{grad, {}, {}};
    if (args.needs(0) && how_ == How::scatter)
      grads[0] =
          put(grad, index, filled(index.shape(), 0, grad.dtype(), grad.device()), grad.dtype());
    if (args.needs(2)) {
      const Tensor table = dense(covered(grad, index));
      grads[2] = empty(args.shape(2), grad.dtype(), grad.device());
      if (grads[2].numel() > 0) backend_of(grad).gather(arguments(table, index, grads[2]));
    }
    return grads;
  }

 private:
  Tensor covered(const Tensor& table, const Tensor& index) const {
    return how_ == How::index_add ? table : covered_part(name(), table, dim_, index.shape());
  }

  IndexArgs arguments(const Tensor& table, const Tensor& index, const Tensor& picked) const {
    IndexArgs args = index_arguments(table, dim_, index, how_ == How::index_add, picked);
    args.overwrites = how_ == How::scatter;
    return args;
  }

  Tensor put(const Tensor& x, const Tensor& index, const Tensor& source, DType dtype) const {
    const Tensor out = copy_as(x, compute_type(dtype));
    if (source.numel() > 0) {
      const Tensor part = covered(out, index), table = dense(part), values = dense(source, dtype);
      backend_of(out).scatter_add(arguments(table, index, values));
      if (!table.is(part)) map_into(part, Formula::copy, {table});
    }
    return dense(out, dtype);
  }

  How how_;
  int dim_;
};

Tensor scatter_by(Scatter::How how, const Tensor& x, int dim, const Tensor& index,
                  const TensorOrNumber& source) {
  const std::string_view name = Scatter(how, 0).name();
  dim = normalize_dim(name, dim, x.rank());
  if (index.numel() == 0) return x;
  Tensor values = source.tensor;
  if (!values.defined())
    values = expand(scalar(source.number, x.dtype(), x.device()), index.shape());
  for (int i = 0; i < index.rank(); ++i) {
    if (values.rank() != index.rank() || values.size(i) < index.size(i))
      fail(name, ": the source ", source.tensor.shape(), " does not cover the indices ",
           index.shape());
    values = slice(values, i, 0, index.size(i));
  }
  return apply_op(Scatter(how, dim),
                  {x, checked_indices(name, index, x.size(dim), x.device()), values})[0];
}

}  // namespace

Tensor scatter(const Tensor& x, int dim, const Tensor& index, const TensorOrNumber& source) {
  return scatter_by(Scatter::How::scatter, x, dim, index, source);
}

Tensor scatter_add(const Tensor& x, int dim, const Tensor& index, const TensorOrNumber& source) {
  return scatter_by(Scatter::How::scatter_add, x, dim, index, source);
}

Tensor index_add(const Tensor& x, int dim, const Tensor& index, const Tensor& source,
                 double alpha) {
  dim = normalize_dim("index_add", dim, x.rank());
  if (index.rank() > 1 || source.shape() != x.shape().with(dim, index.numel())) {
    fail("index_add: indices ", index.shape(), " and source ", source.shape(), " do not fit ",
         x.shape(),
         ": the indices are a vector, with one for each position of the source's dimension ", dim);
  }
  const bool is_whole = alpha == std::floor(alpha) && std::abs(alpha) < 0x1p53;
  const Tensor values = alpha == 1 ? source
                        : is_whole ? source * static_cast<int64_t>(alpha)
                                   : source * alpha;
  return apply_op(Scatter(Scatter::How::index_add, dim),
                  {x, checked_indices("index_add", index, x.size(dim), x.device()), values})[0];
}

}  // namespace encore
