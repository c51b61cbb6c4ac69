// Floating-point arithmetic. An approximation gives the C library's result, which is within the
// error that PTX allows it. A product and a sum are never joined, as ptxas may join them.

#include <functional>

#include <encore/tests/cuda_ptx/opcodes.h>
#include <encore/tests/cuda_ptx/rounding.h>

namespace encore::cuda_ptx {
namespace {

constexpr Types<float, double> floats;

/// Passes over one NaN, and puts -0 below +0.
template <class T>
T larger(T a, T b) {
  return a > b || std::isnan(b) || (a == b && std::signbit(b)) ? a : b;
}

void add_arithmetic(Opcodes& table) {
  for (const std::string nearest : {"", ".rn"}) {
    table.lanewise("add" + nearest, floats, []<class T>(T a, T b) { return a + b; });
    table.lanewise("sub" + nearest, floats, []<class T>(T a, T b) { return a - b; });
    table.lanewise("mul" + nearest, floats, []<class T>(T a, T b) { return a * b; });
  }
  table.lanewise("fma.rn", floats, []<class T>(T a, T b, T c) { return std::fma(a, b, c); });
  table.lanewise("div.rn", floats, []<class T>(T a, T b) { return a / b; });
  table.lanewise("rcp.rn", floats, []<class T>(T a) { return 1 / a; });
  table.lanewise("sqrt.rn", floats, []<class T>(T a) { return std::sqrt(a); });
  table.lanewise("neg", floats, []<class T>(T a) { return -a; });
  table.lanewise("abs", floats, []<class T>(T a) { return std::abs(a); });
  table.lanewise("copysign", floats, []<class T>(T sign, T a) { return std::copysign(a, sign); });
  table.lanewise("max", floats, []<class T>(T a, T b) { return larger(a, b); });
  table.lanewise("min", floats, []<class T>(T a, T b) { return -larger(-a, -b); });
  table.lanewise("add.rz.f32", [](float a, float b) { return fused<Round::to_zero>(a, 1, b); });
  table.lanewise("fma.rz.f32",
                 [](float a, float b, float c) { return fused<Round::to_zero>(a, b, c); });
  table.lanewise("fma.rm.f32",
                 [](float a, float b, float c) { return fused<Round::down>(a, b, c); });
}

void add_approximations(Opcodes& table) {
  table.lanewise("ex2.approx.f32", [](float a) { return std::exp2(a); });
  table.lanewise("ex2.approx.ftz.f32", [](float a) { return a < -126 ? 0 : std::exp2(a); });
  table.lanewise("lg2.approx.f32", [](float a) { return std::log2(a); });
  table.lanewise("lg2.approx.ftz.f32", [](float a) { return std::log2(flushed(a)); });
  table.lanewise("rcp.approx.f32", [](float a) { return 1 / a; });
  table.lanewise("rcp.approx.ftz.f32", [](float a) { return flushed(1 / flushed(a)); });
  table.lanewise("rsqrt.approx.f32", [](float a) { return 1 / std::sqrt(a); });
  table.lanewise("tanh.approx.f32", [](float a) { return std::tanh(a); });
  table.lanewise("div.approx.f32", [](float a, float b) { return a * flushed(1 / b); });
  // This one reads and writes only a double's high word.
  table.lanewise("rcp.approx.ftz.f64", [](u64 a) {
    constexpr u64 high = ~u64{0} << 32;
    return std::bit_cast<u64>(1 / std::bit_cast<double>(a & high)) & high;
  });
}

/// A comparison that ends in `u` is also true if either side is NaN.
void add_comparisons(Opcodes& table) {
  table.lanewise("setp.eq", floats, []<class T>(T a, T b) { return a == b; });
  table.lanewise("setp.ne", floats, []<class T>(T a, T b) { return std::islessgreater(a, b); });
  table.lanewise("setp.lt", floats, []<class T>(T a, T b) { return a < b; });
  table.lanewise("setp.le", floats, []<class T>(T a, T b) { return a <= b; });
  table.lanewise("setp.gt", floats, []<class T>(T a, T b) { return a > b; });
  table.lanewise("setp.ge", floats, []<class T>(T a, T b) { return a >= b; });
  table.lanewise("setp.equ", floats, []<class T>(T a, T b) { return !std::islessgreater(a, b); });
  table.lanewise("setp.neu", floats, []<class T>(T a, T b) { return a != b; });
  table.lanewise("setp.ltu", floats, []<class T>(T a, T b) { return !(a >= b); });
  table.lanewise("setp.leu", floats, []<class T>(T a, T b) { return !(a > b); });
  table.lanewise("setp.gtu", floats, []<class T>(T a, T b) { return !(a <= b); });
  table.lanewise("setp.geu", floats, []<class T>(T a, T b) { return !(a < b); });
  table.lanewise("setp.num", floats, []<class T>(T a, T b) { return !std::isunordered(a, b); });
  table.lanewise("setp.nan", floats, []<class T>(T a, T b) { return std::isunordered(a, b); });
}

/// Applies a function of floats to both halves of each word.
template <class Half, class Function, class... Words>
u32 in_pairs(Function function, Words... words) {
  return narrow_pair<Half>(function(Half::widen(words)...), function(Half::widen(words >> 16)...));
}

/// A float has over twice a half's digits, so rounding a sum or a product twice changes nothing.
template <class Half>
void add_pairs(Opcodes& table) {
  const std::string type = std::string(Half::suffix) + "x2";
  for (const std::string& end : {type, ".rn" + type}) {
    table.lanewise("add" + end, [](u32 a, u32 b) { return in_pairs<Half>(std::plus{}, a, b); });
    table.lanewise("sub" + end, [](u32 a, u32 b) { return in_pairs<Half>(std::minus{}, a, b); });
    table.lanewise("mul" + end,
                   [](u32 a, u32 b) { return in_pairs<Half>(std::multiplies{}, a, b); });
  }
  table.lanewise("fma.rn" + type,
                 [](u32 a, u32 b, u32 c) { return in_pairs<Half>(fused<Round::to_odd>, a, b, c); });
}

}  // namespace

void add_float_opcodes(Opcodes& table) {
  add_arithmetic(table);
  add_approximations(table);
  add_comparisons(table);
  add_pairs<Bf16>(table);
  add_pairs<F16>(table);
}

}  // namespace encore::cuda_ptx
