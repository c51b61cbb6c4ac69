#include <encore/tests/cuda_host/attention_cases.h>

namespace encore::test {
namespace {

using namespace internal;

constexpr DType f32 = DType::f32;

TEST_CASE("cuda kernels: attention over several tiles and slices") {
  for (const AttentionCase& c : {AttentionCase{70, 75, 10, false, {true, false, false, false}},
                                 {70, 40, 7, true, {false, true, true, false}},
                                 {33, 70, 70, true, {false, false, false, false}},
                                 {1, 35, max_head_size, false, {true, true, false, true}}}) {
    for (const DType dtype : {f32, DType::bf16}) {
      check_against_cpu(dtype,
                        [&](Trial& on) { run_attention(on, c, dtype, with_bias | with_dropout); });
    }
  }
}

TEST_CASE("cuda kernels: attention with positions over several tiles and slices") {
  for (const AttentionCase& c : {AttentionCase{70, 75, 10, false, {true, false, false, false}},
                                 {70, 40, 7, true, {false, true, true, false}},
                                 {33, 70, 70, true, {false, false, false, false}},
                                 {64, 64, 44, false, {true, true, true, false}},
                                 {40, 2, 5, false, {false, false, false, false}},
                                 {1, 35, max_head_size, false, {true, true, false, false}}}) {
    for (const DType dtype : {f32, DType::bf16}) {
      check_against_cpu(dtype, [&](Trial& on) { run_attention(on, c, dtype, with_all); });
    }
  }
}

TEST_CASE("cuda kernels: the positions' gradients alone, with several rows to a block") {
  check_against_cpu(f32, [](Trial& on) {
    const Shape shape{70, 5, 8, 3};
    const std::vector<int64_t> lengths = on.integers(shape[0], 0, shape[1]);
    AttentionArgs args{.q = on.input(shape, f32),
                       .k = on.input(shape, f32),
                       .v = on.input(shape, f32),
                       .out = on.output(shape, f32),
                       .logsumexp = on.output({shape[0], shape[2], shape[1]}, f32),
                       .dout = on.input(shape, f32),
                       .key_lengths = lengths,
                       .scale = 0.5,
                       .dropout = {{}, 0, 1}};
    const std::vector<int64_t> rows = position_rows({shape[1], shape[1], shape[3], false});
    args.position_rows = rows;
    add_positions(on, args, with_all);
    on->attention(args);
    on->attention_grad(args);
  });
}

TEST_CASE("cuda kernels: tensor cores, with the terms of each model") {
  const std::pair<AttentionCase, unsigned> cases[]{
      {{128, 128, 64, false}, 0},
      {{130, 70, 64, true}, with_dropout},
      {{70, 200, 32, true}, like_t5},
      {{135, 135, 44, false}, like_conformer},
      {{129, 140, 64, false}, like_deberta},
      {{130, 300, 64, false}, with_dropout},
      {{66, 66, 16, false}, with_position_q},
      // The deltas of the first row come from `out`, and those of the last are summed.
      {{20, 300, 64, false}, like_t5},
      {{65, 130, 128, true}, with_dropout},
      {{70, 66, 128, false}, like_deberta}};
  for (const auto& entry : cases) {
    INFO(entry.first.queries, " queries, size ", entry.first.size, ", terms ", entry.second);
    for (const DType dtype : {DType::bf16, DType::f16})
      check_against_cpu(dtype,
                        [&](Trial& on) { run_attention(on, entry.first, dtype, entry.second, 1); });
  }
}

TEST_CASE("cuda kernels: attention with a window, and with grouped keys") {
  const std::pair<AttentionCase, unsigned> cases[]{{{200, 200, 64, false, {}, 9, 2}, with_dropout},
                                                   {{70, 270, 8, true, {}, 70, 1}, like_t5},
                                                   {{200, 70, 8, false, {}, 0, 2}, with_bias},
                                                   {{135, 135, 8, false, {}, 40, 2}, like_deberta},
                                                   {{70, 70, 72, true, {}, INT64_MAX, 2}, 0}};
  for (const auto& entry : cases) {
    INFO(entry.first.queries, " queries, window ", entry.first.window, ", terms ", entry.second);
    for (const DType dtype : {f32, DType::bf16})
      check_against_cpu(dtype,
                        [&](Trial& on) { run_attention(on, entry.first, dtype, entry.second); });
  }
}

TEST_CASE("cuda kernels: tensor cores, with each gradient alone, and several rows to a block") {
  const auto run = [](const Shape& shape, View AttentionArgs::*wanted) {
    check_against_cpu(DType::bf16, [&](Trial& on) {
      // Of 131 rows with 4 heads, the last three share blocks with the first three.
      Lengths lengths(shape[0]);
      lengths[1] = lengths[2] = lengths[shape[0] - 1] = shape[1];
      lengths[shape[0] - 3] = 2;
      const auto input = [&] { return on.input(shape, DType::bf16); };
      AttentionArgs args{.q = input(),
                         .k = input(),
                         .v = input(),
                         .out = on.output(shape, DType::bf16),
                         .logsumexp = on.output({shape[0], shape[2], shape[1]}, f32),
                         .dout = input(),
                         .key_lengths = lengths,
                         .scale = 0.5,
                         .dropout = {{1, 2}, 10000, 1.25},
                         .position_bias = on.input({shape[2], 2 * shape[1] - 1}, f32)};
      args.*wanted = wanted == &AttentionArgs::dposition_bias
                         ? on.updated(on.input(args.position_bias.shape, f32))
                         : on.output(shape, DType::bf16);
      on->attention(args);
      on->attention_grad(args);
    });
  };
  for (const auto wanted : {&AttentionArgs::dq, &AttentionArgs::dk, &AttentionArgs::dv})
    run({4, 9, 1, 8}, wanted);
  run({131, 3, 4, 8}, &AttentionArgs::dposition_bias);
}

TEST_CASE("cuda kernels: tensor cores, with a bias that hides keys or is huge") {
  check_against_cpu(DType::bf16, [](Trial& on) {
    const Shape shape{1, 4, 1, 8};
    const Lengths lengths{4};
    constexpr float hidden = -INFINITY, huge = -3e38F;
    const std::vector<float> bias{hidden, hidden, hidden, hidden, 0,  hidden, 1, hidden,
                                  huge,   0,      huge,   2,      90, 91,     0, -90};
    const auto input = [&] { return on.input(shape, DType::bf16); };
    const auto output = [&] { return on.output(shape, DType::bf16); };
    const AttentionArgs args{input(),  input(),
                             input(),  on.input(bias, {1, 1, 4, 4}, f32),
                             output(), on.output({1, 1, 4}, f32),
                             input(),  output(),
                             output(), output(),
                             {},       lengths,
                             false,    0.5};
    on->attention(args);
    on->attention_grad(args);
  });
}

TEST_CASE("cuda kernels: attention over a cache, in one tile and in several") {
  for (const Shape& sizes : {Shape{3, 7}, {64, 300}, {256, 5}, {44, 70}}) {
    const int64_t size = sizes[0], keys = sizes[1];
    for (const DType dtype : {DType::f32, DType::bf16}) {
      check_against_cpu(dtype, [&](Trial& on) {
        const Shape rows{3, 2, size}, cache{2, 2, keys + 2, size};
        const View q = on.input(rows, dtype), k = on.input(cache, dtype),
                   v = on.input(cache, dtype);
        View slots = on.input(on.integers(3 * keys, 0, 1), {3, keys}, DType::i64);
        const View bias = on.strided_input({2, keys}, {keys + 3, 1}, DType::f32);
        on->cached_attention({q, on.output(rows, dtype), k, v, slots, {}, bias, 0.1});
        slots.strides = {1, 0};
        const View lengths = on.input(std::vector<int64_t>{keys - 1, 0, 1}, {3}, DType::i64);
        on->cached_attention({q, on.output(rows, dtype), k, v, slots, lengths, {}, 0.1});
      });
    }
  }
}

}  // namespace
}  // namespace encore::test
