#include <algorithm>

#include <encore/autograd/grad_mode.h>
#include <encore/core/random.h>
#include <encore/nn/train/internal/loader.h>
#include <encore/nn/train/internal/streams.h>

namespace encore::internal {

Loader::Loader(const AnyTask& task, const nn::Communicator& replicas, Plan plan, std::mutex& turn)
    : task_(task),
      rank_(replicas.rank()),
      size_(replicas.size()),
      plan_(std::move(plan)),
      turn_(turn),
      next_step_(plan_.first_step),
      thread_([this] { run(); }) {}

Loader::~Loader() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

std::any Loader::load(int64_t step, int64_t index) const {
  const std::lock_guard lock(turn_);
  const NoGrad no_grad;
  const DefaultDevice host(cpu());
  Generator generator(seed_of(plan_.seed, Stream::row, {step, index}));
  const UseGenerator use(generator);
  try {
    return task_.load(index);
  } catch (const OutOfMemory&) {
    return {};
  }
}

Share Loader::load_share(int64_t step) {
  Share share{plan_.batch(step), {}};
  if (!task_.lengths.empty()) {
    std::ranges::stable_sort(share.batch, std::greater(),
                             [&](int64_t row) { return task_.lengths[row]; });
  }
  for (size_t i = rank_; i < share.batch.size() && !closing_; i += size_) {
    share.rows.push_back({share.batch[i], load(step, share.batch[i])});
  }
  return share;
}

void Loader::run() {
  constexpr size_t most_ahead = 2;
  for (int64_t step = plan_.first_step; step <= plan_.last_step; ++step) {
    Result result;
    try {
      result.share = load_share(step);
    } catch (...) {
      result.failure = std::current_exception();
    }
    std::unique_lock lock(mutex_);
    ready_.push_back(std::move(result));
    changed_.notify_all();
    changed_.wait(lock, [&] { return closing_ || ready_.size() < most_ahead; });
    if (closing_) return;
  }
}

Share Loader::next() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !ready_.empty(); });
  Result result = std::move(ready_.front());
  ready_.pop_front();
  lock.unlock();
  changed_.notify_all();

  const int64_t step = next_step_++;
  if (result.failure) std::rethrow_exception(result.failure);
  // The thread had only what memory the step before left it.
  for (LoadedRow& row : result.share.rows) {
    if (!row.value.has_value()) row.value = load(step, row.index);
  }
  return std::move(result.share);
}

}  // namespace encore::internal
