#include <algorithm>

#include <encore/core/memory.h>
#include <encore/nn/recorder.h>

namespace encore::nn {

double Recorder::now() const {
  device_.synchronize();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void Recorder::on_begin(const OpInfo& op) {
  if (op.phase != Phase::forward) end_of_forward_ = std::min(end_of_forward_, moment_);
  running_[std::this_thread::get_id()].push_back(std::ssize(ops_));
  ops_.push_back({.phase = op.phase,
                  .op = std::string(op.op),
                  .module = std::string(op.module),
                  .needed_by = std::string(op.needed_by),
                  .begin = now(),
                  .peak_bytes = memory_stats(device_).live_bytes});
  ops_.back().end = ops_.back().begin;  // if it throws
}

void Recorder::on_end(const OpInfo& /*op*/, int64_t flops) {
  std::vector<int64_t>& running = running_[std::this_thread::get_id()];
  RecordedOp& ended = ops_[running.back()];
  running.pop_back();
  ended.flops = flops;
  ended.end = now();
  ended.live_bytes = memory_stats(device_).live_bytes;
}

void Recorder::on_memory(const MemoryChange& change) {
  if (change.device != device_) return;
  const std::vector<int64_t>& running = running_[std::this_thread::get_id()];
  const int64_t op = running.empty() ? std::ssize(ops_) - 1 : running.back();
  ++moment_;
  if (change.bytes > 0) {
    alive_[change.storage] = lives_.size();
    lives_.push_back({{change.bytes, op}, moment_});
    if (op >= 0) ops_[op].peak_bytes = std::max(ops_[op].peak_bytes, change.live_bytes);
  } else if (const auto entry = alive_.extract(change.storage)) {
    lives_[entry.mapped()].freed_by = op;
    lives_[entry.mapped()].last = moment_ - 1;
  }
  if (change.live_bytes <= peak_bytes_) return;
  peak_bytes_ = change.live_bytes;
  peak_moment_ = moment_;
  op_at_peak_ = op;
}

void Recorder::on_transfer(const TransferInfo& transfer) {
  if (transfer.device != device_) return;
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start_;
  transfers_.push_back({transfer.is_write, transfer.bytes, std::ssize(ops_) - 1, time.count()});
}

std::vector<RecordedStorage> Recorder::alive_after(int64_t moment) const {
  std::vector<RecordedStorage> alive;
  for (const Life& life : lives_) {
    if (life.first <= moment && moment <= life.last) alive.push_back(life);
  }
  return alive;
}

}  // namespace encore::nn
