#pragma once

#include <array>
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
  struct Mask {
    Packet bits;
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
  friend Mask operator<(Floats a, Floats b) { return {packets::pcmp_lt(a.packet, b.packet)}; }
  friend Mask operator<=(Floats a, Floats b) { return {packets::pcmp_le(a.packet, b.packet)}; }
  friend Mask operator==(Floats a, Floats b) { return {packets::pcmp_eq(a.packet, b.packet)}; }
  friend Floats select(Mask mask, Floats yes, Floats no) {
    return packets::pselect(mask.bits, yes.packet, no.packet);
  }

  /// Exactly zero below the normal range, where Eigen's gives slow denormals.
  friend Floats exp(Floats x) {
    const Mask tiny = x < Floats(-87.3F);
    return select(tiny, 0, packets::pexp(select(tiny, 0, x).packet));
  }
  /// Exactly ±1 far out, so that GELU is exactly 0 or x there.
  friend Floats erf(Floats x) {
    return select(x <= Floats(-4), -1, select(Floats(4) <= x, 1, packets::perf(x.packet)));
  }
  friend Floats tanh(Floats x) { return packets::ptanh(x.packet); }
  friend Floats sqrt(Floats x) { return packets::psqrt(x.packet); }
  friend Floats floor(Floats x) { return packets::pfloor(x.packet); }
  friend Floats pow(Floats a, Floats b) {
    return by_lane(a, b, [](float x, float y) { return std::pow(x, y); });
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

/// The lanes beyond `count` are zero.
inline Floats load(const float* from, int64_t count) {
  std::array<float, Floats::width> lanes{};
  for (int64_t i = 0; i < count; ++i) lanes[i] = from[i];
  return load(lanes.data());
}

/// `out[i] = function(in[i]...)`. `out` may be one of the inputs.
template <class T, class Function, class... In>
[[gnu::flatten]] void transform(int64_t count, T* out, const Function& function, const In*... in) {
  if constexpr (std::is_same_v<T, float>) {
    int64_t i = 0;
    for (; i + Floats::width <= count; i += Floats::width) {
      packets::pstoreu(out + i, Floats(function(load(in + i)...)).packet);
    }
    if (i == count) return;
    std::array<float, Floats::width> tail{};
    packets::pstoreu(tail.data(), Floats(function(load(in + i, count - i)...)).packet);
    for (int64_t lane = 0; lane < count - i; ++lane) out[i + lane] = tail[lane];
  } else {
    for (int64_t i = 0; i < count; ++i) out[i] = function(in[i]...);
  }
}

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
      even = combine(even, select(inside, function(load(in + i, count - i)...), Floats(identity)));
    }
    std::array<float, Floats::width> lanes{};
    packets::pstoreu(lanes.data(), Floats(combine(even, odd)).packet);
    for (const float lane : lanes) total = combine(total, lane);
  } else {
    for (int64_t i = 0; i < count; ++i) total = combine(total, function(in[i]...));
  }
  return total;
}

template <class Function, class T, class... In>
T sum_of(int64_t count, const Function& function, const T* first, const In*... in) {
  const auto add = [](auto a, auto b) { return formulas::plus(a, b); };
  return fold(count, T(0), add, function, first, in...);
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

/// `total[i] += values[i]`.
template <class T>
void add_to(int64_t count, T* total, const T* values) {
  transform(
      count, total, [](auto a, auto b) { return formulas::plus(a, b); }, total, values);
}

}  // namespace encore::internal::cpu_kernels
