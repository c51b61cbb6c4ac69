#include <encore/autograd/internal/pass.h>
#include <encore/autograd/op.h>
#include <encore/core/internal/host_copy.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/gather.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

/// Takes a table and checked indices. They have the result's shape, or else all lines of the table
/// share them.
class Gather final : public Op {
 public:
  Gather(std::string_view name, int dim, const Shape& shape, bool shared,
         std::optional<int64_t> frozen_row = {})
      : name_(name), dim_(dim), shape_(shape), shared_(shared), frozen_row_(frozen_row) {}

  std::string_view name() const override { return name_; }

  Tensors forward(const Tensors& inputs) const override {
    const Tensor table = dense(inputs[0]);
    const Tensor out = empty(shape_, table.dtype(), table.device());
    if (out.numel() > 0 && !(takes_rows() && gather_from_store(table, inputs[1], out)))
      backend_of(out).gather(arguments(table, inputs[1], out));
    return {out};
  }

  Reads reads(const Needs&) const override { return Reads().input(1); }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor grad = dense(args.grad());
    if (takes_rows() && args.shape(0).rank() == 2 && grad.numel() > 0 && add_to_rows(args, grad))
      return {};
    const auto add_to = [&](const Tensor& table) {
      const Tensor frozen = frozen_row_ ? select(table, 0, *frozen_row_) : Tensor();
      const Tensor before = frozen_row_ ? copy_as(frozen, frozen.dtype()) : Tensor();
      if (grad.numel() > 0) backend_of(grad).scatter_add(arguments(table, args.input(1), grad));
      if (frozen_row_) map_into(frozen, Formula::copy, {before});
    };
    const DType wide = compute_type(grad.dtype());
    if (args.add_in_place(0, wide, add_to)) return {};
    const Tensor table = filled(args.shape(0), 0, wide, grad.device());
    add_to(table);
    return {table};
  }

 private:
  bool takes_rows() const { return shared_ && dim_ == 0; }

  bool add_to_rows(const BackwardArgs& args, const Tensor& grad) const {
    const Tensor& index = args.input(1);
    const auto ids = [&] {
      if (index.device() == meta()) return std::vector<int64_t>(index.numel());
      std::vector<int64_t> values = indices_of(index);
      if (frozen_row_) std::ranges::replace(values, *frozen_row_, -1);
      return values;
    };
    const Shape rows{index.numel(), args.shape(0)[1]};
    return GradientTotals::add_to_rows(args, ids, strided(grad, rows, dense_strides(rows)));
  }

  IndexArgs arguments(const Tensor& table, const Tensor& index, const Tensor& picked) const {
    return index_arguments(table, dim_, index, shared_, picked);
  }

  std::string_view name_;
  int dim_;
  Shape shape_;
  bool shared_;
  std::optional<int64_t> frozen_row_;
};

Tensor take(std::string_view name, const Tensor& x, int dim, const Tensor& index,
            std::optional<int64_t> frozen_row) {
  Shape shape = x.shape();
  shape.erase(dim);
  for (int i = 0; i < index.rank(); ++i) shape.insert(dim + i, index.shape()[i]);
  return apply_op(Gather(name, dim, shape, true, frozen_row),
                  {x, checked_indices(name, index, x.shape()[dim], x.device())})[0];
}

}  // namespace

IndexArgs internal::index_arguments(const Tensor& table, int dim, const Tensor& index, bool shared,
                                    const Tensor& picked) {
  const int64_t outer = table.shape().product(0, dim);
  const int64_t inner = table.shape().product(dim + 1, table.rank());
  const Shape shape{outer, picked.numel() / (outer * inner), inner};
  View indices = view_of(index, shape);
  if (shared) indices.strides = {0, 1, 0};
  return {view_of(table, shape.with(1, table.shape()[dim])), indices, view_of(picked, shape)};
}

Tensor internal::gather_unchecked(std::string_view name, const Tensor& x, int dim,
                                  const Tensor& index) {
  return apply_op(Gather(name, dim, index.shape(), false), {x, index})[0];
}

Tensor internal::covered_part(std::string_view op, const Tensor& x, int dim, const Shape& index) {
  Tensor part = x;
  for (int other = 0; other < x.rank(); ++other) {
    if (index.rank() != x.rank() || (other != dim && index[other] > x.shape()[other])) {
      fail(op, ": indices ", index, " do not fit ", x.shape(),
           ": they need as many dimensions, and no larger ones outside dimension ", dim);
    }
    if (other != dim) part = slice(part, other, 0, index[other]);
  }
  return part;
}

Tensor gather(const Tensor& x, int dim, const Tensor& index) {
  dim = normalize_dim("gather", dim, x.rank());
  const Tensor table = covered_part("gather", x, dim, index.shape());
  return gather_unchecked("gather", table, dim,
                          checked_indices("gather", index, x.shape()[dim], x.device()));
}

Tensor index_select(const Tensor& x, int dim, const Tensor& index) {
  return take("index_select", x, normalize_dim("index_select", dim, x.rank()), index, {});
}

Tensor embedding(const Tensor& ids, const Tensor& table, std::optional<int64_t> padding_id) {
  check_rank("embedding", table, 2, "a table of [count, size]");
  if (padding_id && (*padding_id < 0 || *padding_id >= table.size(0))) {
    fail("embedding: the padding id ", *padding_id, " is not in a table of ", table.size(0),
         " rows");
  }
  return take("embedding", table, 0, ids, padding_id);
}

Tensor one_hot(const Tensor& ids, int64_t classes, DType dtype) {
  const Tensor checked = checked_indices("one_hot", ids, classes, ids.device());
  return (unsqueeze(checked, -1) == arange(classes, DType::i64, ids.device())).to(dtype);
}

}  // namespace encore
