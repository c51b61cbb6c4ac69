#include <algorithm>
#include <optional>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

struct ReadsNothing : Op {
  Reads reads(const Needs&) const final { return {}; }
};

/// Strides under which `x`'s storage reads as `shape`, if there are any. From the last dimension
/// on, each new one must lie within a run of old ones that is evenly spaced.
std::optional<Shape> strides_for(const Tensor& x, const Shape& shape) {
  if (x.is_contiguous()) return dense_strides(shape);
  Shape strides = shape;
  int old = x.rank() - 1;
  int64_t left = 1;  // elements of the current run that no new dimension has taken
  int64_t stride = 1;
  for (int dim = shape.rank() - 1; dim >= 0; --dim) {
    for (; left % shape[dim] != 0; left *= x.shape()[old--]) {
      if (left == 1) stride = x.strides()[old];
      if (x.shape()[old] != 1 && x.strides()[old] != stride * left) return std::nullopt;
    }
    strides[dim] = stride;
    stride *= shape[dim];
    left /= shape[dim];
  }
  return strides;
}

class Reshape final : public ReadsNothing {
 public:
  explicit Reshape(const Shape& shape) : shape_(shape) {}

  std::string_view name() const override { return "reshape"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    if (const auto strides = strides_for(inputs[0], shape_))
      return {strided(inputs[0], shape_, *strides)};
    return {strided(dense(inputs[0]), shape_, dense_strides(shape_))};
  }
  Tensors backward(const BackwardArgs& args) const override {
    return {reshape(args.grad(), args.shape(0))};
  }

 private:
  Shape shape_;
};

class Permute final : public ReadsNothing {
 public:
  explicit Permute(const Shape& order) : order_(order) {}

  std::string_view name() const override { return "permute"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    Shape shape;
    Shape strides;
    for (const int64_t dim : order_) {
      shape.push_back(inputs[0].shape()[static_cast<int>(dim)]);
      strides.push_back(inputs[0].strides()[static_cast<int>(dim)]);
    }
    return {strided(inputs[0], shape, strides)};
  }
  Tensors backward(const BackwardArgs& args) const override {
    Shape inverse = order_;
    for (int dim = 0; dim < order_.rank(); ++dim) inverse[static_cast<int>(order_[dim])] = dim;
    return {permute(args.grad(), inverse)};
  }

 private:
  Shape order_;
};

class Expand final : public ReadsNothing {
 public:
  explicit Expand(const Shape& shape) : shape_(shape) {}

  std::string_view name() const override { return "expand"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    return {broadcast_view(inputs[0], shape_)};
  }
  Tensors backward(const BackwardArgs& args) const override {
    return {sum_to(args.grad(), args.shape(0), args.dtype(0))};
  }

 private:
  Shape shape_;
};

class Slice final : public ReadsNothing {
 public:
  Slice(int dim, int64_t start, int64_t count, int64_t step)
      : dim_(dim), start_(start), count_(count), step_(step) {}

  std::string_view name() const override { return "slice"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override { return {part_of(inputs[0])}; }
  Tensors backward(const BackwardArgs& args) const override {
    // Otherwise a loop over the slices of one tensor would take quadratic time.
    const auto add = [&](const Tensor& total) {
      const Tensor part = part_of(total);
      map_into(part, Formula::add, {part, args.grad()});
    };
    if (args.add_in_place(0, args.dtype(0), add)) return {};
    const Tensor whole = filled(args.shape(0), 0, args.dtype(0), args.device(0));
    map_into(part_of(whole), Formula::copy, {args.grad()});
    return {whole};
  }

 private:
  Tensor part_of(const Tensor& x) const {
    const int64_t stride = x.strides()[dim_];
    return strided(x, x.shape().with(dim_, count_), x.strides().with(dim_, stride * step_),
                   start_ * stride);
  }

  int dim_;
  int64_t start_, count_, step_;
};

struct Clone final : ReadsNothing {
  std::string_view name() const override { return "clone"; }
  Tensors forward(const Tensors& inputs) const override {
    return {copy_as(inputs[0], inputs[0].dtype())};
  }
  Tensors backward(const BackwardArgs& args) const override { return {args.grad()}; }
};

}  // namespace

Tensor reshape(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  if (const int64_t* open = std::ranges::find(shape, -1); open != shape.end()) {
    const auto dim = static_cast<int>(open - shape.begin());
    const Shape rest = shape.with(dim, 1);
    if (*std::ranges::min_element(rest) > 0) sizes[dim] = x.numel() / rest.numel();
  }
  if (std::ranges::any_of(sizes, [](int64_t size) { return size < 0; }) ||
      sizes.numel() != x.numel()) {
    fail("reshape: cannot see ", x.shape(), " as ", shape,
         ": the element counts must agree, and at most one size may be -1");
  }
  return sizes == x.shape() ? x : apply_op(Reshape(sizes), {x})[0];
}

Tensor flatten(const Tensor& x, int first, int last) {
  if (x.rank() == 0) return reshape(x, {1});
  first = normalize_dim("flatten", first, x.rank());
  last = normalize_dim("flatten", last, x.rank());
  if (first > last) fail("flatten: dimension ", first, " comes after ", last);
  Shape shape = x.shape().with(first, x.shape().product(first, last + 1));
  for (int dim = last; dim > first; --dim) shape.erase(dim);
  return reshape(x, shape);
}

Tensor squeeze(const Tensor& x, int dim) {
  dim = normalize_dim("squeeze", dim, x.rank());
  Shape shape = x.shape();
  if (shape[dim] != 1) fail("squeeze: dimension ", dim, " of ", shape, " does not have size 1");
  shape.erase(dim);
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int dim) {
  Shape shape = x.shape();
  shape.insert(normalize_dim("unsqueeze", dim, x.rank() + 1), 1);
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x, int first, int second) {
  first = normalize_dim("transpose", first, x.rank());
  second = normalize_dim("transpose", second, x.rank());
  if (first == second) return x;
  Shape order;
  for (int dim = 0; dim < x.rank(); ++dim) order.push_back(dim);
  return permute(x, order.with(first, second).with(second, first));
}

Tensor permute(const Tensor& x, const Shape& order) {
  Shape dims;
  DimSet seen;
  for (const int64_t dim : order) {
    dims.push_back(normalize_dim("permute", dim, x.rank()));
    seen.set(dims[-1]);
  }
  if (order.rank() != x.rank() || static_cast<int>(seen.count()) != x.rank()) {
    fail("permute: ", order, " must name each dimension of ", x.shape(), " once");
  }
  return apply_op(Permute(dims), {x})[0];
}

Tensor expand(const Tensor& x, const Shape& shape) {
  Shape sizes = shape;
  for (int dim = -1; dim >= -std::min(x.rank(), shape.rank()); --dim) {
    if (sizes[dim] == -1) sizes[dim] = x.shape()[dim];
  }
  if (broadcast_shapes("expand", x.shape(), sizes) != sizes) {
    fail("expand: ", x.shape(), " cannot grow to ", shape, ": only sizes of 1 can");
  }
  return sizes == x.shape() ? x : apply_op(Expand(sizes), {x})[0];
}

Tensor slice(const Tensor& x, int dim, int64_t start, int64_t end, int64_t step) {
  dim = normalize_dim("slice", dim, x.rank());
  if (step < 1) fail("slice: the step must be positive, got ", step);
  const int64_t size = x.shape()[dim];
  const auto position = [&](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + size : i, 0, size);
  };
  step = std::min(step, std::max<int64_t>(size, 1));
  const int64_t count = ceil_div(std::max<int64_t>(position(end) - position(start), 0), step);
  return count == size ? x : apply_op(Slice(dim, position(start), count, step), {x})[0];
}

Tensor select(const Tensor& x, int dim, int64_t index) {
  const int64_t size = x.shape()[normalize_dim("select", dim, x.rank())];
  if (index < -size || index >= size) {
    fail("select: index ", index, " is out of range for dimension ", dim, " of ", x.shape());
  }
  index += index < 0 ? size : 0;
  return squeeze(slice(x, dim, index, index + 1), dim);
}

Tensor clone(const Tensor& x) { return apply_op(Clone(), {x})[0]; }
Tensor contiguous(const Tensor& x) { return x.is_contiguous() ? x : clone(x); }

}  // namespace encore
