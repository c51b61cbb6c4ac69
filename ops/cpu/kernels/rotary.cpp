// Rotary positions. The sines of a position are found once, for all the rows and heads at it.

#include <encore/ops/cpu/kernels/lanes.h>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

template <class T>
void turn_head(const RotaryArgs& args, const T* cosines, const T* sines, const T* x, T* out) {
  const int64_t pairs = std::ssize(args.frequencies);
  const auto first = [](auto a, auto b, auto cosine, auto sine) { return a * cosine - b * sine; };
  const auto second = [](auto a, auto b, auto cosine, auto sine) { return b * cosine + a * sine; };
  if (args.interleaved) {
    for (int64_t i = 0; i < pairs; ++i) {
      out[2 * i] = first(x[2 * i], x[2 * i + 1], cosines[i], sines[i]);
      out[2 * i + 1] = second(x[2 * i], x[2 * i + 1], cosines[i], sines[i]);
    }
  } else {
    transform(pairs, out, first, x, x + pairs, cosines, sines);
    transform(pairs, out + pairs, second, x, x + pairs, cosines, sines);
  }
  std::copy(x + 2 * pairs, x + args.x.shape[3], out + 2 * pairs);
}

template <class T>
void turn_times(const RotaryArgs& args, int64_t begin, int64_t end) {
  const View& x = args.x;
  const int64_t pairs = std::ssize(args.frequencies), size = x.shape[3];
  const Scratch<T> cosines(pairs), sines(pairs), buffer(size);
  const Rows<T> out(args.out, size);
  const Shape& apart = args.positions.strides;
  for (int64_t time = begin; time < end; ++time) {
    for (int64_t row = 0; row < x.shape[0]; ++row) {
      const T* given = data_if<T>(args.positions, row * apart[0] + time * apart[1]);
      const T position = (given != nullptr ? *given : T(time)) + T(args.offset);
      for (int64_t i = 0; (row == 0 || apart[0] != 0) && i < pairs; ++i) {
        const T angle = position * args.frequencies[i] * (args.inverse ? T(-1) : T(1));
        cosines[i] = std::cos(angle);
        sines[i] = std::sin(angle);
      }
      for (int64_t head = 0; head < x.shape[2]; ++head) {
        const int64_t from = row * x.strides[0] + time * x.strides[1] + head * x.strides[2];
        out.write((row * x.shape[1] + time) * x.shape[2] + head, [&](T* to) {
          turn_head(args, cosines.data(), sines.data(), read_line(x, from, size, 1, buffer.data()),
                    to);
        });
      }
    }
  }
}

}  // namespace

void CpuBackend::rotary(const RotaryArgs& args) {
  with_float_type(args.x.dtype, [&]<class T>(T) {
    for_ranges(args.x.shape[1], args.x.shape.with(1, 1).numel(),
               [&](int64_t begin, int64_t end) { turn_times<T>(args, begin, end); });
  });
}

}  // namespace encore::internal::cpu_kernels
