#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <encore/core/internal/portable.h>

// The scalar formula of every element-wise kernel, written once for all devices.
//
// A row is: name, operands, the numbers it serves, and an expression in `a` to `d`. Their type `T`
// is `float`, `double`, `int64_t` or a vector of floats, so branch with `select`. In a gradient's
// formula `a` is the incoming gradient. Comparisons give 1 or 0.

// clang-format off
#define ENCORE_FORMULAS(X)                                                                         \
  X(copy,            1, all,    a)                                                                 \
  X(add,             2, all,    plus(a, b))                                                        \
  X(subtract,        2, all,    minus(a, b))                                                       \
  X(multiply,        2, all,    times(a, b))                                                       \
  X(divide,          2, floats, a / b)                                                             \
  X(divisor_grad,    3, floats, -(a * (b / c) / c))                                                \
  X(multiply_add,    3, floats, a * b + c)                                                         \
  X(sum_of_products, 4, floats, a * b + c * d)                                                     \
  X(floor_divide,    2, all,    floor_quotient(a, b))                                              \
  X(remainder,       2, all,    floor_remainder(a, b))                                             \
  X(modulus_grad,    3, floats, -(a * floor_quotient(b, c)))                                       \
  X(power,           2, all,    raised(a, b))                                                      \
  X(base_grad,       3, floats, select(c == T(0), T(0), a * c * pow(b, c - T(1))))                 \
  X(exponent_grad,   3, floats, a * exponent_slope(b, c))                                          \
  X(maximum,         2, all,    select(a < b, b, select(b == b, a, b)))                            \
  X(minimum,         2, all,    select(b < a, b, select(b == b, a, b)))                            \
  X(larger_grad,     3, floats, select(b == c, a * T(0.5), select(b < c, T(0), a)))                \
  X(clamp,           3, all,    select(c < select(a < b, b, a), c, select(a < b, b, a)))           \
  X(clamp_grad,      4, floats, select(b < c, T(0), select(d < b, T(0), a)))                       \
  X(where,           3, all,    select(a == T(0), c, b))                                           \
  X(equal,           2, all,    select(a == b, T(1), T(0)))                                        \
  X(not_equal,       2, all,    select(a == b, T(0), T(1)))                                        \
  X(less,            2, all,    select(a < b, T(1), T(0)))                                         \
  X(less_equal,      2, all,    select(a <= b, T(1), T(0)))                                        \
  X(abs,             1, all,    select(a <= T(0), minus(T(0), a), a))                              \
  X(abs_grad,        2, floats, select(T(0) < b, a, select(b < T(0), -a, T(0))))                   \
  X(floor,           1, floats, floor(a))                                                          \
  X(ceil,            1, floats, -floor(-a))                                                        \
  X(round,           1, floats, rint(a))                                                           \
  X(sign,            1, all,    select(T(0) < a, T(1), select(a < T(0), T(-1), T(0))))             \
  X(exp,             1, floats, exp(a))                                                            \
  X(expm1,           1, floats, expm1(a))                                                          \
  X(expm1_grad,      2, floats, a * exp(b))                                                        \
  X(log,             1, floats, log(a))                                                            \
  X(log1p,           1, floats, log1p(a))                                                          \
  X(log1p_grad,      2, floats, a / (T(1) + b))                                                    \
  X(sqrt,            1, floats, sqrt(a))                                                           \
  X(sqrt_grad,       2, floats, a / (b + b))                                                       \
  X(rsqrt,           1, floats, T(1) / sqrt(a))                                                    \
  X(rsqrt_grad,      2, floats, T(-0.5) * a * b * b * b)                                           \
  X(sin,             1, floats, sin(a))                                                            \
  X(sin_grad,        2, floats, a * cos(b))                                                        \
  X(cos,             1, floats, cos(a))                                                            \
  X(cos_grad,        2, floats, -(a * sin(b)))                                                     \
  X(erf,             1, floats, erf(a))                                                            \
  X(erf_grad,        2, floats, a * T(1.1283791670955126) * exp(-(b * b)))                         \
  X(tanh,            1, floats, tanh(a))                                                           \
  X(tanh_grad,       2, floats, a * (T(1) - b * b))                                                \
  X(sigmoid,         1, floats, logistic(a))                                                       \
  X(sigmoid_grad,    2, floats, a * b * (T(1) - b))                                                \
  X(softplus,        1, floats, select(a < T(0), T(0), a) + log1p(exp(select(a < T(0), a, -a))))   \
  X(softplus_grad,   2, floats, a * logistic(b))                                                   \
  X(relu,            1, all,    select(a <= T(0), T(0), a))                                        \
  X(relu_grad,       2, floats, select(b <= T(0), T(0), a))                                        \
  X(leaky_relu,      2, floats, select(a <= T(0), a * b, a))                                       \
  X(leaky_relu_grad, 3, floats, select(b <= T(0), a * c, a))                                       \
  X(elu,             2, floats, select(a <= T(0), b * expm1(a), a))                                \
  X(elu_grad,        3, floats, select(T(0) < b, a, a * c * exp(b)))                               \
  X(silu,            1, floats, a * logistic(a))                                                   \
  X(silu_grad,       2, floats, a * silu_slope(b))                                                 \
  X(gelu,            1, floats, a * normal_cdf(a))                                                 \
  X(gelu_grad,       2, floats, a * (normal_cdf(b) + b * normal_pdf(b)))                           \
  X(gelu_tanh,       1, floats, a * logistic(gelu_tanh_logit(a)))                                  \
  X(gelu_tanh_grad,  2, floats, a * gelu_tanh_slope(b))
// clang-format on

namespace encore::internal {

enum class Formula {
#define ENCORE_ROW(name, operands, numbers, expression) name,
  ENCORE_FORMULAS(ENCORE_ROW)
#undef ENCORE_ROW
};

constexpr int max_operands = 4;

namespace formulas {

using std::cos, std::erf, std::exp, std::expm1, std::floor, std::fmod, std::log, std::log1p,
    std::pow, std::rint, std::sin, std::sqrt, std::tanh;

template <class T>
ENCORE_PORTABLE T select(bool condition, T yes, T no) {
  return condition ? yes : no;
}

/// Integers wrap round, which for signed ones C++ leaves undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;

template <class T>
ENCORE_PORTABLE T plus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) + static_cast<Wrapping<T>>(b));
}
template <class T>
ENCORE_PORTABLE T minus(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) - static_cast<Wrapping<T>>(b));
}
template <class T>
ENCORE_PORTABLE T times(T a, T b) {
  return static_cast<T>(static_cast<Wrapping<T>>(a) * static_cast<Wrapping<T>>(b));
}

/// Whether a remainder with the dividend's sign needs `divisor` added to get the divisor's. 1 or 0.
template <class T>
ENCORE_PORTABLE T wraps(T rest, T divisor) {
  return select(divisor < T(0), select(T(0) < rest, T(1), T(0)), select(rest < T(0), T(1), T(0)));
}

/// An integer divided by zero gives zero, as in NumPy: a kernel cannot throw.
template <class T>
ENCORE_PORTABLE T floor_quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || b == -1 ? times(a, b) : a / b - wraps(a % b, b);
  } else {
    // `a / b` may round up to a whole number, as 1 / 0.1f does. `fmod` is exact.
    const T rest = fmod(a, b), quotient = (a - rest) / b - wraps(rest, b), whole = floor(quotient);
    return select(b == T(0), a / b, select(T(0.5) < quotient - whole, whole + T(1), whole));
  }
}

template <class T>
ENCORE_PORTABLE T floor_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return minus(a, times(floor_quotient(a, b), b));
  } else {
    const T rest = fmod(a, b);
    return select(wraps(rest, b) == T(0), rest, rest + b);
  }
}

/// An integer's negative power is rounded towards zero.
template <class T>
ENCORE_PORTABLE T raised(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    T result = 1;
    for (auto bits = static_cast<uint64_t>(exponent); bits > 0; bits /= 2) {
      if (bits % 2 == 1) result = times(result, base);
      base = times(base, base);
    }
    return result;
  } else {
    return pow(base, exponent);
  }
}

/// Zero to a power that is not negative is taken to have none.
template <class T>
ENCORE_PORTABLE T exponent_slope(T base, T exponent) {
  const T slope = pow(base, exponent) * log(base);
  return select(base == T(0), select(T(0) <= exponent, T(0), slope), slope);
}

template <class T>
ENCORE_PORTABLE T logistic(T x) {
  return T(1) / (T(1) + exp(-x));
}
template <class T>
ENCORE_PORTABLE T silu_slope(T x) {
  const T s = logistic(x);
  return s + x * s * (T(1) - s);
}
template <class T>
ENCORE_PORTABLE T normal_cdf(T x) {
  return T(0.5) + T(0.5) * erf(x * T(0.7071067811865476));
}
template <class T>
ENCORE_PORTABLE T normal_pdf(T x) {
  return T(0.3989422804014327) * exp(T(-0.5) * x * x);
}
/// (1 + tanh(u)) / 2 is logistic(2u).
template <class T>
ENCORE_PORTABLE T gelu_tanh_logit(T x) {
  return x * (T(1.5957691216057308) + T(0.07135481627260025) * x * x);
}
template <class T>
ENCORE_PORTABLE T gelu_tanh_slope(T x) {
  const T s = logistic(gelu_tanh_logit(x));
  return s + x * s * (T(1) - s) * (T(1.5957691216057308) + T(0.21406444881780073) * x * x);
}

enum class Numbers { all, floats };

#define ENCORE_ROW(name, operand_count, numbers, expression)                        \
  struct name##_formula {                                                           \
    static constexpr int operands = operand_count;                                  \
    static constexpr bool serves_integers = Numbers::numbers == Numbers::all;       \
    template <class T>                                                              \
    static ENCORE_PORTABLE T apply(T a, [[maybe_unused]] T b, [[maybe_unused]] T c, \
                                   [[maybe_unused]] T d) {                          \
      return expression;                                                            \
    }                                                                               \
  };
ENCORE_FORMULAS(ENCORE_ROW)
#undef ENCORE_ROW

}  // namespace formulas

/// Calls `visitor` with an object whose type has the formula's `operands`, `serves_integers` and
/// `apply(a, b, c, d)`.
template <class Visitor>
void visit_formula(Formula formula, Visitor&& visitor) {
  switch (formula) {
#define ENCORE_ROW(name, operands, numbers, expression) \
  case Formula::name:                                   \
    return visitor(formulas::name##_formula{});
    ENCORE_FORMULAS(ENCORE_ROW)
#undef ENCORE_ROW
  }
}

/// A float as an integer, towards zero. NaN and values out of range give the smallest integer.
template <class T>
ENCORE_PORTABLE int64_t truncate(T value) {
  return value > T(-0x1p63) && value < T(0x1p63) ? static_cast<int64_t>(value) : INT64_MIN;
}

}  // namespace encore::internal
