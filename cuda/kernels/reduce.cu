// Sums and extremes along one dimension. A long one with few results takes two passes.

#include <bit>

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/column_sums.cuh>

namespace encore::internal::gpu {
namespace {

using Kind = ReduceArgs::Kind;

constexpr int block_threads = 256;

/// Reduces `x` [outer, n, inner] to [outer, parts, inner].
struct Pass {
  Kind kind;
  Array x;
  /// Where the values of `x` first stood, if an earlier pass picked them.
  Array x_indices;
  /// Either may be absent.
  Array values, indices;
  float divisor;
  int64_t outer, n, inner, parts;
  /// A block is [results, depth, width] threads: `depth` share a result, and `width` neighbours
  /// read neighbours along `inner`. Both are powers of two.
  int depth, width;
};

/// An index of -1 means that it has met no element yet.
template <class T>
struct Partial {
  T value;
  int64_t index;
};

template <class T>
__device__ Partial<T> merge(Kind kind, Partial<T> a, Partial<T> b) {
  if (kind == Kind::sum) return {formulas::plus(a.value, b.value), 0};
  if (a.index < 0 || b.index < 0) return a.index < 0 ? b : a;
  if constexpr (!std::is_integral_v<T>) {
    if (std::isnan(a.value) != std::isnan(b.value)) return std::isnan(a.value) ? a : b;
  }
  const bool wants_larger = kind == Kind::max || kind == Kind::argmax;
  if (a.value < b.value) return wants_larger ? b : a;
  if (b.value < a.value) return wants_larger ? a : b;
  return a.index < b.index ? a : b;
}

/// Leaves the result with the first of the threads that share it.
template <class T>
__device__ Partial<T> merge_depth(const Pass& pass, int level, Partial<T> mine) {
  ENCORE_SHARED(Partial<T>[block_threads], partials);
  for (int half = pass.depth / 2; half > 0; half /= 2) {
    if (level >= half && level < 2 * half) partials[thread_index()] = mine;
    __syncthreads();
    if (level < half) mine = merge(pass.kind, mine, partials[thread_index() + half * pass.width]);
  }
  __syncthreads();  // the block's next results overwrite `partials`
  return mine;
}

template <class T>
__global__ void reduce_kernel(const Pass pass) {
  const int lane = thread_index() % pass.width;
  const int level = thread_index() / pass.width % pass.depth;
  const int team = thread_index() / (pass.width * pass.depth);
  const int64_t teams = thread_count() / (pass.width * pass.depth);
  const int64_t strips = ceil_div(pass.inner, pass.width);
  const int64_t tasks = pass.outer * pass.parts * strips;
  for (int64_t first = blockIdx.x * teams; first < tasks; first += gridDim.x * teams) {
    const int64_t task = first + team;
    const int64_t column = task % strips * pass.width + lane;
    const int64_t part = task / strips % pass.parts, slab = task / strips / pass.parts;
    const bool active = task < tasks && column < pass.inner;
    Partial<T> result{0, -1};
    for (int64_t j = part * pass.depth + level; active && j < pass.n;
         j += pass.parts * pass.depth) {
      const int64_t at = (slab * pass.n + j) * pass.inner + column;
      const int64_t index = pass.x_indices ? pass.x_indices.at<int64_t>(at) : j;
      result = merge(pass.kind, result, {pass.x.load<T>(at), index});
    }
    if (pass.depth > 1) result = merge_depth(pass, level, result);
    if (!active || level != 0) continue;
    if constexpr (!std::is_integral_v<T>) result.value /= pass.divisor;
    const int64_t at = task / strips * pass.inner + column;
    if (pass.values) pass.values.store(at, result.value);
    if (pass.indices) pass.indices.store(at, result.index);
  }
}

int power_of_two_for(int64_t count, int limit) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::min<int64_t>(count, limit))));
}

void run_pass(Context& context, Pass pass) {
  pass.width = power_of_two_for(pass.inner, warp_size);
  pass.depth = power_of_two_for(ceil_div(pass.n, 8 * pass.parts), block_threads / pass.width);
  const int team = pass.width * pass.depth;
  const int64_t tasks = pass.outer * pass.parts * ceil_div(pass.inner, pass.width);
  const int teams = power_of_two_for(tasks, block_threads / team);
  launch(context, "reduce",
         is_floating(pass.x.dtype) ? reduce_kernel<float> : reduce_kernel<int64_t>,
         {ceil_div(tasks, teams), teams * team}, pass);
}

/// Enough parts to fill a large GPU, if each is still worth a block.
int64_t parts_for(int64_t outer, int64_t n, int64_t inner) {
  constexpr int64_t wanted_blocks = 1024, least_block_elements = 4096;
  const int64_t blocks = outer * ceil_div(inner, warp_size);
  const int64_t elements = n * std::min<int64_t>(inner, warp_size);
  return std::max<int64_t>(1, std::min(wanted_blocks / blocks, elements / least_block_elements));
}

/// Sums `x` [outer, n, inner].
__global__ void column_sums_kernel(const Array x, const int64_t n, const int64_t inner,
                                   const BlockSums sums) {
  for (int64_t task = blockIdx.x; task < sums.tasks(); task += gridDim.x) {
    const BlockSums::Share share = sums.share_of(task);
    const int64_t column = share.pack * pack_size,
                  start = column / inner * (n - 1) * inner + column;
    Pack own{};
    ENCORE_UNROLL_BY_4
    for (int64_t j = share.exists ? share.part : n; j < n; j += sums.parts)
      add_to(own, x.load_pack(start + j * inner));
    sums.add(share, own);
  }
}

}  // namespace

bool sums_packs_of_columns(const ReduceArgs& args) {
  return args.kind == Kind::sum && are_packed(args.x.shape[2], {args.x, args.out});
}

void reduce(Context& context, const ReduceArgs& args) {
  const int64_t outer = args.x.shape[0], n = args.x.shape[1], inner = args.x.shape[2];
  if (sums_packs_of_columns(args)) {
    BlockSums sums(context, n, outer * inner, args.out);
    sums.divisor = static_cast<float>(args.divisor);
    return launch(context, "reduce", column_sums_kernel, {sums.tasks(), BlockSums::threads}, args.x,
                  n, inner, sums);
  }
  Pass pass{args.kind, args.x, {}, {}, {}, 1, outer, n, inner, parts_for(outer, n, inner), 0, 0};
  if (pass.parts > 1) {
    const Shape shape{outer, pass.parts, inner};
    const auto temporary = [&](DType dtype) {
      return dense_view(context.scratch<char>(shape.numel() * size_of(dtype)), dtype, shape);
    };
    pass.values = temporary(compute_type(args.x.dtype));
    if (args.kind != Kind::sum) pass.indices = temporary(DType::i64);
    run_pass(context, pass);
    pass = {args.kind, pass.values, pass.indices, {}, {}, 1, outer, pass.parts, inner, 1, 0, 0};
  }
  const bool wants_index = args.kind == Kind::argmax || args.kind == Kind::argmin;
  (wants_index ? pass.indices : pass.values) = args.out;
  if (args.kind == Kind::sum) pass.divisor = static_cast<float>(args.divisor);
  run_pass(context, pass);
}

}  // namespace encore::internal::gpu
