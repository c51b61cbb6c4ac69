#include <algorithm>
#include <utility>

#include <encore/autograd/op.h>
#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/creation.h>
#include <encore/ops/join.h>
#include <encore/ops/rearrange.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

Tensors parts_of(const Tensor& x, const std::vector<int64_t>& sizes, int dim) {
  Tensors parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    parts.push_back(strided(x, x.shape().with(dim, size), x.strides(), start * x.strides()[dim]));
    start += size;
  }
  return parts;
}

class Concat final : public Op {
 public:
  explicit Concat(int dim) : dim_(dim) {}

  std::string_view name() const override { return "concat"; }

  Tensors forward(const Tensors& inputs) const override {
    Shape shape = inputs[0].shape().with(dim_, 0);
    DType dtype = inputs[0].dtype();
    std::vector<int64_t> sizes;
    for (const Tensor& part : inputs) {
      if (part.rank() != shape.rank() || part.shape().with(dim_, shape[dim_]) != shape) {
        fail("concat: ", inputs[0].shape(), " and ", part.shape(), " differ outside dimension ",
             dim_);
      }
      shape[dim_] += sizes.emplace_back(part.shape()[dim_]);
      dtype = promote(dtype, part.dtype());
    }
    const Tensor out = empty(shape, dtype, inputs[0].device());
    const Tensors places = parts_of(out, sizes, dim_);
    for (size_t i = 0; i < inputs.size(); ++i) map_into(places[i], Formula::copy, {inputs[i]});
    return {out};
  }

  Reads reads(const Needs&) const override { return {}; }

  Tensors backward(const BackwardArgs& args) const override {
    std::vector<int64_t> sizes(args.input_count());
    for (size_t i = 0; i < sizes.size(); ++i) sizes[i] = args.shape(i)[dim_];
    return parts_of(args.grad(), sizes, dim_);
  }

 private:
  int dim_;
};

class Split final : public Op {
 public:
  Split(std::vector<int64_t> sizes, int dim) : sizes_(std::move(sizes)), dim_(dim) {}

  std::string_view name() const override { return "split"; }
  AutocastRule autocast_rule() const override { return {AutocastRule::Runs::as_given}; }
  Tensors forward(const Tensors& inputs) const override {
    return parts_of(inputs[0], sizes_, dim_);
  }
  Reads reads(const Needs&) const override { return {}; }

  Tensors backward(const BackwardArgs& args) const override {
    const Tensor whole = empty(args.shape(0), args.dtype(0), args.device(0));
    const Tensors places = parts_of(whole, sizes_, dim_);
    for (size_t i = 0; i < places.size(); ++i) map_into(places[i], Formula::copy, {args.grad(i)});
    return {whole};
  }

 private:
  std::vector<int64_t> sizes_;
  int dim_;
};

void check_padding(int64_t before, int64_t after) {
  if (before < 0 || after < 0)
    fail("pad: cannot add ", std::min(before, after), " positions: use slice");
}

}  // namespace

Tensor concat(const Tensors& parts, int dim) {
  if (parts.empty()) fail("concat: there is nothing to join");
  dim = normalize_dim("concat", dim, parts[0].rank());
  return parts.size() == 1 ? parts[0] : apply_op(Concat(dim), parts)[0];
}

Tensor stack(const Tensors& parts, int dim) {
  if (parts.empty()) fail("stack: there is nothing to join");
  Tensors widened;
  for (const Tensor& part : parts) {
    if (part.shape() != parts[0].shape()) {
      fail("stack: shapes ", parts[0].shape(), " and ", part.shape(),
           " differ: pad_rows joins rows of any length");
    }
    widened.push_back(unsqueeze(part, dim));
  }
  return concat(widened, dim);
}

Tensor pad(const Tensor& x, int dim, int64_t before, int64_t after, double value) {
  dim = normalize_dim("pad", dim, x.rank());
  check_padding(before, after);
  if (before == 0 && after == 0) return x;
  const Tensor filler = scalar(value, x.dtype(), x.device());
  return concat(
      {expand(filler, x.shape().with(dim, before)), x, expand(filler, x.shape().with(dim, after))},
      dim);
}

Tensor pad(const Tensor& x, int dim, int64_t before, int64_t after, PadMode mode) {
  const int64_t size = x.shape()[normalize_dim("pad", dim, x.rank())];
  check_padding(before, after);
  const int64_t most = mode == PadMode::reflect                 ? size - 1
                       : mode == PadMode::circular || size == 0 ? size
                                                                : INT64_MAX;
  if (std::max(before, after) > most) {
    fail("pad: dimension ", dim, " of ", x.shape(), " is too short to give ",
         std::max(before, after), " positions in this mode");
  }
  const auto edge = [&](int64_t count, bool is_start) {
    if (mode == PadMode::circular)
      return is_start ? slice(x, dim, size - count) : slice(x, dim, 0, count);
    if (mode == PadMode::reflect)
      return flip(
          is_start ? slice(x, dim, 1, count + 1) : slice(x, dim, size - 1 - count, size - 1), dim);
    return expand(is_start ? slice(x, dim, 0, 1) : slice(x, dim, -1), x.shape().with(dim, count));
  };
  return concat({edge(before, true), x, edge(after, false)}, dim);
}

Tensors split(const Tensor& x, const std::vector<int64_t>& sizes, int dim) {
  dim = normalize_dim("split", dim, x.rank());
  int64_t left = x.shape()[dim];
  for (const int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (left != 0) fail("split: the sizes do not add up to dimension ", dim, " of ", x.shape());
  return sizes.size() <= 1 ? Tensors(sizes.size(), x) : apply_op(Split(sizes, dim), {x});
}

Tensors split(const Tensor& x, int64_t size, int dim) {
  if (size < 1) fail("split: the size must be positive, got ", size);
  const int64_t total = x.shape()[normalize_dim("split", dim, x.rank())];
  std::vector<int64_t> sizes(total / size, size);
  if (total % size != 0) sizes.push_back(total % size);
  return split(x, sizes, dim);
}

Tensors chunk(const Tensor& x, int64_t count, int dim) {
  if (count < 1) fail("chunk: the count must be positive, got ", count);
  const int64_t total = x.shape()[normalize_dim("chunk", dim, x.rank())];
  return total == 0 ? Tensors(count, x) : split(x, ceil_div(total, count), dim);
}

Tensors unbind(const Tensor& x, int dim) {
  Tensors parts = split(x, 1, dim);
  for (Tensor& part : parts) part = squeeze(part, dim);
  return parts;
}

}  // namespace encore
