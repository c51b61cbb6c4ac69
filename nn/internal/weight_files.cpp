#include <memory>
#include <set>

#include <encore/nn/internal/json.h>
#include <encore/nn/internal/weight_files.h>
#include <encore/nn/weights/safetensors.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

/// True of a broken link too, which should be reported and not passed over.
bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void add_safetensors(const fs::path& path, StoredTensors& all) {
  const auto file = std::make_shared<const SafetensorsFile>(path);
  for (const auto& item : file->entries()) {
    const std::string& name = item.first;
    const StoredTensor stored{path.string(), item.second.shape, [=] { return file->dtype(name); },
                              [=](Device device) { return file->read(name, device); }};
    if (!all.emplace(name, stored).second) {
      fail("tensor '", name, "' is in both ", all.at(name).file, " and ", path.string());
    }
  }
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

}  // namespace

StoredTensors open_weights(const fs::path& path) {
  StoredTensors all;
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) {
    add_safetensors(path, all);
  } else if (is_there(path / "model.safetensors")) {
    add_safetensors(path / "model.safetensors", all);
  } else if (const fs::path index = path / "model.safetensors.index.json"; is_there(index)) {
    for (const std::string& shard : shard_names(index)) add_safetensors(path / shard, all);
  } else {
    fail(path.string(), " has no model.safetensors: ",
         has_weights(path) ? "save its weights in that format, with transformers' save_pretrained"
                           : "it holds no weights");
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
