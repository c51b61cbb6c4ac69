#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/product.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/matmul.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// The shape without its last two dimensions.
Shape batch_of(Shape shape) {
  shape.erase(shape.rank() - 1);
  shape.erase(shape.rank() - 1);
  return shape;
}

Shape with_matrix(Shape batch, int64_t rows, int64_t columns) {
  batch.push_back(rows);
  batch.push_back(columns);
  return batch;
}

/// `x` as [batch, rows, columns] in a layout that the kernel takes, copied only if it is not.
Tensor as_factor(const Tensor& x, const Shape& batch) {
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const Tensor stacked =
      reshape(expand(x, with_matrix(batch, rows, columns)), {batch.numel(), rows, columns});
  const Shape& strides = stacked.strides();
  if ((columns == 1 || strides[2] == 1) && (rows == 1 || strides[1] >= columns)) {
    return strided(stacked, stacked.shape(), {strides[0], rows == 1 ? columns : strides[1], 1});
  }
  if ((rows == 1 || strides[1] == 1) && (columns == 1 || strides[2] >= rows)) {
    return strided(stacked, stacked.shape(), {strides[0], 1, columns == 1 ? rows : strides[2]});
  }
  return copy_as(stacked, x.dtype());
}

Tensor product_in(DType dtype, const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  const Shape batch = broadcast_shapes("matmul", batch_of(a.shape()), batch_of(b.shape()));
  Tensor out = empty(with_matrix(batch, a.size(-2), b.size(-1)), dtype, a.device());
  multiply(out, a, b, bias, false);
  return out;
}

Tensor product(const Tensor& a, const Tensor& b, const Tensor& bias = {}) {
  return product_in(a.dtype(), a, b, bias);
}

struct Product : Op {
  Reads reads(const Needs& needs) const final {
    return Reads().input(0, needs[1]).input(1, needs[0]);
  }
};

struct Matmul final : Product {
  std::string_view name() const override { return "matmul"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::low}; }
  Tensors forward(const Tensors& inputs) const override {
    check_same_floats(name(), inputs[0], {inputs[1]});
    return {product(inputs[0], inputs[1])};
  }

  int64_t flops(const Tensors& inputs) const override {
    const Shape& a = inputs[0].shape();
    const Shape& b = inputs[1].shape();
    return 2 * broadcast_shapes(name(), batch_of(a), batch_of(b)).numel() * a[-2] * a[-1] * b[-1];
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = args.grad();
    Tensors grads(2);
    if (args.needs(0))
      grads[0] = sum_to(product(grad, transpose(args.input(1))), args.shape(0), grad.dtype());
    if (args.needs(1))
      grads[1] = sum_to(product(transpose(args.input(0)), grad), args.shape(1), grad.dtype());
    return grads;
  }
};

struct Linear final : Product {
  std::string_view name() const override { return "linear"; }
  AutocastRule autocast_rule() const override {
    return {.runs = AutocastRule::Runs::low, .first_weight = 1};
  }

  Tensors forward(const Tensors& inputs) const override {
    check_same_floats(name(), inputs[0], {inputs[1], inputs[2]});
    const Tensor out = product(as_rows(inputs[0]), transpose(inputs[1]), inputs[2]);
    return {reshape(out, inputs[0].shape().with(-1, out.size(1)))};
  }

  int64_t flops(const Tensors& inputs) const override {
    return 2 * inputs[0].numel() * inputs[1].size(0);
  }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = as_rows(dense(args.grad()));
    Tensors grads(3);
    // First, so that a back end can join it with the kernel that makes `grad`.
    if (args.needs(2)) grads[2] = sum_to(grad, args.shape(2), args.grad_dtype(2));
    if (args.needs(0)) grads[0] = gradient_from(args, 0, grad, args.input(1));
    if (args.needs(1)) grads[1] = gradient_from(args, 1, transpose(grad), as_rows(args.input(0)));
    return grads;
  }
};

}  // namespace

Tensor internal::gradient_from(const BackwardArgs& args, size_t input, const Tensor& a,
                               const Tensor& b) {
  const auto add = [&](const Tensor& total) { multiply(total, a, b, {}, true); };
  const DType dtype = args.grad_dtype(input);
  if (args.add_in_place(input, dtype, add)) return {};
  return reshape(product_in(dtype, a, b), args.shape(input));
}

Tensor internal::as_rows(const Tensor& x) {
  return reshape(x, {x.shape().product(0, x.rank() - 1), x.size(-1)});
}

void internal::multiply(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias,
                        bool adds) {
  if (out.numel() == 0 || a.size(-1) == 0) {
    if (!adds) map_into(out, Formula::copy, {bias.defined() ? Operand(bias) : 0.0});
    return;
  }
  const Shape batch = broadcast_shapes("matmul", batch_of(a.shape()), batch_of(b.shape()));
  const Tensor left = as_factor(a, batch);
  const Tensor right = as_factor(b, batch);
  const Tensor dense_bias = dense(bias);
  backend_of(out).matmul({view_of(left), view_of(right), view_of(dense_bias),
                          view_of(out, {left.size(0), left.size(1), right.size(2)}), adds});
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.rank() == 0 || b.rank() == 0 || a.size(-1) != b.size(b.rank() == 1 ? 0 : -2)) {
    fail("matmul: ", a.shape(), " does not fit ", b.shape(),
         ": the columns of the first must be as many as the rows of the second");
  }
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  // One tall product, whose gradient for `b` then needs no sum over the batch.
  if (b.rank() == 2 && a.rank() > 2)
    return reshape(matmul(as_rows(a), b), a.shape().with(-1, b.size(1)));
  return apply_op(Matmul(), {a, b})[0];
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  check_rank("linear", weight, 2, "a weight of [out, in]");
  if (x.rank() == 0 || x.size(-1) != weight.size(1)) {
    fail("linear: input ", x.shape(), " does not fit weight ", weight.shape(),
         ": the last sizes must agree");
  }
  if (bias.defined() && bias.shape() != Shape{weight.size(0)}) {
    fail("linear: bias ", bias.shape(), " does not fit weight ", weight.shape());
  }
  return apply_op(Linear(), {x, weight, bias})[0];
}

}  // namespace encore
