// Work on many parameters in one launch: casts, AdamW, and the norm and the scaling of gradients.

#include <vector>

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/collective.cuh>

namespace encore::internal::gpu {
namespace {

constexpr int block_threads = 256;
constexpr int64_t chunk_size = int64_t{4} * block_threads * pack_size;

/// One tensor's share of the work. Its chunks are numbered on from those of the entry before.
template <class Data>
struct Entry {
  Data data;
  int64_t size, first_chunk;
  bool is_aligned;
};

/// Its entries are in device memory, or if there are few, among the kernel's arguments.
template <class Data, class Entries = const Entry<Data>*>
struct Table {
  Entries entries;
  int64_t count, chunks, elements_in_chunk = chunk_size;

  template <class T>
  static ENCORE_INLINE T read(const T& in_entries) {
    if constexpr (std::is_pointer_v<Entries>) {
      return global(&in_entries);
    } else {
      return in_entries;
    }
  }

  /// Calls `body(data, first element, elements left, is_packed)` for each of the thread's packs.
  template <class Body>
  ENCORE_INLINE void for_packs(const Body& body) const {
    for_packs(body, [](int64_t) {});
  }
  /// The same, and after each of the block's chunks, `done(its number)`.
  template <class Body, class Done>
  ENCORE_INLINE void for_packs(const Body& body, const Done& done) const {
    for (int64_t chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
      int64_t low = 0;
      for (int64_t high = count; high - low > 1;) {
        const int64_t middle = (low + high) / 2;
        if (read(entries[middle].first_chunk) <= chunk) {
          low = middle;
        } else {
          high = middle;
        }
      }
      const Entry<Data> entry = read(entries[low]);
      const int64_t begin = (chunk - entry.first_chunk) * elements_in_chunk;
      const int64_t end = smaller(begin + elements_in_chunk, entry.size);
      for (int64_t i = begin + int64_t{thread_index()} * pack_size; i < end; i += chunk_size / 4)
        body(entry.data, i, end - i, entry.is_aligned && end - i >= pack_size);
      done(chunk);
    }
  }
};

/// Returns their count.
template <class Data>
int64_t number_chunks(std::span<Entry<Data>> entries, int64_t chunk = chunk_size) {
  int64_t chunks = 0;
  for (Entry<Data>& entry : entries) {
    entry.first_chunk = chunks;
    chunks += ceil_div(entry.size, chunk);
  }
  return chunks;
}

template <class Data>
Table<Data> table_of(Context& context, std::vector<Entry<Data>> entries,
                     int64_t chunk = chunk_size) {
  const int64_t chunks = number_chunks<Data>(entries, chunk);
  return {context.stage<Entry<Data>>(entries), std::ssize(entries), chunks, chunk};
}

Table<Array> table_of(Context& context, std::span<const View> parts, int64_t chunk = chunk_size) {
  std::vector<Entry<Array>> entries;
  for (const View& part : parts)
    entries.push_back(
        {part, part.shape[0], 0, Array(part).holds_packs() && chunk % pack_size == 0});
  return table_of(context, std::move(entries), chunk);
}

struct Cast {
  Array from, to;
};
constexpr int64_t most_casts = 64;
using Casts = Table<Cast, Entry<Cast>[most_casts]>;

__global__ void cast_kernel(const __grid_constant__ Casts table) {
  table.for_packs([&](const Cast& p, int64_t i, int64_t left, bool is_packed) {
    p.to.set_some(i, left, is_packed, p.from.load_some(i, left, is_packed));
  });
}

__global__ void sum_squares_kernel(const Table<Array> table, const Array sums) {
  float sum = 0;
  const auto add = [&](const Array& x, int64_t i, int64_t left, bool is_packed) {
    const Pack pack = x.load_some(i, left, is_packed);
    float squares = 0;
    ENCORE_UNROLL
    for (const float value : pack.values) squares += value * value;
    sum += squares;
  };
  table.for_packs(add, [&](int64_t chunk) {
    const float total = across_block(sum, Sum{});
    if (thread_index() == 0) sums.set(chunk, total);
    sum = 0;
  });
}

__global__ void scale_kernel(const Table<Array> table, const float factor) {
  table.for_packs([&](const Array& x, int64_t i, int64_t left, bool is_packed) {
    Pack pack = x.load_some(i, left, is_packed);
    ENCORE_UNROLL
    for (float& value : pack.values) value *= factor;
    x.set_some(i, left, is_packed, pack);
  });
}

struct Update {
  Array weight, grad, mean, square;
  float decay, step_size, root_square_correction;
};

struct Rates {
  float mean, beta2, square, epsilon;
};

__global__ void adamw_kernel(const Table<Update> table, const Rates rates) {
  table.for_packs([&](const Update& p, int64_t i, int64_t left, bool is_packed) {
    const Pack grad = p.grad ? p.grad.load_some(i, left, is_packed) : Pack{};
    Pack weight = p.weight.load_some(i, left, is_packed);
    Pack mean = p.mean.load_some(i, left, is_packed),
         square = p.square.load_some(i, left, is_packed);
    ENCORE_UNROLL
    for (int j = 0; j < pack_size; ++j) {
      mean[j] += rates.mean * (grad[j] - mean[j]);
      square[j] = rates.beta2 * square[j] + rates.square * grad[j] * grad[j];
      const float denominator = sqrtf(square[j]) / p.root_square_correction + rates.epsilon;
      weight[j] = weight[j] * p.decay - p.step_size * (mean[j] / denominator);
    }
    p.mean.set_some(i, left, is_packed, mean);
    p.square.set_some(i, left, is_packed, square);
    p.weight.set_some(i, left, is_packed, weight);
  });
}

}  // namespace

void cast_each(Context& context, const CastArgs& args) {
  for (auto pairs = args.pairs; !pairs.empty();) {
    Casts table{{}, std::min(std::ssize(pairs), most_casts), 0};
    for (int64_t i = 0; i < table.count; ++i) {
      const auto& [from, to] = pairs[i];
      table.entries[i] = {{from, to}, to.shape[0], 0, are_packed(pack_size, {from, to})};
    }
    table.chunks = number_chunks<Cast>(std::span(table.entries).first(table.count));
    launch(context, "cast", cast_kernel, {table.chunks, block_threads}, table);
    pairs = pairs.subspan(table.count);
  }
}

void sum_squares(Context& context, const SquaresArgs& args) {
  launch(context, "sum_squares", sum_squares_kernel, {args.sums.shape[0], block_threads},
         table_of(context, args.parts, args.chunk), args.sums);
}

void scale(Context& context, const ScaleArgs& args) {
  const Table<Array> table = table_of(context, args.parts);
  launch(context, "scale", scale_kernel, {table.chunks, block_threads}, table,
         static_cast<float>(args.factor));
}

void adamw(Context& context, const AdamWArgs& args) {
  std::vector<Entry<Update>> entries;
  for (const AdamWArgs::Entry& x : args.entries) {
    const Update update{x.weight,
                        x.grad,
                        x.mean,
                        x.square,
                        static_cast<float>(1 - x.learning_rate * x.weight_decay),
                        static_cast<float>(x.learning_rate / x.mean_correction),
                        static_cast<float>(std::sqrt(x.square_correction))};
    entries.push_back({update, x.weight.shape[0], 0,
                       are_packed(pack_size, {x.weight, x.grad, x.mean, x.square})});
  }
  const Table<Update> table = table_of(context, std::move(entries));
  const Rates rates{static_cast<float>(1 - args.beta1), static_cast<float>(args.beta2),
                    static_cast<float>(1 - args.beta2), static_cast<float>(args.epsilon)};
  launch(context, "adamw", adamw_kernel, {table.chunks, block_threads}, table, rates);
}

}  // namespace encore::internal::gpu
