#pragma once

#include <cstdint>
#include <filesystem>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include <encore/core/internal/backend.h>
#include <encore/core/offload.h>

namespace encore::internal {

/// The second place for a device's bytes: a file without a name, which is read and written past the
/// page cache. One thread reads and one writes, each in the order of the calls. Those need an
/// `OffloadLock`. On `meta()` it only counts.
class Store {
 public:
  /// Past the page cache, the offset, the size and the address of a transfer are multiples of this.
  /// Other bytes, and a GPU's, go through a buffer.
  static constexpr int64_t block = 4096;

  /// An empty folder stands for the host's memory.
  Store(Backend& backend, const std::filesystem::path& folder);
  ~Store();
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  /// The offset of a range of the file. A full disk is an error here, and not in a later write.
  int64_t reserve(int64_t bytes);
  /// One that has never been used, and so reads as zeros.
  int64_t reserve_zeros(int64_t bytes);
  void give_back(int64_t offset, int64_t bytes);

  using Transfer = std::shared_future<void>;
  /// `is_part` keeps the neighbouring bytes of a range that is only a part of what was reserved.
  Transfer write(int64_t offset, const void* device, int64_t bytes, bool is_part);
  Transfer read(int64_t offset, void* device, int64_t bytes);
  Transfer read_to_host(int64_t offset, void* host, int64_t bytes);
  /// Forgets the transfer when it has ended, well or not.
  void wait(Transfer& transfer) noexcept;

  /// Throws the first failure. Nothing that has been here can be trusted after one.
  void check() const;
  void spoil(const std::string& cause);

  OffloadStats& stats() { return stats_; }

 private:
  class Lane;
  struct File {
    ~File();
    int descriptor = -1;
  };

  void open(const std::filesystem::path& folder);
  Transfer read_through(Backend& target, int64_t offset, void* to, int64_t bytes);
  void read_blocks(int64_t offset, char* buffer, int64_t bytes) const;
  void write_blocks(int64_t offset, const char* buffer, int64_t bytes) const;

  Backend& backend_;
  /// For messages.
  std::string place_;
  File file_;
  int64_t size_ = 0;
  /// Offsets by size.
  std::multimap<int64_t, int64_t> free_;
  OffloadStats stats_;
  mutable std::mutex failure_mutex_;
  std::string failure_;
  std::unique_ptr<Lane> reads_, writes_;
};

}  // namespace encore::internal
