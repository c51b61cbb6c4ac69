#include <array>
#include <bit>
#include <cstring>

#include <encore/tests/cuda_host/instructions.h>
#include <encore/tests/cuda_host/memory.h>
#include <encore/tests/cuda_host/scheduler.h>
#include <encore/tests/cuda_host/traffic.h>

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

struct Matrices {
  uint16_t row[8], taken[8];
};

template <bool Transposed>
void deal_matrices(const Lanes& lanes) {
  for (int lane = 0; lane < warp_lanes; ++lane) {
    for (int i = 0; i < 8; ++i) {
      const int row = lane / 4, column = lane % 4 * 2 + i % 2;
      const auto* from = static_cast<Matrices*>(lanes[i / 2 * 8 + (Transposed ? column : row)]);
      static_cast<Matrices*>(lanes[lane])->taken[i] = from->row[Transposed ? row : column];
    }
  }
}

struct Product {
  uint16_t a[8], b[4];
  float c[4];
};

template <DType Half>
[[gnu::always_inline]] inline float value_of(uint32_t bits) {
  if (Half == DType::bf16) return std::bit_cast<float>(bits << 16);
  const uint32_t sign = bits >> 15 << 31, rest = (bits & 0x7FFF) << 13;
  if ((bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | rest | 0x7F800000);
  return std::bit_cast<float>(sign | rest) * 0x1p112F;
}

/// Sanitizers have little to find here, and most of attention's time would go in their checks.
template <DType Half>
[[gnu::no_sanitize("address", "undefined", "thread")]] void multiply(const Lanes& lanes) {
  using Row = float __attribute__((vector_size(32)));
  void* const* operands = lanes.data();
  float a[16][16];
  Row b[16];
  for (int lane = 0; lane < warp_lanes; ++lane) {
    const auto& own = *static_cast<Product*>(operands[lane]);
    const int g = lane / 4, t = lane % 4;
    for (int i = 0; i < 8; ++i)
      a[g + i / 2 % 2 * 8][2 * t + i % 2 + i / 4 * 8] = value_of<Half>(own.a[i]);
    for (int i = 0; i < 4; ++i) b[2 * t + i % 2 + i / 2 * 8][g] = value_of<Half>(own.b[i]);
  }
  for (int row = 0; row < 16; ++row) {
    Row sums{};
    for (int k = 0; k < 16; ++k) sums += a[row][k] * b[k];
    for (int column = 0; column < 8; ++column)
      static_cast<Product*>(operands[row % 8 * 4 + column / 2])->c[row / 8 * 2 + column % 2] +=
          sums[column];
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

uint4 load_matrices(const uint16_t* row, bool transposed) {
  Matrices own{};
  check_shared(row, sizeof own.row);
  note_access(Space::shared, 0, row, sizeof own.row);
  std::memcpy(own.row, row, sizeof own.row);
  meet_warp(&own, transposed ? deal_matrices<true> : deal_matrices<false>);
  return std::bit_cast<uint4>(own.taken);
}

void multiply_add(DType half, float* c, const uint4& a, const uint2& b) {
  Product own{};
  std::memcpy(own.a, &a, sizeof own.a);
  std::memcpy(own.b, &b, sizeof own.b);
  std::memcpy(own.c, c, sizeof own.c);
  meet_warp(&own, half == DType::bf16 ? multiply<DType::bf16> : multiply<DType::f16>);
  std::memcpy(c, own.c, sizeof own.c);
}

}  // namespace encore::cuda_host
