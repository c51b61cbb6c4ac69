#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's name
class App;
}

namespace encore::cli {

struct TrainFlags;

/// The flags that shape a training run, each with its values as they were typed. A run saves them,
/// so that `--resume` can go on with them.
using StoredFlags = std::map<std::string, std::vector<std::string>>;

void write_stored_flags(const StoredFlags& flags, const std::filesystem::path& folder);

/// Gives a resumed run the stored flags that were not typed again, and notes in `flags` which to
/// store and which have changed. `command` is `train`, once it is parsed.
void carry_flags_over(CLI::App& command, TrainFlags& flags);

}  // namespace encore::cli
