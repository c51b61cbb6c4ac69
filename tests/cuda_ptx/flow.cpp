// What is worked out from a kernel's control flow before it runs.

#include <algorithm>
#include <climits>
#include <queue>

#include <encore/tests/cuda_ptx/kernel.h>

namespace encore::cuda_ptx {
namespace {

/// Bourdoncle's weak topological order: a loop's blocks stand together, head first, and all edges
/// but those back to a head go forward. Ranks are given out from the last to the first.
class Ordering {
 public:
  explicit Ordering(const std::vector<BasicBlock>& blocks)
      : blocks_(blocks), depth_(blocks.size() + 1), rank_(depth_), loop_end_(depth_) {
    depth_.back() = placed;
    visit(0);
  }

  /// Lanes that go back to a loop's head wait for those that are still in its body.
  int rank_of_edge(size_t from, int to) const {
    return rank_[to] > rank_[from] ? rank_[to] : loop_end_[to];
  }

 private:
  static constexpr int placed = INT_MAX;

  /// The least depth that the successors reach.
  int visit_successors(int block) {
    int least = placed;
    for (const int next : {blocks_[block].taken.to, blocks_[block].next.to})
      least = std::min(least, depth_[next] == 0 ? visit(next) : depth_[next]);
    return least;
  }

  int visit(int block) {
    stack_.push_back(block);
    const int depth = depth_[block] = static_cast<int>(stack_.size());
    const int least = visit_successors(block);
    if (least < depth) return least;
    for (; stack_.back() != block; stack_.pop_back()) depth_[stack_.back()] = 0;
    stack_.pop_back();
    depth_[block] = placed;
    if (least == depth) {
      loop_end_[block] = --next_rank_;
      visit_successors(block);
    }
    rank_[block] = --next_rank_;
    return placed;
  }

  const std::vector<BasicBlock>& blocks_;
  std::vector<int> depth_, rank_, loop_end_, stack_;
  int next_rank_ = 0;
};

/// Calls `visit(operand, is_output)` for each operand that is still a register's number.
template <class Visit>
void for_registers(Instruction& in, Visit visit) {
  if (in.guard != Instruction::unguarded) visit(in.guard, false);
  for (int i = in.count - 1; i >= 0; --i) {
    if (in.operands[i] >= first_register) visit(in.operands[i], i < in.outputs);
  }
}

struct Lifetime {
  void cover(int position) {
    first = std::min(first, position);
    last = std::max(last, position);
  }

  /// It is live at most between these instructions, and before the kernel's first at -1.
  int first = INT_MAX, last = -1;
  /// The blocks that need its earlier value, and those that replace it in all their lanes.
  std::vector<int> readers, writers;
};

std::vector<Lifetime> find_lifetimes(Kernel& kernel, size_t registers) {
  std::vector<Lifetime> lifetimes(registers);
  std::vector<std::vector<int>> predecessors(kernel.blocks.size() + 1);
  for (int b = 0; b < std::ssize(kernel.blocks); ++b) {
    const BasicBlock& block = kernel.blocks[b];
    for (const int next : {block.taken.to, block.next.to}) predecessors[next].push_back(b);
    for (int i = block.first; i < block.end; ++i) {
      for_registers(kernel.code[i], [&](uint32_t number, bool is_output) {
        Lifetime& life = lifetimes[number - first_register];
        life.cover(i);
        if (!life.writers.empty() && life.writers.back() == b) return;
        if (!is_output) life.readers.push_back(b);
        if (is_output && kernel.code[i].guard == Instruction::unguarded) life.writers.push_back(b);
      });
    }
  }
  // From each reader, walk back to the writers.
  std::vector<const Lifetime*> seen_by(kernel.blocks.size());
  for (Lifetime& life : lifetimes) {
    while (!life.readers.empty()) {
      const int b = life.readers.back();
      life.readers.pop_back();
      if (std::exchange(seen_by[b], &life) == &life) continue;
      life.cover(b == 0 ? -1 : kernel.blocks[b].first);
      for (const int before : predecessors[b]) {
        life.cover(kernel.blocks[before].end - 1);
        if (!std::ranges::binary_search(life.writers, before)) life.readers.push_back(before);
      }
    }
  }
  return lifetimes;
}

}  // namespace

void rank_edges(Kernel& kernel) {
  const Ordering ordering(kernel.blocks);
  for (size_t b = 0; b < kernel.blocks.size(); ++b) {
    for (BasicBlock::Edge* edge : {&kernel.blocks[b].taken, &kernel.blocks[b].next})
      edge->rank = ordering.rank_of_edge(b, edge->to);
  }
}

void assign_slots(Kernel& kernel, const std::vector<bool>& is_wide) {
  const std::vector<Lifetime> lifetimes = find_lifetimes(kernel, is_wide.size());
  std::vector<std::pair<int, size_t>> starts;
  for (size_t r = 0; r < lifetimes.size(); ++r) {
    if (lifetimes[r].last >= 0) starts.emplace_back(lifetimes[r].first, r);
  }
  std::ranges::sort(starts);

  kernel.slot_count = static_cast<uint32_t>(special_registers.size() + 2 * kernel.constants.size());
  std::vector<uint32_t> slots(lifetimes.size()), narrow, wide;
  const auto free_slots = [&](size_t r) -> auto& { return is_wide[r] ? wide : narrow; };
  std::priority_queue<std::pair<int, size_t>, decltype(starts), std::greater<>> ends;
  for (const auto& [start, r] : starts) {
    for (; !ends.empty() && ends.top().first < start; ends.pop())
      free_slots(ends.top().second).push_back(slots[ends.top().second]);
    const uint32_t size = is_wide[r] ? 2 : 1;
    if (free_slots(r).empty())
      free_slots(r).push_back(std::exchange(kernel.slot_count, kernel.slot_count + size));
    slots[r] = free_slots(r).back();
    free_slots(r).pop_back();
    ends.emplace(lifetimes[r].last, r);
    for (uint32_t i = 0; start < 0 && i < size; ++i) kernel.poisoned.push_back(slots[r] + i);
  }
  for (Instruction& in : kernel.code)
    for_registers(in, [&](uint32_t& number, bool) { number = slots[number - first_register]; });
}

}  // namespace encore::cuda_ptx
