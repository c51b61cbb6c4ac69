#include <memory>
#include <set>

#include <encore/nn/internal/json.h>
#include <encore/nn/internal/torch_container.h>
#include <encore/nn/internal/weight_files.h>
#include <encore/nn/weights/safetensors.h>
#include <encore/nn/weights/torch_file.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

/// True of a broken link too, which should be reported and not passed over.
bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

/// The extension matters only for a file that is neither format, where it picks the error.
bool is_safetensors(const fs::path& path) {
  ByteReader file(path);
  if (file.size() > 8 && file.text(9).back() == '{') return true;
  return !starts_as_torch_file(file) && path.extension() == ".safetensors";
}

template <class File>
void add_tensors(const fs::path& path, StoredTensors& all) {
  const auto file = std::make_shared<const File>(path);
  for (const auto& item : file->entries()) {
    const std::string& name = item.first;
    const StoredTensor stored{path.string(), item.second.shape, [=] { return file->dtype(name); },
                              [=](Device device) { return file->read(name, device); }};
    if (!all.emplace(name, stored).second) {
      fail("tensor '", name, "' is in both ", all.at(name).file, " and ", path.string());
    }
  }
}

void add_file(const fs::path& path, StoredTensors& all) {
  is_safetensors(path) ? add_tensors<SafetensorsFile>(path, all)
                       : add_tensors<TorchFile>(path, all);
}

std::set<std::string> shard_names(const fs::path& index) {
  const Json json = read_json_object(index);
  if (!json.contains("weight_map") || !json["weight_map"].is_object())
    fail(index.string(), " has no weight_map");
  std::set<std::string> names;
  for (const Json& name : json["weight_map"]) {
    if (!name.is_string() || fs::path(name.get<std::string>()).has_parent_path()) {
      fail(index.string(), ": the shard ", name.dump(), " is not a file name in its folder");
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

std::vector<fs::path> files_of(const fs::path& folder) {
  for (const auto& [whole, index] : weight_names) {
    if (is_there(folder / whole)) return {folder / whole};
    if (!is_there(folder / index)) continue;
    std::vector<fs::path> shards;
    for (const std::string& name : shard_names(folder / index)) shards.push_back(folder / name);
    return shards;
  }
  fail(folder.string(), " has no model.safetensors or pytorch_model.bin: ",
       has_weights(folder) ? "save its weights with transformers' save_pretrained"
                           : "it holds no weights");
}

}  // namespace

StoredTensors open_weights(const fs::path& path) {
  StoredTensors all;
  std::error_code ignored;
  for (const fs::path& file :
       fs::is_directory(path, ignored) ? files_of(path) : std::vector{path}) {
    add_file(file, all);
  }
  return all;
}

bool has_weights(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    for (const std::string_view stem :
         {"model.", "model-", "pytorch_model", "tf_model", "flax_model"}) {
      if (name.starts_with(stem)) return true;
    }
  }
  return false;
}

}  // namespace encore::internal
