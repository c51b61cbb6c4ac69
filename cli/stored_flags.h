#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace encore::cli {

/// The flags that shape a training run, each with its values as they were typed. A run saves them,
/// so that `--resume` can go on with them.
using StoredFlags = std::map<std::string, std::vector<std::string>>;

/// Null if the folder has none, as an earlier release's has not.
std::optional<StoredFlags> read_stored_flags(const std::filesystem::path& folder);
void write_stored_flags(const StoredFlags& flags, const std::filesystem::path& folder);

/// A sentence for each of `now` that is not as it was.
std::vector<std::string> describe_changes(const StoredFlags& before, const StoredFlags& now);

}  // namespace encore::cli
