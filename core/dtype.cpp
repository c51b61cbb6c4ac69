#include <array>

#include <encore/core/dtype.h>

namespace encore {

std::string to_string(DType dtype) {
  constexpr std::array names{"bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64"};
  return names.at(static_cast<size_t>(dtype));
}

}  // namespace encore
