#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/train/folder.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::io {

namespace fs = std::filesystem;

std::unique_ptr<nn::Model> load_model(const fs::path& folder_or_nemo,
                                      const nn::LoadOptions& options) {
  return detail::ModelFiles(folder_or_nemo).load(options);
}

void merge_adapter(const fs::path& adapter, const fs::path& folder,
                   const nn::LoadOptions& options) {
  namespace groups = detail::file_groups;
  const detail::ModelFiles source(adapter);
  if (source.adapter() == nullptr)
    fail(adapter.string(), " is not an adapter, so there is nothing to merge");
  if (!internal::visible_files(folder).empty())
    fail(folder.string(),
         " holds files, and will not be overwritten: save to a new or empty folder");
  nn::prepare_to_replace(folder);
  const std::unique_ptr<nn::Model> model = source.load(options);

  detail::Files files = source.read(groups::tokenizer);
  files.merge(source.read(groups::processor));
  files.merge(source.read(groups::generation));
  if (model->head() == nn::Head::none) {
    files.merge(source.read(groups::sentence));
    const fs::path& place = source.with(groups::sentence);
    files.merge(detail::read_files(place, detail::sentence_files(place)));
  }
  if (files.empty() && detail::is_nemo(source.base())) files = source.nemo().as_files();
  nn::replace_folder(folder, [&](const fs::path& staged) {
    nn::save_model(*model, staged);
    detail::write_files(files, staged);
  });
}

}  // namespace encore::io
