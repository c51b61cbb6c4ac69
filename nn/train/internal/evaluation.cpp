#include <algorithm>
#include <numeric>
#include <span>

#include <encore/autograd/grad_mode.h>
#include <encore/core/internal/portable.h>
#include <encore/core/random.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/evaluation.h>
#include <encore/nn/train/internal/loader.h>
#include <encore/nn/train/internal/streams.h>
#include <encore/nn/train/internal/totals.h>
#include <encore/ops/autocast.h>

namespace encore::internal {
namespace {

bool fits(const AnyTask& task, std::span<const LoadedRow> rows, std::optional<DType> autocast,
          Totals& totals) {
  std::vector<const std::any*> values;
  for (const LoadedRow& row : rows) {
    if (!row.value.has_value()) return false;
    values.push_back(&row.value);
  }
  try {
    const Autocast precision(autocast);
    totals.add(loss_of(task, values), std::ssize(rows));
    return true;
  } catch (const OutOfMemory&) {
    return false;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

/// There is no tape to drop, so what does not fit is halved at once.
void add_rows(const AnyTask& task, std::span<const LoadedRow> rows,
              const nn::TrainerOptions& options, Totals& totals) {
  const bool may_run = options.micro_batch == 0 || std::ssize(rows) <= options.micro_batch;
  if (rows.empty() || (may_run && fits(task, rows, options.autocast, totals))) return;
  if (rows.size() == 1) {
    totals.skipped_rows.push_back(rows[0].index);
    return;
  }
  add_rows(task, rows.first(rows.size() / 2), options, totals);
  add_rows(task, rows.subspan(rows.size() / 2), options, totals);
}

}  // namespace

nn::Evaluation evaluate_rows(const AnyTask& task, const nn::TrainerOptions& options,
                             nn::Communicator& replicas, Device device, uint64_t seed,
                             std::mutex& turn) {
  std::vector<int64_t> order(task.size);
  std::iota(order.begin(), order.end(), 0);
  if (!task.lengths.empty()) {
    std::ranges::stable_sort(order, {}, [&](int64_t row) { return task.lengths[row]; });
  }
  const int64_t size = std::min(options.batch, task.size);
  const int64_t batches = ceil_div(task.size, size);
  const auto batch = [&](int64_t step) {
    return std::vector(order.begin() + (step - 1) * size,
                       order.begin() + std::min(step * size, task.size));
  };
  const auto run_share = [&] {
    const NoGrad no_grad;
    const DefaultDevice there(device);
    Generator generator(seed_of(seed, Stream::evaluation, {replicas.rank()}));
    const UseGenerator use(generator);
    Loader loader(task, replicas, {1, batches, batch, seed}, turn);
    Totals own;
    for (int64_t i = 0; i < batches; ++i) add_rows(task, loader.next().rows, options, own);
    return own.packed();
  };
  Totals all;
  for (const std::string& part : agree(replicas, "ending an evaluation", run_share)) {
    all.add(Totals::unpacked(part));
  }
  return {all.loss(), all.tallies, all.skipped_rows};
}

}  // namespace encore::internal
