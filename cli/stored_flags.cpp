#include <array>
#include <optional>

#include <CLI/CLI.hpp>
#include <encore/cli/commands.h>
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

/// Null if the folder has none, as an earlier release's has not.
std::optional<StoredFlags> read_stored_flags(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / file_name;
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return std::nullopt;
  try {
    return internal::read_json_object(path).get<StoredFlags>();
  } catch (const internal::Json::exception&) {
    fail(path.string(), " is damaged: remove it, and give the run's flags again");
  }
}

/// A sentence for each of `now` that is not as it was.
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

}  // namespace

void write_stored_flags(const StoredFlags& flags, const std::filesystem::path& folder) {
  using internal::Json;
  internal::write_file(folder / file_name, [&](std::ostream& stream) {
    stream << Json(flags).dump(2, ' ', false, Json::error_handler_t::replace) << "\n";
  });
}

void carry_flags_over(CLI::App& command, TrainFlags& flags) {
  constexpr std::array names{"--steps",        "--epochs",     "--batch",        "--seed",
                             "--lr",           "--head-lr",    "--warmup",       "--decay-until",
                             "--weight-decay", "--clip",       "--new-head",     "--max-length",
                             "--column",       "--set",        "--freeze",       "--autocast",
                             "--lora",         "--lora-alpha", "--lora-dropout", "--lora-target",
                             "--encoding"};
  std::optional<StoredFlags> before = flags.resume ? read_stored_flags(flags.out) : std::nullopt;
  if (before && (flags.steps || flags.epochs)) {
    before->erase("--steps");
    before->erase("--epochs");
  }
  for (const char* name : names) {
    CLI::Option* option = command.get_option(name);
    if (option->empty() && before && before->contains(name))
      option->add_result(before->at(name))->run_callback();
    if (!option->empty()) flags.stored[name] = option->results();
  }
  if (before) flags.changes = describe_changes(*before, flags.stored);
}

}  // namespace encore::cli
