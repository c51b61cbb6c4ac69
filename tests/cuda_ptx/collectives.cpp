// The instructions that a warp's lanes execute together: shuffles, votes and those on matrices.
//
// Fragment layouts are those of the PTX manual, which CUTLASS's `MMA_Traits` and `Copy_Traits`
// repeat. All are made of 8 by 8 matrices, of which lane `4 * row + pair` has that row's columns
// `2 * pair` and the next: in one register if they are halves, and in two if they are floats.

#include <algorithm>
#include <cstring>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/opcodes.h>
#include <encore/tests/cuda_ptx/rounding.h>
#include <encore/tests/cuda_ptx/spaces.h>

namespace encore::cuda_ptx {
namespace {

void require_whole_warp(Mask mask) {
  if (mask != all_lanes) fail("only ", std::popcount(mask), " lanes of the warp reach this");
}

/// The last operand has the lanes that each lane expects. Those without a thread may be among them.
const Slot& require_members(const Warp& warp, const Instruction& in, Mask mask) {
  const Slot& members = *warp.read(in, in.count - 1);
  for_lanes(mask, [&](int lane) {
    if ((members[lane] & lane_bits[lane]) == 0) fail("lane ", lane, " is not in its own mask");
    if (const Mask missing = members[lane] & warp.lanes & ~mask; missing != 0)
      fail("lane ", std::countr_zero(missing), " is in the mask, but does not reach this");
  });
  return members;
}

enum class Shuffle { up, down, butterfly, index };

/// Its outputs are the value and whether its source was in range. Its inputs are the value, the
/// distance or the lane, the range's limit with the bits that number a segment, and the members.
template <Shuffle Mode>
void shuffle(Warp& warp, const Instruction& in, Mask mask) {
  const Slot& members = require_members(warp, in, mask);
  const Slot &value = *warp.read(in, 2), &chosen = *warp.read(in, 3), &range = *warp.read(in, 4);
  Slot result, in_range;
  for (int lane = 0; lane < warp_size; ++lane) {
    const auto field = [&](const Slot& slot, int shift) { return int(slot[lane] >> shift & 31); };
    const int b = field(chosen, 0), segment = field(range, 8), first = lane & segment;
    const int limit = first | (field(range, 0) & ~segment);
    int source = Mode == Shuffle::up          ? lane - b
                 : Mode == Shuffle::down      ? lane + b
                 : Mode == Shuffle::butterfly ? lane ^ b
                                              : first | (b & ~segment);
    in_range[lane] = Mode == Shuffle::up ? source >= limit : source <= limit;
    if (in_range[lane] == 0) source = lane;
    result[lane] = (mask & members[lane] & lane_bits[source]) != 0 ? value[source] : poison;
  }
  warp.write<u32>(in, 0, &result, mask);
  warp.write<bool>(in, 1, &in_range, mask);
}

/// `Count` is given the members that say yes, and all the members.
template <class Count>
Opcode vote(Count /*count*/) {
  const Handler run = [](Warp& warp, const Instruction& in, Mask mask) {
    const Slot& members = require_members(warp, in, mask);
    const Mask ayes = mask_of(*warp.read(in, 1)) & mask;
    Slot result;
    for (int lane = 0; lane < warp_size; ++lane)
      result[lane] = Count{}(ayes & members[lane], mask & members[lane]);
    warp.write<u32>(in, 0, &result, mask);
  };
  return {run, 1, 2};
}

void synchronize(Warp& warp, const Instruction& in, Mask mask) { require_members(warp, in, mask); }

Slot transposed(const Slot& matrix) {
  u16 before[8][8], after[8][8];
  std::memcpy(before, &matrix, sizeof matrix);
  for (int row = 0; row < 8; ++row) {
    for (int column = 0; column < 8; ++column) after[row][column] = before[column][row];
  }
  return std::bit_cast<Slot>(after);
}

constexpr int row_bytes = 16;

/// Lane `8 * m + row` has the address of that row of matrix `m`.
template <int Count, bool Transposes>
void load_matrices(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  const auto rows =
      warp.spaces->locate(warp, in, Count, in.space, row_bytes, all_lanes >> (32 - 8 * Count));
  for (int m = 0; m < Count; ++m) {
    Slot matrix;
    for (int row = 0; row < 8; ++row) std::memcpy(&matrix[4 * row], rows[8 * m + row], row_bytes);
    if (Transposes) matrix = transposed(matrix);
    warp.write<u32>(in, m, &matrix, mask);
  }
}

template <int Count, bool Transposes>
void store_matrices(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  const auto rows =
      warp.spaces->locate(warp, in, 0, in.space, row_bytes, all_lanes >> (32 - 8 * Count));
  for (int m = 0; m < Count; ++m) {
    Slot matrix = Transposes ? transposed(*warp.read(in, 2 + m)) : *warp.read(in, 2 + m);
    for (int row = 0; row < 8; ++row) std::memcpy(rows[8 * m + row], &matrix[4 * row], row_bytes);
  }
}

void transpose_matrix(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  const Slot matrix = transposed(*warp.read(in, 1));
  warp.write<u32>(in, 0, &matrix, mask);
}

using Matrix = std::array<std::array<float, 8>, 8>;

Matrix from_columns(const Slot& even, const Slot& odd) {
  u32 elements[2 * warp_size];
  for (int lane = 0; lane < warp_size; ++lane) {
    elements[2 * size_t(lane)] = even[lane];
    elements[2 * size_t(lane) + 1] = odd[lane];
  }
  return std::bit_cast<Matrix>(elements);
}

template <class Half>
Matrix widened(const Slot& matrix) {
  const auto halves = std::bit_cast<std::array<u16, 64>>(matrix);
  std::array<float, 64> elements;
  std::ranges::transform(halves, elements.begin(), Half::widen);
  return std::bit_cast<Matrix>(elements);
}

/// `d = a · b + c`, of 16 by 16 and 16 by 8. The registers of `a` go down and then across, those of
/// `c` and `d` down, and those of `b` down with each matrix transposed.
template <class Half>
void multiply(Warp& warp, const Instruction& in, Mask mask) {
  require_whole_warp(mask);
  constexpr int a = 4, b = 8, c = 10;
  const Matrix right[]{widened<Half>(transposed(*warp.read(in, b))),
                       widened<Half>(transposed(*warp.read(in, b + 1)))};
  Slot result[4];
  for (int down = 0; down < 2; ++down) {
    const Matrix left[]{widened<Half>(*warp.read(in, a + down)),
                        widened<Half>(*warp.read(in, a + 2 + down))};
    const Matrix start =
        from_columns(*warp.read(in, c + 2 * down), *warp.read(in, c + 2 * down + 1));
    using Row = float __attribute__((vector_size(sizeof(Matrix) / 8)));
    Row sums[8];
    std::memcpy(sums, &start, sizeof sums);
    for (int k = 0; k < 16; ++k) {
      Row factors;
      std::memcpy(&factors, &right[k / 8][k % 8], sizeof factors);
      for (int row = 0; row < 8; ++row) sums[row] += left[k / 8][row][k % 8] * factors;
    }
    const auto pairs = std::bit_cast<std::array<u64, warp_size>>(sums);
    for (int lane = 0; lane < warp_size; ++lane) put(&result[2 * size_t(down)], lane, pairs[lane]);
  }
  for (int i = 0; i < 4; ++i) warp.write<u32>(in, i, &result[i], mask);
}

template <int Count>
void add_matrix_accesses(Opcodes& table) {
  const std::string shape = "matrix.sync.aligned.m8n8.x" + std::to_string(Count);
  table.add("ld" + shape + ".b16", {load_matrices<Count, false>, Count, 2});
  table.add("ld" + shape + ".trans.b16", {load_matrices<Count, true>, Count, 2});
  table.add("st" + shape + ".b16", {store_matrices<Count, false>, 0, 2 + Count});
  table.add("st" + shape + ".trans.b16", {store_matrices<Count, true>, 0, 2 + Count});
}

}  // namespace

void add_collective_opcodes(Opcodes& table) {
  table.add("bar.warp.sync", {synchronize, 0, 1});
  table.add("shfl.sync.up.b32", {shuffle<Shuffle::up>, 2, 4});
  table.add("shfl.sync.down.b32", {shuffle<Shuffle::down>, 2, 4});
  table.add("shfl.sync.bfly.b32", {shuffle<Shuffle::butterfly>, 2, 4});
  table.add("shfl.sync.idx.b32", {shuffle<Shuffle::index>, 2, 4});
  table.add("vote.sync.ballot.b32", vote([](Mask ayes, Mask) { return ayes; }));
  table.add("vote.sync.any.pred", vote([](Mask ayes, Mask) { return ayes != 0; }));
  table.add("vote.sync.all.pred", vote([](Mask ayes, Mask members) { return ayes == members; }));
  add_matrix_accesses<1>(table);
  add_matrix_accesses<2>(table);
  add_matrix_accesses<4>(table);
  table.add("movmatrix.sync.aligned.m8n8.trans.b16", {transpose_matrix, 1, 1});
  table.add("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", {multiply<Bf16>, 4, 10});
  table.add("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", {multiply<F16>, 4, 10});
}

}  // namespace encore::cuda_ptx
