#pragma once

#include <vector_types.h>

#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <encore/tests/cuda_ptx/spaces.h>
#include <encore/tests/cuda_ptx/warp.h>

namespace encore::cuda_ptx {

/// Instructions that are entered only at the first, and left only after the last.
struct BasicBlock {
  struct Edge {
    int to;
    /// Of a warp's lanes that have parted, those on the edge of the lowest rank go on first.
    int rank = 0;
  };

  int first, end;
  /// Where the last instruction sends the lanes that execute it, and where the others go. The block
  /// after the last one stands for the kernel's end.
  Edge taken, next;
  bool ends_in_barrier = false;
  /// By how many warps, each time counted, since the process began.
  int64_t executions = 0;
};

/// The first slots of a warp hold these, in this order.
constexpr std::array<std::string_view, 13> special_registers{
    "%tid.x",   "%tid.y",   "%tid.z",    "%ntid.x",   "%ntid.y",   "%ntid.z", "%ctaid.x",
    "%ctaid.y", "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid"};

/// A decoded `.entry`.
struct Kernel {
  /// The parameters, and then the variables that the kernel names.
  std::vector<Variable> variables;
  /// What `__launch_bounds__` allows.
  uint64_t max_threads = 1024;

  std::vector<Instruction> code;
  /// The text of each instruction, and the labels with the instructions that they come before.
  std::vector<std::string_view> text;
  std::vector<std::pair<int, std::string_view>> labels;
  std::vector<BasicBlock> blocks;

  /// Their slots follow those of the special registers, two for each.
  std::vector<uint64_t> constants;
  /// The slots of registers that may be read before they are written.
  std::vector<uint32_t> poisoned;
  uint32_t slot_count = 0;

  int64_t launches = 0;
};

/// Throws an `Error` that names whatever it does not know. `outer` has the module's variables.
Kernel decode(std::string_view heading, std::string_view body, std::span<const Variable> outer);

/// Ranks the edges so that lanes meet again as early as they can: after the arms of a branch, and
/// at the end of each round of a loop.
void rank_edges(Kernel& kernel);

/// Until this is called, operands number the registers, from `first_register` on, and `is_wide`
/// says which of them have 64 bits. Those that are never live together then share slots, which
/// keeps a warp within the host's caches.
constexpr uint32_t first_register = 1 << 20;
void assign_slots(Kernel& kernel, const std::vector<bool>& is_wide);

struct Launch {
  dim3 blocks, threads;
  size_t shared_bytes = 0;
  std::vector<std::vector<char>> arguments;
};

/// Device memory must be open. Throws an `Error` for a fault, with the instruction's text.
void execute(Kernel& kernel, const Launch& launch);

}  // namespace encore::cuda_ptx
