// Offloading beneath the tape: what moves, what is written, and what a fault does.

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include <encore/tests/support/tensors.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;

constexpr int64_t count = 12, size = 5001, bytes = size * 4;

/// Room for four of twelve tensors, of which the nth is all n.
struct Crowded {
  Crowded() {
    for (int64_t i = 0; i < count; ++i) tensors.push_back(full({size}, static_cast<double>(i)));
  }

  void check_values() const {
    for (int64_t i = 0; i < count; ++i) CHECK(sum(tensors[i]).item() == i * size);
  }

  /// The store's file has no name, so this finds it among the process's own.
  int descriptor() const {
    for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      if (fs::read_symlink(entry, ignored).parent_path() == fs::canonical(folder.path()))
        return std::stoi(entry.path().filename());
    }
    return -1;
  }

  /// Puts a file that is open only one way in its place.
  void break_disk(int only) const {
    const int other = open(folder.write("other", "").c_str(), only);
    REQUIRE(dup2(other, descriptor()) >= 0);
    close(other);
  }

  const Warnings warnings;
  const TemporaryFolder folder;
  const int64_t before = live_bytes();
  std::optional<MemoryLimit> limit{std::in_place, default_device(), before + 4 * bytes + 500};
  std::optional<Offloading> offloading{std::in_place, default_device(),
                                       OffloadOptions{folder.path()}};
  Tensors tensors;
};

TEST_CASE_FIXTURE(Crowded,
                  "offload: tensors beyond the limit keep their values, and leave no file") {
  CHECK(live_bytes() - before <= 4 * bytes);
  check_values();
  CHECK(fs::is_empty(folder.path()));
  CHECK(tensors[1].to_vector() == std::vector<float>(size, 1));
  CHECK(slice(tensors[2], 0, 4999, 5001).to_vector() == std::vector<float>{2, 2});
}

TEST_CASE_FIXTURE(Crowded, "offload: only what has changed is written again") {
  offload(tensors);
  CHECK(offload_stats(default_device()).written_bytes == count * bytes);
  check_values();
  slice(tensors[3], 0, 7, 8).fill(10);
  offload(tensors);
  CHECK(offload_stats(default_device()).written_bytes == (count + 1) * bytes);
  CHECK(sum(tensors[3]).item() == 3 * size + 7);
}

TEST_CASE_FIXTURE(Crowded, "offload: tensors come back after the scope, and under a later one") {
  offloading.reset();
  const TemporaryFolder second;
  offloading.emplace(default_device(), OffloadOptions{second.path()});
  offload(tensors);
  check_values();
  offloading.reset();
  limit.reset();
  check_values();
  CHECK(live_bytes() - before == count * bytes);
  CHECK(descriptor() == -1);
}

TEST_CASE_FIXTURE(Crowded,
                  "offload: an op that needs more than the limit at once is out of memory") {
  CHECK_THROWS_AS(concat(tensors), OutOfMemory);
  check_values();
}

TEST_CASE_FIXTURE(Crowded, "offload: threads share it") {
  const Device device = default_device();
  std::vector<double> totals(2);
  const auto add_up = [&](size_t thread) {
    const DefaultDevice there(device);
    for (int64_t i = 0; i < 5 * count; ++i) totals[thread] += sum(tensors[i % count]).item();
  };
  std::thread other(add_up, 1);
  add_up(0);
  other.join();
  CHECK(totals == std::vector<double>(2, 5.0 * size * count * (count - 1) / 2));
}

TEST_CASE_FIXTURE(Crowded, "offload: a full disk is an error that loses nothing") {
  check_values();
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{static_cast<rlim_t>(lseek(descriptor(), 0, SEEK_END)), usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  Tensors more;
  const std::string error = error_of([&] {
    while (more.size() < count) more.push_back(ones({size}));
  });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
  CHECK_MESSAGE(error.find("make room there") != std::string::npos, error);
  check_values();
}

TEST_CASE_FIXTURE(Crowded, "offload: after a failed read, no tensor gives a value") {
  offload(tensors);
  CHECK(sum(tensors[5]).item() == 5 * size);
  break_disk(O_WRONLY);
  CHECK_ERROR(sum(tensors[0]), "cannot read offloaded tensors from " + folder.path().string());
  offloading.reset();
  for (const int i : {0, 5}) {
    CHECK_ERROR(sum(tensors[i]), "go on from the last save");
    CHECK_ERROR(to_bytes(tensors[i]), "go on from the last save");
  }
}

TEST_CASE_FIXTURE(Crowded, "offload: a failed write is an error") {
  offload(tensors);
  tensors[0].fill(1);
  break_disk(O_RDONLY);
  CHECK_ERROR(offload(tensors), "cannot write offloaded tensors");
}

TEST_CASE("offload: a place that will not serve is named") {
  const TemporaryFolder folder;
  const Device device = default_device();
  CHECK_ERROR(Offloading(device, {}), "one place");
  CHECK_ERROR(Offloading(cpu(), {.to_host = true}), "only a GPU");
  CHECK_ERROR(Offloading(device, {folder.write("file", "") / "below"}), "may write to");
  CHECK_ERROR(Offloading(device, {.folder = folder.path(), .flops_per_byte = -1}), "at least 0");
  const Warnings warnings;
  const Offloading in_ram(device, {"/dev/shm"});
  CHECK(Warnings::all().at(0).find("tmpfs") != std::string::npos);
  CHECK_ERROR(Offloading(device, {folder.path()}), "already offloading");
}

}  // namespace
}  // namespace encore::test
