#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include <encore/tests/cuda_host/races.h>
#include <encore/tests/cuda_host/scheduler.h>
#include <encore/tests/cuda_host/traffic.h>

namespace encore::cuda_host {
namespace {

using Addresses = std::array<uintptr_t, warp_lanes>;

/// A source line's instructions, and how many of them each lane has come to.
struct Line {
  std::vector<Addresses> instructions;
  std::array<size_t, warp_lanes> reached{};
};

std::array<std::map<std::tuple<Space, int, int>, Line>, 1024 / warp_lanes> lines_of_warp;
Traffic traffic;

/// The distinct units of `unit` bytes that the lanes touch.
std::vector<uintptr_t> units_of(std::span<const uintptr_t> lanes, int bytes, int unit) {
  std::vector<uintptr_t> units;
  for (const uintptr_t address : lanes) {
    if (address == 0) continue;
    for (uintptr_t i = address / unit; i <= (address + bytes - 1) / unit; ++i) units.push_back(i);
  }
  std::ranges::sort(units);
  units.erase(std::unique(units.begin(), units.end()), units.end());
  return units;
}

void count_global(const Addresses& lanes, int bytes) {
  constexpr int sector = 32;
  const int64_t distinct = std::ssize(units_of(lanes, 1, 1)) * bytes;
  traffic.bytes += distinct;
  traffic.wide_bytes += bytes >= 16 ? distinct : 0;
  traffic.sectors += std::ssize(units_of(lanes, bytes, sector));
  traffic.least_sectors += (distinct + sector - 1) / sector;
}

/// Wider accesses than a bank's word are served half a warp, or a quarter, at a time.
void count_shared(const Addresses& lanes, int bytes) {
  constexpr int banks = 32, word = 4;
  const int together = std::min(warp_lanes, banks * word / bytes);
  for (int first = 0; first < warp_lanes; first += together) {
    std::array<int, banks> words{};
    for (const uintptr_t i : units_of(std::span(lanes).subspan(first, together), bytes, word))
      ++words.at(i % banks);
    const int passes = std::ranges::max(words);
    traffic.passes += passes;
    traffic.least_passes += std::min(passes, 1);
  }
}

}  // namespace

void start_counting_traffic() {
  traffic = {};
  lines_of_warp = {};
  counts_traffic = true;
}

Traffic stop_counting_traffic() {
  counts_traffic = false;
  return traffic;
}

void record_access(Space space, int line, const void* address, int bytes) {
  const races::Unwatched unwatched;
  const unsigned thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  Line& own = lines_of_warp.at(thread / warp_lanes)[{space, line, bytes}];
  const size_t nth = own.reached.at(thread % warp_lanes)++;
  if (nth == own.instructions.size()) own.instructions.emplace_back();
  own.instructions[nth].at(thread % warp_lanes) = reinterpret_cast<uintptr_t>(address);
}

void settle_accesses(int warp) {
  for (const auto& [key, line] : lines_of_warp.at(warp)) {
    const auto [space, number, bytes] = key;
    for (const Addresses& lanes : line.instructions)
      (space == Space::global ? count_global : count_shared)(lanes, bytes);
  }
  lines_of_warp.at(warp).clear();
}

}  // namespace encore::cuda_host
