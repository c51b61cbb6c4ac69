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

  if (flags.offload.empty()) return;
  // A dry run makes the choices of the device that the flags name.
  const bool is_gpu = dry_run ? flags.device.starts_with("cuda") ||
                                    (flags.device == "auto" && cuda_device_count() > 0)
                              : device_.kind() == Device::Kind::cuda;
  const bool to_host = flags.offload == "host";
  if (to_host && !is_gpu)
    fail("--offload host is for a GPU: on the CPU, give a folder on a disk, such as ./host");
  offloading_.emplace(device_, OffloadOptions{to_host ? "" : flags.offload, to_host,
                                              usual_flops_per_byte(is_gpu ? Device::Kind::cuda
                                                                          : Device::Kind::cpu)});
}

MemoryLimit SetUp::room_for_a_model() const {
  return {device_, offloading_ ? std::nullopt : memory_limit(device_)};
}

}  // namespace encore::cli
