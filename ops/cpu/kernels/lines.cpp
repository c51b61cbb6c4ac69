#include <bit>
#include <type_traits>

#include <Eigen/Core>
#include <encore/ops/cpu/kernels/lines.h>

namespace encore::internal::cpu_kernels {
namespace {

/// Written without branches, which lets loops over it vectorise.
struct BFloat16 {
  explicit BFloat16(float value) {
    const auto whole = std::bit_cast<uint32_t>(value);
    const uint32_t nearest_even = whole + 0x7FFF + ((whole >> 16) & 1);
    bits = static_cast<uint16_t>((std::isnan(value) ? 0x7FC00000 : nearest_even) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return static_cast<To>(truncate(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class Body>
void with_elements(const View& view, int64_t offset, const Body& body) {
  switch (view.dtype) {
    case DType::boolean:
      return body(static_cast<bool*>(view.data) + offset);
    case DType::u8:
      return body(static_cast<uint8_t*>(view.data) + offset);
    case DType::i32:
      return body(static_cast<int32_t*>(view.data) + offset);
    case DType::i64:
      return body(static_cast<int64_t*>(view.data) + offset);
    case DType::f16:
      return body(static_cast<Eigen::half*>(view.data) + offset);
    case DType::bf16:
      return body(static_cast<BFloat16*>(view.data) + offset);
    case DType::f32:
      return body(static_cast<float*>(view.data) + offset);
    case DType::f64:
      return body(static_cast<double*>(view.data) + offset);
  }
}

}  // namespace

template <class T>
void load_line(const View& view, int64_t offset, int64_t count, int64_t stride, T* values) {
  with_elements(view, offset, [=](const auto* from) {
    if (stride == 0) {
      std::fill_n(values, count, convert<T>(*from));
    } else if (stride == 1) {
      for (int64_t i = 0; i < count; ++i) values[i] = convert<T>(from[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) values[i] = convert<T>(from[i * stride]);
    }
  });
}

template <class T>
void store_line(const View& view, int64_t offset, int64_t count, int64_t stride, const T* values) {
  if (values == data_if<T>(view, offset) && stride == 1) return;
  with_elements(view, offset, [=]<class Stored>(Stored* to) {
    if (stride == 1) {
      for (int64_t i = 0; i < count; ++i) to[i] = convert<Stored>(values[i]);
    } else {
      for (int64_t i = 0; i < count; ++i) to[i * stride] = convert<Stored>(values[i]);
    }
  });
}

template void load_line(const View&, int64_t, int64_t, int64_t, float*);
template void load_line(const View&, int64_t, int64_t, int64_t, double*);
template void load_line(const View&, int64_t, int64_t, int64_t, int64_t*);
template void store_line(const View&, int64_t, int64_t, int64_t, const float*);
template void store_line(const View&, int64_t, int64_t, int64_t, const double*);
template void store_line(const View&, int64_t, int64_t, int64_t, const int64_t*);

}  // namespace encore::internal::cpu_kernels
