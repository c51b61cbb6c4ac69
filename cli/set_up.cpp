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

std::map<std::string, std::string> column_names(const std::vector<std::string>& assignments) {
  std::map<std::string, std::string> names;
  for (const std::string& text : assignments) {
    names[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  return names;
}

}  // namespace encore::cli
