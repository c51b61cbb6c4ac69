#include <sstream>

#include <encore/cli/model.h>
#include <encore/core/random.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/weights/internal/weight_source.h>

namespace encore::cli {

namespace fs = std::filesystem;

fs::path find_model(const std::string& name, const CommonFlags& common,
                    const std::function<void(const fs::path&, const nn::LoadOptions&)>& try_out) {
  const auto check = [&](const fs::path& folder) {
    // A run must draw the same numbers whether or not it had to download.
    Generator unused;
    const UseGenerator use(unused);
    try_out(folder, {.device = meta(), .overrides = common.overrides});
  };
  return io::resolve_model_with(name, {.check = check});
}

fs::path find_encoder(const std::string& name, const CommonFlags& common, bool dry_run) {
  if (dry_run) return io::resolve_model_with(name, {.weights = false});
  return find_model(name, common, [](const fs::path& folder, const nn::LoadOptions& options) {
    // An override may be for a head that is not chosen yet, so none has to be read here.
    const nn::Config config = io::detail::ModelFiles(folder).config(options.overrides);
    internal::outline_of(nn::Config::parse(config.to_json(), folder / "config.json"),
                         {.head = nn::Head::none}, folder);
  });
}

std::optional<nn::LoraOptions> lora_options(const CommonFlags& common) {
  const LoraFlags& flags = common.lora;
  if (flags.rank == 0) return std::nullopt;
  nn::LoraOptions options{.rank = flags.rank, .alpha = flags.alpha, .dropout = flags.dropout};
  for (const std::string& list : flags.targets) {
    std::istringstream names(list);
    for (std::string target; std::getline(names >> std::ws, target, ',');)
      options.targets.push_back(target);
  }
  return options;
}

}  // namespace encore::cli
