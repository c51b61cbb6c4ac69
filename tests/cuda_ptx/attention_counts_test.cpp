// Attention's warp instructions for each tile of 64 queries by 64 keys, over all the launches of a
// forward and a backward pass: in bf16, with one head of 64, and dropout.

#include <cmath>
#include <cstdio>

#include <doctest/doctest.h>
#include <encore/encore.h>
#include <encore/tests/cuda_ptx/counts.h>

namespace encore::test {
namespace {

using namespace cuda_ptx;

constexpr int64_t width = 64, tile = 64;

Tensor input(const Shape& shape, DType dtype = DType::bf16) {
  return randn(shape, dtype, cuda()).set_requires_grad();
}

int64_t instructions_per_tile(const char* name, int64_t batch, int64_t length,
                              AttentionOptions options) {
  options.dropout = 0.1;
  const Shape shape{batch, length, width};
  Tensors inputs{input(shape), input(shape), input(shape)};
  for (const Tensor& table : {options.position_k, options.position_q, options.position_bias}) {
    if (table.defined()) inputs.push_back(table);
  }
  const Tensor seed = randn(shape, DType::bf16, cuda());
  cuda().synchronize();
  const Counts before = counts();
  const Tensors grads =
      grad(attention(inputs[0], inputs[1], inputs[2], options), inputs, {.seed = seed});
  cuda().synchronize();
  const Counts added = counts_since(before);
  for (const Tensor& x : grads) CHECK(std::isfinite(sum(x).item<float>()));

  const int64_t tiles = batch * (length / tile) * (length / tile);
  const Count all = total(added);
  std::printf("%s, %ld rows of %ld: %ld warp instructions a tile\n%s\n", name, batch, length,
              all.instructions / tiles, table_of(added, tiles).c_str());
  // Forward has two products and backward at least four, and each is 128 `mma`.
  CHECK(all.mma / tiles >= 6 * 128);
  return all.instructions / tiles;
}

TEST_CASE("ptx counts: plain attention") {
  CHECK(instructions_per_tile("plain", 4, 512, {}) <= 12000);
}

// The tables' gradients are finished once for a whole batch, so this one is the workload's.
TEST_CASE("ptx counts: DeBERTa's attention") {
  constexpr int64_t length = 512, rows = 2 * length - 1;
  AttentionOptions options{.position_k = input({rows, width}), .position_q = input({rows, width})};
  for (int64_t row = rows - 1; row >= 0; --row) options.position_rows.push_back(row);
  CHECK(instructions_per_tile("DeBERTa", 32, length, options) <= 36000);
}

TEST_CASE("ptx counts: T5's attention") {
  const auto count = [](int64_t batch, int64_t length) {
    const Tensor bias = input({1, 2 * length - 1}, DType::f32);
    return instructions_per_tile("T5", batch, length, {.scale = 1, .position_bias = bias});
  };
  CHECK(count(16, 256) <= 20000);  // the workload's length
  CHECK(count(4, 512) <= 16000);
}

}  // namespace
}  // namespace encore::test
