// The format: the header's size as 8 little-endian bytes, a JSON header, and then the data.

#include <algorithm>
#include <array>
#include <bit>
#include <fstream>
#include <utility>

#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/internal/bad_downloads.h>
#include <encore/nn/internal/byte_reader.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/internal/safetensors_writer.h>
#include <encore/nn/weights/safetensors.h>

namespace encore {
namespace {

using internal::Json;
using internal::printable;
namespace limits = internal::limits;

constexpr int64_t prefix_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";
/// In the order of `DType`.
constexpr std::array<std::string_view, 8> type_names{"BOOL", "U8",   "I32", "I64",
                                                     "F16",  "BF16", "F32", "F64"};

std::vector<int64_t> counts_in(const Json& entry, const char* key) {
  std::vector<int64_t> counts;
  if (!entry.at(key).is_array()) fail("its ", key, " is not a list");
  for (const Json& count : entry.at(key)) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > INT64_MAX)
      fail("its ", key, " holds ", printable(count.dump()));
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

SafetensorsFile::Entry parse_entry(const Json& json, int64_t data_start, int64_t data_bytes) {
  if (!json.contains("shape") || !json.contains("data_offsets") || !json.contains("dtype") ||
      !json["dtype"].is_string()) {
    fail("it needs a dtype, a shape and data_offsets");
  }
  const std::vector<int64_t> range = counts_in(json, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("its data_offsets are not a range");
  if (range[1] > data_bytes)
    fail("it ends past the end of the file, which may be cut short: fetch it again");
  SafetensorsFile::Entry entry{json["dtype"].get<std::string>(), Shape(counts_in(json, "shape")),
                               data_start + range[0], range[1] - range[0]};
  const int64_t count = entry.shape.numel();
  if (const auto* known = std::ranges::find(type_names, entry.dtype); known != type_names.end()) {
    const int64_t size = size_of(static_cast<DType>(known - type_names.begin()));
    if (entry.bytes % size != 0 || entry.bytes / size != count) {
      fail(entry.bytes, " bytes do not hold ", entry.dtype, " ", entry.shape);
    }
  }
  return entry;
}

/// Without this, a small file could describe any amount of memory.
void check_no_overlap(const std::string& file,
                      const std::map<std::string, SafetensorsFile::Entry>& entries) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const auto& [name, entry] : entries) {
    if (entry.bytes > 0) ranges.emplace_back(entry.offset, entry.offset + entry.bytes);
  }
  std::ranges::sort(ranges);
  for (size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i].first < ranges[i - 1].second) fail(file, " is damaged: two tensors share bytes");
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  const std::string file = path_.string();
  internal::check_download(path_);
  internal::ByteReader reader(path_);
  const int64_t header_bytes = reader.left() >= prefix_bytes ? reader.number(prefix_bytes) : -1;
  if (header_bytes < 0 || header_bytes > reader.left()) {
    fail(file, " is not a safetensors file, or is cut short: fetch it again");
  }
  if (header_bytes > limits::header_bytes) {
    fail(file, " has a header of over ", limits::header_bytes, " bytes: save it in shards");
  }
  const Json header = internal::parse_json(reader.text(header_bytes), "the header of " + file);
  if (!header.is_object()) fail(file, " is not a safetensors file: its header is not an object");
  if (std::ssize(header) - int64_t{header.contains(metadata_key)} > limits::tensors) {
    fail(file, " has over ", limits::tensors, " tensors: save it in shards");
  }

  for (const auto& item : header.items()) {
    try {
      if (item.key() != metadata_key)
        entries_.emplace(item.key(), parse_entry(item.value(), reader.position(), reader.left()));
    } catch (const Error& error) {
      fail(file, ": tensor '", printable(item.key()), "': ", error.what());
    }
  }
  check_no_overlap(file, entries_);
}

DType SafetensorsFile::dtype(const std::string& name) const {
  const auto entry = entries_.find(name);
  if (entry == entries_.end()) fail(path_.string(), " has no tensor '", name, "'");
  const auto* known = std::ranges::find(type_names, entry->second.dtype);
  if (known == type_names.end()) {
    fail(path_.string(), ": tensor '", printable(name), "' is ", printable(entry->second.dtype),
         ", which encore lacks: save it as F32");
  }
  return static_cast<DType>(known - type_names.begin());
}

Tensor SafetensorsFile::read(const std::string& name, Device device) const {
  const DType type = dtype(name);
  const Entry& entry = entries_.at(name);
  if (device == meta()) return empty(entry.shape, type, device);
  const Tensor host = empty(entry.shape, type, cpu());
  const internal::View view = internal::flat_view(host, internal::Access::write);
  auto* bytes = static_cast<char*>(view.data);
  if (!internal::open_file(path_).seekg(entry.offset).read(bytes, entry.bytes)) {
    fail("cannot read tensor '", name, "' from ", path_.string(),
         ": the file has changed or is damaged");
  }
  if (type == DType::boolean) {
    std::transform(bytes, bytes + entry.bytes, bytes, [](char flag) { return flag != 0 ? 1 : 0; });
  }
  return host.to(device);
}

TensorMap load_safetensors(const std::filesystem::path& path, Device device) {
  const SafetensorsFile file(path);
  TensorMap tensors;
  for (const auto& [name, entry] : file.entries()) tensors.emplace(name, file.read(name, device));
  return tensors;
}

void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors) {
  internal::TensorSources sources;
  for (const auto& [name, value] : tensors) sources.emplace(name, internal::source_of(value));
  internal::write_safetensors(path, sources);
}

internal::TensorSource internal::source_of(const Tensor& x) {
  const auto write = [x](std::ostream& stream) {
    for_host_parts(x, [&](std::span<const std::byte> bytes) {
      stream.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    });
  };
  return {x.dtype(), x.shape(), write};
}

void internal::write_safetensors(const std::filesystem::path& path, const TensorSources& tensors) {
  if (std::ssize(tensors) > limits::tensors) {
    fail("cannot write ", path.string(), ": a file may hold ", limits::tensors, " tensors, not ",
         tensors.size(), "; save them in several");
  }
  // Widest first, so that each tensor is aligned for readers that map the file.
  std::vector<std::pair<std::string, TensorSource>> ordered(tensors.begin(), tensors.end());
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const auto& item) { return size_of(item.second.dtype); });
  Json header{{metadata_key, {{"format", "pt"}}}};  // transformers asks for this
  int64_t offset = 0;
  for (const auto& [name, value] : ordered) {
    if (name == metadata_key) fail("a tensor cannot be named ", name);
    const int64_t bytes = byte_count(value.shape, value.dtype);
    header[name] = {{"dtype", type_names.at(static_cast<size_t>(value.dtype))},
                    {"shape", std::vector(value.shape.begin(), value.shape.end())},
                    {"data_offsets", {offset, offset + bytes}}};
    offset += bytes;
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception&) {
    fail("cannot write ", path.string(), ": a tensor's name is not UTF-8");
  }
  text.resize(internal::round_up(std::ssize(text), prefix_bytes), ' ');

  internal::write_file(path, [&](std::ostream& stream) {
    stream.write(std::bit_cast<std::array<char, prefix_bytes>>(uint64_t{text.size()}).data(),
                 prefix_bytes)
        << text;
    for (const auto& [name, value] : ordered) value.write(stream);
  });
}

}  // namespace encore
