#include <algorithm>
#include <fstream>
#include <vector>

#include <encore/core/error.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/nn/weights/internal/weight_files.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

bool has_config(const fs::path& folder) {
  return is_there(folder / "config.json") || is_adapter_folder(folder);
}

bool is_archive(const fs::path& path) {
  std::error_code ignored;
  return path.extension() == ".nemo" && !fs::is_directory(path, ignored);
}

std::vector<fs::path> models_in(const fs::path& folder) {
  std::vector<fs::path> models = visible_files(folder);
  std::erase_if(models,
                [](const fs::path& path) { return !has_config(path) && !is_archive(path); });
  return models;
}

/// Weights that the folder would not load must not stand for it.
fs::path folder_of(const fs::path& file) {
  fs::path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (file.filename() == "config.json") return folder;
  if (is_adapter_folder(folder) && file.filename().string().starts_with("adapter_")) return folder;
  if (!has_config(folder) || !is_weight_file(file)) return file;
  const std::vector<fs::path> loaded = weight_files(folder);
  if (file.extension() == ".json" || std::ranges::count(loaded, folder / file.filename()) > 0)
    return folder;
  fail(file.string(), " is not what its folder loads, which is ", loaded.at(0).filename().string(),
       ": give the folder, or move that file out of it");
}

}  // namespace

fs::path model_at(const fs::path& path) {
  std::error_code ignored;
  fs::path found = path;
  if (!fs::is_directory(path, ignored)) {
    if (!is_archive(path)) found = folder_of(path);
  } else if (!has_config(path)) {
    std::string commit;
    std::ifstream(path / "refs/main") >> commit;
    const std::vector<fs::path> snapshots = visible_files(path / "snapshots");
    for (const fs::path& snapshot : snapshots) {
      if (snapshot.filename() == commit || snapshots.size() == 1) found = snapshot;
    }
    const std::vector<fs::path> inside = models_in(found);
    if (!has_config(found) && inside.size() == 1 && is_archive(inside[0])) found = inside[0];
  }
  is_archive(found) ? check_download(found) : check_model_folder(found);
  return found;
}

void check_model_folder(const fs::path& folder) {
  if (std::error_code ignored; !fs::is_directory(folder, ignored))
    fail(folder.string(), " is not a folder: give the model's folder, which holds config.json");
  if (is_adapter_folder(folder)) return;
  if (has_config(folder)) return check_download(folder / "config.json");
  std::vector<fs::path> inside = models_in(folder / "snapshots");
  if (inside.empty()) inside = models_in(folder);
  if (inside.empty()) {
    fail(folder.string(), " has no config.json: give a model's folder, or if this is one, fetch ",
         "its config.json too");
  }
  fail(
      folder.string(), " has no config.json, but holds ",
      inside.size() == 1 ? "a model: give " : message(inside.size(), " models: give one, such as "),
      inside.back().string());
}

}  // namespace encore::internal
