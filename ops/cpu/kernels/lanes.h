#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include <Eigen/Core>
#include <encore/core/internal/formulas.h>
#include <unsupported/Eigen/SpecialFunctions>

// Vector maths on Eigen's packets, and loops that use it. Floats run in vectors, tails included, so
// that an element's result depends on neither its position nor its address. Other types run
// plainly.

namespace encore::internal::cpu_kernels {

namespace packets = Eigen::internal;
using formulas::select;
using std::exp, std::sqrt;

/// As many floats as a register holds.
struct Floats {
  using Packet = packets::packet_traits<float>::type;
  static constexpr int64_t width = packets::packet_traits<float>::size;
  // The compiler's own vectors, whose comparisons become mask registers where there are any.
  using Words [[gnu::vector_size(sizeof(Packet))]] = uint32_t;
  struct Mask {
    decltype(Packet() < Packet()) lanes;
  };

  Floats(Packet lanes) : packet(lanes) {}
  template <class Number>
  requires std::is_arithmetic_v<Number> Floats(Number value)
      : packet(packets::pset1<Packet>(static_cast<float>(value))) {}

  /// For what is rare enough to take the C library's exact answer.
  template <class Function>
  static Floats by_lane(Floats a, Floats b, Function function) {
    std::array<float, width> x{};
    std::array<float, width> y{};
    packets::pstoreu(x.data(), a.packet);
    packets::pstoreu(y.data(), b.packet);
    for (size_t i = 0; i < x.size(); ++i) x[i] = function(x[i], y[i]);
    return packets::ploadu<Packet>(x.data());
  }

  friend Floats operator+(Floats a, Floats b) { return packets::padd(a.packet, b.packet); }
  friend Floats operator-(Floats a, Floats b) { return packets::psub(a.packet, b.packet); }
  friend Floats operator*(Floats a, Floats b) { return packets::pmul(a.packet, b.packet); }
  friend Floats operator/(Floats a, Floats b) { return packets::pdiv(a.packet, b.packet); }
  friend Floats operator-(Floats a) { return packets::pnegate(a.packet); }
  friend Mask operator<(Floats a, Floats b) { return {a.packet < b.packet}; }
  friend Mask operator<=(Floats a, Floats b) { return {a.packet <= b.packet}; }
  friend Mask operator==(Floats a, Floats b) { return {a.packet == b.packet}; }
  friend Floats select(Mask mask, Floats yes, Floats no) {
    return mask.lanes ? yes.packet : no.packet;
  }

  /// With `x = n ln 2 + r`, Taylor's series of `r`, and `n` added to its exponent. It is exactly
  /// zero below the normal range, where denormals would be slow.
  friend Floats exp(Floats x) {
    constexpr float rounder = 0x1.8p23F;  // adding it leaves a whole number in the low bits
    const Floats shifted = x * 1.44269504F + rounder;
    const Floats n = shifted - rounder;
    const Floats r = (x - n * 0x1.62e4p-1F) - n * 1.42860682e-6F;  // the first product is exact
    Floats series = 1.0 / 5040;
    for (const double term : {1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0, 1.0})
      series = series * r + term;
    const Floats scaled = std::bit_cast<Packet>(std::bit_cast<Words>(series.packet) +
                                                (std::bit_cast<Words>(shifted.packet) << 23));
    return select(x < Floats(88.722839F), select(x < Floats(-87.3F), 0, scaled), x + HUGE_VALF);
  }
  /// Near zero, where the subtraction would lose digits, Taylor's series.
  friend Floats expm1(Floats x) {
    Floats series = 1.0 / 40320;
    for (const double term : {1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0})
      series = series * x + term;
    return select(x * x < Floats(0.25), series * x, exp(x) - 1);
  }
  /// Exactly ±1 far out, so that GELU is exactly 0 or x there.
  friend Floats erf(Floats x) {
    return select(x <= Floats(-4), -1, select(Floats(4) <= x, 1, packets::perf(x.packet)));
  }
  friend Floats tanh(Floats x) { return packets::ptanh(x.packet); }
  friend Floats sqrt(Floats x) { return packets::psqrt(x.packet); }
  friend Floats floor(Floats x) { return packets::pfloor(x.packet); }
  friend Floats rint(Floats x) { return packets::print(x.packet); }
  friend Floats pow(Floats a, Floats b) {
    return by_lane(a, b, [](float x, float y) { return std::pow(x, y); });
  }
  friend Floats fmod(Floats a, Floats b) {
    return by_lane(a, b, [](float x, float y) { return std::fmod(x, y); });
  }
  friend Floats log(Floats a) {
    return by_lane(a, a, [](float x, float) { return std::log(x); });
  }
  friend Floats log1p(Floats a) {
    return by_lane(a, a, [](float x, float) { return std::log1p(x); });
  }
  friend Floats sin(Floats a) {
    return by_lane(a, a, [](float x, float) { return std::sin(x); });
  }
  friend Floats cos(Floats a) {
    return by_lane(a, a, [](float x, float) { return std::cos(x); });
  }

  Packet packet;
};

template <class T>
using Lanes = std::conditional_t<std::is_same_v<T, float>, Floats, T>;

template <class T>
constexpr T minus_infinity = -std::numeric_limits<T>::infinity();

inline Floats load(const float* from) { return packets::ploadu<Floats::Packet>(from); }

inline void store(float* to, Floats values) { packets::pstoreu(to, values.packet); }

// These two touch only lanes `[first, last)`, whose bounds may lie outside the vector. The other
// lanes load as zero.
#if defined(__AVX512F__)
inline __mmask16 lanes_between(int64_t first, int64_t last) {
  const auto below = [](int64_t lane) { return (1U << std::clamp<int64_t>(lane, 0, 16)) - 1; };
  return static_cast<__mmask16>(below(last) & ~below(first));
}
inline Floats load(const float* from, int64_t first, int64_t last) {
  return _mm512_maskz_loadu_ps(lanes_between(first, last), from);
}
inline void store(float* to, Floats values, int64_t first, int64_t last) {
  _mm512_mask_storeu_ps(to, lanes_between(first, last), values.packet);
}
#else
inline Floats load(const float* from, int64_t first, int64_t last) {
  if (first <= 0 && last >= Floats::width) return load(from);
#ifdef __AVX2__
  const auto below = [](int64_t lane) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(static_cast<int>(std::clamp<int64_t>(lane, 0, 8))),
                              _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  };
  return _mm256_maskload_ps(from, _mm256_andnot_si256(below(first), below(last)));
#else
  std::array<float, Floats::width> lanes{};
  for (int64_t i = std::max<int64_t>(first, 0); i < std::min(last, Floats::width); ++i)
    lanes[i] = from[i];
  return load(lanes.data());
#endif
}
inline void store(float* to, Floats values, int64_t first, int64_t last) {
  if (first <= 0 && last >= Floats::width) return store(to, values);
  for (int64_t i = 0; i < Floats::width; ++i) {  // AVX2's masked store is slow on AMD's processors
    if (i >= first && i < last) to[i] = values.packet[i];
  }
}
#endif

/// A square of floats in registers, a vector for each row.
using Square = packets::PacketBlock<Floats::Packet, Floats::width>;

/// `out[i] = function(in[i]...)`. `out` may be one of the inputs.
template <class T, class Function, class... In>
[[gnu::flatten]] void transform(int64_t count, T* out, const Function& function, const In*... in) {
  if constexpr (std::is_same_v<T, float>) {
    int64_t i = 0;
    for (; i + Floats::width <= count; i += Floats::width) {
      store(out + i, function(load(in + i)...));
    }
    if (i < count) store(out + i, function(load(in + i, 0, count - i)...), 0, count - i);
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]...);
  }
}

struct Plus {
  auto operator()(auto a, auto b) const { return formulas::plus(a, b); }
};

constexpr auto times = [](auto a, auto b) { return a * b; };

/// Combines `function(in[i]...)` over all `i`, starting from `identity`.
template <class T, class Combine, class Function, class... In>
[[gnu::flatten]] T fold(int64_t count, T identity, const Combine& combine, const Function& function,
                        const In*... in) {
  T total = identity;
  if constexpr (std::is_same_v<T, float>) {
    // Two chains hide the latency of each step.
    Floats even = identity;
    Floats odd = identity;
    int64_t i = 0;
    for (; i + Floats::width <= count; i += Floats::width) {
      even = combine(even, Floats(function(load(in + i)...)));
      std::swap(even, odd);
    }
    if (i < count) {
      const auto inside = Floats(packets::plset<Floats::Packet>(0)) < Floats(count - i);
      even =
          combine(even, select(inside, function(load(in + i, 0, count - i)...), Floats(identity)));
    }
    // Halves are folded onto each other. The copy's second half is never part of the result.
    std::array<float, 2 * Floats::width> lanes{};
    Floats all = combine(even, odd);
    if constexpr (std::is_same_v<Combine, Plus>) return packets::predux(all.packet);
    for (int64_t half = Floats::width / 2; half > 0; half /= 2) {
      store(lanes.data(), all);
      all = combine(all, load(lanes.data() + half));
    }
    total = all.packet[0];
  } else {
    for (int64_t i = 0; i < count; ++i) total = combine(total, function(in[i]...));
  }
  return total;
}

template <class Function, class T, class... In>
T sum_of(int64_t count, const Function& function, const T* first, const In*... in) {
  return fold(count, T(0), Plus(), function, first, in...);
}

template <class T>
T sum_of(int64_t count, const T* values) {
  return sum_of(
      count, [](auto x) { return x; }, values);
}

/// NaN if any value is.
template <class T>
T max_of(int64_t count, const T* values) {
  const auto larger = [](auto a, auto b) { return formulas::maximum_formula::apply(a, b, a, a); };
  return fold(
      count, minus_infinity<T>, larger, [](auto x) { return x; }, values);
}

/// The same, but it may pass over NaN. That is quicker, and enough where `exp` will meet it again.
template <class T>
T top_of(int64_t count, const T* values) {
  T top = minus_infinity<T>;
  int64_t i = 0;
  if constexpr (std::is_same_v<T, float>) {
    Floats tops = top;
    for (; i + Floats::width <= count; i += Floats::width)
      tops = packets::pmax(tops.packet, load(values + i).packet);
    top = packets::predux_max(tops.packet);
  }
  for (; i < count; ++i) top = std::max(top, values[i]);
  return top;
}

/// `total[i] += values[i]`.
template <class T>
void add_to(int64_t count, T* total, const T* values) {
  transform(count, total, Plus(), total, values);
}

}  // namespace encore::internal::cpu_kernels
