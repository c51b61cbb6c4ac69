#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>

namespace encore::internal {
namespace {

constexpr int deepest_nesting = 100;

/// Also bounds the nesting, because copying or printing a JSON value recurses.
std::string without_python_constants(std::string_view text, const std::string& source) {
  std::string clean;
  clean.reserve(text.size());
  bool in_string = false;
  int depth = 0;
  while (!text.empty()) {
    size_t length = in_string && text[0] == '\\' ? 2 : 1;
    std::string_view piece = text.substr(0, length);
    if (text[0] == '"') in_string = !in_string;
    if (!in_string) {
      depth += static_cast<int>(text[0] == '[' || text[0] == '{');
      depth -= static_cast<int>(text[0] == ']' || text[0] == '}');
      if (depth > deepest_nesting)
        fail(source, ": JSON nested more than ", deepest_nesting, " deep");
      for (const std::string_view constant : {"NaN", "Infinity", "-Infinity"}) {
        if (!text.starts_with(constant)) continue;
        length = constant.size();
        piece = "null";
      }
    }
    clean += piece;
    text.remove_prefix(std::min(length, text.size()));
  }
  return clean;
}

}  // namespace

Json parse_json(std::string_view text, const std::string& source) {
  try {
    return Json::parse(without_python_constants(text, source));
  } catch (const Json::exception& error) {
    const std::string_view reason = error.what();
    fail(source, " is not valid JSON: ", reason.substr(reason.find("] ") + 2));
  }
}

Json read_json_object(const std::filesystem::path& path) {
  Json json = parse_json(read_file(path), path.string());
  if (!json.is_object()) fail(path.string(), " must hold a JSON object, not ", json.type_name());
  return json;
}

}  // namespace encore::internal
