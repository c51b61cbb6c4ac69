#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

#include <encore/autograd/observer.h>

namespace encore::nn {

/// One run of an op. The first four fields are as in `OpInfo`.
struct RecordedOp {
  Phase phase;
  std::string op, module, needed_by;
  int64_t flops = 0;
  /// Seconds since the recorder was made.
  double begin = 0, end = 0;
  /// The device's live bytes: the most while it ran, and when it ended.
  int64_t peak_bytes = 0, live_bytes = 0;
};

struct RecordedStorage {
  static constexpr int64_t no_op = -1;

  int64_t bytes = 0;
  /// Indices of ops: the one that was running, or else had last run. `no_op` before the first, and
  /// for a storage that is still alive.
  int64_t made_by = no_op, freed_by = no_op;
};

/// A write or a read that offloading began.
struct RecordedTransfer {
  bool is_write = false;
  int64_t bytes = 0;
  /// As for a storage and for an op.
  int64_t op = RecordedStorage::no_op;
  double begin = 0;
};

/// An observer that writes down one step on one device: its ops, and the life of each storage. It
/// waits for the device after each op, so that the times are the op's own.
class Recorder : public Observer {
 public:
  explicit Recorder(Device device) : device_(device) {}

  const std::vector<RecordedOp>& ops() const { return ops_; }
  const std::vector<RecordedTransfer>& transfers() const { return transfers_; }
  /// What forward made and left alive for backward.
  std::vector<RecordedStorage> kept() const { return alive_after(end_of_forward_); }
  /// The rest of `peak_bytes` was there before the step, as parameters are.
  std::vector<RecordedStorage> alive_at_peak() const { return alive_after(peak_moment_); }
  int64_t peak_bytes() const { return peak_bytes_; }
  /// The op that was running then, or `no_op`.
  int64_t op_at_peak() const { return op_at_peak_; }

  void on_begin(const OpInfo& op) override;
  void on_end(const OpInfo& op, int64_t flops) override;
  void on_memory(const MemoryChange& change) override;
  void on_transfer(const TransferInfo& transfer) override;

 private:
  /// Moments count the changes of memory.
  struct Life : RecordedStorage {
    int64_t first = 0, last = INT64_MAX;
  };

  std::vector<RecordedStorage> alive_after(int64_t moment) const;
  double now() const;

  Device device_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::vector<RecordedOp> ops_;
  std::vector<RecordedTransfer> transfers_;
  /// The ops under way on each thread. A gradient hook may run ops within one.
  std::unordered_map<std::thread::id, std::vector<int64_t>> running_;
  std::vector<Life> lives_;
  std::unordered_map<const void*, size_t> alive_;
  int64_t moment_ = 0, end_of_forward_ = INT64_MAX, peak_moment_ = 0;
  int64_t peak_bytes_ = 0, op_at_peak_ = RecordedStorage::no_op;
};

}  // namespace encore::nn
