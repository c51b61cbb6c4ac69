#pragma once

#include <span>
#include <string>
#include <vector>

#include <encore/tests/cuda_ptx/warp.h>

// Addresses. Allocated global memory has the host's. Each declared variable is a megabyte from the
// next, so that an overrun of one never lands in another.

namespace encore::cuda_ptx {

struct Variable {
  std::string name;
  Space space;
  /// For each thread, if it is local. Unused for dynamic shared memory.
  size_t bytes = 0;
  bool is_dynamic = false;
  /// Of a global or constant variable, which its module owns.
  char* data = nullptr;
};

constexpr int variable_bits = 20;
constexpr uint64_t address_of_variable(size_t index) { return (index + 1) << variable_bits; }
/// What `cvta` adds to an address in any space but the global one.
constexpr uint64_t generic_offset = 0x4000'0000'8000'0000;

/// The memory that one block can reach.
class AddressSpaces {
 public:
  /// The kernel's parameters come first among the variables, and `arguments` has their values.
  AddressSpaces(std::span<const Variable> variables, std::span<const std::vector<char>> arguments,
                size_t dynamic_bytes, int threads);

  /// Poisons shared and local memory.
  void start_block();

  /// Where each active lane's `bytes` are, for the address that starts at `operand`. Throws unless
  /// all are aligned, and within a variable of that space or a device allocation.
  std::array<char*, warp_size> locate(const Warp& warp, const Instruction& in, int operand,
                                      Space space, size_t bytes, Mask mask);

 private:
  /// A range of addresses, and where its bytes are.
  struct Window {
    uint64_t start = 0, bytes = 0;
    char* data = nullptr;
    size_t thread_stride = 0;
  };

  Window window_around(uint64_t address, size_t bytes, Space space);

  std::span<const Variable> variables_;
  std::vector<Window> windows_;
  std::vector<std::vector<char>> of_block_;
  Window last_allocation_;
};

}  // namespace encore::cuda_ptx
