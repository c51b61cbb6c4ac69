#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/gather.h>
#include <encore/ops/sort.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// Gives the indices of the first `count` along a dimension.
class Order final : public Op {
 public:
  Order(std::string_view name, int dim, int64_t count, bool descending)
      : name_(name), dim_(dim), count_(count), descending_(descending) {}

  std::string_view name() const override { return name_; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    const Tensor x = dense(transpose(inputs[0], dim_, -1));
    const Tensor columns = empty(x.shape().with(-1, count_), DType::i64, x.device());
    if (columns.numel() > 0) backend_of(x).sort({rows_of(x), rows_of(columns), descending_});
    return {dense(transpose(columns, dim_, -1))};
  }
  Tensors backward(const BackwardArgs&) const override { return {}; }

 private:
  std::string_view name_;
  int dim_;
  int64_t count_;
  bool descending_;
};

Sorted first_of(std::string_view name, const Tensor& x, int dim, int64_t count, bool descending) {
  const Tensor indices = apply_op(Order(name, dim, count, descending), {x})[0];
  return {gather_unchecked(name, x, dim, indices), indices};
}

}  // namespace

Sorted sort(const Tensor& x, int dim, bool descending) {
  dim = normalize_dim("sort", dim, x.rank());
  return first_of("sort", x, dim, x.size(dim), descending);
}

Tensor argsort(const Tensor& x, int dim, bool descending) {
  dim = normalize_dim("argsort", dim, x.rank());
  return apply_op(Order("argsort", dim, x.size(dim), descending), {x})[0];
}

Sorted topk(const Tensor& x, int64_t k, int dim, bool largest) {
  dim = normalize_dim("topk", dim, x.rank());
  if (k < 0 || k > x.size(dim))
    fail("topk: cannot take ", k, " from dimension ", dim, " of ", x.shape());
  return first_of("topk", x, dim, k, largest);
}

}  // namespace encore
