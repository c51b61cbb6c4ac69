// Runs a grid: a block at a time, and in it a warp at a time from one barrier to the next.

#include <algorithm>
#include <cstdlib>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/kernel.h>

namespace encore::cuda_ptx {
namespace {

/// Places in `special_registers`.
constexpr int thread_index = 0, block_size = 3, block_index = 6, grid_size = 9, lane_index = 12;

uint64_t volume(dim3 size) { return uint64_t{size.x} * size.y * size.z; }

std::array<uint32_t, 3> coordinates(uint64_t index, dim3 size) {
  return {static_cast<uint32_t>(index % size.x), static_cast<uint32_t>(index / size.x % size.y),
          static_cast<uint32_t>(index / size.x / size.y)};
}

void fill(Slot& slot, uint32_t value) { std::ranges::fill(slot.words, value); }

void fill(Warp& warp, int first_slot, std::array<uint32_t, 3> values) {
  for (int dim = 0; dim < 3; ++dim) fill(warp.slots[first_slot + dim], values[dim]);
}

std::vector<Warp> make_warps(const Kernel& kernel, const Launch& launch, AddressSpaces& spaces) {
  Warp warp{.slots = std::vector<Slot>(kernel.slot_count), .spaces = &spaces};
  fill(warp, block_size, {launch.threads.x, launch.threads.y, launch.threads.z});
  fill(warp, grid_size, {launch.blocks.x, launch.blocks.y, launch.blocks.z});
  for (size_t slot = special_registers.size(); const uint64_t value : kernel.constants) {
    fill(warp.slots[slot++], static_cast<uint32_t>(value));
    fill(warp.slots[slot++], static_cast<uint32_t>(value >> 32));
  }
  std::vector<Warp> warps;
  const auto threads = static_cast<int>(volume(launch.threads));
  for (; warp.first_thread < threads; warp.first_thread += warp_size) {
    warp.lanes = all_lanes >> std::max(0, warp.first_thread + warp_size - threads);
    for (int lane = 0; lane < warp_size; ++lane) {
      const auto index = coordinates(warp.first_thread + lane, launch.threads);
      for (int dim = 0; dim < 3; ++dim) warp.slots[thread_index + dim][lane] = index[dim];
      warp.slots[lane_index][lane] = lane;
    }
    warps.push_back(warp);
  }
  return warps;
}

/// The lanes of a warp that wait on edges while others run.
class Waiting {
 public:
  struct Lanes {
    BasicBlock::Edge edge;
    Mask mask;
  };

  bool empty() const { return count_ == 0; }

  void add(BasicBlock::Edge edge, Mask mask) {
    if (mask == 0) return;
    Lanes* const end = groups_ + count_;
    Lanes* place = std::find_if(groups_, end, [&](Lanes g) { return g.edge.rank <= edge.rank; });
    if (place != end && place->edge.rank == edge.rank) {
      place->mask |= mask;
    } else {
      std::copy_backward(place, end, end + 1);
      *place = {edge, mask};
      ++count_;
    }
  }

  Lanes take_first() { return groups_[--count_]; }

 private:
  /// By falling rank.
  Lanes groups_[warp_size];
  int count_ = 0;
};

Mask guarded(const Warp& warp, const Instruction& in, Mask mask) {
  if (in.guard == Instruction::unguarded) return mask;
  const Mask holds = mask_of(warp.slots[in.guard]);
  return mask & (in.negates_guard ? ~holds : holds);
}

/// Runs from the start of basic block `next` to a barrier or to the end. Returns the block that
/// follows the barrier, or -1.
int run_warp(Kernel& kernel, Warp& warp, int next) {
  Waiting waiting;
  Mask mask = warp.lanes;
  const Instruction* in = nullptr;
  try {
    while (next != std::ssize(kernel.blocks)) {
      BasicBlock& block = kernel.blocks[next];
      ++block.executions;
      Mask takes = 0;
      for (int i = block.first; i < block.end; ++i) {
        in = &kernel.code[i];
        takes = guarded(warp, *in, mask);
        if (takes != 0 && in->run != nullptr) in->run(warp, *in, takes);
      }
      if (block.ends_in_barrier) {
        if (mask != warp.lanes) fail("only ", std::popcount(mask), " lanes reach a barrier");
        return block.next.to;
      }
      if (waiting.empty() && (takes == 0 || takes == mask)) {
        next = takes == 0 ? block.next.to : block.taken.to;
      } else {
        waiting.add(block.taken, takes);
        waiting.add(block.next, mask & ~takes);
        const Waiting::Lanes first = waiting.take_first();
        next = first.edge.to;
        mask = first.mask;
      }
    }
  } catch (const Error& error) {
    fail(error.what(), ", at `", kernel.text[in - kernel.code.data()], "` in warp ",
         warp.first_thread / warp_size);
  }
  return -1;
}

void run_block(Kernel& kernel, std::vector<Warp>& warps) {
  for (int start = 0; start >= 0;) {
    const int stop = run_warp(kernel, warps[0], start);
    for (Warp& warp : std::span(warps).subspan(1)) {
      if (run_warp(kernel, warp, start) != stop)
        fail("some warps miss a barrier that others reach");
    }
    start = stop;
  }
}

bool runs_in_reverse() {
  const char* order = std::getenv("ENCORE_THREAD_ORDER");
  return order != nullptr && std::string_view(order) == "reversed";
}

}  // namespace

void execute(Kernel& kernel, const Launch& launch) {
  const uint64_t blocks = volume(launch.blocks), threads = volume(launch.threads);
  if (threads > kernel.max_threads)
    fail("a block has ", threads, " threads, but its launch bounds allow ", kernel.max_threads);
  ++kernel.launches;
  AddressSpaces spaces(kernel.variables, launch.arguments, launch.shared_bytes,
                       static_cast<int>(threads));
  std::vector<Warp> warps = make_warps(kernel, launch, spaces);
  const bool is_reversed = runs_in_reverse();
  if (is_reversed) std::ranges::reverse(warps);
  for (uint64_t i = 0; i < blocks; ++i) {
    const uint64_t block = is_reversed ? blocks - 1 - i : i;
    spaces.start_block();
    for (Warp& warp : warps) {
      fill(warp, block_index, coordinates(block, launch.blocks));
      for (const uint32_t slot : kernel.poisoned) fill(warp.slots[slot], poison);
      warp.copies.clear();
    }
    try {
      run_block(kernel, warps);
    } catch (const Error& error) {
      fail(error.what(), " of block ", block);
    }
  }
}

}  // namespace encore::cuda_ptx
