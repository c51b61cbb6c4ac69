#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include <encore/tests/cuda_ptx/warp.h>

// The table of instructions. A row names an opcode with all its modifiers, apart from a state space
// and cache hints, so that nothing unknown can pass for something known.

namespace encore::cuda_ptx {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;

template <class... T>
struct Types {};

/// As in `.s32`.
template <class T>
std::string suffix() {
  if constexpr (std::is_same_v<T, bool>) return ".pred";
  const char* kind = std::is_floating_point_v<T> ? ".f" : std::is_signed_v<T> ? ".s" : ".u";
  return kind + std::to_string(8 * sizeof(T));
}

struct Opcode {
  Handler run;
  /// As `Instruction` counts them.
  int outputs, inputs;
};

class Opcodes {
 public:
  /// Null if there is no such row.
  static const Opcode* find(const std::string& name);

  void add(std::string name, Opcode opcode);

  /// An instruction whose result in each lane is a function of that lane's inputs. The function
  /// also runs on whatever the inactive lanes hold.
  template <class Function>
  void lanewise(const std::string& name, Function /*function*/) {
    add(name, opcode_of(Function{}, decltype(&Function::operator()){}));
  }

  /// The same for each of several types, whose suffix ends the name.
  template <class... T, class Function>
  void lanewise(const std::string& name, Types<T...> /*types*/, Function /*function*/) {
    (add(name + suffix<T>(), opcode_of(Function{}, decltype(&Function::template operator()<T>){})),
     ...);
  }

 private:
  template <class Function, class Result, class... Inputs>
  static Opcode opcode_of(Function /*function*/, Result (Function::* /*call*/)(Inputs...) const) {
    const Handler run = [](Warp& warp, const Instruction& in, Mask mask) {
      Slot result[slots_of<Result>];
      [&]<int... I>(std::integer_sequence<int, I...>) {
        const Slot* const inputs[]{warp.read(in, 1 + I)...};
        for (int lane = 0; lane < warp_size; ++lane)
          put<Result>(result, lane, Function{}(get<Inputs>(inputs[I], lane)...));
      }
      (std::make_integer_sequence<int, sizeof...(Inputs)>{});
      warp.write<Result>(in, 0, result, mask);
    };
    return {run, 1, sizeof...(Inputs)};
  }

  std::unordered_map<std::string, Opcode> rows_;
};

// A file for each.
void add_integer_opcodes(Opcodes& table);
void add_float_opcodes(Opcodes& table);
void add_conversion_opcodes(Opcodes& table);
void add_memory_opcodes(Opcodes& table);
void add_collective_opcodes(Opcodes& table);

}  // namespace encore::cuda_ptx
