#include <algorithm>
#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include <encore/core/internal/derived.h>
#include <encore/core/internal/tensor_data.h>

namespace encore::internal {
namespace {

/// A weight's storage, and where in it the weight starts.
using Source = std::pair<const Storage*, int64_t>;

struct Entry {
  std::vector<Source> sources;
  int64_t key;
  Tensor value;
};

/// Entries are moved out under the lock, and freed after it.
struct Cache {
  std::mutex mutex;
  std::list<Entry> newest_first;
  std::vector<const Storage*> on_loan;
};

/// Never destroyed, since a weight may outlive `main`.
Cache& cache() {
  static auto* const only = new Cache;
  return *only;
}

}  // namespace

Tensor derived_from(const Tensors& weights, int64_t key, const std::function<Tensor()>& make) {
  std::vector<Source> sources;
  for (const Tensor& weight : weights) {
    if (!weight.defined()) continue;
    const TensorData& data = data_of(weight);
    if (data.storage->is_foreign() || backend_of(weight).allocator().offloader != nullptr)
      return make();
    data.storage->mark_source();
    sources.emplace_back(data.storage.get(), data.layout.offset);
  }
  std::unique_lock lock(cache().mutex);
  for (const Entry& entry : cache().newest_first) {
    if (entry.key == key && entry.sources == sources) return entry.value;
  }
  const bool may_change = std::ranges::any_of(sources, [](const Source& source) {
    return std::ranges::count(cache().on_loan, source.first) > 0;
  });
  lock.unlock();
  Tensor value = make();
  if (may_change) return value;
  lock.lock();
  cache().newest_first.push_front({std::move(sources), key, value});
  return value;
}

void begin_loan(const Storage& storage) {
  forget_derived_from(storage);
  const std::lock_guard lock(cache().mutex);
  cache().on_loan.push_back(&storage);
}

void end_loan(const Storage& storage) {
  const std::lock_guard lock(cache().mutex);
  cache().on_loan.erase(std::ranges::find(cache().on_loan, &storage));
}

void forget_derived_from(const Storage& weight) {
  std::list<Entry> gone;
  const std::lock_guard lock(cache().mutex);
  std::list<Entry>& all = cache().newest_first;
  for (auto next = all.begin(); next != all.end();) {
    const auto entry = next++;
    if (std::ranges::count(entry->sources, &weight, &Source::first) > 0)
      gone.splice(gone.end(), all, entry);
  }
}

bool forget_one_derived(Device device) {
  std::list<Entry> gone;
  const std::lock_guard lock(cache().mutex);
  std::list<Entry>& all = cache().newest_first;
  const auto found =
      std::ranges::find_if(all, [&](const Entry& entry) { return entry.value.device() == device; });
  if (found != all.end()) gone.splice(gone.end(), all, found);
  return !gone.empty();
}

}  // namespace encore::internal
