#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include <encore/core/error.h>
#include <encore/core/internal/offload/store.h>

namespace encore::internal {
namespace {

constexpr int64_t block = Store::block;
constexpr int64_t buffer_bytes = 4 << 20;

std::string reason(int code = errno) { return std::system_category().message(code); }

/// Eight sizes for each power of two, so that ragged batches use the same ranges again.
int64_t size_class(int64_t bytes) {
  const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 8);
  return round_up(bytes, std::max(step, block));
}

/// How many of the first bytes of a transfer need no buffer.
int64_t direct_bytes(const Backend& backend, const void* address, int64_t offset, int64_t bytes) {
  const bool is_aligned = offset % block == 0 && reinterpret_cast<uintptr_t>(address) % block == 0;
  return is_aligned && backend.kind() == Device::Kind::cpu ? bytes / block * block : 0;
}

/// Calls `body(first block's offset, the blocks' bytes, where the range starts in them, its bytes
/// there)` for as many buffers as a range takes.
template <class Body>
void for_buffers(int64_t offset, int64_t bytes, const Body& body) {
  for (const int64_t end = offset + bytes; offset < end;) {
    const int64_t skip = offset % block, count = std::min(end - offset, buffer_bytes - skip);
    body(offset - skip, round_up(skip + count, block), skip, count);
    offset += count;
  }
}

}  // namespace

/// A thread that runs jobs in order, and lends them its buffer.
class Store::Lane {
 public:
  explicit Lane(Store& store) : store_(store), thread_([this] { run(); }) {}
  ~Lane() {
    push({});
    thread_.join();
  }
  Lane(const Lane&) = delete;
  Lane& operator=(const Lane&) = delete;

  Transfer add(std::function<void(char* buffer)> job) {
    std::packaged_task<void()> task([this, work = std::move(job)] {
      try {
        work(buffer_->bytes);
      } catch (const std::exception& error) {
        store_.spoil(error.what());
      }
    });
    Transfer done = task.get_future();
    push(std::move(task));
    return done;
  }

 private:
  struct alignas(block) Buffer {
    char bytes[buffer_bytes];
  };

  void push(std::packaged_task<void()> task) {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
    added_.notify_one();
  }

  void run() {
    while (true) {
      std::unique_lock lock(mutex_);
      added_.wait(lock, [&] { return !tasks_.empty(); });
      std::packaged_task<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      if (!task.valid()) return;
      task();
    }
  }

  Store& store_;
  std::unique_ptr<Buffer> buffer_ = std::make_unique<Buffer>();
  std::mutex mutex_;
  std::condition_variable added_;
  std::deque<std::packaged_task<void()>> tasks_;
  std::thread thread_;
};

Store::File::~File() {
  if (descriptor >= 0) close(descriptor);
}

Store::Store(Backend& backend, const std::filesystem::path& folder)
    : backend_(backend), place_(folder.empty() ? "the host's memory" : folder.string()) {
  if (backend.kind() == Device::Kind::meta) return;
  open(folder);
  reads_ = std::make_unique<Lane>(*this);
  writes_ = std::make_unique<Lane>(*this);
}

Store::~Store() = default;

void Store::open(const std::filesystem::path& folder) {
  int& file = file_.descriptor;
  if (folder.empty()) {
    if (file = memfd_create("encore", MFD_CLOEXEC); file < 0)
      fail("cannot offload to ", place_, ": ", reason());
    return;
  }
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  std::string name = folder / "encore-offload-XXXXXX";
  if (!error) file = mkostemp(name.data(), O_CLOEXEC);
  if (error || file < 0 || unlink(name.c_str()) != 0) {
    fail("cannot offload to ", place_, ": ", error ? error.message() : reason(),
         "; give a folder that you may write to");
  }
  struct statfs system {};
  if (fstatfs(file, &system) == 0 &&
      (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC)) {
    warn(place_ + " is in RAM (tmpfs), so what is offloaded there still takes the host's memory: " +
         "give a folder on a disk");
  } else if (fcntl(file, F_SETFL, O_DIRECT) != 0) {
    warn(place_ + " cannot be written past the page cache, so offloading there fills that cache");
  }
}

int64_t Store::reserve(int64_t bytes) {
  const auto found = free_.find(size_class(bytes));
  return found != free_.end() ? free_.extract(found).mapped() : reserve_zeros(bytes);
}

int64_t Store::reserve_zeros(int64_t bytes) {
  bytes = size_class(bytes);
  if (const int file = file_.descriptor; file >= 0) {
    int result = 0;
    do {
      result = fallocate(file, 0, size_, bytes);
    } while (result != 0 && errno == EINTR);
    if (result != 0 && errno == EOPNOTSUPP) result = ftruncate(file, size_ + bytes);
    if (result != 0) {
      fail("cannot offload ", bytes, " bytes on top of ", size_, " to ", place_, ": ", reason(),
           "; make room there, or give another folder");
    }
  }
  return std::exchange(size_, size_ + bytes);
}

void Store::give_back(int64_t offset, int64_t bytes) { free_.emplace(size_class(bytes), offset); }

void Store::read_blocks(int64_t offset, char* buffer, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = pread(file_.descriptor, buffer + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) {
      fail("cannot read offloaded tensors from ", place_, ": ",
           count < 0 ? reason() : "the file was cut short");
    }
    done += count;
  }
}

void Store::write_blocks(int64_t offset, const char* buffer, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const int64_t count = pwrite(file_.descriptor, buffer + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail("cannot write offloaded tensors to ", place_, ": ", reason());
    done += count;
  }
}

Store::Transfer Store::write(int64_t offset, const void* device, int64_t bytes, bool is_part) {
  stats_.written_bytes += bytes;
  if (!writes_) return {};
  return writes_->add([=, this](char* buffer) {
    const int64_t direct = direct_bytes(backend_, device, offset, bytes);
    write_blocks(offset, static_cast<const char*>(device), direct);
    for_buffers(offset + direct, bytes - direct,
                [&](int64_t first, int64_t size, int64_t skip, int64_t count) {
                  if (skip > 0) read_blocks(first, buffer, block);
                  if (is_part && skip + count < size)
                    read_blocks(first + size - block, buffer + size - block, block);
                  backend_.download(buffer + skip,
                                    static_cast<const char*>(device) + (first + skip - offset),
                                    count);
                  write_blocks(first, buffer, size);
                });
  });
}

Store::Transfer Store::read_through(Backend& target, int64_t offset, void* to, int64_t bytes) {
  stats_.read_bytes += bytes;
  if (!reads_) return {};
  return reads_->add([=, this, &target](char* buffer) {
    const int64_t direct = direct_bytes(target, to, offset, bytes);
    read_blocks(offset, static_cast<char*>(to), direct);
    for_buffers(offset + direct, bytes - direct,
                [&](int64_t first, int64_t size, int64_t skip, int64_t count) {
                  read_blocks(first, buffer, size);
                  target.upload(static_cast<char*>(to) + (first + skip - offset), buffer + skip,
                                count);
                });
  });
}

Store::Transfer Store::read(int64_t offset, void* device, int64_t bytes) {
  return read_through(backend_, offset, device, bytes);
}

Store::Transfer Store::read_to_host(int64_t offset, void* host, int64_t bytes) {
  return read_through(backend_of(cpu()), offset, host, bytes);
}

void Store::wait(Transfer& transfer) noexcept {
  if (!transfer.valid()) return;
  const auto start = std::chrono::steady_clock::now();
  std::exchange(transfer, {}).wait();
  stats_.wait_seconds +=
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void Store::check() const {
  const std::lock_guard lock(failure_mutex_);
  if (!failure_.empty())
    fail(failure_, "; the tensors in memory can no longer be used: go on from the last save");
}

void Store::spoil(const std::string& cause) {
  const std::lock_guard lock(failure_mutex_);
  if (failure_.empty()) failure_ = cause;
}

}  // namespace encore::internal
