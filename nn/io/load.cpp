#include <encore/nn/io/load.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>

namespace encore::io {

std::unique_ptr<nn::Model> load_model(const std::filesystem::path& folder_or_nemo,
                                      const nn::LoadOptions& options) {
  if (detail::is_nemo(folder_or_nemo)) return detail::NemoFile(folder_or_nemo).model(options);
  return nn::load_model(folder_or_nemo, options);
}

}  // namespace encore::io
