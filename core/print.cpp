#include <array>
#include <charconv>
#include <ostream>

#include <encore/core/internal/tensor_data.h>
#include <encore/core/tensor.h>

namespace encore {
namespace {

constexpr int64_t most_printed_whole = 100;
constexpr int64_t edge_items = 3;
constexpr int significant_digits = 5;

std::string element_text(const Tensor& x) {
  if (x.dtype() == DType::boolean) return x.item<bool>() ? "true" : "false";
  if (!is_floating(x.dtype())) return to_string(x.item<int64_t>());
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), x.item<double>(),
                                     std::chars_format::general, significant_digits)
                           .ptr};
}

std::string values_text(const Tensor& x, size_t depth, bool shorten) {
  if (x.rank() == 0) return element_text(x);
  Shape shape = x.shape();
  Shape strides = x.strides();
  shape.erase(0);
  strides.erase(0);
  const std::string separator = x.rank() == 1 ? ", " : ",\n" + std::string(depth + 1, ' ');
  std::string text = "[";
  for (int64_t i = 0; i < x.size(0); ++i) {
    if (i > 0) text += separator;
    if (shorten && i == edge_items && x.size(0) > 2 * edge_items) {
      text += "..." + separator;
      i = x.size(0) - edge_items;
    }
    text +=
        values_text(internal::strided(x, shape, strides, i * x.strides()[0]), depth + 1, shorten);
  }
  return text + "]";
}

}  // namespace

std::string to_string(const Tensor& x) {
  if (!x.defined()) return "undefined";
  std::string values = x.numel() == 0 ? "[]" : "[...]";
  if (x.device() != meta() && x.numel() > 0) {
    values = values_text(x, 0, x.numel() > most_printed_whole);
  }
  return message(values, " (", x.dtype(), " ", x.shape(), " on ", x.device(), ")");
}

std::ostream& operator<<(std::ostream& stream, const Tensor& x) { return stream << to_string(x); }
std::ostream& operator<<(std::ostream& stream, const Shape& shape) {
  return stream << to_string(shape);
}
std::ostream& operator<<(std::ostream& stream, DType dtype) { return stream << to_string(dtype); }
std::ostream& operator<<(std::ostream& stream, Device device) {
  return stream << to_string(device);
}

}  // namespace encore
