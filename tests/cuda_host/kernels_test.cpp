#include <encore/tests/cuda_host/parity.h>

namespace encore::test {
namespace {

using namespace internal;

constexpr DType f32 = DType::f32;

TEST_CASE("cuda kernels: map on packs, on their tail, and on strides") {
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      const auto sum_of_products = [&](const View& a, const View& b, const View& c) {
        on->map({Formula::sum_of_products,
                 f32,
                 {{{a}, {b}, {c}, {{}, 0.5}}},
                 on.output(a.shape, dtype)});
      };
      const Shape line{2061}, rows{37, 24}, cube{5, 6, 7};
      for (const int64_t skip : {0, 1}) {
        const View a = on.strided_input(line, {1}, dtype, skip), b = on.input(line, f32);
        sum_of_products(a, b, on.strided_input(line, {0}, dtype));
      }
      for (const int64_t row_stride : {32, 33}) {
        const View a = on.strided_input(rows, {row_stride, 1}, dtype);
        const View b = on.strided_input(rows, {0, 1}, f32);
        sum_of_products(a, b, on.strided_input(rows, {1, 0}, dtype));
      }
      const View a = on.strided_input(cube, {1, 35, 5}, dtype), b = on.input(cube, DType::i32);
      sum_of_products(a, b, on.strided_input(cube, {0, 2, 0}, DType::boolean));
    });
  }
}

TEST_CASE("cuda kernels: reductions in one pass and in two") {
  using Kind = ReduceArgs::Kind;
  for (const Shape& shape :
       {Shape{1, 20000, 1}, {2, 700, 45}, {300, 9, 1}, {3, 50, 3}, {5, 1, 70}}) {
    for (const DType dtype : {f32, DType::bf16, DType::i32}) {
      check_against_cpu(dtype, [&](Trial& on) {
        // Few distinct values, so that extremes tie.
        const std::vector<int64_t> values = on.integers(shape.numel(), -40, 50);
        const View x = on.input(values, shape, dtype);
        const Shape out{shape[0], shape[2]};
        on->reduce(
            {Kind::sum, x, on.output(out, compute_type(dtype)), is_floating(dtype) ? 3. : 1.});
        for (const Kind kind : {Kind::max, Kind::min}) on->reduce({kind, x, on.output(out, dtype)});
        for (const Kind kind : {Kind::argmax, Kind::argmin}) {
          on->reduce({kind, x, on.output(out, DType::i64)});
        }
      });
    }
  }
  check_against_cpu(f32, [](Trial& on) {
    std::vector<float> values = on.noise(20000);
    values[12345] = values[19000] = NAN;
    const View x = on.input(values, {1, 20000, 1}, f32);
    on->reduce({Kind::min, x, on.output({1, 1}, f32)});
    on->reduce({Kind::argmax, x, on.output({1, 1}, DType::i64)});
  });
}

TEST_CASE("cuda kernels: gather, and scatter_add with rows dealt out") {
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      const Shape table{2, 11, 40}, picked{2, 100, 40};
      View index = on.input(on.integers(200, 0, 10), {2, 100}, DType::i64);
      index = {index.data, index.dtype, picked, {100, 1, 0}};
      on->gather({on.input(table, dtype), index, on.output(picked, dtype)});
      on->scatter_add({on.updated(on.input(table, f32)), index, on.input(picked, dtype)});
    });
  }
}

TEST_CASE("cuda kernels: random values and dropout") {
  using Kind = GenerateArgs::Kind;
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      for (const Kind kind : {Kind::ramp, Kind::uniform, Kind::normal}) {
        on->generate({kind, -1, 2, {3, 4}, on.output({601}, dtype)});
      }
      on->generate({Kind::integer, -5, 1000, {3, 4}, on.output({601}, DType::i64)});
      for (const Shape& shape : {Shape{70, 40}, {70, 43}}) {
        const DropoutMask mask{{5, 6}, 20000, 1.5};
        const View x = on.input(shape, dtype);
        on->dropout({x, on.input(shape, dtype), on.output(shape, dtype), mask});
        on->dropout({x, {}, on.output(shape, dtype), mask});
      }
    });
  }
}

TEST_CASE("cuda kernels: softmax and cross-entropy on rows of several warps") {
  const Shape shape{4, 700};
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      std::vector<float> values = on.noise(shape.numel(), 3);
      std::fill_n(values.begin(), 1000, -INFINITY);
      const View x = on.input(values, shape, dtype), dy = on.input(shape, f32);
      for (const bool logarithm : {false, true}) {
        const SoftmaxArgs args{logarithm, x, on.output(shape, f32), dy, on.output(shape, dtype)};
        on->softmax(args);
        on->softmax_grad(args);
      }
      const View labels = on.input(std::vector<int64_t>{-100, 699, 0, 300}, {4}, DType::i64);
      const CrossEntropyArgs args{x,
                                  on.output(shape, dtype),
                                  labels,
                                  on.output({4}, f32),
                                  on.output({4}, f32),
                                  on.input({4}, f32)};
      on->cross_entropy(args);
      on->cross_entropy_grad(args);
    });
  }
}

NormArgs norm_args(Trial& on, const Shape& shape, DType dtype) {
  const Shape channels{shape[-1]};
  return {on.input(shape, dtype),   on.input(channels, f32),  on.input(channels, f32),
          on.output(shape, dtype),  on.input(shape, dtype),   on.output(shape, dtype),
          on.output(channels, f32), on.output(channels, f32), 1e-5};
}

TEST_CASE("cuda kernels: norms whose sums span blocks") {
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      for (const bool subtract_mean : {true, false}) {
        NormArgs args = norm_args(on, {19, 600}, dtype);
        args.subtract_mean = subtract_mean;
        on->layer_norm(args);
        on->layer_norm_grad(args);
      }
      const Lengths lengths{400, 0, 123};
      for (const int64_t groups : {1, 3, 12}) {
        NormArgs args = norm_args(on, {3, 400, 12}, dtype);
        args.groups = groups;
        args.lengths = lengths;
        on->group_norm(args);
        on->group_norm_grad(args);
      }
    });
  }
}

TEST_CASE("cuda kernels: more rows than a launch has blocks") {
  check_against_cpu(f32, [](Trial& on) {
    const Shape shape{(1 << 16) + 5, 2};
    const View labels = on.input(on.integers(shape[0], -1, 1), {shape[0]}, DType::i64);
    on->cross_entropy_grad({on.input(shape, f32),
                            on.output(shape, f32),
                            labels,
                            {},
                            on.input({shape[0]}, f32),
                            on.input({shape[0]}, f32)});
  });
}

TEST_CASE("cuda kernels: AdamW over more parameters than a launch takes") {
  check_against_cpu(f32, [](Trial& on) {
    std::vector<AdamWArgs::Entry> entries;
    for (int64_t i = 0; i < 50; ++i) {
      const Shape shape{i % 20 == 3 ? 5000 : i + 1};
      const std::vector<float> squares(shape[0], 0.25F);
      entries.push_back({on.updated(on.input(shape, f32)), on.input(shape, f32),
                         on.updated(on.input(shape, f32)),
                         on.updated(on.input(squares, shape, f32)), 0.1,
                         0.01 * static_cast<double>(i), 0.19, 0.02});
    }
    on->adamw({entries, 0.9, 0.99, 1e-8});
  });
}

TEST_CASE("cuda kernels: products in each layout, with each way to add a bias") {
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      for (const int64_t n : {16, 7, 1}) {
        for (const int64_t skip : {0, 1}) {
          const View bias = on.strided_input({n}, {1}, dtype, skip);
          for (const Shape& a : {Shape{45, 9, 1}, {0, 1, 8}}) {
            for (const Shape& b : {Shape{0, n, 1}, {200, 1, 11}}) {
              on->matmul({on.strided_input({3, 5, 9}, a, dtype, skip),
                          on.strided_input({3, 9, n}, b, dtype), bias,
                          on.output({3, 5, n}, dtype)});
            }
          }
        }
      }
    });
  }
  check_against_cpu(f32, [](Trial& on) {
    const Shape shape{66000, 1, 1};  // beyond a grid's last dimension
    on->matmul({on.input(shape, f32), on.input(shape, f32), {}, on.output(shape, f32)});
  });
}

TEST_CASE("cuda kernels: a product added to what is there") {
  check_against_cpu(f32, [](Trial& on) {
    const View a = on.input({2, 5, 9}, f32), b = on.input({2, 9, 16}, f32);
    on->matmul({a, b, {}, on.updated(on.input({2, 5, 16}, f32)), true});
  });
}

struct ConvCase {
  Shape x, weight, y;
  ConvArgs::Axis time, width;
};

void check_conv(const ConvCase& c) {
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      const ConvArgs given{
          on.input(c.x, dtype), on.input(c.weight, dtype), on.input(c.y, dtype), c.time, c.width,
          c.x[3] / c.weight[1]};
      const auto writing = [&](View ConvArgs::*result) {
        ConvArgs args = given;
        args.*result = on.output((given.*result).shape, dtype);
        return args;
      };
      on->conv(writing(&ConvArgs::y));
      on->conv_input_grad(writing(&ConvArgs::x));
      on->conv_weight_grad(writing(&ConvArgs::weight));
    });
  }
}

TEST_CASE("cuda kernels: convolutions over time, whole and stopping short") {
  for (const int64_t out_time : {13, 12, 5, 1}) {
    for (const int64_t groups : {1, 2}) {
      check_conv({{2, 20, 1, 4}, {6, 4 / groups, 3, 1}, {2, out_time, 1, 6}, {2, 5, 2}, {}});
    }
  }
}

TEST_CASE("cuda kernels: convolutions over time and width") {
  const ConvArgs::Axis halving{2, 1, 1};
  check_conv({{2, 21, 16, 1}, {8, 1, 3, 3}, {2, 11, 8, 8}, halving, halving});
  check_conv({{2, 20, 9, 8}, {8, 1, 3, 3}, {2, 10, 5, 8}, halving, halving});
  check_conv({{2, 20, 9, 8}, {5, 8, 3, 3}, {2, 10, 5, 5}, halving, halving});
  for (const int64_t out_time : {13, 5}) {
    check_conv({{2, 20, 9, 4}, {6, 2, 3, 2}, {2, out_time, 4, 6}, {2, 5, 2}, {3, 1, 1}});
  }
  // Each differs from the one before only along the width, and so needs a plan of its own.
  check_conv({{2, 7, 1, 4}, {6, 4, 3, 1}, {2, 5, 1, 6}, {}, {}});
  check_conv({{2, 7, 1, 4}, {6, 4, 3, 3}, {2, 5, 1, 6}, {}, {1, 1, 1}});
  check_conv({{2, 7, 1, 4}, {6, 4, 3, 3}, {2, 5, 1, 6}, {}, {1, 2, 2}});
}

struct AttentionCase {
  int64_t queries, keys, size;
  bool causal;
  /// Which of the bias's dimensions are broadcast.
  std::array<bool, 4> shared;
};

/// Some of the tables' rows are read at several distances, and some at none.
std::vector<int64_t> position_rows(const AttentionCase& c) {
  std::vector<int64_t> rows;
  for (int64_t d = 0; d < c.queries + c.keys - 1; ++d)
    rows.push_back(std::clamp<int64_t>(d < 50 ? d : 50 + d / 3, 3, 90));
  if (c.causal) std::ranges::reverse(rows);
  return rows;
}

void add_positions(Trial& on, AttentionArgs& args) {
  const Shape q = args.q.shape, positions{92, q[2], q[3]},
              distances{q[2], q[1] + args.k.shape[1] - 1};
  const DType dtype = args.q.dtype;
  args.q_for_positions = on.strided_input(q, {q[3], q[0] * q[2] * q[3], q[0] * q[3], 1}, dtype);
  args.position_k = on.input(positions, dtype);
  args.dq_for_positions = on.output(q, dtype);
  args.dposition_k = on.updated(on.input(positions, f32));
  args.position_q = on.input(positions, dtype);
  args.dposition_q = on.updated(on.input(positions, f32));
  args.position_bias = on.input(distances, f32);
  args.dposition_bias = on.updated(on.input(distances, f32));
}

void run_attention(Trial& on, const AttentionCase& c, DType dtype, bool with_positions) {
  const Shape q{3, c.queries, 2, c.size}, k{3, c.keys, 2, c.size}, scores{3, 2, c.queries, c.keys};
  const Lengths lengths{c.keys, 0, c.keys / 2};
  const auto with_nan_padding = [&] {
    std::vector<float> values = on.noise(k.numel());
    std::fill_n(values.begin() + k.product(1, 4), k.product(1, 4), NAN);
    std::fill_n(values.rbegin(), (c.keys - lengths[2]) * k.product(2, 4), NAN);
    return on.input(values, k, dtype);
  };
  Shape stored = scores;
  for (int dim = 0; dim < 4; ++dim) stored[dim] = c.shared.at(dim) ? 1 : scores[dim];
  Shape strides = dense_strides(stored);
  for (int dim = 0; dim < 4; ++dim) strides[dim] = c.shared.at(dim) ? 0 : strides[dim];

  AttentionArgs args{
      on.strided_input(q, {c.queries * c.size * 2, c.size, c.queries * c.size, 1}, dtype),
      with_nan_padding(),
      with_nan_padding(),
      on.strided_input(scores, strides, f32),
      on.output(q, dtype),
      on.output({3, 2, c.queries}, f32),
      on.input(q, dtype),
      on.output(q, dtype),
      on.output(k, dtype),
      on.output(k, dtype),
      on.updated(on.strided_input(scores, strides, f32)),
      lengths,
      c.causal,
      1 / std::sqrt(static_cast<double>(c.size)),
      {{1, 2}, 10000, 1.25}};
  const std::vector<int64_t> rows = position_rows(c);
  if (with_positions) {
    args.position_rows = rows;
    add_positions(on, args);
  }
  on->attention(args);
  on->attention_grad(args);
}

TEST_CASE("cuda kernels: attention over several tiles and slices") {
  for (const AttentionCase& c : {AttentionCase{70, 75, 10, false, {true, false, false, false}},
                                 {70, 40, 7, true, {false, true, true, false}},
                                 {33, 70, 70, true, {false, false, false, false}},
                                 {1, 35, max_head_size, false, {true, true, false, true}}}) {
    for (const DType dtype : {f32, DType::bf16}) {
      check_against_cpu(dtype, [&](Trial& on) { run_attention(on, c, dtype, false); });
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
      check_against_cpu(dtype, [&](Trial& on) { run_attention(on, c, dtype, true); });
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
    add_positions(on, args);
    on->attention(args);
    on->attention_grad(args);
  });
}

TEST_CASE("cuda kernels: CTC with states across several warps") {
  check_against_cpu(f32, [](Trial& on) {
    const Shape shape{5, 90, 6};
    // The last three rows have no labels, no frames, and too few frames.
    const Lengths lengths{90, 50, 20, 0, 3}, offsets{0, 40, 47, 47, 49, 54};
    const std::vector<int64_t> labels = on.integers(offsets.back(), 0, 4);
    const View log_probs = on.output(shape, f32);
    on->softmax({true, on.input({450, 6}, f32), {log_probs.data, f32, {450, 6}, {6, 1}}});
    CtcArgs args{log_probs,
                 on.output(shape, f32),
                 on.output({5}, f32),
                 on.input({5}, f32),
                 on.workspace({5, 2, 81}),
                 lengths,
                 labels,
                 offsets,
                 5};
    on->ctc(args);
    args.workspace = on.workspace({5, 92, 81});
    on->ctc_grad(args);
  });
}

}  // namespace
}  // namespace encore::test
