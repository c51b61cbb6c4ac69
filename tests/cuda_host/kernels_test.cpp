#include <numeric>

#include <encore/tests/cuda_host/ctc_cases.h>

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
      const Shape slabs{3, 5, 16};
      const View cropped = on.strided_input(slabs, {200, 24, 1}, dtype),
                 repeated = on.strided_input(slabs, {0, 16, 1}, f32);
      sum_of_products(cropped, repeated, on.strided_input(slabs, {5, 1, 0}, DType::boolean));
      const View a = on.strided_input(cube, {1, 35, 5}, dtype), b = on.input(cube, DType::i32);
      sum_of_products(a, b, on.strided_input(cube, {0, 2, 0}, DType::boolean));
    });
  }
}

TEST_CASE("cuda kernels: reductions in one pass and in two") {
  using Kind = ReduceArgs::Kind;
  for (const Shape& shape : {Shape{1, 20000, 1},
                             {2, 700, 45},
                             {300, 9, 1},
                             {3, 50, 3},
                             {5, 1, 70},
                             {2, 150, 264},
                             {1, 9, 64}}) {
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

TEST_CASE("cuda kernels: gather of whole rows, in each width of access") {
  for (const DType dtype : {DType::u8, DType::bf16, f32, DType::i64}) {
    check_against_cpu(f32, [&](Trial& on) {
      for (const int64_t inner : {1, 6, 12, 48}) {
        for (const int64_t skip : {0, 1, 4}) {
          const Shape table{2, 11, inner}, picked{2, 37, inner};
          const View index = on.input(on.integers(37, 0, 10), {37}, DType::i64);
          const int64_t size = skip + table.numel();
          auto* start = static_cast<char*>(on.input(on.integers(size, 0, 255), {size}, dtype).data);
          on->gather({{start + skip * size_of(dtype), dtype, table, dense_strides(table)},
                      {index.data, index.dtype, picked, {0, 1, 0}},
                      on.output(picked, dtype)});
        }
      }
    });
  }
}

TEST_CASE("cuda kernels: scatter_add of whole rows has the CPU's bits, however often they recur") {
  for (const DType dtype : float_dtypes) {
    const auto results_on = [&](Device device) {
      Trial on(device);
      // On both sides of the counts at which the sort takes another pass.
      for (const int64_t m : {1, 9, 512, 513, 1500, 16385}) {
        for (int64_t skip = 0; skip <= (m < 1000 ? 1 : 0) && (m < 10000 || dtype == f32); ++skip) {
          const Shape table{2, 50, 24}, picked{2, m, 24};
          std::vector<int64_t> rows = on.integers(m, 0, 49);
          std::fill_n(rows.rbegin(), m / 3, m % 2 == 0 ? 0 : 49);
          const View index = on.input(rows, {m}, DType::i64);
          on->scatter_add({on.updated(on.input(table, f32)),
                           {index.data, index.dtype, picked, {0, 1, 0}},
                           on.strided_input(picked, dense_strides(picked), dtype, skip)});
        }
      }
      return on.results();
    };
    const Tensors got = results_on(cuda()), expected = results_on(cpu());
    for (size_t i = 0; i < expected.size(); ++i) CHECK((to_bytes(got[i]) == to_bytes(expected[i])));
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
  const Shape shape{4, 701};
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

TEST_CASE("cuda kernels: softmax on rows that share packs, are unaligned, or outgrow a block") {
  for (const Shape& shape : {Shape{9, 1}, {9, 7}, {3, 32}, {9, 255}, {2, 4096}, {3, 8301}}) {
    for (const DType dtype : {f32, DType::bf16}) {
      check_against_cpu(dtype, [&](Trial& on) {
        for (const int64_t skip : {0, 1}) {
          const auto input = [&] { return on.strided_input(shape, {shape[1], 1}, dtype, skip); };
          for (const bool logarithm : {false, true}) {
            on->softmax({logarithm, input(), on.updated(input())});
            on->softmax_grad({logarithm, {}, input(), input(), on.updated(input())});
          }
        }
      });
    }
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
      for (const Shape& shape : {Shape{9, 45}, {9, 4104}}) {
        const NormArgs args = norm_args(on, shape, dtype);
        on->layer_norm(args);
        on->layer_norm_grad(args);
      }
      const Lengths lengths{400, 0, 123};
      for (const int64_t groups : {1, 3, 12, 16}) {
        NormArgs args = norm_args(on, {3, 400, groups == 16 ? 16 : 12}, dtype);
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

TEST_CASE("cuda kernels: AdamW over many parameters") {
  check_against_cpu(f32, [](Trial& on) {
    std::vector<AdamWArgs::Entry> entries;
    for (int64_t i = 0; i < 50; ++i) {
      const Shape shape{i % 20 == 3 ? 20001 : i + 1};
      const std::vector<float> squares(shape[0], 0.25F);
      entries.push_back({on.updated(on.input(shape, f32)), on.input(shape, f32),
                         on.updated(on.input(shape, f32)),
                         on.updated(on.input(squares, shape, f32)), 0.1,
                         0.01 * static_cast<double>(i), 0.19, 0.02});
    }
    on->adamw({entries, 0.9, 0.99, 1e-8});
  });
}

TEST_CASE("cuda kernels: the squares and the scaling of many gradients") {
  for (const DType dtype : float_dtypes) {
    for (const Device device : {cpu(), cuda()}) {
      Trial on(device);
      std::vector<View> parts;
      std::vector<double> expected;
      for (const int64_t size : {1, 20001, 8, 700}) {
        const std::vector<int64_t> values = on.integers(size, -3, 3);
        for (int64_t i = 0; i < size; ++i) {
          if (i % SquaresArgs::usual_chunk == 0) expected.push_back(0);
          expected.back() += static_cast<double>(4 * values[i] * values[i]);
        }
        parts.push_back(on.input(values, {size}, size == 8 ? f32 : dtype));
      }
      on->scale({parts, -2});
      on->sum_squares({parts, on.output({std::ssize(expected)}, f32)});
      CHECK(on.results()[0].to_vector<double>() == expected);
    }
    check_against_cpu(dtype, [&](Trial& on) {
      const View unaligned = on.updated(on.strided_input({9000}, {1}, dtype, 1));
      on->scale({std::array{unaligned, on.updated(on.input({77}, dtype))}, 0.3});
    });
  }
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
  for (const DType dtype : float_dtypes) {
    Trial on(cuda());
    const View a = on.input(std::vector<float>{1, 2, 3, 4}, {1, 2, 2}, dtype);
    const View out = on.updated(on.input(std::vector<float>{0.5, 1000, 0, -1}, {1, 2, 2}, f32));
    on->matmul({a, a, {}, out, true});
    on->matmul(
        {a, a, {}, on.updated(on.input(std::vector<float>{1, 2, 3, -4}, {1, 2, 2}, dtype)), true});
    CHECK(on.results()[0].to_vector() == std::vector<float>{7.5, 1010, 15, 21});
    CHECK(on.results()[1].to_vector() == std::vector<float>{8, 12, 18, 18});
  }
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

TEST_CASE("cuda kernels: convolutions whose windows are read where they lie") {
  for (const int64_t taps : {2, 3, 7, 11}) {
    for (const int64_t out_time : {(25 - taps) / 2 + 1, int64_t{1}})
      check_conv({{3, 25, 1, 8}, {4, 8, taps, 1}, {3, out_time, 1, 4}, {2, 0, 1}, {}});
  }
  check_conv({{3, 25, 1, 3}, {4, 3, 2, 1}, {3, 7, 1, 4}, {5, 4, 1}, {}});
  check_conv({{3, 25, 1, 6}, {4, 3, 1, 1}, {3, 25, 1, 4}, {}, {}});
}

TEST_CASE("cuda kernels: convolutions in several pieces, which end within rows") {
  check_conv({{3, 12, 1, 256}, {2, 256, 260, 1}, {3, 2, 1, 2}, {250, 249, 1}, {}});
  check_conv({{3, 90, 1, 2048}, {2, 2048, 3, 1}, {3, 45, 1, 2}, {2, 2, 2}, {}});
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

TEST_CASE("cuda kernels: depthwise convolutions, and grouped ones of whole packs") {
  for (const int64_t channels : {16, 5}) {
    check_conv({{3, 40, 1, channels}, {channels, 1, 7, 1}, {3, 40, 1, channels}, {1, 3, 1}, {}});
    check_conv(
        {{2, 20, 9, channels}, {channels, 1, 3, 2}, {2, 5, 4, channels}, {2, 5, 2}, {3, 1, 1}});
  }
  check_conv({{2, 20, 1, 32}, {16, 16, 6, 1}, {2, 20, 1, 16}, {1, 3, 1}, {}});
}

TEST_CASE("cuda kernels: choosing among ties, bans and NaN") {
  for (const int64_t n : {3, 700}) {
    check_against_cpu(DType::f32, [&](Trial& on) {
      std::vector<float> values = on.noise(3 * n, 3);
      for (float& value : values) value = value < -1 ? -INFINITY : std::round(value);
      std::fill_n(values.begin(), n, -INFINITY);
      const View scores = on.input(values, {3, n}, DType::f32);
      for (const ChooseArgs::Sampling& sampling :
           {ChooseArgs::Sampling{1, 1, 0, {1, 2}}, {2, 0.6F, 30, {1, 3}}}) {
        on->choose({scores, on.output({3, 4, 3}, DType::f32), true, sampling});
      }
      values[n + 1] = NAN;
      on->choose({on.input(values, {3, n}, DType::f32), on.output({3, 4, 3}, DType::f32)});
    });
  }
}

TEST_CASE("cuda kernels: CTC with states across several warps") {
  // The last three rows have no labels, no frames, and too few frames.
  check_against_cpu(f32, [](Trial& on) {
    run_ctc(on, {5, 90, 6}, {90, 50, 20, 0, 3}, {0, 40, 47, 47, 49, 54}, f32);
  });
}

TEST_CASE("cuda kernels: CTC with more states or classes than a block has threads for") {
  check_against_cpu(f32, [](Trial& on) { run_ctc(on, {1, 290, 33}, {290}, {0, 260}, f32); });
  for (const DType dtype : float_dtypes) {
    check_against_cpu(dtype, [&](Trial& on) {
      run_ctc(on, {2, 9, 4101}, {9, 5}, {0, 7, 9}, dtype);
      // The last row makes the lines too long for shared memory.
      run_ctc(on, {3, 50, 32}, {50, 1, 2}, {0, 20, 21, 1600}, dtype);
    });
  }
}

}  // namespace
}  // namespace encore::test
