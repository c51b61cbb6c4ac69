#pragma once

#include <algorithm>

#include <encore/core/internal/portable.h>
#include <encore/cuda/kernels.h>

namespace encore::internal::gpu {

/// A convolution's batch as one long sequence: its rows follow each other in time, with zeros
/// between them for padding. A library is given pieces of that, whose sizes are ours to choose.
/// Positions count frames of `y`.
class Strip {
 public:
  /// What a piece of `x` or of `y` may take.
  static constexpr int64_t piece_bytes = int64_t{64} << 20;

  explicit Strip(const ConvArgs& args)
      : args_(args),
        stride_(args.time.stride),
        span_(args.time.dilation * (args.weight.shape[2] - 1) + 1),
        reach_((args.y.shape[1] - 1) * stride_ + span_ - args.time.padding),
        pitch_(std::max({args.y.shape[1], ceil_div(args.x.shape[1] + args.time.padding, stride_),
                         ceil_div(reach_, stride_)})) {}

  int64_t positions() const { return args_.x.shape[0] * pitch_; }
  /// How many earlier positions' windows overlap the start of one's own.
  int64_t overlap() const { return ceil_div(span_, stride_) - 1; }
  /// The frames of `x` in a piece of `count` positions.
  int64_t x_frames(int64_t count) const {
    return count * stride_ + std::max<int64_t>(span_ - stride_, 0);
  }
  int64_t position_bytes() const {
    return std::max(stride_ * frame_bytes(args_.x), frame_bytes(args_.y));
  }
  static int64_t frame_bytes(const View& x) { return x.shape.product(2, 4) * size_of(x.dtype); }

  /// Leaves out the frames that no window reads: they may be NaN.
  void read_x(Context& context, int64_t first, int64_t count, void* to, int64_t groups) const {
    const int64_t used = std::min(args_.x.shape[1], reach_);
    copy_strip(context, {args_.x, pitch_ * stride_, args_.time.padding, used},
               {to, first * stride_, x_frames(count), groups}, true);
  }
  void write_x(Context& context, int64_t first, int64_t count, void* from) const {
    copy_strip(context, {args_.x, pitch_ * stride_, args_.time.padding, args_.x.shape[1]},
               {from, first * stride_, count * stride_, 1}, false);
  }
  void read_y(Context& context, int64_t first, int64_t count, void* to) const {
    copy_strip(context, {args_.y, pitch_, 0, args_.y.shape[1]}, {to, first, count, 1}, true);
  }
  void write_y(Context& context, int64_t first, int64_t count, void* from) const {
    copy_strip(context, {args_.y, pitch_, 0, args_.y.shape[1]}, {from, first, count, 1}, false);
  }

 private:
  const ConvArgs& args_;
  int64_t stride_, span_;
  /// Where a row's last window ends in `x`.
  int64_t reach_;
  /// From one row to the next. Neighbours share the zeros between them.
  int64_t pitch_;
};

}  // namespace encore::internal::gpu
