#include <algorithm>
#include <cstring>
#include <tuple>
#include <utility>

#include <encore/core/internal/tensor_data.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/internal/torch_container.h>
#include <encore/nn/weights/torch_file.h>

namespace encore {
namespace {

using internal::ByteReader;
using internal::printable;
using Entry = TorchFile::Entry;
namespace limits = internal::limits;

/// `a * b + c` for counts, or the largest count if that overflows.
int64_t multiply_add(int64_t a, int64_t b, int64_t c = 0) {
  int64_t result = 0;
  const bool overflows =
      __builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result);
  return overflows ? INT64_MAX : result;
}

Entry locate(const std::string& name, const internal::TorchView& view,
             const internal::ByteRange& storage) {
  Entry entry{std::string(view.type->name),
              view.type->dtype,
              view.shape,
              view.strides,
              storage.offset,
              0,
              name};
  if (view.shape.numel() == 0) return entry;
  int64_t span = 1;
  for (int dim = 0; dim < view.shape.rank(); ++dim) {
    if (view.shape[dim] == 1) entry.strides[dim] = 0;  // never used, so it may be anything
    span = multiply_add(view.shape[dim] - 1, view.strides[dim], span);
  }
  entry.bytes = multiply_add(span, view.type->bytes);
  if (multiply_add(view.offset, view.type->bytes, entry.bytes) > storage.bytes) {
    internal::fail_damaged("tensor '", printable(name), "' reaches outside its storage");
  }
  entry.offset += view.offset * view.type->bytes;
  return entry;
}

/// Views may overlap and repeat elements, so a small file could describe any amount of memory.
class Allowance {
 public:
  Allowance(const ByteReader& file, int64_t times, const char* remedy)
      : left_(multiply_add(file.size(), times, limits::free_bytes)),
        times_(times),
        remedy_(remedy) {}

  void spend(const std::string& name, int64_t bytes) {
    if ((left_ -= bytes) >= 0) return;
    fail("its tensors, such as '", printable(name), "', span over ", times_,
         " times the file's size: if you trust it, save them again ", remedy_);
  }

 private:
  int64_t left_, times_;
  const char* remedy_;
};

std::map<std::string, Entry> read_entries(ByteReader& file) {
  const internal::TorchContents contents = internal::read_torch_contents(file);
  std::map<std::string, Entry> entries;
  std::map<std::tuple<std::string, std::string_view, std::vector<int64_t>>, std::string> seen;
  Allowance distinct(file, limits::expansion, "after contiguous()");
  // A model that does not tie them gets a copy for each name.
  Allowance named(file, limits::tied_expansion, "with one name for each");
  for (const auto& [name, view] : contents.views) {
    Entry entry = locate(name, view, contents.storages.at(view.storage));
    std::vector<int64_t> layout{view.offset};
    for (const Shape& part : {entry.shape, entry.strides}) {
      layout.insert(layout.end(), part.begin(), part.end());
    }
    entry.first_name =
        seen.try_emplace({view.storage, view.type->name, layout}, name).first->second;
    const int64_t bytes = std::max(entry.bytes, multiply_add(view.shape.numel(), view.type->bytes));
    if (entry.first_name == name) distinct.spend(name, bytes);
    named.spend(name, bytes);
    entries.emplace(name, std::move(entry));
  }
  return entries;
}

bool is_dense(const Entry& entry) {
  const Shape dense = dense_strides(entry.shape);
  for (int dim = 0; dim < dense.rank(); ++dim) {
    if (entry.shape[dim] > 1 && entry.strides[dim] != dense[dim]) return false;
  }
  return true;
}

/// Copies the elements of a view that starts at `source` into row-major order.
void gather_elements(const Entry& entry, const char* source, char* target) {
  const int64_t size = size_of(*entry.dtype), count = entry.shape.numel();
  std::vector<int64_t> index(entry.shape.rank());
  for (int64_t i = 0, at = 0; i < count; ++i) {
    std::memcpy(target + i * size, source + at * size, size);
    for (int dim = entry.shape.rank() - 1; dim >= 0; --dim) {
      at += entry.strides[dim];
      if (++index[dim] < entry.shape[dim]) break;
      at -= entry.strides[dim] * std::exchange(index[dim], 0);
    }
  }
}

}  // namespace

TorchFile::TorchFile(std::filesystem::path path) : path_(std::move(path)) {
  internal::check_download(path_);
  ByteReader file(path_);
  try {
    entries_ = read_entries(file);
  } catch (const Error& error) {
    fail(path_.string(), ": ", error.what());
  }
}

DType TorchFile::dtype(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail(path_.string(), " has no tensor '", name, "'");
  if (!entry->second.dtype) {
    fail(path_.string(), ": tensor '", printable(name), "' is ", entry->second.type_name,
         ", which encore lacks: save it as torch.float32");
  }
  return *entry->second.dtype;
}

Tensor TorchFile::read(const std::string& name, Device device) const {
  const DType type = dtype(name);
  const Entry& entry = entries_.at(name);
  if (device == meta() || entry.bytes == 0) return empty(entry.shape, type, device);
  const Tensor host = empty(entry.shape, type, cpu());
  const internal::View view = internal::flat_view(host, internal::Access::write);
  auto* bytes = static_cast<char*>(view.data);
  ByteReader file(path_);
  try {
    file.seek(entry.offset);
    is_dense(entry) ? file.read(bytes, entry.bytes)
                    : gather_elements(entry, file.text(entry.bytes).data(), bytes);
  } catch (const Error& error) {
    fail(path_.string(), ": tensor '", printable(name), "': ", error.what());
  }
  if (type == DType::boolean) {
    std::transform(bytes, bytes + host.bytes(), bytes, [](char flag) { return flag != 0 ? 1 : 0; });
  }
  return host.to(device);
}

TensorMap load_torch_file(const std::filesystem::path& path, Device device) {
  const TorchFile file(path);
  TensorMap tensors;
  for (const auto& [name, entry] : file.entries()) {
    tensors.emplace(
        name, entry.first_name == name ? file.read(name, device) : tensors.at(entry.first_name));
  }
  return tensors;
}

}  // namespace encore
