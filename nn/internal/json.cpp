#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>

namespace encore::internal {
namespace {

/// The place of the quote that closes the string opened at `at`, or else past the end.
size_t end_of_string(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) {
    if (text[at] == '\\') ++at;
  }
  return at;
}

/// Checks the limits before any value is made. Returns the text with null for Python's constants,
/// or nothing if it has none.
std::string scan(std::string_view text, const std::string& source) {
  std::string clean;
  size_t copied = 0;
  int64_t depth = 0, values = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') at = end_of_string(text, at);
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > limits::nesting) {
      fail(source, ": JSON nested more than ", limits::nesting, " deep; replace the file");
    }
    if ((c == '[' || c == '{' || c == ',') && ++values > limits::json_values) {
      fail(source, ": JSON of more than ", limits::json_values, " values; replace the file");
    }
    if (c != 'N' && c != 'I' && c != '-') continue;
    for (const std::string_view constant : {"NaN", "Infinity", "-Infinity"}) {
      if (!text.substr(at).starts_with(constant)) continue;
      clean.append(text, copied, at - copied).append("null");
      copied = at + constant.size();
      at = copied - 1;
      break;
    }
  }
  if (copied > 0) clean.append(text, copied);
  return clean;
}

}  // namespace

std::string reason_of(const Json::exception& error) {
  const std::string_view text = error.what();
  return printable(text.substr(text.find("] ") + 2));
}

Json parse_json(std::string_view text, const std::string& source) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(source, " is in UTF-16, which JSON may not be: save it as UTF-8");
  }
  const std::string clean = scan(text, source);
  try {
    return Json::parse(clean.empty() ? text : std::string_view(clean));
  } catch (const Json::exception& error) {
    fail(source, " is not valid JSON: ", reason_of(error), "; correct it, or replace the file");
  }
}

Json read_json_object(const std::filesystem::path& path) {
  Json json = parse_json(read_model_file(path), path.string());
  if (!json.is_object()) fail(path.string(), " must hold a JSON object, not ", json.type_name());
  return json;
}

}  // namespace encore::internal
