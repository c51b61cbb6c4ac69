// Channels are last, so sums run down each channel in vectors, and then over each group.

#include <numeric>
#include <vector>

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

using Sums = std::vector<double>;

/// One row of the batch, with its statistics.
template <class T>
class Row {
 public:
  Row(const NormArgs& args, int64_t row)
      : args_(args),
        channels_(args.x.shape[2]),
        first_(row * args.x.shape[1]),
        length_(args.lengths[row]),
        mean_(group_means(sum_frames([](auto x) { return x; }, args.x))),
        scale_(group_means(sum_frames([](auto x, auto mean) { return (x - mean) * (x - mean); },
                                      args.x, mean_.data()))) {
    for (T& scale : scale_) scale = 1 / std::sqrt(scale + T(args.epsilon));
  }

  void forward() const {
    const std::vector<T> gain = weighted(scale_);
    std::vector<T> bias(channels_);
    if (args_.bias) load_line(args_.bias, 0, channels_, 1, bias.data());
    write_frames(
        args_.y, [](auto x, auto mean, auto a, auto b) { return (x - mean) * a + b; }, args_.x,
        mean_.data(), gain.data(), bias.data());
  }

  void backward(Sums& dweight, Sums& dbias) const {
    const Sums plain = sum_frames([](auto g) { return g; }, args_.dy);
    const Sums along =
        sum_frames([](auto g, auto x, auto mean, auto scale) { return g * (x - mean) * scale; },
                   args_.dy, args_.x, mean_.data(), scale_.data());
    add_to(channels_, dweight.data(), along.data());
    add_to(channels_, dbias.data(), plain.data());
    if (!args_.dx) return;
    const std::vector<T> gain = weighted(scale_);
    std::vector<T> offset = group_means(weighted(plain));
    std::vector<T> slope = group_means(weighted(along));
    for (int64_t c = 0; c < channels_; ++c) {
      offset[c] *= scale_[c];
      slope[c] *= scale_[c] * scale_[c];
    }
    write_frames(
        args_.dx,
        [](auto g, auto x, auto mean, auto a, auto b, auto c) {
          return g * a - b - (x - mean) * c;
        },
        args_.dy, args_.x, mean_.data(), gain.data(), offset.data(), slope.data());
  }

 private:
  /// An operand is a view, of which each frame has a line, or one line for all frames.
  const T* line(const View& view, int64_t frame, T* buffers) const {
    T* buffer = &view == &args_.x ? buffers : buffers + channels_;
    return read_line(view, (first_ + frame) * channels_, channels_, 1, buffer);
  }
  static const T* line(const T* values, int64_t, T*) { return values; }

  template <class Function, class... Operands>
  Sums sum_frames(const Function& function, const Operands&... operands) const {
    const int64_t parts = std::clamp<int64_t>(length_ / 64, 1, 256);
    const Scratch<T> partial(parts * channels_);
    for_ranges(parts, length_ / parts * channels_, [&](int64_t begin, int64_t end) {
      const Scratch<T> buffers(2 * channels_);
      for (int64_t part = begin; part < end; ++part) {
        T* sum = &partial[part * channels_];
        std::fill_n(sum, channels_, T(0));
        for (int64_t frame = length_ * part / parts; frame < length_ * (part + 1) / parts;
             ++frame) {
          transform(
              channels_, sum, [&](auto total, auto... x) { return total + function(x...); }, sum,
              line(operands, frame, buffers.data())...);
        }
      }
    });
    Sums sums(channels_);
    for (int64_t part = 0; part < parts; ++part) {
      for (int64_t c = 0; c < channels_; ++c) sums[c] += partial[part * channels_ + c];
    }
    return sums;
  }

  template <class Function, class... Operands>
  void write_frames(const View& out, const Function& function, const Operands&... operands) const {
    for_ranges(out.shape[1], channels_, [&](int64_t begin, int64_t end) {
      const Rows<T> frames(out, channels_);
      const Scratch<T> buffers(2 * channels_);
      for (int64_t frame = begin; frame < std::min(end, length_); ++frame) {
        frames.write(first_ + frame, [&](T* values) {
          transform(channels_, values, function, line(operands, frame, buffers.data())...);
        });
      }
      for (int64_t frame = std::max(begin, length_); frame < end; ++frame) {
        frames.write_zeros(first_ + frame);
      }
    });
  }

  /// For each channel, the mean over its group's elements.
  std::vector<T> group_means(const Sums& sums) const {
    const int64_t size = channels_ / args_.groups;
    const auto count = static_cast<double>(size * std::max<int64_t>(length_, 1));
    std::vector<T> means(channels_);
    for (int64_t c = 0; c < channels_; c += size) {
      std::fill_n(&means[c], size, T(std::accumulate(&sums[c], &sums[c] + size, 0.0) / count));
    }
    return means;
  }

  template <class Values>
  Values weighted(Values values) const {
    const T* weight = data_if<T>(args_.weight);
    for (int64_t c = 0; weight != nullptr && c < channels_; ++c) values[c] *= weight[c];
    return values;
  }

  const NormArgs& args_;
  int64_t channels_, first_, length_;
  std::vector<T> mean_, scale_;
};

}  // namespace

void CpuBackend::group_norm(const NormArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < args.x.shape[0]; ++row) Row<T>(args, row).forward();
  });
}

void CpuBackend::group_norm_grad(const NormArgs& args) {
  const int64_t channels = args.x.shape[2];
  Sums dweight(channels);
  Sums dbias(channels);
  with_float_type(args.x.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < args.x.shape[0]; ++row) Row<T>(args, row).backward(dweight, dbias);
  });
  if (args.dweight) store_line(args.dweight, 0, channels, 1, dweight.data());
  if (args.dbias) store_line(args.dbias, 0, channels, 1, dbias.data());
}

}  // namespace encore::internal::cpu_kernels
