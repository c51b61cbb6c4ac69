#include <encore/cli/commands.h>
#include <encore/core/memory.h>
#include <encore/core/parallel.h>
#include <encore/core/random.h>

namespace encore::cli {

Device set_up(const CommonFlags& flags, bool dry_run) {
  if (flags.threads) set_thread_count(*flags.threads);
  manual_seed(flags.seed);
  const Device device = dry_run ? meta() : parse_device(flags.device);
  set_memory_limit(device, flags.memory_limit);
  return device;
}

}  // namespace encore::cli
