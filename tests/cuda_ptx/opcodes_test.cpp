// Single instructions at the edges of their definitions in the PTX manual. The kernels' own tests
// cover the ordinary cases.

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <doctest/doctest.h>
#include <encore/tests/cuda_ptx/rounding.h>
#include <encore/tests/cuda_ptx/snippet.h>

namespace encore::test {
namespace {

TEST_CASE("ptx opcodes: within a lane") {
  const std::pair<const char*, uint32_t> cases[]{
      {"shl.b32 %r1, 1, 32;", 0},
      {"shr.u32 %r1, -1, 40;", 0},
      {"shr.s32 %r1, -8, 40;", 0xFFFFFFFF},
      {"rem.s32 %r1, -7, 2;", 0xFFFFFFFF},
      {"div.s32 %r1, 0x80000000, -1;", 0x80000000},
      {"mul.hi.s32 %r1, -1, 2;", 0xFFFFFFFF},
      {"mul.hi.u32 %r1, -1, 2;", 1},
      {"mul.wide.u16 %r1, 0xFFFF, 0xFFFF;", 0xFFFE0001},
      {"bfe.u32 %r1, 0xABCD, 4, 8;", 0xBC},
      {"bfe.s32 %r1, 0xABCD, 4, 8;", 0xFFFFFFBC},
      {"bfe.u32 %r1, 0xF0000000, 28, 8;", 0xF},
      {"bfi.b32 %r1, 0x123, 0xFFFF, 4, 8;", 0xF23F},
      {"prmt.b32 %r1, 0x33221100, 0x87665544, 0xF714;", 0xFF871144},
      {"lop3.b32 %r1, 0xF0, 0xCC, 0xAA, 0x1A;", 0x1A},
      {"shf.l.wrap.b32 %r1, 0xA0000000, 0xB, 36;", 0xBA},
      {"shf.r.wrap.b32 %r1, 0xA0, 0xB, 4;", 0xB000000A},
      {"popc.b64 %r1, -2;", 63},
      {"clz.b32 %r1, 0;", 32},
      {"mov.b32 {%rs0, %rs1}, 0x12345678; mov.b32 %r1, {%rs1, %rs0};", 0x56781234},
      {"st.shared.u8 [tile], 0x80; ld.shared.s8 %rd1, [tile]; mov.b64 {_, %r1}, %rd1;", 0xFFFFFFFF},
      {"st.shared.u8 [tile], 0x80; ld.shared.u8 %rd1, [tile]; mov.b64 {_, %r1}, %rd1;", 0},
      {"max.f32 %r1, 0f7FC00000, 0f3F800000;", 0x3F800000},
      {"min.f32 %r1, 0f00000000, 0f80000000;", 0x80000000},
      {"copysign.f32 %r1, 0fBF800000, 0f40000000;", 0xC0000000},
      // 1 - 2⁻¹⁰⁰, and its negative.
      {"add.rz.f32 %r1, 0f3F800000, 0f8D800000;", 0x3F7FFFFF},
      {"fma.rm.f32 %r1, 0f3F800000, 0f3F800000, 0f8D800000;", 0x3F7FFFFF},
      {"fma.rz.f32 %r1, 0fBF800000, 0f3F800000, 0f0D800000;", 0xBF7FFFFF},
      {"fma.rm.f32 %r1, 0fBF800000, 0f3F800000, 0f0D800000;", 0xBF800000},
      {"ex2.approx.ftz.f32 %r1, 0fC2FE0000;", 0},
      {"cvt.rni.s32.f32 %r1, 0f40200000;", 2},
      {"cvt.rzi.s32.f32 %r1, 0f7F800000;", 0x7FFFFFFF},
      {"cvt.rzi.s32.f32 %r1, 0f7FC00000;", 0},
      {"cvt.sat.f32.f32 %r1, 0f7FC00000;", 0},
      {"cvt.rn.bf16x2.f32 %r1, 0f3F800000, 0f40000000;", 0x3F804000},
      {"add.f16x2 %r1, 0x3C004000, 0x3C004000;", 0x40004400},
      // The product, 1.5 (1 + 2⁻⁷), is a tie, which a tiny negative term decides.
      {"fma.rn.bf16x2 %r1, 0x3FC03FC0, 0x3F813F81, 0x8D800000;", 0x3FC13FC2}};
  for (const auto& row : cases)
    CHECK_MESSAGE(Snippet(row.first).results[0] == row.second, std::string(row.first));
}

TEST_CASE("ptx opcodes: across lanes") {
  const auto check = [](const std::string& text, uint32_t (*expected)(uint32_t)) {
    CHECK_MESSAGE(Snippet(text).gives(expected), text);
  };
  check("shfl.sync.up.b32 %r1, %r0, 2, 0, -1;", [](uint32_t i) { return i < 2 ? i : i - 2; });
  check("shfl.sync.down.b32 %r1, %r0, 2, 0x181F, -1;",
        [](uint32_t i) { return i % 8 < 6 ? i + 2 : i; });
  check("shfl.sync.idx.b32 %r1|%p0, %r0, 5, 0x1C1F, -1;", [](uint32_t i) { return i / 4 * 4 + 1; });
  const std::string first_three = "setp.lt.u32 %p0, %r0, 3;", number = "selp.u32 %r1, 1, 0, %p1;";
  check(first_three + "vote.sync.ballot.b32 %r1, %p0, -1;", [](uint32_t) { return 7U; });
  check(first_three + "vote.sync.any.pred %p1, %p0, -1;" + number, [](uint32_t) { return 1U; });
  check(first_three + "vote.sync.all.pred %p1, %p0, -1;" + number, [](uint32_t) { return 0U; });
  check("st.shared.u32 [tile], 0; atom.shared.inc.u32 %r1, [tile], 9;",
        [](uint32_t i) { return i % 10; });

  // Each element of this matrix is 8 times its row, plus its column.
  const std::string matrix = "mad.lo.u32 %r2, %r0, 0x20002, 0x10000;";
  const auto transposed = [](uint32_t i) { return (i % 4 * 16 + i / 4) * 0x10001 + 0x80000; };
  check(matrix + "movmatrix.sync.aligned.m8n8.trans.b16 %r1, %r2;", transposed);
  check(matrix + R"(mad.lo.u32 %r3, %r0, 16, tile;
                    stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r3], {%r2};
                    mad.lo.u32 %r3, %r0, 4, tile;
                    ld.shared.u32 %r1, [%r3];)",
        transposed);
}

/// Of every half, the floats just around it and around the tie above it.
template <class Ours, class Theirs>
int disagreements(int dropped_bits) {
  int count = 0;
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    const float value = std::bit_cast<Theirs>(static_cast<uint16_t>(bits));
    if (std::isnan(value)) {
      count += !std::isnan(Ours::widen(bits)) || Ours::narrow(value) != cuda_ptx::half_nan;
      continue;
    }
    count += std::bit_cast<uint32_t>(Ours::widen(bits)) != std::bit_cast<uint32_t>(value);
    const auto tie = std::bit_cast<float>(std::bit_cast<uint32_t>(value) | 1 << (dropped_bits - 1));
    for (const float x :
         {value, value / 2, tie, std::nextafter(tie, 0.0F), std::nextafter(tie, 2 * tie)})
      count += Ours::narrow(x) != std::bit_cast<uint16_t>(Theirs(x));
  }
  return count;
}

TEST_CASE("ptx opcodes: halves convert as in NVIDIA's headers") {
  CHECK(disagreements<cuda_ptx::Bf16, __nv_bfloat16>(16) == 0);
  CHECK(disagreements<cuda_ptx::F16, __half>(13) == 0);
}

}  // namespace
}  // namespace encore::test
