// The hot kernels' accesses, at the workloads' widths in bf16. `--success` prints the figures.

#include <set>

#include <encore/tests/cuda_host/attention_cases.h>
#include <encore/tests/cuda_host/ctc_cases.h>
#include <encore/tests/cuda_host/traffic.h>

namespace encore::test {
namespace {

using namespace internal;

constexpr DType bf16 = DType::bf16, f32 = DType::f32;

struct Limits {
  /// What the kernels may move through global memory, as a multiple of the least that they must.
  double bytes = 1;
  double sectors = 1.01, narrow_share = 0.01, passes = 1;
};

/// `kernels` returns the least bytes, or zero where blocks read the same values through the cache.
void check_traffic(std::string_view name, const Limits& limits,
                   const std::function<int64_t(Trial&)>& kernels) {
  Trial trial(cuda());
  cuda().synchronize();
  cuda_host::start_counting_traffic();
  const int64_t least_bytes = kernels(trial);
  cuda().synchronize();
  const cuda_host::Traffic x = cuda_host::stop_counting_traffic();
  const auto ratio = [](int64_t a, int64_t b) {
    return static_cast<double>(a) / static_cast<double>(b);
  };
  INFO(name);
  REQUIRE(x.bytes >= std::max<int64_t>(least_bytes, 1));
  if (least_bytes > 0) CHECK(ratio(x.bytes, least_bytes) <= limits.bytes);
  CHECK(ratio(x.sectors, x.least_sectors) <= limits.sectors);
  CHECK(1 - ratio(x.wide_bytes, x.bytes) <= limits.narrow_share);
  if (x.least_passes > 0) CHECK(ratio(x.passes, x.least_passes) <= limits.passes);
}

TEST_CASE("cuda traffic: attention on tensor cores") {
  const auto check = [](std::string_view name, int64_t size, unsigned terms, const Limits& limits) {
    check_traffic(name, limits, [&](Trial& on) {
      run_attention(on, {128, 128, size, false}, bf16, terms, 1);
      return 0;
    });
  };
  // A float for each query goes by itself.
  check("plain", 64, with_dropout, {.narrow_share = 0.02});
  check("wide heads", 128, with_dropout, {});
  // A full bias's gradient is the plain kernel's, which moves single elements.
  check("bias", 64, with_bias, {.sectors = 1.4, .narrow_share = 0.6});
  // The sums of windows are floats that go alone or in pairs, which weighs much at this length.
  check("T5", 64, like_t5, {.narrow_share = 0.05});
  // Shearing the other side's term takes two passes.
  check("DeBERTa", 64, like_deberta, {.sectors = 1.03, .narrow_share = 0.5, .passes = 1.04});
  // A head of 88 bytes goes in pieces of 8, and straddles sectors.
  check("Conformer", 44, like_conformer, {.sectors = 1.2, .narrow_share = 1, .passes = 1.01});
}

TEST_CASE("cuda traffic: attention of a single query") {
  check_traffic("single query", {.bytes = 1.03, .narrow_share = 0.02}, [](Trial& on) {
    const Shape rows{2, 1, 64}, cache{2, 1, 256, 64};
    const View slots = on.input(std::vector<int64_t>{0, 1}, {2}, DType::i64);
    on->cached_attention({on.input(rows, bf16),
                          on.output(rows, bf16),
                          on.input(cache, bf16),
                          on.input(cache, bf16),
                          {slots.data, slots.dtype, {2, 256}, {1, 0}},
                          {},
                          {},
                          0.125});
    return 2 * cache.numel() * 2;
  });
}

TEST_CASE("cuda traffic: softmax") {
  const auto check = [](std::string_view name, const Shape& shape, const Limits& limits) {
    check_traffic(name, limits, [&](Trial& on) {
      for (const bool logarithm : {false, true}) {
        const SoftmaxArgs args{logarithm, on.input(shape, bf16), on.output(shape, f32),
                               on.input(shape, f32), on.output(shape, bf16)};
        on->softmax(args);
        on->softmax_grad(args);
      }
      return 2 * shape.numel() * (2 * 2 + 3 * 4);
    });
  };
  check("letters", {64, 32}, {});
  check("keys", {16, 512}, {});
  check("word pieces", {16, 1025}, {});
  // Beyond 4096 elements, it is read twice.
  check("a vocabulary", {2, 32128}, {.bytes = 1.45});
}

TEST_CASE("cuda traffic: CTC") {
  const auto check = [](std::string_view name, const Shape& shape, int64_t labels,
                        const Limits& limits) {
    check_traffic(name, limits, [&](Trial& on) {
      run_ctc(on, shape, {shape[1]}, {0, labels}, bf16);
      // A double for each state is written twice and read twice.
      return shape[1] * (shape[2] * (4 + 2) + (2 * labels + 1) * 4 * 8);
    });
  };
  // The rest is the labels and their emissions, which lie scattered among the classes. A thread has
  // one state, and an odd count of those straddles sectors.
  check("letters", {1, 250, 32}, 60, {.bytes = 1.3, .sectors = 1.2, .narrow_share = 0.97});
  check("word pieces", {1, 100, 1025}, 40, {.bytes = 1.12, .sectors = 1.31, .narrow_share = 0.4});
}

TEST_CASE("cuda traffic: an embedding and its gradient") {
  const Shape table{1, 300, 768}, picked{1, 512, 768};
  const auto ids = [&](Trial& on) {
    std::vector<int64_t> rows = on.integers(picked[1], 0, table[1] - 1);
    std::fill_n(rows.rbegin(), 100, 0);
    const View index = on.input(rows, {picked[1]}, DType::i64);
    return std::pair{View{index.data, index.dtype, picked, {0, 1, 0}},
                     std::ssize(std::set(rows.begin(), rows.end()))};
  };
  // The rest is the indices, and their sorting.
  check_traffic("embedding", {.bytes = 1.01}, [&](Trial& on) {
    on->gather({on.input(table, f32), ids(on).first, on.output(picked, f32)});
    return 2 * picked.numel() * 4;
  });
  check_traffic("its gradient", {.bytes = 1.05, .sectors = 1.03, .narrow_share = 0.05},
                [&](Trial& on) {
                  const auto [index, distinct] = ids(on);
                  on->scatter_add({on.input(table, f32), index, on.input(picked, f32)});
                  return (picked[1] + 2 * distinct) * table[2] * 4;
                });
}

TEST_CASE("cuda traffic: memory-bound kernels") {
  const Shape shape{128, 768}, channels{768};
  const int64_t bytes = shape.numel() * 2;
  const auto map = [&](Trial& on, Formula formula, DType from) {
    on->map({formula, f32, {{{on.input(shape, from)}}}, on.output(shape, bf16)});
    return bytes + shape.numel() * size_of(from);
  };
  check_traffic("activation", {}, [&](Trial& on) { return map(on, Formula::gelu, bf16); });
  check_traffic("cast", {}, [&](Trial& on) { return map(on, Formula::copy, f32); });
  check_traffic("dropout and add", {}, [&](Trial& on) {
    on->dropout({on.input(shape, bf16),
                 on.input(shape, bf16),
                 on.output(shape, bf16),
                 {{5, 6}, 6000, 1.1}});
    return 3 * bytes;
  });
  // What is beyond the least is partial sums.
  check_traffic("bias gradient", {.bytes = 1.1}, [&](Trial& on) {
    on->reduce({ReduceArgs::Kind::sum, on.input({1, 128, 768}, bf16), on.output({1, 768}, f32)});
    return bytes;
  });
  const auto norm = [&](Trial& on, const Shape& x) {
    return NormArgs{on.input(x, bf16),        on.input(channels, f32),  on.input(channels, f32),
                    on.output(x, bf16),       on.input(x, bf16),        on.output(x, bf16),
                    on.output(channels, f32), on.output(channels, f32), 1e-5};
  };
  check_traffic("layer norm without parameters", {}, [&](Trial& on) {
    const NormArgs args{.x = on.input(shape, bf16),
                        .y = on.output(shape, bf16),
                        .dy = on.input(shape, bf16),
                        .dx = on.output(shape, bf16),
                        .epsilon = 1e-5};
    on->layer_norm(args);
    on->layer_norm_grad(args);
    return 5 * bytes;
  });
  check_traffic("layer norm", {}, [&](Trial& on) {
    const NormArgs args = norm(on, shape);
    on->layer_norm(args);
    on->layer_norm_grad(args);
    return 0;
  });
  for (const bool is_backward : {false, true}) {
    check_traffic(is_backward ? "group norm's gradient" : "group norm",
                  {.bytes = 1.25, .sectors = 1.15, .narrow_share = 0.02}, [&](Trial& on) {
                    const Lengths lengths{128};
                    NormArgs args = norm(on, {1, 128, 768});
                    args.groups = 768;
                    args.lengths = lengths;
                    is_backward ? on->group_norm_grad(args) : on->group_norm(args);
                    return (is_backward ? 5 : 3) * bytes;
                  });
  }
  check_traffic("cross-entropy", {.bytes = 1.01, .sectors = 1.03}, [&](Trial& on) {
    const Shape logits{3, 30522}, rows{3};
    const CrossEntropyArgs args{on.input(logits, bf16),
                                on.output(logits, bf16),
                                on.input(on.integers(3, 0, 99), rows, DType::i64),
                                on.output(rows, f32),
                                on.output(rows, f32),
                                on.input(rows, f32)};
    on->cross_entropy(args);
    on->cross_entropy_grad(args);
    return 3 * logits.numel() * 2;
  });
  check_traffic("depthwise", {.sectors = 1.1, .narrow_share = 0.02}, [&](Trial& on) {
    const Shape x{1, 128, 1, 176};
    const ConvArgs args{
        on.input(x, bf16), on.input({176, 1, 31, 1}, bf16), on.input(x, bf16), {1, 15, 1}, {}, 176};
    on->conv(args);
    on->conv_input_grad(args);
    on->conv_weight_grad(args);
    return 0;
  });
  check_traffic("optimizer", {.bytes = 1.01}, [&](Trial& on) {
    const Shape flat{shape.numel()};
    const AdamWArgs::Entry entry{on.input(flat, f32),
                                 on.input(flat, f32),
                                 on.input(flat, f32),
                                 on.output(flat, f32),
                                 0.1,
                                 0,
                                 1,
                                 1};
    on->sum_squares(
        {{&entry.grad, 1}, on.output({ceil_div(flat.numel(), SquaresArgs::usual_chunk)}, f32)});
    on->scale({{&entry.grad, 1}, 0.5});
    on->adamw({{&entry, 1}, 0.9, 0.99, 1e-8});
    return 10 * flat.numel() * 4;
  });
}

}  // namespace
}  // namespace encore::test
