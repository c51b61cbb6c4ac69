// Attention of single queries over a cache. A block takes one head of one row, and meets the keys a
// tile at a time: a thread scores one key, and then sums one feature of the tile's values.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

struct CachedAttention {
  Array q, out, k, v, slots, lengths, bias;
  int64_t rows, heads, size, keys, capacity;
  int64_t slot_strides[2], bias_strides[2];
  float scale;
};

struct Tile {
  float query[max_head_size], weights[max_head_size];
  /// Where each key and its value start in the cache.
  int64_t starts[max_head_size];
};

__global__ void cached_attention_kernel(const CachedAttention p) {
  ENCORE_SHARED(Tile, tile);
  const int own = thread_index();
  for (int64_t task = blockIdx.x; task < p.rows * p.heads; task += gridDim.x) {
    const int64_t row = task / p.heads, head = task % p.heads;
    const int64_t keys = p.lengths ? p.lengths.at<int64_t>(row) : p.keys;
    if (own < p.size) tile.query[own] = p.q[task * p.size + own];
    __syncthreads();
    float maximum = minus_infinity, sum = 0, out = 0;
    for (int64_t first = 0; first < keys; first += thread_count()) {
      float score = minus_infinity;
      if (const int64_t key = first + own; key < keys) {
        const int64_t slot = p.slots.at<int64_t>(row * p.slot_strides[0] + key * p.slot_strides[1]);
        const int64_t start = ((slot * p.heads + head) * p.capacity + key) * p.size;
        float product = 0;
        for (int i = 0; i < p.size; ++i) product += tile.query[i] * p.k[start + i];
        score = p.scale * product +
                p.bias.value_or(head * p.bias_strides[0] + key * p.bias_strides[1], 0);
        tile.starts[own] = start;
      }
      const float earlier_maximum = maximum;
      maximum = fmaxf(maximum, across_block(score, Max{}));
      const float shift = shift_for(maximum), rescale = expf(earlier_maximum - shift);
      tile.weights[own] = expf(score - shift);
      __syncthreads();
      sum *= rescale;
      out *= rescale;
      const int64_t count = own < p.size ? smaller(keys - first, thread_count()) : 0;
      for (int j = 0; j < count; ++j) {
        sum += tile.weights[j];
        out += tile.weights[j] * p.v[tile.starts[j] + own];
      }
      __syncthreads();  // the next tile, or the next task, overwrites this one
    }
    if (own < p.size) p.out.set(task * p.size + own, sum == 0 ? 0 : out / sum);
  }
}

}  // namespace

void cached_attention(Context& context, const CachedAttentionArgs& args) {
  const Shape& q = args.q.shape;
  const int64_t keys = args.slots.shape[1];
  const Shape bias_strides = args.bias ? args.bias.strides : Shape{0, 0};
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
                          static_cast<float>(args.scale)};
  launch(context, "cached_attention", cached_attention_kernel,
         {p.rows * p.heads, threads_for(std::max(p.size, keys), max_head_size)}, p);
}

}  // namespace encore::internal::gpu
