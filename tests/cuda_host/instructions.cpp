#include <cstring>

#include <encore/tests/cuda_host/instructions.h>
#include <encore/tests/cuda_host/scheduler.h>
#include <encore/tests/cuda_host/traffic.h>
#include <encore/tests/cuda_stand_ins/memory.h>
#include <encore/tests/cuda_stand_ins/runtime.h>

namespace encore::cuda_host {
namespace {

void check_aligned(const void* pointer, int bytes) {
  if (reinterpret_cast<uintptr_t>(pointer) % bytes != 0) fault("misaligned address");
}

void check_shared(const void* pointer, int bytes) {
  check_aligned(pointer, bytes);
  if (!is_shared(pointer, bytes)) fault("an address is outside shared memory");
}

struct Shuffle {
  float given, taken;
  int distance;
};

void shuffle(const Lanes& lanes) {
  for (int lane = 0; lane < warp_lanes; ++lane) {
    auto& own = *static_cast<Shuffle*>(lanes[lane]);
    own.taken = static_cast<Shuffle*>(lanes[(lane ^ own.distance) % warp_lanes])->given;
  }
}

// Sanitizers have little to find in these, and most of attention's time would go in their checks.
#define ENCORE_UNCHECKED [[gnu::no_sanitize("address", "undefined", "thread")]]

using Elements = uint16_t[4][8][8];

struct Operands {
  const Matrices* matrices[2];
  void* result;
};

ENCORE_UNCHECKED void collect(void* const* lanes, int operand, Elements& to) {
  for (size_t lane = 0; lane < warp_lanes; ++lane) {
    const Matrices& own = *static_cast<Operands*>(lanes[lane])->matrices[operand];
    const auto* bytes = reinterpret_cast<const char*>(&own.bits);
    if (own.form == Matrices::Form::words) {
      for (size_t m = 0; m < 4; ++m)
        __builtin_memcpy(&to[m][lane / 4][lane % 4 * 2], bytes + 4 * m, 4);
    } else if (own.form == Matrices::Form::row) {
      __builtin_memcpy(to[lane / 8][lane % 8], bytes, 16);
    } else {
      for (size_t i = 0; i < 8; ++i) __builtin_memcpy(&to[lane / 8][i][lane % 8], bytes + 2 * i, 2);
    }
  }
}

void deal(const Lanes& lanes) {
  Elements all;
  collect(lanes.data(), 0, all);
  for (size_t lane = 0; lane < warp_lanes; ++lane) {
    auto* words = static_cast<uint32_t*>(static_cast<Operands*>(lanes[lane])->result);
    for (int m = 0; m < 4; ++m) std::memcpy(words + m, &all[m][lane / 4][lane % 4 * 2], 4);
  }
}

/// Whether one factor is zeros and the other is finite, as is common in the padding of tiles.
ENCORE_UNCHECKED bool adds_nothing(void* const* lanes, uint32_t exponent) {
  uint32_t any[2] = {}, carries = 0;
  const uint32_t mask = exponent * 0x10001, one = (exponent & -exponent) * 0x10001;
  for (int lane = 0; lane < warp_lanes; ++lane) {
    for (int i = 0; i < 2; ++i) {
      const uint4& x = static_cast<Operands*>(lanes[lane])->matrices[i]->bits;
      any[i] |= x.x | x.y | x.z | x.w;
      carries |=
          ((x.x & mask) + one) | ((x.y & mask) + one) | ((x.z & mask) + one) | ((x.w & mask) + one);
    }
  }
  return ((any[0] & 0x7FFF7FFF) == 0 || (any[1] & 0x7FFF7FFF) == 0) && (carries & 0x80008000) == 0;
}

template <DType Half>
ENCORE_UNCHECKED float value_of(uint32_t bits) {
  if (Half == DType::bf16) return __builtin_bit_cast(float, bits << 16);
  const uint32_t sign = bits >> 15 << 31, rest = (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return __builtin_bit_cast(float, sign | rest | 0x7F800000);
  return __builtin_bit_cast(float, sign | rest) * 0x1p112F;
}

template <DType Half>
ENCORE_UNCHECKED void multiply(const Lanes& all) {
  using Four = float __attribute__((vector_size(16)));
  void* const* lanes = all.data();
  if (adds_nothing(lanes, Half == DType::bf16 ? 0x7F80 : 0x7C00)) return;
  Elements a, b;
  collect(lanes, 0, a);
  collect(lanes, 1, b);
  // Four `t` of a row of `b` has the columns of the lanes for which `lane % 4` is `t`.
  Four right[16][4];
  for (int k = 0; k < 16; ++k) {
    for (size_t t = 0; t < 4; ++t) {
      const auto &low = b[k / 8], &high = b[2 + k / 8];
      right[k][t] =
          Four{value_of<Half>(low[2 * t][k % 8]), value_of<Half>(low[2 * t + 1][k % 8]),
               value_of<Half>(high[2 * t][k % 8]), value_of<Half>(high[2 * t + 1][k % 8])};
    }
  }
  for (int row = 0; row < 16; ++row) {
    Four sums[4] = {};
    for (int k = 0; k < 16; ++k) {
      const float left = value_of<Half>(a[row / 8 + k / 8 * 2][row % 8][k % 8]);
#pragma GCC unroll 4
      for (int t = 0; t < 4; ++t) sums[t] += left * right[k][t];
    }
#pragma GCC unroll 4
    for (int t = 0; t < 4; ++t) {
      auto* c = static_cast<float*>(static_cast<Operands*>(lanes[row % 8 * 4 + t])->result);
      for (int i = 0; i < 4; ++i) c[row / 8 * 2 + i % 2 + i / 2 * 4] += sums[t][i];
    }
  }
}

}  // namespace

float shuffle_xor(unsigned mask, float value, int distance) {
  if (mask != 0xFFFFFFFFU) fault("the host-built device shuffles only whole warps");
  Shuffle own{value, 0, distance};
  meet_warp(&own, shuffle);
  return own.taken;
}

void start_copy(void* to, const void* from, int bytes, bool exists, int line) {
  if (pretence.kernel_architecture < 80) fault("cp.async needs sm_80");
  check_shared(to, bytes);
  check_aligned(from, bytes);
  if (!is_device_address(from)) fault("a kernel touched host memory");
  note_access(Space::shared, line, to, bytes);
  note_access(Space::global, line, exists ? from : nullptr, bytes);
  std::memset(to, 0xFF, bytes);
  defer_copy({to, exists ? from : nullptr, bytes});
}

void finish_copies() {
  for (Copy copy{}; take_copy(copy);) {
    if (copy.from != nullptr) {
      std::memcpy(copy.to, copy.from, copy.bytes);
    } else {
      std::memset(copy.to, 0, copy.bytes);
    }
  }
}

Matrices load_matrices(const uint16_t* row, bool transposed) {
  Matrices own{{}, transposed ? Matrices::Form::column : Matrices::Form::row};
  check_shared(row, sizeof own.bits);
  note_access(Space::shared, 0, row, sizeof own.bits);
  std::memcpy(&own.bits, row, sizeof own.bits);
  return own;
}

uint4 words_of(const Matrices& matrices) {
  uint32_t words[4] = {};
  Operands own{{&matrices}, words};
  meet_warp(&own, deal);
  return {words[0], words[1], words[2], words[3]};
}

void multiply_add(DType half, float* c, const Matrices& a, const Matrices& b) {
  Operands own{{&a, &b}, c};
  meet_warp(&own, half == DType::bf16 ? multiply<DType::bf16> : multiply<DType::f16>);
}

}  // namespace encore::cuda_host
