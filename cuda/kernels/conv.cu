// Depthwise convolutions, and the copies that bring any other into a form that a library takes.
// A thread has a pack of channels. Neighbouring positions meet the same input, through the cache.

#include <encore/cuda/kernels.h>
#include <encore/cuda/kernels/array.cuh>
#include <encore/cuda/kernels/launch.cuh>
#include <encore/cuda/libraries/operand.h>

namespace encore::internal::gpu {
namespace {

/// Which position of a source each tap joins to a position of the result.
struct Taps {
  struct Axis {
    int64_t size, source_size, taps, stride, padding, dilation;

    /// Negative where there is none.
    __device__ int64_t source(int64_t position, int64_t tap, bool from_y) const {
      int64_t found = position * stride + tap * dilation - padding;
      if (from_y) {
        found = position + padding - tap * dilation;
        if (stride > 1) found = found % stride == 0 ? found / stride : -1;
      }
      return found < source_size ? found : -1;
    }
  };
  struct Position {
    int64_t row, time, width;
  };
  Axis time, width;
  /// Whether the source is `y` and the result `x`.
  bool from_y;

  ENCORE_PORTABLE int64_t count() const { return time.taps * width.taps; }
  __device__ Position position(int64_t index) const {
    const int64_t frame = width.size == 1 ? index : index / width.size;
    return {frame / time.size, frame % time.size, index - frame * width.size};
  }
  /// An index over rows, time and width. Negative where there is none.
  __device__ int64_t source(const Position& at, int64_t time_tap, int64_t width_tap) const {
    const int64_t t = time.source(at.time, time_tap, from_y);
    const int64_t w = width.source(at.width, width_tap, from_y);
    return t < 0 || w < 0 ? -1 : (at.row * time.source_size + t) * width.source_size + w;
  }
};

Taps taps_of(const ConvArgs& args, bool from_y) {
  const View &source = from_y ? args.y : args.x, &result = from_y ? args.x : args.y;
  const auto axis = [&](int dim, const ConvArgs::Axis& steps) {
    return Taps::Axis{result.shape[dim], source.shape[dim], args.weight.shape[dim + 1],
                      steps.stride,      steps.padding,     steps.dilation};
  };
  return {axis(1, args.time), axis(2, args.width), from_y};
}

struct Depthwise {
  Taps taps;
  /// The weight is [taps, channels].
  Array source, weight, result;
  int64_t positions, channels;
  bool is_packed;

  ENCORE_PORTABLE int64_t packs() const { return ceil_div(channels, pack_size); }
  ENCORE_INLINE Pack load(const Array& from, int64_t position, int64_t c) const {
    return from.load_some(position * channels + c, channels - c, is_packed);
  }
};

ENCORE_INLINE void add_products(Pack& sums, const Pack& a, const Pack& b) {
  ENCORE_UNROLL
  for (int j = 0; j < pack_size; ++j) sums[j] += a[j] * b[j];
}

__global__ void depthwise_kernel(const Depthwise p) {
  for (int64_t item = first_item(); item < p.positions * p.packs(); item += item_step()) {
    const int64_t position = item / p.packs(), c = item % p.packs() * pack_size;
    const Taps::Position at = p.taps.position(position);
    Pack sums{};
    for (int64_t t = 0; t < p.taps.time.taps; ++t) {
      for (int64_t w = 0; w < p.taps.width.taps; ++w) {
        if (const int64_t source = p.taps.source(at, t, w); source >= 0)
          add_products(sums, p.load(p.source, source, c),
                       p.load(p.weight, t * p.taps.width.taps + w, c));
      }
    }
    p.result.set_some(position * p.channels + c, p.channels - c, p.is_packed, sums);
  }
}

/// `sums` is [parts, taps, channels], and a part has `run` neighbouring positions of the result.
__global__ void depthwise_weight_grad_kernel(const Depthwise p, const Array sums,
                                             const int64_t run) {
  const int64_t items = ceil_div(p.positions, run) * p.taps.count() * p.packs();
  for (int64_t item = first_item(); item < items; item += item_step()) {
    const int64_t line = item / p.packs(), c = item % p.packs() * pack_size;
    const int64_t first = line / p.taps.count() * run, tap = line % p.taps.count();
    const int64_t t = tap / p.taps.width.taps, w = tap % p.taps.width.taps;
    Taps::Position at = p.taps.position(first);
    Pack sum{};
    for (int64_t position = first; position < smaller(first + run, p.positions); ++position) {
      if (const int64_t source = p.taps.source(at, t, w); source >= 0)
        add_products(sum, p.load(p.source, source, c), p.load(p.result, position, c));
      if (++at.width < p.taps.width.size) continue;
      at = at.time + 1 < p.taps.time.size ? Taps::Position{at.row, at.time + 1, 0}
                                          : Taps::Position{at.row + 1, 0, 0};
    }
    sums.set_some(line * p.channels + c, p.channels - c, p.is_packed, sum);
  }
}

/// Calls `body(Piece{})` with the widest type whose size divides `bytes` and `x`'s address.
template <class Body>
void with_widest_piece(const View& x, int64_t bytes, const Body& body) {
  const int64_t widest = std::min(alignment_of(x.data), alignment_of(bytes));
  widest == 16 ? body(uint4{}) : widest >= 4 ? body(uint32_t{}) : body(uint16_t{});
}

struct Unfolding {
  Taps taps;
  Array source, windows;
  int64_t first, positions, groups;
};

/// A warp fills a window of `pieces`.
template <class Piece>
__global__ void unfold_kernel(const Unfolding p, const int pieces_per_tap, const int pieces) {
  const auto width_taps = static_cast<int>(p.taps.width.taps);
  for (int64_t line = first_item() / warp_size; line < p.groups * p.positions;
       line += item_step() / warp_size) {
    const int64_t group = line / p.positions;
    const Taps::Position at = p.taps.position(p.first + line % p.positions);
    for (int i = lane_index(); i < pieces; i += warp_size) {
      const int tap = i / pieces_per_tap;
      const int64_t source =
          tap < p.taps.count() ? p.taps.source(at, tap / width_taps, tap % width_taps) : -1;
      p.windows.at<Piece>(line * pieces + i) =
          source < 0 ? Piece{}
                     : p.source.at<Piece>((source * p.groups + group) * pieces_per_tap +
                                          i % pieces_per_tap);
    }
  }
}

struct StripCopy {
  Array rows;
  int64_t batch, time, pitch, lead, used;
  StripPiece part;
  bool to_part;
};

template <class Piece>
__global__ void copy_strip_kernel(const StripCopy p, const int64_t pieces_per_group) {
  const int64_t per_frame = p.part.groups * pieces_per_group;
  for (int64_t item = first_item(); item < p.part.count * per_frame; item += item_step()) {
    const int64_t i = item / per_frame, column = item - i * per_frame;
    const int64_t frame = p.part.first + i - p.lead, row = frame / p.pitch,
                  t = frame - row * p.pitch;
    const int64_t group = column / pieces_per_group;
    Piece* place = static_cast<Piece*>(p.part.data) +
                   ((group * (p.part.count - 1) + i) * pieces_per_group + column);
    const int64_t in_rows = (row * p.time + t) * per_frame + column;
    const bool exists = frame >= 0 && row < p.batch && t < p.used;
    if (p.to_part) {
      global(place) = exists ? p.rows.at<Piece>(in_rows) : Piece{};
    } else if (exists) {
      p.rows.at<Piece>(in_rows) = global(place);
    }
  }
}

}  // namespace

void depthwise_conv(Context& context, const ConvArgs& args, ConvResult result) {
  const bool from_y = result == ConvResult::x;
  const View& out = from_y ? args.x : args.y;
  const Taps taps = taps_of(args, from_y);
  const int64_t channels = args.groups, count = taps.count() * channels;
  // The file's [channels, taps], and the same with its channels last.
  const View given = dense_view(args.weight.data, args.weight.dtype, {channels, taps.count()});
  const auto channels_last = [&](DType dtype) {
    return View{context.scratch<char>(count * size_of(dtype)), dtype, given.shape, {1, channels}};
  };
  Depthwise p{taps,
              from_y ? args.y : args.x,
              {},
              out,
              out.shape.numel() / channels,
              channels,
              are_packed(channels, {args.x, args.y})};
  if (result != ConvResult::weight) {
    const View weight = channels_last(given.dtype);
    copy(context, given, weight);
    p.weight = weight;
    return launch(context, "conv", depthwise_kernel, thread_per_item(p.positions * p.packs()), p);
  }
  constexpr int64_t wanted_threads = 1 << 18, least_run = 16;
  const int64_t run =
      std::max(least_run, ceil_div(p.positions * taps.count() * p.packs(), wanted_threads));
  const int64_t parts = ceil_div(p.positions, run);
  const View sums =
      dense_view(context.scratch<float>(parts * count), DType::f32, {1, parts, count});
  launch(context, "conv", depthwise_weight_grad_kernel,
         thread_per_item(parts * taps.count() * p.packs()), p, sums, run);
  const View total = channels_last(DType::f32);
  reduce(context, {ReduceArgs::Kind::sum, sums, dense_view(total.data, DType::f32, {1, count})});
  copy(context, total, given);
}

void unfold(Context& context, const ConvArgs& args, bool from_y, int64_t first,
            const View& windows) {
  const View& source = from_y ? args.y : args.x;
  const Unfolding p{taps_of(args, from_y), source, windows, first, windows.shape[1], args.groups};
  const int64_t element = size_of(source.dtype),
                tap_bytes = source.shape[3] / args.groups * element;
  with_widest_piece(source, tap_bytes, [&]<class Piece>(Piece) {
    launch(context, "conv", unfold_kernel<Piece>,
           thread_per_item(p.groups * p.positions * warp_size), p,
           static_cast<int>(tap_bytes / sizeof(Piece)),
           static_cast<int>(windows.shape[2] * element / sizeof(Piece)));
  });
}

void copy_strip(Context& context, const StripRows& rows, const StripPiece& piece, bool to_piece) {
  const Shape& shape = rows.rows.shape;
  const StripCopy p{rows.rows, shape[0],  shape[1], rows.pitch,
                    rows.lead, rows.used, piece,    to_piece};
  const int64_t bytes = shape.product(2, 4) / piece.groups * size_of(rows.rows.dtype);
  with_widest_piece(rows.rows, bytes, [&]<class Piece>(Piece) {
    const int64_t pieces = bytes / int64_t{sizeof(Piece)};
    launch(context, "conv", copy_strip_kernel<Piece>,
           thread_per_item(piece.count * piece.groups * pieces), p, pieces);
  });
}

}  // namespace encore::internal::gpu
