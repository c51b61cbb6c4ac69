#include <encore/cli/commands.h>
#include <encore/cli/output.h>
#include <encore/nn/models/reference_case.h>

namespace encore::cli {

Status dump(const CommonFlags& common, const DumpFlags& flags) {
  const Device device = set_up(common);
  const TensorMap results = nn::run_case(
      flags.folder,
      {parse_policy(flags.policy), device, common.overrides, common.freeze, common.autocast});
  save_safetensors(flags.out, results);
  if (!common.json)
    print_line(message("wrote ", results.size(), " tensors to ", printable(flags.out)));
  return success;
}

}  // namespace encore::cli
