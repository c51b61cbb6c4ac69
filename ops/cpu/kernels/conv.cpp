// With channels last, the taps of one output frame are a run of the input, and the next frame's run
// starts `stride` frames on. So the input is a matrix with overlapping rows, and needs no
// unfolding.

#include <encore/ops/cpu/kernels/lines.h>
#include <encore/ops/cpu/kernels/product.h>

namespace encore::internal::cpu_kernels {
namespace {

/// The sizes of one group's convolution.
struct Geometry {
  explicit Geometry(const ConvArgs& conv)
      : args(conv),
        batch(conv.x.shape[0]),
        time(conv.x.shape[1]),
        out_time(conv.y.shape[1]),
        in(conv.weight.shape[1]),
        out(conv.weight.shape[0] / conv.groups),
        taps(conv.weight.shape[2]),
        depth(taps * in),
        run(conv.dilation == 1 ? taps : 1),
        tile_frames(std::clamp<int64_t>((1 << 20) / (conv.stride * in), 1, 1024)) {}

  /// How many input frames this many output frames read.
  int64_t span(int64_t frames) const {
    return (frames - 1) * args.stride + (taps - 1) * args.dilation + 1;
  }
  int64_t x_offset(int64_t row, int64_t frame, int64_t group) const {
    return (row * time + frame) * args.x.shape[2] + group * in;
  }
  int64_t y_offset(int64_t row, int64_t frame, int64_t group) const {
    return (row * out_time + frame) * args.y.shape[2] + group * out;
  }

  const ConvArgs& args;
  int64_t batch, time, out_time, in, out, taps, depth;
  /// How many taps lie side by side in the input.
  int64_t run;
  /// The most output frames in a tile, which bounds the copy of its input.
  int64_t tile_frames;
};

/// The weight as `[out_channels, taps, in]`, in the order that the input's runs have.
template <class T>
class TapsFirst {
 public:
  explicit TapsFirst(const Geometry& g)
      : depth_(g.depth), values_(g.args.weight.shape[0] * g.depth) {
    for_ranges(g.args.weight.shape[0], g.depth, [&](int64_t begin, int64_t end) {
      const Rows<T> filters(g.args.weight, g.depth);
      for (int64_t channel = begin; channel < end; ++channel) {
        const T* from = filters.read(channel);
        T* to = values_.data() + channel * g.depth;
        for (int64_t tap = 0; tap < g.taps; ++tap) {
          for (int64_t i = 0; i < g.in; ++i) to[tap * g.in + i] = from[i * g.taps + tap];
        }
      }
    });
  }

  Matrix from(int64_t channel) const { return {values_.data() + channel * depth_, depth_}; }

 private:
  int64_t depth_;
  Scratch<T> values_;
};

/// The input of one group that some output frames read: in place if it is dense and meets no
/// padding, or else copied.
template <class T>
class Window {
 public:
  Window(const Geometry& g, int64_t row, int64_t group, int64_t first_frame, int64_t frames)
      : g_(g), copy_(g.span(frames) * g.in), data_(copy_.data()) {
    const int64_t first = first_frame * g.args.stride - g.args.padding;
    const int64_t span = g.span(frames);
    if (g.args.groups == 1 && first >= 0 && first + span <= g.time) {
      data_ = read_line(g.args.x, g.x_offset(row, first, 0), span * g.in, 1, copy_.data());
      return;
    }
    std::fill_n(copy_.data(), span * g.in, T(0));
    for (int64_t t = std::max<int64_t>(first, 0); t < std::min(first + span, g.time); ++t) {
      load_line(g.args.x, g.x_offset(row, t, group), g.in, 1, copy_.data() + (t - first) * g.in);
    }
  }

  /// A row for each output frame, starting at this tap.
  Matrix from(int64_t tap) const {
    return {data_ + tap * g_.args.dilation * g_.in, g_.args.stride * g_.in};
  }

 private:
  const Geometry& g_;
  Scratch<T> copy_;
  const T* data_;
};

template <class T>
void forward(const Geometry& g) {
  const TapsFirst<T> weight(g);
  const Tiling tiling(g.batch * g.args.groups, g.out_time, g.out, g.depth, g.tile_frames);
  tiling.run([&](const Tiling::Tile& tile) {
    const int64_t row = tile.index % g.batch;
    const int64_t group = tile.index / g.batch;
    const Window<T> x(g, row, group, tile.row, tile.rows);
    const Accumulator<T> y(g.args.y, g.y_offset(row, tile.row, group) + tile.column, tile.rows,
                           tile.columns, g.args.y.shape[2]);
    for (int64_t tap = 0; tap < g.taps; tap += g.run) {
      multiply_add(y.data(), y.stride(), tile.rows, tile.columns, g.run * g.in, x.from(tap),
                   weight.from(group * g.out + tile.column).from(0, tap * g.in).transposed());
    }
    y.store();
  });
}

/// A task owns a stretch of the input. Each tap adds the output's gradient, times its slice of the
/// weight, to every `stride`th frame of it.
template <class T>
void input_grad(const Geometry& g) {
  const TapsFirst<T> weight(g);
  const int64_t stride = g.args.stride;
  const Tiling tiling(g.batch * g.args.groups, g.time, g.in, g.out * ceil_div(g.taps, stride),
                      g.tile_frames * stride);
  tiling.run([&](const Tiling::Tile& tile) {
    const int64_t row = tile.index % g.batch;
    const int64_t group = tile.index / g.batch;
    const Accumulator<T> dx(g.args.x, g.x_offset(row, tile.row, group) + tile.column, tile.rows,
                            tile.columns, g.args.x.shape[2]);
    for (int64_t tap = 0; tap < g.taps; ++tap) {
      // Output frame t reaches frame `t * stride + shift` of the tile.
      const int64_t shift = tap * g.args.dilation - g.args.padding - tile.row;
      const auto frames_before = [&](int64_t frame) {
        return std::clamp<int64_t>(ceil_div(frame - shift, stride), 0, g.out_time);
      };
      const int64_t first = frames_before(0);
      const int64_t frames = frames_before(tile.rows) - first;
      if (frames == 0) continue;
      multiply_add(dx.data() + (first * stride + shift) * dx.stride(), stride * dx.stride(), frames,
                   tile.columns, g.out,
                   Matrix(g.args.y, g.y_offset(row, first, group), g.args.y.shape[2]),
                   weight.from(group * g.out).from(0, tap * g.in + tile.column));
    }
    dx.store();
  });
}

/// A task owns some output channels, and sums over the whole batch in order.
template <class T>
void weight_grad(const Geometry& g) {
  const Tiling tiling(g.args.groups, 1, g.out, g.depth * g.batch * g.out_time);
  tiling.run([&](const Tiling::Tile& tile) {
    const int64_t group = tile.index;
    const Scratch<T> sums(tile.columns * g.depth);
    std::fill_n(sums.data(), tile.columns * g.depth, T(0));
    for (int64_t row = 0; row < g.batch; ++row) {
      for (int64_t first = 0; first < g.out_time; first += g.tile_frames) {
        const int64_t frames = std::min(g.tile_frames, g.out_time - first);
        const Window<T> x(g, row, group, first, frames);
        const Matrix dy(g.args.y, g.y_offset(row, first, group) + tile.column, g.args.y.shape[2]);
        for (int64_t tap = 0; tap < g.taps; tap += g.run) {
          multiply_add(sums.data() + tap * g.in, g.depth, tile.columns, g.run * g.in, frames,
                       dy.transposed(), x.from(tap));
        }
      }
    }
    const Rows<T> filters(g.args.weight, g.depth);
    for (int64_t channel = 0; channel < tile.columns; ++channel) {
      const T* from = sums.data() + channel * g.depth;
      filters.write(group * g.out + tile.column + channel, [&](T* to) {
        for (int64_t i = 0; i < g.in; ++i) {
          for (int64_t tap = 0; tap < g.taps; ++tap) to[i * g.taps + tap] = from[tap * g.in + i];
        }
      });
    }
  });
}

}  // namespace

void CpuBackend::conv(const ConvArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) { forward<T>(Geometry(args)); });
}

void CpuBackend::conv_input_grad(const ConvArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) { input_grad<T>(Geometry(args)); });
}

void CpuBackend::conv_weight_grad(const ConvArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) { weight_grad<T>(Geometry(args)); });
}

}  // namespace encore::internal::cpu_kernels
