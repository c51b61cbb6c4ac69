#include <algorithm>
#include <memory>
#include <set>

#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/weights/internal/torch_container.h>
#include <encore/nn/weights/internal/weight_files.h>
#include <encore/nn/weights/safetensors.h>
#include <encore/nn/weights/torch_file.h>

namespace encore::internal {
namespace {

namespace fs = std::filesystem;

/// The extension matters only for a file that is neither format, where it picks the error.
bool is_safetensors(const fs::path& path) {
  ByteReader file(path);
  if (file.size() > 8 && file.text(9).back() == '{') return true;
  return !starts_as_torch_file(file) && path.extension() == ".safetensors";
}

bool is_row_major(const SafetensorsFile::Entry&) { return true; }
bool is_row_major(const TorchFile::Entry& entry) {
  return entry.strides == dense_strides(entry.shape);
}

template <class File>
void add_tensors(const fs::path& path, StoredTensors& all) {
  const auto file = std::make_shared<const File>(path);
  for (const auto& item : file->entries()) {
    const std::string& name = item.first;
    StoredTensor stored{path.string(), item.second.shape, [=] { return file->dtype(name); },
                        [=](Device device) { return file->read(name, device); }};
    if (is_row_major(item.second)) {
      stored.read_bytes = [=, offset = item.second.offset](int64_t first,
                                                           std::span<std::byte> bytes) {
        char* to = reinterpret_cast<char*>(bytes.data());
        if (!open_file(path).seekg(offset + first).read(to, std::ssize(bytes))) {
          fail("cannot read tensor '", name, "' from ", path.string(),
               ": the file has changed or is damaged");
        }
      };
    }
    if (!all.emplace(name, stored).second) {
      fail("tensor '", name, "' is in both ", all.at(name).file, " and ", path.string(),
           ": fetch the shards and their index again");
    }
  }
}

void add_file(const fs::path& path, StoredTensors& all) {
  check_download(path);
  is_safetensors(path) ? add_tensors<SafetensorsFile>(path, all)
                       : add_tensors<TorchFile>(path, all);
}

bool is_file_name(std::string_view name) { return !fs::path(name).has_parent_path(); }

std::vector<fs::path> shards_of(const fs::path& index) {
  std::vector<fs::path> shards, missing;
  for (const std::string& name : shard_names(index, is_file_name)) {
    shards.push_back(index.parent_path() / name);
    if (!is_there(shards.back())) missing.push_back(shards.back());
  }
  if (missing.empty()) return shards;
  fail(missing[0].string(),
       missing.size() > 1 ? message(" and ", missing.size() - 1, " more are") : " is",
       " missing from the ", shards.size(), " shards that ", index.filename().string(),
       " lists: run the download again");
}

/// Why a folder has none of `weight_names`, and the remedy.
std::string why_no_weights(const fs::path& folder) {
  std::string reason = "if a download was interrupted, run it again";
  for (const fs::path& file : visible_files(folder)) {
    const std::string name = file.filename().string();
    const std::string extension = file.extension().string();
    if (!is_weight_file(file)) continue;
    for (const char* ending :
         {".incomplete", ".part", ".partial", ".crdownload", ".aria2", ".tmp"}) {
      if (extension == ending) return name + " is an unfinished download; run that again";
    }
    if (name.find("-of-") != std::string::npos)
      return name + " is a shard; fetch its index too, whose name ends in .index.json";
    if (extension == ".safetensors") return "if " + name + " is its weights, rename that file";
    reason = "load " + name + " with transformers, and call save_pretrained";
  }
  return reason;
}

}  // namespace

std::vector<std::byte> StoredTensor::read_elements(int64_t first, int64_t count, DType as) const {
  const DType own = dtype();
  std::vector<std::byte> bytes(count * size_of(own));
  read_bytes(first * size_of(own), bytes);
  return own == as ? bytes : to_bytes(from_bytes(bytes, {count}, own, cpu()).to(as));
}

bool same_values(const StoredTensor& a, const StoredTensor& b) {
  if (a.shape != b.shape) return false;
  if (!a.read_bytes || !b.read_bytes || !is_floating(a.dtype()) || !is_floating(b.dtype()))
    return to_bytes(a.read(cpu()).to(DType::f32)) == to_bytes(b.read(cpu()).to(DType::f32));
  constexpr int64_t part = 1 << 18;
  for (int64_t first = 0; first < a.shape.numel(); first += part) {
    const int64_t count = std::min(part, a.shape.numel() - first);
    if (a.read_elements(first, count, DType::f32) != b.read_elements(first, count, DType::f32))
      return false;
  }
  return true;
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

std::vector<fs::path> visible_files(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with('.')) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool is_weight_file(const fs::path& path) {
  const std::string name = path.filename().string();
  for (const char* stem :
       {"model.", "model-", "model (", "pytorch_model", "tf_model", "flax_model"}) {
    if (name.starts_with(stem)) return true;
  }
  return false;
}

bool has_weights(const fs::path& folder) {
  return std::ranges::any_of(visible_files(folder), is_weight_file);
}

bool is_adapter_folder(const fs::path& folder) {
  return is_there(folder / adapter_config_file) && !has_weights(folder);
}

std::set<std::string> shard_names(const fs::path& index, bool (*is_plain)(std::string_view)) {
  check_download(index);
  const Json json = read_json_object(index);
  if (!json.contains("weight_map") || !json["weight_map"].is_object() || json["weight_map"].empty())
    fail(index.string(), " has no weight_map: fetch it again");
  std::set<std::string> names;
  for (const Json& name : json["weight_map"]) {
    if (!name.is_string() || !is_plain(name.get<std::string>())) {
      fail(index.string(), ": the shard ", name.dump(), " is not a plain file name in its folder");
    }
    names.insert(name.get<std::string>());
  }
  return names;
}

std::vector<fs::path> weight_files(const fs::path& folder) {
  for (const auto& [whole, index] : weight_names) {
    if (is_there(folder / whole)) return {folder / whole};
    if (is_there(folder / index)) return shards_of(folder / index);
  }
  fail(folder.string(), " has no model.safetensors or pytorch_model.bin: ", why_no_weights(folder));
}

StoredTensors open_weights(const fs::path& path) {
  StoredTensors all;
  std::error_code ignored;
  for (const fs::path& file :
       fs::is_directory(path, ignored) ? weight_files(path) : std::vector{path}) {
    add_file(file, all);
  }
  return all;
}

}  // namespace encore::internal
