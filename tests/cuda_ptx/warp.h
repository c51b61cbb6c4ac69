#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <type_traits>
#include <vector>

// What an instruction works on. A warp executes each instruction once, for all its active lanes.

namespace encore::cuda_ptx {

constexpr int warp_size = 32;

/// A bit for each lane.
using Mask = uint32_t;
constexpr Mask all_lanes = ~Mask{0};

/// A register of up to 32 bits, or a predicate, in every lane. A 64-bit register is two in a row:
/// the low words, then the high ones.
struct alignas(32) Slot {
  uint32_t& operator[](int lane) { return words[lane]; }
  uint32_t operator[](int lane) const { return words[lane]; }

  uint32_t words[warp_size];
};

/// What unwritten registers and memory hold: NaN in every float type.
constexpr uint32_t poison = ~uint32_t{0};

inline constexpr Slot lane_bits = [] {
  Slot bits{};
  for (int lane = 0; lane < warp_size; ++lane) bits.words[lane] = Mask{1} << lane;
  return bits;
}();

template <class Visit>
void for_lanes(Mask mask, Visit visit) {
  for (; mask != 0; mask &= mask - 1) visit(std::countr_zero(mask));
}

/// The lanes in which a predicate is true.
inline Mask mask_of(const Slot& predicate) {
  Mask mask = 0;
  for (int lane = 0; lane < warp_size; ++lane)
    mask |= lane_bits[lane] & -Mask{predicate[lane] != 0};
  return mask;
}

template <class T>
constexpr int slots_of = sizeof(T) == 8 ? 2 : 1;

template <class T>
T get(const Slot* slots, int lane) {
  if constexpr (sizeof(T) == 8) {
    return std::bit_cast<T>(uint64_t{slots[1][lane]} << 32 | slots[0][lane]);
  } else if constexpr (sizeof(T) == 4) {
    return std::bit_cast<T>(slots[0][lane]);
  } else {
    return static_cast<T>(slots[0][lane]);
  }
}

template <class T>
void put(Slot* slots, int lane, T value) {
  if constexpr (sizeof(T) == 8) {
    slots[0][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value));
    slots[1][lane] = static_cast<uint32_t>(std::bit_cast<uint64_t>(value) >> 32);
  } else if constexpr (sizeof(T) == 4) {
    slots[0][lane] = std::bit_cast<uint32_t>(value);
  } else {
    slots[0][lane] = static_cast<uint32_t>(value);  // NOLINT(bugprone-signed-char-misuse)
  }
}

enum class Space : uint8_t { generic, global, shared, local, param, constant };

struct Instruction;
struct Warp;
/// Throws an `Error` for a fault. The mask is never empty.
using Handler = void (*)(Warp&, const Instruction&, Mask);

struct Instruction {
  static constexpr int max_operands = 14;
  static constexpr uint32_t unguarded = ~uint32_t{0};

  bool is_wide(int operand) const { return (wide >> operand & 1) != 0; }

  /// Null for a branch or a barrier, which ends a basic block.
  Handler run = nullptr;
  /// The slot of the predicate after `@`.
  uint32_t guard = unguarded;
  bool negates_guard = false;
  Space space = Space::generic;
  uint8_t outputs = 0, count = 0;
  /// A bit for each operand: whether it has 64 bits, and whether it is a constant.
  uint16_t wide = 0, constant = 0;
  /// The slots of the outputs, and then of the inputs. Vectors are flattened, and an address is two
  /// operands, its base and its offset.
  std::array<uint32_t, max_operands> operands{};
};

/// A `cp.async` on its way.
struct Copy {
  char* to;
  std::array<char, 16> data;
  int bytes, lane;
  /// How many groups its lane has committed since.
  int age = 0;
};

class AddressSpaces;

struct Warp {
  const Slot* read(const Instruction& in, int operand) const {
    return &slots[in.operands[operand]];
  }

  /// Sets the active lanes of an output. A register that is wider than `T` gets it extended.
  template <class T>
  void write(const Instruction& in, int operand, const Slot* values, Mask mask) {
    Slot* to = &slots[in.operands[operand]];
    if (mask == all_lanes) {
      for (int i = 0; i < slots_of<T>; ++i) to[i] = values[i];
    } else {
      for (int i = 0; i < slots_of<T>; ++i) blend(to[i], values[i], mask);
    }
    if (sizeof(T) < 8 && in.is_wide(operand)) extend(to, std::is_signed_v<T>, mask);
  }

  static void blend(Slot& to, const Slot& from, Mask mask);
  static void extend(Slot* to, bool is_signed, Mask mask);

  std::vector<Slot> slots;
  /// The lanes that the block has threads for, and the thread of lane 0.
  Mask lanes = 0;
  int first_thread = 0;
  AddressSpaces* spaces = nullptr;
  std::vector<Copy> copies;
};

}  // namespace encore::cuda_ptx
