#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <encore/core/device.h>

namespace encore::nn {

/// How the replicas of a job exchange host memory. `mpi::world()` gives the one of an MPI job.
/// Every replica must make the same calls in the same order, from one thread.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual int size() const = 0;
  /// From 0, for the first replica.
  virtual int rank() const = 0;
  /// The same among the replicas on this machine.
  virtual int local_rank() const = 0;

  /// Every replica's part, by rank. Parts may differ in size.
  virtual std::vector<std::string> gather(const std::string& part) = 0;
  /// Overwrites the bytes with the first replica's.
  virtual void broadcast(std::span<std::byte> bytes) = 0;
  /// Begins to replace the values by their sums over the replicas, which all get the same bits.
  /// The values must be left alone until `finish_sums` returns.
  virtual void start_sum(std::span<float> values) = 0;
  virtual void finish_sums() = 0;

  /// Ends every replica at once. It is for a replica that can no longer make its calls.
  [[noreturn]] virtual void abort(const std::string& reason) = 0;
};

/// A job of one replica.
Communicator& single_process();

/// Runs `work` on every replica and waits for all. If it throws on any, this throws on each: its
/// own exception, or else an `Error` or `OutOfMemory` with the text of the first that failed. So
/// it is enough that the first replica prints errors. Calls may nest, and `work` may use a
/// `Trainer`.
void together(Communicator& replicas, const std::function<void()>& work);

/// `parse_device`, except that `auto` and `cuda` deal a machine's GPUs out to its replicas.
Device replica_device(std::string_view name, const Communicator& replicas);

}  // namespace encore::nn
