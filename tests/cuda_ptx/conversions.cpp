// `cvt`, whose name has the type of the result before that of the input.

#include <limits>

#include <encore/tests/cuda_ptx/opcodes.h>
#include <encore/tests/cuda_ptx/rounding.h>

namespace encore::cuda_ptx {
namespace {

constexpr Types<u8, s8, u16, s16, u32, s32, u64, s64> integers;
constexpr Types<float, double> floats;

/// Truncates, and clamps to the integer's range. NaN gives 0, or the top bit alone where either
/// type has 64 bits.
template <class Integer, class Float>
Integer clamped(Float x) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(x)) {
    const bool is_wide = sizeof(Integer) == 8 || sizeof(Float) == 8;
    return static_cast<Integer>(u64{is_wide} << (8 * sizeof(Integer) - 1));
  }
  if (x <= static_cast<Float>(Limits::min())) return Limits::min();
  return x >= static_cast<Float>(Limits::max()) ? Limits::max() : static_cast<Integer>(x);
}

template <class To>
void add_to_integer(Opcodes& table) {
  table.lanewise("cvt" + suffix<To>(), integers, []<class T>(T a) { return static_cast<To>(a); });
  table.lanewise("cvt.rzi" + suffix<To>(), floats, []<class T>(T a) { return clamped<To>(a); });
  table.lanewise("cvt.rni" + suffix<To>(), floats,
                 []<class T>(T a) { return clamped<To>(std::nearbyint(a)); });
}

template <class To>
void add_to_float(Opcodes& table) {
  const std::string to = suffix<To>();
  table.lanewise("cvt.rn" + to, integers, []<class T>(T a) { return static_cast<To>(a); });
  table.lanewise("cvt.rni" + to + to, [](To a) { return std::nearbyint(a); });
  table.lanewise("cvt.rzi" + to + to, [](To a) { return std::trunc(a); });
  table.lanewise("cvt.rmi" + to + to, [](To a) { return std::floor(a); });
  table.lanewise("cvt.rpi" + to + to, [](To a) { return std::ceil(a); });
  table.lanewise("cvt.sat" + to + to, [](To a) { return a > 1 ? 1 : a > 0 ? a : 0; });
}

template <class Half>
void add_half(Opcodes& table) {
  const std::string half = Half::suffix;
  table.lanewise("cvt.f32" + half, [](u32 a) { return Half::widen(a); });
  table.lanewise("cvt.rn" + half + ".f32", [](float a) { return Half::narrow(a); });
  table.lanewise("cvt.rn" + half + "x2.f32",
                 [](float high, float low) { return narrow_pair<Half>(low, high); });
}

}  // namespace

void add_conversion_opcodes(Opcodes& table) {
  [&]<class... To>(Types<To...>) { (add_to_integer<To>(table), ...); }(integers);
  add_to_float<float>(table);
  add_to_float<double>(table);
  table.lanewise("cvt.f64.f32", [](float a) { return double{a}; });
  table.lanewise("cvt.rn.f32.f64", [](double a) { return static_cast<float>(a); });
  add_half<Bf16>(table);
  add_half<F16>(table);
}

}  // namespace encore::cuda_ptx
