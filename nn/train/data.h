#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <encore/core/shape.h>

namespace encore::nn {

/// Numbered rows of any copyable type. A row should be plain host data, such as vectors of samples
/// or ids, from which the loss function makes tensors with `pad_rows`.
template <class Row>
struct Dataset {
  int64_t size = 0;
  /// `Trainer` calls this ahead of need on a thread of its own, one call at a time, with grad mode
  /// off, the CPU as the default device, and a default generator that depends only on the seed, the
  /// step and the row.
  std::function<Row(int64_t index)> load{};
  /// If given, one for each row, in any unit. Rows of like length then share a batch.
  Lengths lengths{};
};

template <class Row>
Dataset<Row> in_memory(std::vector<Row> rows) {
  const auto shared = std::make_shared<const std::vector<Row>>(std::move(rows));
  return {std::ssize(*shared), [shared](int64_t index) { return shared->at(index); }};
}

/// `length_of(row)` gives the lengths.
template <class Row, class LengthOf>
Dataset<Row> in_memory(std::vector<Row> rows, const LengthOf& length_of) {
  Lengths lengths;
  for (const Row& row : rows) lengths.push_back(static_cast<int64_t>(length_of(row)));
  Dataset<Row> data = in_memory(std::move(rows));
  data.lengths = std::move(lengths);
  return data;
}

struct BatchOrderOptions {
  int64_t batch = 8;
  uint64_t seed = 0;
  /// Without it, each epoch takes the rows as they are numbered.
  bool shuffle = true;
  /// If given, shuffled rows are sorted by length `bucket` batches at a time, and the batches are
  /// shuffled again.
  Lengths lengths{};
  int64_t bucket = 50;
};

/// Which rows each step takes. An epoch takes every row once, so one of its batches may be short.
/// The answer depends on nothing but the step and the options.
class BatchOrder {
 public:
  BatchOrder(int64_t rows, BatchOrderOptions options);

  int64_t steps_per_epoch() const;
  /// Steps count from 1, and run on through the epochs.
  std::vector<int64_t> batch(int64_t step);

 private:
  void plan(int64_t epoch);

  int64_t rows_;
  BatchOrderOptions options_;
  int64_t epoch_ = -1;
  /// The epoch's rows, and where each of its batches starts among them.
  std::vector<int64_t> order_, starts_;
};

}  // namespace encore::nn
