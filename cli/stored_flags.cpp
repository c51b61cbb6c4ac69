#include <encore/cli/stored_flags.h>
#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>

namespace encore::cli {

namespace {

constexpr const char* file_name = "encore_flags.json";

std::string in_words(const std::vector<std::string>& values) {
  std::string text;
  for (const std::string& value : values) text += (text.empty() ? "" : " and ") + value;
  return text;
}

}  // namespace

std::optional<StoredFlags> read_stored_flags(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / file_name;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    return internal::read_json_object(path).get<StoredFlags>();
  } catch (const internal::Json::exception&) {
    fail(path.string(), " is damaged: remove it, and give the run's flags again");
  }
}

void write_stored_flags(const StoredFlags& flags, const std::filesystem::path& folder) {
  using internal::Json;
  internal::write_file(folder / file_name, [&](std::ostream& stream) {
    stream << Json(flags).dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
  });
}

std::vector<std::string> describe_changes(const StoredFlags& before, const StoredFlags& now) {
  std::vector<std::string> changes;
  for (const auto& [name, values] : now) {
    const auto earlier = before.find(name);
    if (name == "--steps" || name == "--epochs" ||
        (earlier != before.end() && earlier->second == values))
      continue;
    changes.push_back(message(name, " was ",
                              earlier != before.end() ? in_words(earlier->second) : "not given",
                              ", and is ", in_words(values), " from here on"));
  }
  return changes;
}

}  // namespace encore::cli
