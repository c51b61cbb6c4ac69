// Attention of single queries over a cache. A block takes one head of one row. Its threads form
// teams that take the keys in turn, with a pack of features to a thread, so each key and value is
// read once, in wide accesses. Each team has a running softmax, and these are joined at the end.

#include <bit>

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

constexpr int most_threads = 256;
static_assert(max_head_size <= int64_t{warp_size} * pack_size, "a team lies within a warp");

struct CachedAttention {
  Array q, out, k, v, slots, lengths, bias;
  int64_t rows, heads, size, keys, capacity;
  int64_t slot_strides[2], bias_strides[2];
  float scale;
  /// A power of two.
  int team_threads;
  bool is_packed;
};

/// What one thread has summed.
struct Share {
  float maximum, sum;
  Pack out;
};

ENCORE_INLINE Share attend_to_own_keys(const CachedAttention& p, int64_t task) {
  const int64_t row = task / p.heads, head = task % p.heads;
  const int64_t keys = p.lengths ? p.lengths.at<int64_t>(row) : p.keys;
  const int feature = thread_index() % p.team_threads * pack_size;
  const Pack query = p.q.load_some(task * p.size + feature, p.size - feature, p.is_packed);
  Share own{minus_infinity, 0, {}};
  for (int64_t first = 0; first < keys; first += thread_count() / p.team_threads) {
    const int64_t j = first + thread_index() / p.team_threads;
    const bool exists = j < keys;
    const int64_t slot =
        exists ? p.slots.at<int64_t>(row * p.slot_strides[0] + j * p.slot_strides[1]) : 0;
    const int64_t start = ((slot * p.heads + head) * p.capacity + j) * p.size + feature;
    const int64_t count = exists ? p.size - feature : 0;
    const Pack key = p.k.load_some(start, count, p.is_packed);
    const Pack value = p.v.load_some(start, count, p.is_packed);
    float dot = 0;
    ENCORE_UNROLL
    for (int i = 0; i < pack_size; ++i) dot += query[i] * key[i];
    for (int distance = p.team_threads / 2; distance > 0; distance /= 2)
      dot += __shfl_xor_sync(0xFFFFFFFFU, dot, distance);
    if (!exists) continue;
    const float score =
        p.scale * dot + p.bias.value_or(head * p.bias_strides[0] + j * p.bias_strides[1], 0);
    const float maximum = fmaxf(own.maximum, score), shift = shift_for(maximum);
    const float rescale = expf(own.maximum - shift), weight = expf(score - shift);
    own.maximum = maximum;
    own.sum = own.sum * rescale + weight;
    ENCORE_UNROLL
    for (int i = 0; i < pack_size; ++i) own.out[i] = own.out[i] * rescale + weight * value[i];
  }
  return own;
}

__global__ void single_query_kernel(const CachedAttention p) {
  ENCORE_SHARED(float[most_threads], sums);
  // The padding spreads a pack over the banks.
  ENCORE_SHARED(float[pack_size][most_threads + 4], outs);
  for (int64_t task = blockIdx.x; task < p.rows * p.heads; task += gridDim.x) {
    const Share own = attend_to_own_keys(p, task);
    const float rescale = expf(own.maximum - shift_for(across_block(own.maximum, Max{})));
    shared(&sums[thread_index()]) = own.sum * rescale;
    ENCORE_UNROLL
    for (int i = 0; i < pack_size; ++i) shared(&outs[i][thread_index()]) = own.out[i] * rescale;
    __syncthreads();
    for (int d = thread_index(); d < p.size; d += thread_count()) {
      float sum = 0, out = 0;
      for (int team = 0; team < thread_count(); team += p.team_threads) {
        sum += shared(&sums[team]);
        out += shared(&outs[d % pack_size][team + d / pack_size]);
      }
      p.out.set(task * p.size + d, sum == 0 ? 0 : out / sum);
    }
    __syncthreads();  // the next task overwrites both
  }
}

}  // namespace

void cached_attention(Context& context, const CachedAttentionArgs& args) {
  const Shape& q = args.q.shape;
  const int64_t keys = args.slots.shape[1];
  const Shape bias_strides = args.bias ? args.bias.strides : Shape{0, 0};
  const auto team_threads =
      static_cast<int>(std::bit_ceil(static_cast<uint64_t>(ceil_div(q[2], pack_size))));
  const CachedAttention p{args.q,
                          args.out,
                          args.k,
                          args.v,
                          args.slots,
                          args.lengths,
                          args.bias,
                          q[0],
                          q[1],
                          q[2],
                          keys,
                          args.k.shape[2],
                          {args.slots.strides[0], args.slots.strides[1]},
                          {bias_strides[0], bias_strides[1]},
                          static_cast<float>(args.scale),
                          team_threads,
                          are_packed(q[2], {args.q, args.k, args.v})};
  launch(context, "cached_attention", single_query_kernel,
         {p.rows * p.heads, threads_for(keys * team_threads, most_threads)}, p);
}

}  // namespace encore::internal::gpu
