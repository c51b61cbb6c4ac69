// Integer arithmetic, logic, and moves between registers.

#include <algorithm>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/opcodes.h>

namespace encore::cuda_ptx {
namespace {

constexpr Types<u16, s16, u32, s32, u64, s64> integers;
constexpr Types<s16, s32, s64> signed_integers;
constexpr Types<u16, s16, u32, s32> narrow_integers;
constexpr Types<u16, u32, u64> bits;
constexpr Types<u32, u64> words;

template <class T>
constexpr u32 bits_in = 8 * sizeof(T);

/// Unsigned, and not promoted to `int`, so that arithmetic wraps.
template <class T>
auto wrapping(T value) {
  return static_cast<std::conditional_t<sizeof(T) == 8, u64, u32>>(value);
}

template <class T>
auto doubled(T value) {
  constexpr bool is_signed = std::is_signed_v<T>;
  if constexpr (sizeof(T) == 2) {
    return static_cast<std::conditional_t<is_signed, s32, u32>>(value);
  } else if constexpr (sizeof(T) == 4) {
    return static_cast<std::conditional_t<is_signed, s64, u64>>(value);
  } else {
    return static_cast<std::conditional_t<is_signed, __int128_t, __uint128_t>>(value);
  }
}
template <class T>
using Doubled = decltype(doubled(T{}));

template <class T>
T high_product(T a, T b) {
  return static_cast<T>(doubled(a) * doubled(b) >> bits_in<T>);
}

/// PTX leaves division by zero unspecified, and it must not trap here.
template <class T>
T quotient(T a, T b) {
  if (b == 0) return static_cast<T>(-1);
  return static_cast<T>(std::is_signed_v<T> && b == static_cast<T>(-1) ? -wrapping(a) : a / b);
}

template <class T>
T shift_right(T a, u32 count) {
  if (std::is_unsigned_v<T> && count >= bits_in<T>) return 0;
  return static_cast<T>(a >> std::min(count, bits_in<T> - 1));
}

template <class T>
T shift_left(T a, u32 count) {
  return count >= bits_in<T> ? T{0} : static_cast<T>(wrapping(a) << count);
}

template <class T>
T extract_field(T a, u32 start, u32 length) {
  start &= 255;
  length = std::min(length & 255, bits_in<T>);
  if (length == 0) return 0;
  return shift_right(shift_left(shift_right(a, start), bits_in<T> - length), bits_in<T> - length);
}

template <class T>
T insert_field(T field, T base, u32 start, u32 length) {
  const T place = shift_left<T>(shift_left<T>(1, length & 255) - 1, start & 255);
  return (base & ~place) | (shift_left(field, start & 255) & place);
}

u64 joined(u32 low, u32 high) { return u64{high} << 32 | low; }

/// Each nibble picks one of eight bytes, or with its top bit that byte's sign.
u32 permute(u32 a, u32 b, u32 selector) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i) {
    const u32 nibble = selector >> 4 * i;
    const u32 byte = ((nibble & 4) != 0 ? b : a) >> 8 * (nibble & 3) & 255;
    result |= ((nibble & 8) != 0 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

u32 look_up(u32 a, u32 b, u32 c, u32 truth_table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row) {
    result |= ((row & 4) != 0 ? a : ~a) & ((row & 2) != 0 ? b : ~b) & ((row & 1) != 0 ? c : ~c) &
              -(truth_table >> row & 1);
  }
  return result;
}

/// `mov.b64 {low, high}, whole`, and the like.
template <class Part, int Count>
void unpack(Warp& warp, const Instruction& in, Mask mask) {
  using Whole = std::conditional_t<sizeof(Part) * Count == 8, u64, u32>;
  Slot parts[Count];
  for (int i = 0; i < Count; ++i) {
    for (int lane = 0; lane < warp_size; ++lane)
      parts[i][lane] =
          static_cast<Part>(get<Whole>(warp.read(in, Count), lane) >> bits_in<Part> * i);
  }
  for (int i = 0; i < Count; ++i) warp.write<Part>(in, i, &parts[i], mask);
}

void add_arithmetic(Opcodes& table) {
  table.lanewise("add", integers, []<class T>(T a, T b) { return T(wrapping(a) + wrapping(b)); });
  table.lanewise("sub", integers, []<class T>(T a, T b) { return T(wrapping(a) - wrapping(b)); });
  table.lanewise("mul.lo", integers,
                 []<class T>(T a, T b) { return T(wrapping(a) * wrapping(b)); });
  table.lanewise("mul.hi", integers, []<class T>(T a, T b) { return high_product(a, b); });
  table.lanewise("mul.wide", narrow_integers,
                 []<class T>(T a, T b) { return doubled(a) * doubled(b); });
  table.lanewise("mad.lo", integers,
                 []<class T>(T a, T b, T c) { return T(wrapping(a) * wrapping(b) + wrapping(c)); });
  table.lanewise("mad.wide", narrow_integers, []<class T>(T a, T b, Doubled<T> c) {
    return Doubled<T>(wrapping(doubled(a) * doubled(b)) + wrapping(c));
  });
  table.lanewise("div", integers, []<class T>(T a, T b) { return quotient(a, b); });
  table.lanewise("rem", integers, []<class T>(T a, T b) {
    return T(wrapping(a) - wrapping(quotient(a, b)) * wrapping(b));
  });
  table.lanewise("neg", signed_integers, []<class T>(T a) { return T(-wrapping(a)); });
  table.lanewise("abs", signed_integers, []<class T>(T a) { return a < 0 ? T(-wrapping(a)) : a; });
  table.lanewise("min", integers, []<class T>(T a, T b) { return a < b ? a : b; });
  table.lanewise("max", integers, []<class T>(T a, T b) { return a > b ? a : b; });
  table.lanewise("setp.eq", integers, []<class T>(T a, T b) { return a == b; });
  table.lanewise("setp.ne", integers, []<class T>(T a, T b) { return a != b; });
  table.lanewise("setp.lt", integers, []<class T>(T a, T b) { return a < b; });
  table.lanewise("setp.le", integers, []<class T>(T a, T b) { return a <= b; });
  table.lanewise("setp.gt", integers, []<class T>(T a, T b) { return a > b; });
  table.lanewise("setp.ge", integers, []<class T>(T a, T b) { return a >= b; });
}

void add_logic(Opcodes& table) {
  table.lanewise("and", bits, []<class T>(T a, T b) { return T(a & b); });
  table.lanewise("or", bits, []<class T>(T a, T b) { return T(a | b); });
  table.lanewise("xor", bits, []<class T>(T a, T b) { return T(a ^ b); });
  table.lanewise("not", bits, []<class T>(T a) { return T(~a); });
  table.lanewise("and.pred", [](bool a, bool b) { return (u32{a} & u32{b}) != 0; });
  table.lanewise("or.pred", [](bool a, bool b) { return (u32{a} | u32{b}) != 0; });
  table.lanewise("xor.pred", [](bool a, bool b) { return a != b; });
  table.lanewise("not.pred", [](bool a) { return !a; });
  table.lanewise("lop3.b32",
                 [](u32 a, u32 b, u32 c, u32 truth) { return look_up(a, b, c, truth); });
  table.lanewise("shl", bits, []<class T>(T a, u32 count) { return shift_left(a, count); });
  table.lanewise("shr", integers, []<class T>(T a, u32 count) { return shift_right(a, count); });
  table.lanewise("shf.l.wrap.b32",
                 [](u32 a, u32 b, u32 count) { return u32(joined(a, b) << count % 32 >> 32); });
  table.lanewise("shf.r.wrap.b32",
                 [](u32 a, u32 b, u32 count) { return u32(joined(a, b) >> count % 32); });
  table.lanewise("bfe", Types<u32, s32, u64, s64>{}, []<class T>(T a, u32 start, u32 length) {
    return extract_field(a, start, length);
  });
  table.lanewise("bfi", words, []<class T>(T field, T base, u32 start, u32 length) {
    return insert_field(field, base, start, length);
  });
  table.lanewise("prmt.b32", [](u32 a, u32 b, u32 selector) { return permute(a, b, selector); });
  table.lanewise("popc", words, []<class T>(T a) { return std::popcount(a); });
  table.lanewise("clz", words, []<class T>(T a) { return std::countl_zero(a); });
}

void add_moves(Opcodes& table) {
  const auto select = []<class T>(T a, T b, bool first) { return first ? a : b; };
  table.lanewise("selp", integers, select);
  table.lanewise("selp", Types<float, double>{}, select);
  const auto move = []<class T>(T a) { return a; };
  table.lanewise("mov", integers, move);
  table.lanewise("mov", Types<bool, float, double>{}, move);
  // The decoder adds `.pack` or `.unpack` and the count to a move that has a vector.
  table.lanewise("mov.pack2.b32", [](u16 low, u16 high) { return u32{high} << 16 | low; });
  table.lanewise("mov.pack2.b64", [](u32 low, u32 high) { return joined(low, high); });
  table.lanewise("mov.pack4.b64", [](u16 a, u16 b, u16 c, u16 d) {
    return joined(u32{b} << 16 | a, u32{d} << 16 | c);
  });
  table.add("mov.unpack2.b32", {unpack<u16, 2>, 2, 1});
  table.add("mov.unpack2.b64", {unpack<u32, 2>, 2, 1});
  table.add("mov.unpack4.b64", {unpack<u16, 4>, 4, 1});
  table.add("trap", {[](Warp&, const Instruction&, Mask) { fail("the kernel trapped"); }, 0, 0});
}

}  // namespace

void add_integer_opcodes(Opcodes& table) {
  add_arithmetic(table);
  add_logic(table);
  add_moves(table);
}

}  // namespace encore::cuda_ptx
