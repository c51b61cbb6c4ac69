#include <algorithm>
#include <numeric>

#include <encore/core/error.h>
#include <encore/core/random.h>
#include <encore/nn/train/data.h>
#include <encore/nn/train/internal/streams.h>

namespace encore::nn {
namespace {

/// `std::shuffle` differs from one standard library to the next.
void shuffle(std::vector<int64_t>& values, Generator& random) {
  for (int64_t i = std::ssize(values); i > 1; --i)
    std::swap(values[i - 1], values[random.below(i)]);
}

}  // namespace

BatchOrder::BatchOrder(int64_t rows, BatchOrderOptions options)
    : rows_(rows), options_(std::move(options)) {
  if (rows < 1) fail("there are no rows to make batches of");
  if (options_.batch < 1) fail("a batch needs at least one row, got ", options_.batch);
  if (options_.bucket < 1) fail("a bucket needs at least one batch, got ", options_.bucket);
  if (!options_.lengths.empty() && std::ssize(options_.lengths) != rows) {
    fail("there are ", options_.lengths.size(), " lengths for ", rows, " rows: give one for each");
  }
  options_.batch = std::min(options_.batch, rows);
}

int64_t BatchOrder::steps_per_epoch() const { return internal::ceil_div(rows_, options_.batch); }

void BatchOrder::plan(int64_t epoch) {
  order_.resize(rows_);
  std::iota(order_.begin(), order_.end(), 0);
  starts_.clear();
  for (int64_t start = 0; start < rows_; start += options_.batch) starts_.push_back(start);
  epoch_ = epoch;
  if (!options_.shuffle) return;

  Generator random(internal::seed_of(options_.seed, internal::Stream::order, {epoch}));
  shuffle(order_, random);
  if (options_.lengths.empty()) return;
  const int64_t span = options_.batch * std::min(options_.bucket, steps_per_epoch());
  for (int64_t start = 0; start < rows_; start += span) {
    std::ranges::stable_sort(order_.begin() + start, order_.begin() + std::min(start + span, rows_),
                             {}, [&](int64_t row) { return options_.lengths[row]; });
  }
  shuffle(starts_, random);
}

std::vector<int64_t> BatchOrder::batch(int64_t step) {
  if (step < 1) fail("steps count from 1, got ", step);
  if (const int64_t epoch = (step - 1) / steps_per_epoch(); epoch != epoch_) plan(epoch);
  const int64_t start = starts_[(step - 1) % steps_per_epoch()];
  return {order_.begin() + start, order_.begin() + std::min(start + options_.batch, rows_)};
}

}  // namespace encore::nn
