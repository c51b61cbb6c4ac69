#include <encore/cli/commands.h>
#include <encore/cli/output.h>
#include <encore/cli/policy.h>
#include <encore/nn/io/load.h>
#include <encore/nn/models/internal/reference_case.h>

namespace encore::cli {

Status dump(const CommonFlags& common, const DumpFlags& flags) {
  const SetUp set_up(common);
  const TensorMap results = internal::run_case(
      flags.folder, {policy_named(flags.policy), set_up.device(), common.overrides, common.freeze,
                     common.autocast, io::load_model});
  save_safetensors(flags.out, results);
  if (!common.json)
    print_line(message("wrote ", results.size(), " tensors to ", printable(flags.out)));
  return success;
}

}  // namespace encore::cli
