// Kernels that do the work of several calls. These cases run on a GPU too.

#include <encore/tests/cuda_host/parity.h>
#include <encore/tests/support/support.h>

namespace encore::test {
namespace {

using namespace internal;

constexpr DType f32 = DType::f32;
constexpr DropoutMask mask{{5, 6}, 20000, 1.5};

/// Makes the calls that can be joined, with `between` after each.
void run_chains(Trial& on, const Shape& shape, DType dtype, const std::function<void()>& between) {
  const Shape channels{shape[1]};
  const View x = on.input(shape, dtype), other = on.input(shape, dtype);
  const View weight = on.input(channels, f32), bias = on.input(channels, f32);
  const auto output = [&] { return on.output(shape, dtype); };
  const auto sum = [&](const View& rows, const View& to) {
    between();
    const Shape slab{1, shape[0], shape[1]};
    on->reduce({ReduceArgs::Kind::sum, {rows.data, dtype, slab, dense_strides(slab)}, to});
  };
  // An upload would come between, so each chain's views are made first.
  const auto sums = [&] { return on.output({1, shape[1]}, f32); };

  const View dropped = output(), normed = output();
  on->dropout({x, other, dropped, mask});
  between();
  on->layer_norm({.x = dropped, .weight = weight, .bias = bias, .y = normed, .epsilon = 1e-5});

  for (const bool drops : {false, true}) {
    const NormArgs args{.x = x,
                        .weight = weight,
                        .dy = other,
                        .dx = on.updated(on.input(shape, dtype)),
                        .dweight = on.output(channels, f32),
                        .dbias = on.output(channels, f32),
                        .epsilon = 1e-5,
                        .adds_to_dx = drops};
    const View last = drops ? output() : args.dx, dbias = sums();
    on->layer_norm_grad(args);
    between();
    if (drops) on->dropout({args.dx, {}, last, mask});
    sum(last, dbias);
  }

  const View slopes = output(), dbias = sums();
  on->dropout({x, {}, slopes, mask, Formula::silu_grad, other});
  sum(slopes, dbias);

  const auto flat = [&](const View& rows) { return View{rows.data, dtype, {shape.numel()}, {1}}; };
  const View bare = output(), bare_dbias = sums();
  on->map({Formula::gelu_grad, f32, {{{flat(x)}, {flat(other)}}}, flat(bare)});
  sum(bare, bare_dbias);

  const auto as_batch = [&](const View& rows) {
    const Shape batch{1, shape[0], shape[1]};
    return View{rows.data, dtype, batch, dense_strides(batch)};
  };
  const View grouped = output(), activated = output();
  on->group_norm({.x = as_batch(x),
                  .weight = weight,
                  .bias = bias,
                  .y = as_batch(grouped),
                  .epsilon = 1e-5,
                  .groups = shape[1],
                  .lengths = Lengths{shape[0]}});
  between();
  on->map({Formula::gelu, f32, {{{flat(grouped)}}}, flat(activated)});
}

// One part, one node of the tree, two levels, three, rows that are no packs, and rows beyond a
// block.
const std::array shapes{Shape{3, 16},   Shape{50, 264}, Shape{150, 40},
                        Shape{1100, 8}, Shape{70, 13},  Shape{9, 4104}};

TEST_CASE("cuda kernels: calls that are joined give the CPU's results") {
  for (const Shape& shape : shapes) {
    for (const DType dtype : {f32, DType::bf16})
      check_against_cpu(dtype, [&](Trial& on) { run_chains(on, shape, dtype, [] {}); });
  }
}

TEST_CASE("cuda kernels: calls give the same bits joined as apart") {
  for (const Shape& shape : shapes) {
    for (const DType dtype : float_dtypes) {
      Trial joined(cuda()), apart(cuda());
      run_chains(joined, shape, dtype, [] {});
      run_chains(apart, shape, dtype, [] { cuda().synchronize(); });
      const Tensors got = joined.results(), expected = apart.results();
      for (size_t i = 0; i < got.size(); ++i) {
        INFO("result ", i, " of ", to_string(shape), " in ", to_string(dtype));
        CHECK((to_bytes(got[i]) == to_bytes(expected[i])));
      }
    }
  }
}

TEST_CASE("cuda kernels: dropout after each activation, and after its gradient") {
  for (const Shape& shape : {Shape{9, 40}, {9, 43}}) {
    for (const DType dtype : float_dtypes) {
      check_against_cpu(dtype, [&](Trial& on) {
        const View x = on.input(shape, dtype), at = on.input(shape, dtype);
#define ENCORE_ROW(name)                                              \
  on->dropout({x, {}, on.output(shape, dtype), mask, Formula::name}); \
  on->dropout({x, {}, on.output(shape, dtype), mask, Formula::name##_grad, at});
        ENCORE_DROPOUT_ACTIVATIONS(ENCORE_ROW)
#undef ENCORE_ROW
      });
    }
  }
}

TEST_CASE("cuda kernels: dropout's mask is the CPU's on both sides of a threshold") {
  // The first element's own bits, so that equality is tried too.
  const uint32_t own = philox(mask.key, 0).x & 0xFFFF;
  check_against_cpu(f32, [&](Trial& on) {
    const Shape shape{4, 512};
    const View x = on.input(std::vector<float>(shape.numel(), 1), shape, f32);
    for (const uint32_t threshold :
         {1U, own, own + 1, 0x7FFFU, 0x8000U, 0x8001U, 0xFFFFU, 0x10000U})
      on->dropout({x, {}, on.output(shape, f32), {mask.key, threshold, 1}});
  });
}

TEST_CASE("cuda kernels: more casts than one launch takes") {
  for (const DType dtype : {DType::bf16, DType::f16}) {
    check_against_cpu(dtype, [&](Trial& on) {
      std::vector<CastArgs::Pair> pairs;
      for (int64_t i = 0; i < 70; ++i) {
        const Shape shape{i % 30 == 3 ? 20001 : i + 1};
        pairs.push_back({on.strided_input(shape, {1}, f32, i % 2), on.output(shape, dtype)});
      }
      on->cast_each({pairs});
    });
  }
}

}  // namespace
}  // namespace encore::test
