#include <mpi.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <thread>

#include <encore/core/error.h>
#include <encore/core/parallel.h>
#include <encore/nn/mpi/internal/job.h>

// MPI's own errors end the job with its own message, which is its default.

namespace encore::internal {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t most_elements = size_t{1} << 28;  // MPI counts in ints

/// MPI would spin, and take the core from a replica that still has work. A long transfer moves only
/// while it is polled, so the naps stay short.
void pause_after(Clock::time_point start) {
  using namespace std::chrono_literals;
  const Clock::duration waited = Clock::now() - start;
  if (waited < 2ms) {
    std::this_thread::yield();
  } else {
    std::this_thread::sleep_for(waited < 1s ? 50us : 1ms);
  }
}

class Job final : public nn::Communicator {
 public:
  Job() {
    int started = 0;
    MPI_Initialized(&started);
    if (started == 0) {
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
      on_exit([](int status, void* job) { static_cast<Job*>(job)->leave(status); }, this);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &all_);
    MPI_Comm_size(all_, &size_);
    MPI_Comm_rank(all_, &rank_);
    share_the_machine();
  }

  int size() const override { return size_; }
  int rank() const override { return rank_; }
  int local_rank() const override { return local_rank_; }

  std::vector<std::string> gather(const std::string& part) override {
    if (part.size() > most_elements / size_) abort("a message to the other replicas is too long");
    const auto own = static_cast<int>(part.size());
    std::vector<int> sizes(size_);
    MPI_Iallgather(&own, 1, MPI_INT, sizes.data(), 1, MPI_INT, all_, new_request());
    wait();
    std::vector<int> starts(size_);
    std::exclusive_scan(sizes.begin(), sizes.end(), starts.begin(), 0);
    std::string joined(starts.back() + sizes.back(), '\0');
    MPI_Iallgatherv(part.data(), own, MPI_BYTE, joined.data(), sizes.data(), starts.data(),
                    MPI_BYTE, all_, new_request());
    wait();
    std::vector<std::string> parts(size_);
    for (int i = 0; i < size_; ++i) parts[i] = joined.substr(starts[i], sizes[i]);
    return parts;
  }

  void broadcast(std::span<std::byte> bytes) override {
    for (size_t done = 0; done < bytes.size(); done += most_elements) {
      const auto count = static_cast<int>(std::min(most_elements, bytes.size() - done));
      MPI_Ibcast(&bytes[done], count, MPI_BYTE, 0, all_, new_request());
    }
    wait();
  }

  void start_sum(std::span<float> values) override {
    for (size_t done = 0; done < values.size(); done += most_elements) {
      const auto count = static_cast<int>(std::min(most_elements, values.size() - done));
      MPI_Iallreduce(MPI_IN_PLACE, &values[done], count, MPI_FLOAT, MPI_SUM, all_, new_request());
    }
    is_idle();  // moves the earlier sums along
  }
  void finish_sums() override { wait(); }

  void abort(const std::string& reason) override { end_job(reason, EXIT_FAILURE); }

 private:
  /// What a replica sends to each of the others when it exits.
  struct Farewell {
    int64_t calls, status;
  };

  /// Replicas that may run on the same cores divide them.
  void share_the_machine() {
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, rank_, MPI_INFO_NULL, &machine);
    int neighbours = 0;
    MPI_Comm_size(machine, &neighbours);
    MPI_Comm_rank(machine, &local_rank_);
    cpu_set_t own{};
    sched_getaffinity(0, sizeof own, &own);
    std::vector<cpu_set_t> sets(neighbours);
    MPI_Allgather(&own, sizeof own, MPI_BYTE, sets.data(), sizeof own, MPI_BYTE, machine);
    MPI_Comm_free(&machine);
    int sharers = 0;
    for (cpu_set_t& other : sets) {
      CPU_AND(&other, &other, &own);
      sharers += CPU_COUNT(&other) > 0 ? 1 : 0;
    }
    set_thread_count(std::max(1, thread_count() / std::max(1, sharers)));
  }

  MPI_Request* new_request() {
    ++calls_;
    return &pending_.emplace_back(MPI_REQUEST_NULL);
  }

  bool is_idle() {
    int done = 0;
    MPI_Testall(static_cast<int>(pending_.size()), pending_.data(), &done, MPI_STATUSES_IGNORE);
    if (done != 0) pending_.clear();
    return done != 0;
  }

  void hear_farewells() {
    MPI_Status status;
    int arrived = 0;
    while (MPI_Iprobe(MPI_ANY_SOURCE, 0, all_, &arrived, &status), arrived != 0) {
      auto& [from, farewell] = gone_.emplace_back(status.MPI_SOURCE, Farewell{});
      MPI_Recv(&farewell, sizeof farewell, MPI_BYTE, from, 0, all_, MPI_STATUS_IGNORE);
    }
  }

  void wait() {
    for (const Clock::time_point start = Clock::now(); !is_idle(); pause_after(start)) {
      hear_farewells();
      for (const auto& [from, farewell] : gone_) {
        if (farewell.calls >= calls_) continue;
        end_job(message("replica ", from, " exited with status ", farewell.status,
                        " while the others still needed it"),
                farewell.status != 0 ? static_cast<int>(farewell.status) : EXIT_FAILURE);
      }
    }
  }

  /// Waits for the others to exit too, so that `mpirun` kills none before it has said what went
  /// wrong. After a failure it does not wait long, since they may be stuck where they cannot hear.
  void leave(int status) {
    int finished = 0;
    MPI_Finalized(&finished);
    if (finished != 0) return;
    std::fflush(nullptr);
    const Farewell own{calls_, status};
    if (!pending_.empty())
      end_job(message("replica ", rank_, " exited during a step"), std::max(status, 1));
    for (int other = 0; other < size_; ++other) {
      if (other != rank_) MPI_Isend(&own, sizeof own, MPI_BYTE, other, 0, all_, new_request());
    }
    for (const Clock::time_point start = Clock::now();; pause_after(start)) {
      hear_farewells();
      if (is_idle() && std::ssize(gone_) == size_ - 1) break;
      if (status != 0 && Clock::now() - start > std::chrono::seconds(20))
        end_job(message("replica ", rank_, " exited with status ", status), status);
    }
    MPI_Comm_free(&all_);
    MPI_Finalize();
  }

  [[noreturn]] static void end_job(const std::string& reason, int status) {
    std::fputs(("error: " + reason + ", so the job ends\n").c_str(), stderr);
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

  MPI_Comm all_ = MPI_COMM_NULL;
  int size_ = 0, rank_ = 0, local_rank_ = 0;
  /// The collective calls begun so far, and those that have not ended.
  int64_t calls_ = 0;
  std::vector<MPI_Request> pending_;
  std::vector<std::pair<int, Farewell>> gone_;
};

}  // namespace

nn::Communicator& join_mpi_job() {
  static auto* const job = new Job;  // it must outlast the exit handlers
  return *job;
}

}  // namespace encore::internal
