#include <encore/cli/commands.h>
#include <encore/core/error.h>
#include <encore/core/memory.h>
#include <encore/core/parallel.h>
#include <encore/core/random.h>

namespace encore::cli {

SetUp::SetUp(const CommonFlags& flags, bool dry_run)
    : device_(dry_run ? meta() : parse_device(flags.device)) {
  if (flags.threads) set_thread_count(*flags.threads);
  manual_seed(flags.seed);
  set_memory_limit(device_, flags.memory_limit);
  const auto applies = [&](bool is_given, const char* flag) {
    const bool is_gpu = device_.kind() == Device::Kind::cuda;
    if (is_given && !is_gpu) warn(message(flag, " has no effect, since this run is not on a GPU"));
    return is_given && is_gpu;
  };
  if (applies(flags.tf32, "--tf32")) device_.allow_tf32(true);
  if (applies(flags.nvtx, "--nvtx")) ranges_.emplace(device_);
}

}  // namespace encore::cli
