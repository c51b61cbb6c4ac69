#pragma once

#include <filesystem>
#include <functional>

namespace encore::nn {

/// Lets `write` fill a new folder beside `folder`, flushes it to the disk, and puts it in the old
/// one's place in one step. Whatever the old one holds under other names is kept. If anything
/// fails, or the process is killed, the old one is as it was.
void replace_folder(const std::filesystem::path& folder,
                    const std::function<void(const std::filesystem::path& staged)>& write);

/// Makes the folder's parents, clears up after a process that was killed while replacing it, and
/// throws what would keep it from being replaced. It is for the start of a long job.
void prepare_to_replace(const std::filesystem::path& folder);

}  // namespace encore::nn
