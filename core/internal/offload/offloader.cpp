#include <algorithm>
#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/memory_hooks.h>
#include <encore/core/internal/offload/offloader.h>

namespace encore::internal {
namespace {

/// A storage that is used this soon after another is likely to belong to the same few ops.
constexpr int64_t recent_uses = 16;
/// Transfers run this share of the ceiling ahead of the ops, in each direction.
constexpr int64_t lead_share = 8;

// Ranks rise from the first to leave: wished for, set aside, used, planned.
constexpr int64_t wished_rank = -(int64_t{1} << 61), set_aside_rank = wished_rank + 1;
constexpr int64_t planned_rank = int64_t{1} << 61;

std::recursive_mutex& the_mutex() {
  static auto* const mutex = new std::recursive_mutex;  // tensors may outlive `main`
  return *mutex;
}

bool is_leased(const Residence& residence) {
  return Offloader::owner_of(residence).use_count() > 1;
}

void tell_of_memory(const Storage& storage, int64_t bytes) {
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_storage(storage, bytes);
}

void tell_of_transfer(const Storage& storage, bool is_write) {
  if (StorageWatcher* watcher = thread_state().watcher) watcher->on_transfer(storage, is_write);
}

/// This thread's, if it limits the device.
Reclaimer* budget_on(Backend& backend) {
  Reclaimer* budget = thread_state().reclaimer;
  const int64_t live = backend.allocator().stats().live_bytes;
  return budget != nullptr && budget->ceiling(backend.device(), live) ? budget : nullptr;
}

}  // namespace

OffloadLock::OffloadLock() : lock_(the_mutex()) {}

Offloader::Offloader(Backend& backend, const std::filesystem::path& folder, double flops_per_byte)
    : backend_(backend), store_(backend, folder), price_of_move_(2 * flops_per_byte) {}

int64_t Offloader::ceiling() const {
  const int64_t limit = backend_.allocator().limit().value_or(INT64_MAX);
  const Reclaimer* budget = thread_state().reclaimer;
  if (budget == nullptr) return limit;
  const int64_t live = backend_.allocator().stats().live_bytes;
  return std::min(limit, budget->ceiling(backend_.device(), live).value_or(limit));
}

int64_t Offloader::spare_bytes() const {
  return ceiling() - backend_.allocator().stats().live_bytes;
}

bool Offloader::is_small(int64_t bytes) const {
  constexpr int64_t worth_a_transfer = 64 << 10, share = 4096;
  return bytes < std::clamp(ceiling() / share, Storage::least_movable, worth_a_transfer);
}

bool Offloader::is_large(int64_t bytes) const {
  constexpr int64_t share = 6;
  return bytes > ceiling() / share;
}

bool Offloader::is_recent(const Residence& residence) const {
  return residence.last_use > clock_ - recent_uses;
}

Residence* Offloader::find(const Storage& storage) const {
  Residence* residence = storage.residence_.get();
  return residence != nullptr && residence->offloader.get() == this ? residence : nullptr;
}

Residence& Offloader::enrol(Storage& storage) {
  storage.residence_ = std::make_shared<Residence>(Residence{shared_from_this(), storage});
  storage.is_enrolled_ = true;
  storage.residence_->last_use = ++clock_;
  return *storage.residence_;
}

void Offloader::withdraw(Residence& residence) noexcept {
  if (residence.whole && residence.is_dirty) start_writing(residence);
  store_.wait(residence.transfer);
  for (const int64_t place : residence.planned) planned_.erase(place);
  if (residence.rank) leaving_order_.erase(*residence.rank);
  if (residence.offset && !residence.whole)
    store_.give_back(*residence.offset, residence.storage.bytes());
  residence.storage.is_enrolled_ = false;
}

bool Offloader::forget(Storage& storage) noexcept {
  const OffloadLock lock;
  const std::shared_ptr<Residence> residence = std::move(storage.residence_);
  residence->offloader->withdraw(*residence);
  return !residence->is_out;
}

void Offloader::update_rank(Residence& residence) {
  if (residence.rank) leaving_order_.erase(*std::exchange(residence.rank, std::nullopt));
  if (residence.is_out) return;
  residence.rank =
      residence.planned.empty() ? residence.last_use : planned_rank - residence.planned.front();
  leaving_order_.emplace(*residence.rank, &residence);
}

void Offloader::set_aside(Residence& residence) {
  residence.last_use = set_aside_rank + ++clock_;
  update_rank(residence);
}

void Offloader::plan(Residence& residence, int64_t place) {
  planned_.emplace(place, &residence);
  residence.planned.insert(std::ranges::lower_bound(residence.planned, place), place);
  update_rank(residence);
}

void Offloader::unplan(int64_t first, int64_t end, bool as_used) {
  for (auto use = planned_.lower_bound(first); use != planned_.end() && use->first < end;
       use = planned_.erase(use)) {
    Residence& residence = *use->second;
    std::erase(residence.planned, use->first);
    if (as_used) residence.last_use = ++clock_;
    update_rank(residence);
  }
}

void Offloader::note_use(Residence& residence) {
  residence.last_use = ++clock_;
  update_rank(residence);
  if (residence.planned.empty()) return;
  const int64_t place = residence.planned.front();
  if (place < followed_.first || place >= followed_.end) return;
  residence.followed_at = clock_;
  unplan(place, place + 1);
  // One use out of turn passes nothing over. What two in a row pass over may yet be used soon.
  unplan(followed_.first, std::min(place, std::exchange(followed_.latest, place)),
         /*as_used=*/true);
}

void Offloader::start_writing(Residence& residence) {
  const Storage& storage = residence.storage;
  if (!residence.offset) residence.offset = store_.reserve(storage.bytes());
  residence.transfer =
      store_.write(*residence.offset, storage.data_, storage.bytes(), residence.whole != nullptr);
  residence.is_dirty = false;
  tell_of_transfer(storage, /*is_write=*/true);
}

void Offloader::start_reading(Residence& residence, void* memory) {
  Storage& storage = residence.storage;
  storage.data_ = memory;
  residence.is_out = false;
  residence.is_arriving = true;
  residence.transfer = store_.read(residence.offset.value(), memory, storage.bytes());
  update_rank(residence);
  tell_of_memory(storage, storage.bytes());
  tell_of_transfer(storage, /*is_write=*/false);
}

void Offloader::evict(Residence& residence) {
  Storage& storage = residence.storage;
  if (residence.is_dirty) start_writing(residence);
  store_.wait(residence.transfer);
  store_.check();
  residence.is_out = true;
  update_rank(residence);
  backend_.allocator().release(std::exchange(storage.data_, nullptr), storage.bytes());
  tell_of_memory(storage, -storage.bytes());
}

bool Offloader::evict_one() {
  for (const bool even_recent : {false, true}) {
    for (const auto& [rank, residence] : leaving_order_) {
      if (is_leased(*residence) || (is_recent(*residence) && !even_recent)) continue;
      evict(*residence);
      return true;
    }
  }
  return false;
}

bool Offloader::make_room(Device device, Reclaimer* budget, int64_t short_by) {
  double price = 0;
  if (const OffloadLock lock; const Offloader* self = of(device)) price = self->price_of_move_;
  if (budget != nullptr && budget->reclaim(device, short_by, price)) return true;
  const OffloadLock lock;
  return of(device) != nullptr && of(device)->evict_one();
}

Residence* Offloader::send_out(Storage& storage) {
  if (const Residence* earlier = storage.residence_.get(); earlier && !find(storage)) {
    if (earlier->is_out) return nullptr;  // an earlier scope has it
    earlier->offloader->store_.check();
    forget(storage);
  }
  if (!find(storage) && (is_small(storage.bytes()) || storage.is_foreign())) return nullptr;
  Residence& residence = find(storage) ? *find(storage) : enrol(storage);
  if (is_leased(residence)) return nullptr;
  if (!residence.is_out) evict(residence);
  set_aside(residence);
  return &residence;
}

std::shared_ptr<Storage> Offloader::make_out(int64_t bytes, int64_t offset,
                                             std::shared_ptr<Storage> whole) {
  auto storage = std::make_shared<Storage>(backend_.device(), bytes, Storage::Out());
  Residence& residence = enrol(*storage);
  residence.offset = offset;
  residence.is_out = true;
  residence.is_dirty = false;
  residence.whole = std::move(whole);
  set_aside(residence);
  return storage;
}

void Offloader::write_behind(int64_t room) {
  room -= spare_bytes();
  for (const auto& [rank, residence] : leaving_order_) {
    if (room <= 0 || !residence->planned.empty()) return;
    if (is_leased(*residence) || is_recent(*residence)) continue;
    if (residence->is_dirty) start_writing(*residence);
    room -= residence->storage.bytes();
  }
}

// It takes the place only of storages that are needed later, and whose writing has begun.
bool Offloader::prefetch(Residence& wanted) {
  const int64_t bytes = wanted.storage.bytes();
  std::vector<Residence*> leaving;
  int64_t lacking = bytes - spare_bytes();
  for (const auto& [rank, residence] : leaving_order_) {
    if (lacking <= 0) break;
    if (is_leased(*residence) || is_recent(*residence)) continue;
    if (residence->is_dirty || wanted.planned.empty() ||
        rank > planned_rank - wanted.planned.front()) {
      break;
    }
    leaving.push_back(residence);
    lacking -= residence->storage.bytes();
  }
  if (lacking > 0) return false;
  for (Residence* residence : leaving) evict(*residence);
  void* memory = nullptr;
  if (!backend_.allocator().try_allocate(bytes, memory)) return false;
  start_reading(wanted, memory);
  return true;
}

void Offloader::read_ahead(int64_t window) {
  int64_t ahead = 0;
  for (const auto& [place, residence] : planned_) {
    if (ahead > window) break;
    const int64_t bytes = residence->storage.bytes();
    if (residence->planned.front() != place || is_large(bytes) || is_leased(*residence)) continue;
    if (residence->is_out && !prefetch(*residence)) return;
    ahead += bytes;
  }
  for (; !wishes_.empty(); wishes_.pop_front()) {
    Residence* residence = wishes_.front().lock().get();
    if (!residence || !residence->is_out || is_large(residence->storage.bytes())) continue;
    if (spare_bytes() - residence->storage.bytes() < window / 4) return;
    residence->last_use = wished_rank - ++clock_;
    if (!prefetch(*residence)) return;
  }
}

void Offloader::look_ahead() {
  const int64_t lead = ceiling() / lead_share;
  // What is cheaper to rebuild goes before anything is written to make the same room.
  if (Reclaimer* budget = budget_on(backend_)) {
    while (spare_bytes() < lead &&
           budget->reclaim(backend_.device(), lead - spare_bytes(), price_of_move_)) {
    }
  }
  const OffloadLock lock;
  write_behind(lead);
  read_ahead(lead);
}

std::shared_ptr<const void> Offloader::lease(Storage& storage, Access access) {
  std::shared_ptr<Residence> held;
  std::optional<OffloadLock> lock(std::in_place);
  if ((held = storage.residence_)) held->offloader->store_.check();
  if (held && held->is_out) {
    Allocator& allocator = backend_of(storage.device()).allocator();
    lock.reset();  // since a budget may have to make the room
    void* memory = allocator.allocate(storage.bytes());
    lock.emplace();
    held->is_out ? held->offloader->start_reading(*held, memory)
                 : allocator.release(memory, storage.bytes());
  }

  Offloader* const current = of(storage.device());
  if (held && held->offloader.get() != current) {  // its scope has ended
    held->offloader->store_.wait(held->transfer);
    held->offloader->store_.check();
    if (storage.residence_ == held) forget(storage);
    held = storage.residence_;
  }
  if (!held && (current == nullptr || current->is_small(storage.bytes()))) return nullptr;
  if (!held) held = owner_of(current->enrol(storage));

  Offloader& self = *held->offloader;
  self.note_use(*held);
  lock.reset();
  self.look_ahead();
  lock.emplace();
  if (std::exchange(held->is_arriving, false) || access != Access::read)
    self.store_.wait(held->transfer);
  self.store_.check();
  held->is_dirty |= access == Access::write;
  return held;
}

void Offloader::download(Storage& storage, int64_t first, void* host, int64_t bytes) {
  const OffloadLock lock;
  Residence* const residence = storage.residence_.get();
  if (residence != nullptr && storage.device() != meta()) {
    Store& store = residence->offloader->store_;
    const OffloadStats uncounted = store.stats();
    if (residence->is_out)
      residence->transfer = store.read_to_host(residence->offset.value() + first, host, bytes);
    store.wait(residence->transfer);
    store.stats() = uncounted;
    store.check();
    if (residence->is_out) return;
  }
  const auto* memory = static_cast<const char*>(storage.data_);
  backend_of(storage.device()).download(host, memory != nullptr ? memory + first : memory, bytes);
}

}  // namespace encore::internal
