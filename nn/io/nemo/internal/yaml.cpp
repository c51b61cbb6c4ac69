#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <charconv>
#include <cmath>

#include <encore/core/error.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/nemo/internal/yaml.h>

namespace encore::io::detail {
namespace {

using internal::Json;

namespace limits = internal::limits;

/// Aliases can make a short text expand without end, so each value costs its bytes and this fee.
constexpr int64_t cost_of_value = 64;

[[noreturn]] void fail_too_large(const std::string& source) {
  fail(source, " is too deep or too large for a model's config: save the model again");
}

template <class Number>
bool parses(const std::string& text, Number& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

Json scalar(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  if (node.Tag() != "?") return text;  // it is quoted
  // `y` and `n` are letters of a vocabulary, not truth values.
  if (bool flag = false; text.size() > 1 && YAML::convert<bool>::decode(node, flag)) return flag;
  if (int64_t whole = 0; parses(text, whole)) return whole;
  if (double number = 0; parses(text, number) && std::isfinite(number)) return number;
  return text;
}

Json convert(const YAML::Node& node, int depth, int64_t& cost, const std::string& source) {
  cost += cost_of_value + std::ssize(node.Scalar());
  if (depth > limits::nesting || cost > limits::expanded_yaml_bytes) fail_too_large(source);
  if (node.IsScalar()) return scalar(node);
  if (node.IsNull()) return nullptr;
  Json result = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (node.IsMap()) {
      cost += std::ssize(item.first.Scalar());
      result[item.first.Scalar()] = convert(item.second, depth + 1, cost, source);
    } else {
      result.push_back(convert(item, depth + 1, cost, source));
    }
  }
  return result;
}

}  // namespace

Json parse_yaml(const std::string& text, const std::string& source) {
  if (std::ssize(text) > limits::yaml_bytes) fail_too_large(source);
  try {
    const YAML::Node root = YAML::Load(text);
    if (!root.IsMap()) fail(source, " must hold a YAML mapping: save the model again");
    int64_t cost = 0;
    return convert(root, 1, cost, source);
  } catch (const YAML::DeepRecursion&) {
    fail_too_large(source);
  } catch (const YAML::Exception& error) {
    fail(source, ", line ", error.mark.line + 1, " is not valid YAML (", error.msg,
         "): correct it");
  }
}

}  // namespace encore::io::detail
