#include <algorithm>

#include <encore/core/internal/map.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/ops/internal/decoding.h>

namespace encore::internal {

Tensor cached_attention(const Tensor& q, const CacheView& cache, const Tensor& bias, double scale) {
  const Tensor query = dense(q, cache.keys.dtype());
  Tensor out = empty_like(query);
  if (out.numel() == 0 || cache.slots.numel() == 0) {
    fill(out, 0);
    return out;
  }
  const DType wide = compute_type(out.dtype());
  const Tensor wide_bias = !bias.defined() || bias.dtype() == wide ? bias : copy_as(bias, wide);
  backend_of(out).cached_attention({view_of(query), view_of(out), view_of(cache.keys),
                                    view_of(cache.values), view_of(cache.slots),
                                    view_of(cache.lengths), view_of(wide_bias), scale});
  return out;
}

Tensor choose(const Tensor& scores, int64_t count,
              const std::optional<ChooseArgs::Sampling>& sampling) {
  constexpr int64_t most_columns = 1 << 24;
  if (scores.size(1) > most_columns)
    fail("cannot choose among ", scores.size(1), " tokens: the most is ", most_columns);
  const Tensor rows = dense(scores, DType::f32);
  Tensor out = empty({scores.size(0), count, 3}, DType::f32, scores.device());
  backend_of(out).choose({view_of(rows), view_of(out), sampling.has_value(),
                          sampling.value_or(ChooseArgs::Sampling{})});
  return out;
}

void add_at(const Tensor& x, const std::vector<std::vector<int64_t>>& columns, float value) {
  size_t longest = 0;
  for (const std::vector<int64_t>& row : columns) longest = std::max(longest, row.size());
  if (longest == 0) return;
  // A shorter list goes on by adding zero to the first column.
  std::vector<int64_t> indices(columns.size() * longest);
  std::vector<float> values(indices.size());
  for (size_t row = 0; row < columns.size(); ++row) {
    std::ranges::copy(columns[row], &indices[row * longest]);
    std::fill_n(&values[row * longest], columns[row].size(), value);
  }
  const Shape shape{x.size(0), static_cast<int64_t>(longest), 1};
  const Tensor index = tensor(indices, shape, x.device());
  const Tensor added = tensor(values, shape, x.device());
  backend_of(x).scatter_add({view_of(x, shape.with(1, x.size(1))), view_of(index), view_of(added)});
}

}  // namespace encore::internal
