// Each inline PTX wrapper against arithmetic. On a GPU these come first: no other test can tell a
// mistake in a wrapper from one in a kernel.

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include <doctest/doctest.h>
#include <encore/core/internal/map.h>
#include <encore/tests/cuda/probes.h>

namespace encore::test {
namespace {

void put_half(Registers& registers, int lane, int index, uint32_t bits) {
  registers.at(lane).at(index / 2) |= bits << (index % 2 * 16);
}

TEST_CASE("cuda instructions: cp.async copies its bytes, or writes as many zeros") {
  if (!has_tensor_cores()) return;
  Registers given{};
  for (uint32_t i = 0; i < 32 * 4; ++i) given.at(i / 4).at(i % 4) = 100 + i;
  for (const auto& [probe, words] :
       {std::pair{Probe::copy_4, 1U}, {Probe::copy_8, 2}, {Probe::copy_16, 4}}) {
    Registers expected{};
    for (uint32_t i = 0; i < 32 * 4; ++i)
      expected.at(i / 4).at(i % 4) = i % 4 >= words ? 7 : i / 4 % 2 == 0 ? 100 + i : 0;
    CHECK(run_probe(probe, given) == expected);
  }
}

TEST_CASE("cuda instructions: ldmatrix deals out rows, or columns") {
  // Element (row, column) of matrix m is 100 m + 10 row + column.
  Registers given{}, plain{}, transposed{};
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < 8; ++i) {
      put_half(given, 31 - lane, i, lane / 8 * 100 + lane % 8 * 10 + i);
      put_half(plain, lane, i, i / 2 * 100 + lane / 4 * 10 + lane % 4 * 2 + i % 2);
      put_half(transposed, lane, i, i / 2 * 100 + (lane % 4 * 2 + i % 2) * 10 + lane / 4);
    }
  }
  CHECK(run_probe(Probe::load_matrices, given) == plain);
  CHECK(run_probe(Probe::load_matrices_transposed, given) == transposed);
}

/// Small integers, so that every sum is exact.
float left(int row, int k) { return static_cast<float>((row * 7 + k * k * 3) % 23 - 11); }
float right(int k, int column) { return static_cast<float>((k * 5 + column * column) % 19 - 9); }

uint32_t bits_of(float value, DType dtype) {
  uint16_t bits = 0;
  const Tensor half = internal::copy_as(tensor(std::array{value}, cpu()), dtype);
  std::memcpy(&bits, to_bytes(half).data(), sizeof bits);
  return bits;
}

/// How many of the 256 results are wrong, if two of each lane's words are swapped first.
int wrong_sums(DType dtype, int first, int second) {
  Registers given{};
  for (int lane = 0; lane < 32; ++lane) {
    const int g = lane / 4, t = lane % 4;
    for (int i = 0; i < 8; ++i) {
      put_half(given, lane, 16 + i,
               bits_of(left(g + (i & 2) * 4, 2 * t + (i & 1) + (i & 4) * 2), dtype));
      put_half(given, lane, 24 + i,
               bits_of(right(2 * t + (i & 1) + (i & 2) * 4, g + (i & 4) * 2), dtype));
      given.at(lane).at(i) = std::bit_cast<uint32_t>(static_cast<float>(8 * lane + i));
    }
    std::swap(given.at(lane).at(first), given.at(lane).at(second));
  }
  const Registers found =
      run_probe(dtype == DType::bf16 ? Probe::multiply_bf16 : Probe::multiply_f16, given);
  int wrong = 0;
  for (int index = 0; index < 256; ++index) {
    const int lane = index / 8, i = index % 8;
    auto sum = static_cast<float>(index);
    for (int k = 0; k < 16; ++k)
      sum += left(lane / 4 + (i & 2) * 4, k) * right(k, lane % 4 * 2 + (i & 1) + (i & 4) * 2);
    wrong += std::bit_cast<float>(found.at(lane).at(i)) != sum ? 1 : 0;
  }
  return wrong;
}

TEST_CASE("cuda instructions: mma adds a product, and a swapped fragment shows") {
  if (!has_tensor_cores()) return;
  for (const DType dtype : {DType::bf16, DType::f16}) {
    CHECK(wrong_sums(dtype, 0, 0) == 0);
    CHECK(wrong_sums(dtype, 9, 10) > 128);
    CHECK(wrong_sums(dtype, 12, 13) > 64);
  }
}

TEST_CASE("cuda instructions: shuffles give every lane the result of its group") {
  Registers given{}, expected{};
  for (uint32_t lane = 0; lane < 32; ++lane) {
    given.at(lane)[0] =
        lane / 4 * 10 + (lane + lane / 4) % 4;  // the largest has each place in turn
    expected.at(lane) = {4 * 280 + 8 * 6, lane / 4 * 10 + 3};
  }
  CHECK(run_probe(Probe::shuffles, given) == expected);
}

TEST_CASE("cuda instructions: wide products, functions of bits, and spread tops") {
  Registers given{}, expected{};
  for (uint32_t lane = 0; lane < 32; ++lane) {
    const uint32_t a = 0x9E3779B9 * (lane + 1), b = 0x85EBCA6B * (lane + 3), c = a * b, d = c ^ a;
    const uint64_t product = uint64_t{a} * b;
    const uint32_t low = (d & 0x8000) != 0 ? 0xFFFF : 0, high = d >> 31 != 0 ? 0xFFFF0000 : 0;
    given.at(lane) = {a, b, c, d};
    expected.at(lane) = {static_cast<uint32_t>(product), static_cast<uint32_t>(product >> 32),
                         (a & ~b) | c, low | high};
  }
  CHECK(run_probe(Probe::words, given) == expected);
}

TEST_CASE("cuda instructions: the quick exponential") {
  const auto argument = [](int lane) {
    return lane == 0 ? -INFINITY : static_cast<float>(lane - 28);
  };
  Registers given{};
  for (int lane = 0; lane < 32; ++lane) given.at(lane)[0] = std::bit_cast<uint32_t>(argument(lane));
  const Registers found = run_probe(Probe::quick_exp, given);
  for (int lane = 0; lane < 32; ++lane) {
    const double expected = std::exp(double{argument(lane)});
    CHECK(std::abs(std::bit_cast<float>(found.at(lane)[0]) - expected) <= 1e-5 * expected);
  }
}

}  // namespace
}  // namespace encore::test
