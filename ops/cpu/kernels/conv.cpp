// With channels last, the taps of one output frame are a run of the input, and the next frame's run
// starts `stride` frames on. So the input is a matrix with overlapping rows, and needs no
// unfolding. With a width, each output column is such a convolution over time, of the input columns
// it reads.

#include <cstring>

#include <encore/ops/cpu/kernels/conv.h>
#include <encore/ops/cpu/kernels/pairs.h>
#include <encore/ops/cpu/kernels/product.h>
#include <encore/ops/cpu/kernels/transpose.h>

namespace encore::internal::cpu_kernels {
namespace {

/// The sizes of one group's convolution.
struct Geometry {
  explicit Geometry(const ConvArgs& conv) : args(conv) {}

  /// How many input frames this many output frames read.
  int64_t span(int64_t frames) const {
    return (frames - 1) * stride + (taps - 1) * args.time.dilation + 1;
  }

  const ConvArgs& args;
  int64_t batch = args.x.shape[0], time = args.x.shape[1], out_time = args.y.shape[1];
  int64_t in = args.weight.shape[1], out = args.weight.shape[0] / args.groups;
  int64_t taps = args.weight.shape[2], width_taps = args.weight.shape[3];
  int64_t stride = args.time.stride;
  /// The elements that one tap over time reads, and that all do.
  int64_t frame = width_taps * in, depth = taps * frame;
  /// How many taps lie side by side in the input.
  int64_t run = args.time.dilation == 1 ? taps : 1;
  /// The most output frames in a tile, which bounds the copy of its input.
  int64_t tile_frames = std::clamp<int64_t>((1 << 20) / (stride * frame), 1, 1024);
};

/// One column of one row of the batch, in one group.
struct Strip {
  /// Where it starts at this frame of the input or the output.
  int64_t offset(const View& view, int64_t frame, int64_t group_size) const {
    return row * view.strides[0] + frame * view.strides[1] + column * view.strides[2] +
           group * group_size;
  }

  int64_t group, row, column;
};

Strip nth_strip(const View& view, int64_t index) {
  return {index / view.shape[2] / view.shape[0], index / view.shape[2] % view.shape[0],
          index % view.shape[2]};
}

/// Working space for a factor: of `T`, or of bf16 where products take that as it is.
template <class T>
class FactorCopy {
 public:
  FactorCopy(DType given, int64_t count)
      : dtype_(given == DType::bf16 && dot_for_bf16() != Dot::floats ? given : dtype_of<T>()),
        bytes_(count * size_of(dtype_)) {}

  View view() const { return {bytes_.data(), dtype_}; }
  void fill_with_zeros(int64_t count) const {
    std::memset(bytes_.data(), 0, count * size_of(dtype_));
  }
  void copy(int64_t to, const View& source, int64_t from, int64_t count) const {
    const int64_t size = size_of(dtype_);
    if (source.dtype != dtype_)
      return load_line(source, from, count, 1, reinterpret_cast<T*>(bytes_.data()) + to);
    std::memcpy(&bytes_[to * size], static_cast<const char*>(source.data) + from * size,
                count * size);
  }

 private:
  DType dtype_;
  Scratch<char> bytes_;
};

/// The weight as `[out_channels, taps, width_taps, in]`, in the order that the input's runs have.
template <class T>
class TapsFirst {
 public:
  explicit TapsFirst(const Geometry& g)
      : depth_(g.depth), values_(g.args.weight.dtype, g.args.weight.shape[0] * g.depth) {
    const int64_t taps = g.taps * g.width_taps;
    for_ranges(g.args.weight.shape[0], g.depth, [&](int64_t begin, int64_t end) {
      const View values = values_.view();
      const Rows<T> filters(g.args.weight, g.depth), turned(values, g.depth);
      for (int64_t channel = begin; channel < end; ++channel) {
        const T* from = filters.read(channel);
        turned.write(channel, [&](T* to) {
          taps == 1 ? void(std::copy_n(from, g.in, to))
                    : transpose(g.in, taps, from, taps, to, g.in);
        });
      }
    });
  }

  Matrix from(int64_t channel) const { return {values_.view(), channel * depth_, depth_}; }

 private:
  int64_t depth_;
  FactorCopy<T> values_;
};

/// The input that some frames of an output strip read: in place if it is dense and meets no
/// padding, or else copied.
template <class T>
class Window {
 public:
  Window(const Geometry& g, const Strip& strip, int64_t first_frame, int64_t frames)
      : g_(g), copy_(g.args.x.dtype, g.span(frames) * g.frame), frames_(copy_.view(), 0, g.frame) {
    const View& x = g.args.x;
    const int64_t first = first_frame * g.stride - g.args.time.padding;
    const int64_t span = g.span(frames);
    if (x.strides[1] == g.in && g.width_taps == 1 && g.args.width.padding == 0 && first >= 0 &&
        first + span <= g.time) {
      const int64_t start = strip.offset(x, first, g.in);
      if (x.dtype == frames_.dtype) {
        frames_ = Matrix(x, start, g.frame);
      } else {
        copy_.copy(0, x, start, span * g.in);
      }
      return;
    }
    copy_.fill_with_zeros(span * g.frame);
    for (int64_t tap = 0; tap < g.width_taps; ++tap) {
      const Strip source{strip.group, strip.row,
                         read_by(g.args.width, strip.column, tap, x.shape[2])};
      if (source.column < 0) continue;
      for (int64_t t = std::max<int64_t>(first, 0); t < std::min(first + span, g.time); ++t) {
        copy_.copy((t - first) * g.frame + tap * g.in, x, source.offset(x, t, g.in), g.in);
      }
    }
  }

  /// A row for each output frame, starting at this tap.
  Matrix from(int64_t tap) const {
    Matrix rows = frames_.from(tap * g_.args.time.dilation, 0);
    rows.row_stride *= g_.stride;
    return rows;
  }

 private:
  const Geometry& g_;
  FactorCopy<T> copy_;
  /// A row for each input frame.
  Matrix frames_;
};

template <class T>
void forward(const Geometry& g) {
  const TapsFirst<T> weight(g);
  const View& out = g.args.y;
  const Tiling tiling(g.args.groups * g.batch * out.shape[2], g.out_time, g.out, g.depth,
                      g.tile_frames);
  tiling.run([&](const Tiling::Tile& tile) {
    const Strip strip = nth_strip(out, tile.index);
    const Window<T> x(g, strip, tile.row, tile.rows);
    const Accumulator<T> y(out, strip.offset(out, tile.row, g.out) + tile.column, tile.rows,
                           tile.columns, out.strides[1], false);
    for (int64_t tap = 0; tap < g.taps; tap += g.run) {
      multiply<T>(
          {y.data(), y.stride(), tile.rows, tile.columns, g.run * g.frame, x.from(tap),
           weight.from(strip.group * g.out + tile.column).from(0, tap * g.frame).transposed(), 1,
           tap > 0});
    }
    y.store();
  });
}

/// A task owns a stretch of an input strip. Each tap adds the output's gradient, times its slice of
/// the weight, to every `stride`th frame of it.
template <class T>
void input_grad(const Geometry& g) {
  const TapsFirst<T> weight(g);
  const View& x = g.args.x;
  const View& dy = g.args.y;
  const Tiling tiling(g.args.groups * g.batch * x.shape[2], g.time, g.in,
                      g.out * ceil_div(g.taps, g.stride), g.tile_frames * g.stride);
  tiling.run([&](const Tiling::Tile& tile) {
    const Strip strip = nth_strip(x, tile.index);
    const Accumulator<T> dx(x, strip.offset(x, tile.row, g.in) + tile.column, tile.rows,
                            tile.columns, x.strides[1]);
    for (int64_t tap = 0; tap < g.taps * g.width_taps; ++tap) {
      const Strip reader{strip.group, strip.row,
                         reader_of(g.args.width, strip.column, tap % g.width_taps, dy.shape[2])};
      // Output frame t reaches frame `t * stride + shift` of the tile.
      const int64_t shift =
          tap / g.width_taps * g.args.time.dilation - g.args.time.padding - tile.row;
      const auto frames_before = [&](int64_t frame) {
        return std::clamp<int64_t>(ceil_div(frame - shift, g.stride), 0, g.out_time);
      };
      const int64_t first = frames_before(0);
      const int64_t frames = frames_before(tile.rows) - first;
      if (frames == 0 || reader.column < 0) continue;
      multiply_add(dx.data() + (first * g.stride + shift) * dx.stride(), g.stride * dx.stride(),
                   frames, tile.columns, g.out,
                   Matrix(dy, reader.offset(dy, first, g.out), dy.strides[1]),
                   weight.from(strip.group * g.out).from(0, tap * g.in + tile.column));
    }
    dx.store();
  });
}

/// A task owns some output channels, and sums over the whole batch in order.
template <class T>
void weight_grad(const Geometry& g) {
  const View& y = g.args.y;
  const int64_t strips = g.batch * y.shape[2];
  const int64_t taps = g.taps * g.width_taps;
  Tiling(g.args.groups, 1, g.out, g.depth * strips * g.out_time).run([&](const Tiling::Tile& tile) {
    const Scratch<T> sums(tile.columns * g.depth);
    std::fill_n(sums.data(), tile.columns * g.depth, T(0));
    for (int64_t index = 0; index < strips; ++index) {
      const Strip strip = nth_strip(y, tile.index * strips + index);
      for (int64_t first = 0; first < g.out_time; first += g.tile_frames) {
        const int64_t frames = std::min(g.tile_frames, g.out_time - first);
        const Window<T> x(g, strip, first, frames);
        const Matrix dy(y, strip.offset(y, first, g.out) + tile.column, y.strides[1]);
        for (int64_t tap = 0; tap < g.taps; tap += g.run) {
          multiply_add(&sums[tap * g.frame], g.depth, tile.columns, g.run * g.frame, frames,
                       dy.transposed(), x.from(tap));
        }
      }
    }
    const Rows<T> filters(g.args.weight, g.depth);
    for (int64_t channel = 0; channel < tile.columns; ++channel) {
      const T* from = sums.data() + channel * g.depth;
      filters.write(tile.index * g.out + tile.column + channel,
                    [&](T* to) { transpose(taps, g.in, from, g.in, to, taps); });
    }
  });
}

}  // namespace

void CpuBackend::conv(const ConvArgs& args) {
  if (is_depthwise(args)) return depthwise(args);
  with_float_type(args.x.dtype, [&]<class T>(T) { forward<T>(Geometry(args)); });
}

void CpuBackend::conv_input_grad(const ConvArgs& args) {
  if (is_depthwise(args)) return depthwise_input_grad(args);
  with_float_type(args.x.dtype, [&]<class T>(T) { input_grad<T>(Geometry(args)); });
}

void CpuBackend::conv_weight_grad(const ConvArgs& args) {
  if (is_depthwise(args)) return depthwise_weight_grad(args);
  with_float_type(args.x.dtype, [&]<class T>(T) { weight_grad<T>(Geometry(args)); });
}

}  // namespace encore::internal::cpu_kernels
