#include <algorithm>

#include <encore/ops/arithmetic.h>
#include <encore/ops/compare.h>
#include <encore/ops/creation.h>
#include <encore/ops/internal/checks.h>
#include <encore/ops/internal/source_op.h>
#include <encore/ops/join.h>
#include <encore/ops/reduce.h>
#include <encore/ops/sequence.h>
#include <encore/ops/view.h>

namespace encore {
namespace {

using internal::checked_lengths;

Lengths lengths_of(std::string_view op, const Tensor& x, const Lengths& lengths) {
  if (x.rank() < 2) fail(op, ": expected [batch, time, ...], got shape ", x.shape());
  return checked_lengths(op, lengths, x.size(0), x.size(1));
}

Shape padded_with_ones(Shape shape, int rank) {
  while (shape.rank() < rank) shape.push_back(1);
  return shape;
}

Tensor mask_in_shape(const Lengths& lengths, const Shape& shape, Device device) {
  return internal::from_recipe("length_mask", [=] {
    return reshape(arange(shape[1], DType::i64, device) < tensor(lengths, {shape[0], 1}, device),
                   shape);
  });
}

}  // namespace

Padded pad_rows(const Tensors& rows, double value, int64_t least_time) {
  if (rows.empty()) fail("pad_rows: there are no rows");
  Lengths lengths;
  for (const Tensor& row : rows) {
    if (row.rank() == 0 || row.shape().with(0, 0) != rows[0].shape().with(0, 0)) {
      fail("pad_rows: rows ", rows[0].shape(), " and ", row.shape(),
           " may differ only in their first size");
    }
    lengths.push_back(row.size(0));
  }
  const int64_t time = std::max(least_time, std::ranges::max(lengths));
  Tensors padded;
  for (const Tensor& row : rows) padded.push_back(pad(row, 0, 0, time - row.size(0), value));
  return {stack(padded), lengths};
}

Tensor length_mask(const Lengths& lengths, int64_t time, Device device) {
  const int64_t batch = std::ssize(lengths);
  return mask_in_shape(checked_lengths("length_mask", lengths, batch, time), {batch, time}, device);
}

Lengths mask_lengths(const Tensor& mask) {
  internal::check_rank("mask_lengths", mask, 2, "a mask of [batch, time]");
  const std::vector<double> flags = mask.to_vector<double>();
  Lengths lengths;
  for (int64_t row = 0; row < mask.size(0); ++row) {
    const auto begin = flags.begin() + row * mask.size(1);
    const auto end = begin + mask.size(1);
    const auto padding = std::find_if(begin, end, [](double flag) { return flag != 1; });
    if (std::count(padding, end, 0.0) != end - padding) {
      fail("mask_lengths: row ", row, " is not ones and then zeros: padding must come last");
    }
    lengths.push_back(padding - begin);
  }
  return lengths;
}

Tensor mask_by_length(const Tensor& x, const Lengths& lengths, double value) {
  const Lengths checked = lengths_of("mask_by_length", x, lengths);
  if (std::ranges::count(checked, x.size(1)) == x.size(0)) return x;
  const Shape shape = padded_with_ones({x.size(0), x.size(1)}, x.rank());
  return where(mask_in_shape(checked, shape, x.device()), x, scalar(value, x.dtype(), x.device()));
}

Tensor mean_by_length(const Tensor& x, const Lengths& lengths) {
  Lengths counts = lengths_of("mean_by_length", x, lengths);
  internal::check_floating("mean_by_length", x);
  for (int64_t& count : counts) count = std::max<int64_t>(count, 1);
  const Tensor total = sum(mask_by_length(x, lengths).to(compute_type(x.dtype())), 1);
  return (total / tensor(counts, padded_with_ones({x.size(0)}, total.rank()), x.device()))
      .to(x.dtype());
}

}  // namespace encore
