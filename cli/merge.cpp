#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/nn/io/load.h>
#include <encore/nn/models/adapter.h>

namespace encore::cli {

Status merge(const CommonFlags& common, const MergeFlags& flags) {
  const SetUp set_up(common);
  const auto try_out = [&](const std::filesystem::path& folder, const nn::LoadOptions& options) {
    if (!nn::is_adapter(folder))
      fail(flags.adapter, " is not an adapter, so there is nothing to merge");
    io::load_model(folder, options);
  };
  io::merge_adapter(find_model(flags.adapter, common, try_out), flags.out,
                    {.device = set_up.device(), .overrides = common.overrides});
  if (common.json) print_json({{"out", flags.out}});
  return success;
}

}  // namespace encore::cli
