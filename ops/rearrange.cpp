#include <algorithm>
#include <vector>

#include <encore/core/internal/host_copy.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/index.h>
#include <encore/ops/internal/reduction.h>
#include <encore/ops/join.h>
#include <encore/ops/rearrange.h>
#include <encore/ops/view.h>

namespace encore {

using namespace internal;

namespace {

Tensor triangle(std::string_view op, const Tensor& x, int64_t diagonal, bool lower) {
  if (x.rank() < 2) fail(op, ": needs two dimensions or more, got shape ", x.shape());
  const int64_t rows = x.size(-2), columns = x.size(-1);
  const auto first = static_cast<double>(std::clamp(diagonal, -rows, columns));
  const Tensor edge =
      unsqueeze(arange(first, first + static_cast<double>(rows), 1, DType::i64, x.device()), 1);
  const Tensor column = arange(columns, DType::i64, x.device());
  return where(lower ? column <= edge : column >= edge, x, false);
}

/// `count` copies of all of a dimension one after another, or else of each of its positions.
Tensor repeated(const Tensor& x, int dim, int64_t count, bool tiles) {
  if (count == 1) return x;
  const int64_t outer = x.shape().product(0, tiles ? dim : dim + 1);
  const Shape copies{outer, count, x.shape().product(tiles ? dim : dim + 1, x.rank())};
  return reshape(expand(reshape(x, copies.with(1, 1)), copies),
                 x.shape().with(dim, x.size(dim) * count));
}

void check_count(std::string_view op, int64_t count) {
  if (count < 0) fail(op, ": cannot repeat ", count, " times");
}

}  // namespace

Tensor tril(const Tensor& x, int64_t diagonal) { return triangle("tril", x, diagonal, true); }
Tensor triu(const Tensor& x, int64_t diagonal) { return triangle("triu", x, diagonal, false); }

Tensor flip(const Tensor& x, const Dims& dims) {
  const DimSet flipped = checked_dims("flip", dims.list, x.rank());
  Tensor out = x;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (!flipped[dim] || x.size(dim) <= 1) continue;
    const auto last = static_cast<double>(x.size(dim) - 1);
    out = index_select(out, dim, arange(last, -1, -1, DType::i64, x.device()));
  }
  return out;
}

Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims) {
  if (shifts.list.rank() != std::max(dims.list.rank(), 1))
    fail("roll: got shifts ", shifts.list, " for dimensions ", dims.list, ": give one for each");
  if (dims.list.rank() == 0) return reshape(roll(flatten(x), shifts, 0), x.shape());
  Tensor out = x;
  for (int i = 0; i < dims.list.rank(); ++i) {
    const int dim = normalize_dim("roll", dims.list[i], x.rank());
    const int64_t size = x.size(dim), moved = size == 0 ? 0 : (shifts.list[i] % size + size) % size;
    if (moved == 0) continue;
    const Tensors parts = split(out, {size - moved, moved}, dim);
    out = concat({parts[1], parts[0]}, dim);
  }
  return out;
}

Tensor repeat(const Tensor& x, const Shape& counts) {
  if (counts.rank() < x.rank())
    fail("repeat: got counts ", counts, " for shape ", x.shape(), ": give one for each dimension");
  Shape shape = x.shape();
  while (shape.rank() < counts.rank()) shape.insert(0, 1);
  Tensor out = reshape(x, shape);
  for (int dim = counts.rank() - 1; dim >= 0; --dim) {
    check_count("repeat", counts[dim]);
    out = repeated(out, dim, counts[dim], true);
  }
  return contiguous(out);
}

Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int> dim) {
  if (!dim) return repeat_interleave(flatten(x), repeats, 0);
  check_count("repeat_interleave", repeats);
  return repeated(x, normalize_dim("repeat_interleave", *dim, x.rank()), repeats, false);
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int> dim) {
  if (!dim) return repeat_interleave(flatten(x), repeats, 0);
  const int64_t size = x.size(normalize_dim("repeat_interleave", *dim, x.rank()));
  if (is_floating(repeats.dtype()) || repeats.rank() > 1 ||
      (repeats.numel() != size && repeats.numel() != 1)) {
    fail("repeat_interleave: needs one integer, or one for each of ", size, " positions, got ",
         repeats.dtype(), " ", repeats.shape());
  }
  if (repeats.device() == meta())
    fail("repeat_interleave: the counts decide the shape, so for a dry run keep them on the CPU");
  const std::vector<int64_t> counts = indices_of(repeats);
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < size; ++i) {
    const int64_t count = counts[counts.size() == 1 ? 0 : i];
    check_count("repeat_interleave", count);
    positions.insert(positions.end(), count, i);
  }
  return index_select(x, *dim, tensor(positions, x.device()));
}

}  // namespace encore
