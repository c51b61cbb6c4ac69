// Each tap scales a whole line of channels, so the loops run across channels in vectors.

#include <encore/ops/cpu/kernels/conv.h>
#include <encore/ops/cpu/kernels/lanes.h>

namespace encore::internal::cpu_kernels {
namespace {

using Locate = int64_t (*)(const ConvArgs::Axis&, int64_t, int64_t, int64_t);

int64_t tap_count(const ConvArgs& args) { return args.weight.shape.product(2, 4); }

/// Calls `body(tap, line)` for each line of channels of `other` that meets this one of `own`.
template <Locate locate, class Body>
void for_taps(const ConvArgs& args, const View& own, int64_t line, const View& other,
              const Body& body) {
  const int64_t column = line % own.shape[2];
  const int64_t frame = line / own.shape[2] % own.shape[1];
  const int64_t row = line / own.shape[2] / own.shape[1];
  for (int64_t i = 0; i < args.weight.shape[2]; ++i) {
    const int64_t t = locate(args.time, frame, i, other.shape[1]);
    for (int64_t j = 0; t >= 0 && j < args.weight.shape[3]; ++j) {
      const int64_t w = locate(args.width, column, j, other.shape[2]);
      if (w >= 0)
        body(i * args.weight.shape[3] + j, (row * other.shape[1] + t) * other.shape[2] + w);
    }
  }
}

template <class T>
void add_product(int64_t count, T* total, const T* a, const T* b) {
  transform(
      count, total, [](auto sum, auto x, auto y) { return sum + x * y; }, total, a, b);
}

/// `total[c]` is the sum of `a[term][c] * b[term][c]`, which stays in registers.
template <class T>
[[gnu::flatten]] void sum_products(int64_t channels, T* total, int64_t terms, const T* const* a,
                                   const T* const* b) {
  int64_t c = 0;
  if constexpr (std::is_same_v<T, float>) {
    constexpr int64_t chains = 4, width = Floats::width;
    for (; c + chains * width <= channels; c += chains * width) {
      std::array<Floats, chains> sums{0, 0, 0, 0};
      for (int64_t term = 0; term < terms; ++term) {
        for (int64_t i = 0; i < chains; ++i)
          sums[i] = sums[i] + load(a[term] + c + i * width) * load(b[term] + c + i * width);
      }
      for (int64_t i = 0; i < chains; ++i) store(total + c + i * width, sums[i]);
    }
    for (; c < channels; c += width) {
      Floats sum = 0;
      for (int64_t term = 0; term < terms; ++term)
        sum = sum + load(a[term] + c, 0, channels - c) * load(b[term] + c, 0, channels - c);
      store(total + c, sum, 0, channels - c);
    }
  }
  for (; c < channels; ++c) {
    total[c] = 0;
    for (int64_t term = 0; term < terms; ++term) total[c] += a[term][c] * b[term][c];
  }
}

template <Locate locate>
void filter(const ConvArgs& args, const View& from, const View& to) {
  const int64_t channels = args.groups;
  const int64_t taps = tap_count(args);
  with_float_type(from.dtype, [&]<class T>(T) {
    const Scratch<T> weight(taps * channels);
    for (int64_t tap = 0; tap < taps; ++tap)
      load_line(args.weight, tap, channels, taps, &weight[tap * channels]);
    for_ranges(to.shape.product(0, 3), taps * channels, [&](int64_t begin, int64_t end) {
      const Scratch<T> widened(taps * channels);
      const Scratch<const T*> sources(taps), weights(taps);
      const Rows<T> results(to, channels);
      for (int64_t line = begin; line < end; ++line) {
        int64_t terms = 0;
        for_taps<locate>(args, to, line, from, [&](int64_t tap, int64_t source) {
          sources[terms] =
              read_line(from, source * channels, channels, 1, &widened[tap * channels]);
          weights[terms++] = &weight[tap * channels];
        });
        results.write(line, [&](T* total) {
          sum_products(channels, total, terms, sources.data(), weights.data());
        });
      }
    });
  });
}

}  // namespace

void depthwise(const ConvArgs& args) { filter<read_by>(args, args.x, args.y); }
void depthwise_input_grad(const ConvArgs& args) { filter<reader_of>(args, args.y, args.x); }

void depthwise_weight_grad(const ConvArgs& args) {
  const int64_t channels = args.groups;
  const int64_t taps = tap_count(args);
  const int64_t size = taps * channels;
  const int64_t lines = args.y.shape.product(0, 3);
  const int64_t parts = std::clamp<int64_t>(lines / 64, 1, 64);
  with_float_type(args.x.dtype, [&]<class T>(T) {
    const Scratch<T> sums(parts * size);
    for_ranges(parts, lines / parts * size, [&](int64_t begin, int64_t end) {
      const Rows<T> xs(args.x, channels);
      const Rows<T> dys(args.y, channels);
      for (int64_t part = begin; part < end; ++part) {
        T* own = &sums[part * size];
        std::fill_n(own, size, T(0));
        for (int64_t line = lines * part / parts; line < lines * (part + 1) / parts; ++line) {
          const T* dy = dys.read(line);
          for_taps<read_by>(args, args.y, line, args.x, [&](int64_t tap, int64_t source) {
            add_product(channels, own + tap * channels, xs.read(source), dy);
          });
        }
      }
    });
    for (int64_t part = 1; part < parts; ++part) add_to(size, sums.data(), &sums[part * size]);
    for (int64_t tap = 0; tap < taps; ++tap)
      store_line(args.weight, tap, channels, taps, &sums[tap * channels]);
  });
}

}  // namespace encore::internal::cpu_kernels
