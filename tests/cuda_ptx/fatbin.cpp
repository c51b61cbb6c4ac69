// NVIDIA documents the wrapper, in `fatbinary_section.h`, but not the container. These fields are
// as nvcc 13.0 writes them.

#include <fatbinary_section.h>
#include <zstd.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

#include <encore/core/error.h>
#include <encore/tests/cuda_ptx/fatbin.h>

namespace encore::cuda_ptx {
namespace {

struct Container {
  uint32_t magic;
  uint16_t version, header_bytes;
  uint64_t bytes;
};

struct Entry {
  uint16_t kind, version;
  uint32_t header_bytes;
  uint64_t bytes;
  uint32_t compressed_bytes, unused[2], architecture;
  uint64_t name, flags, reserved, expanded_bytes;
};

constexpr uint32_t container_magic = 0xBA55ED50;
constexpr uint16_t ptx_kind = 1;

template <class Header>
Header header_at(const char* place) {
  Header header;
  std::memcpy(&header, place, sizeof header);
  return header;
}

int distance(const char* entry) {
  return std::abs(static_cast<int>(header_at<Entry>(entry).architecture) - 90);
}

}  // namespace

std::string ptx_of(const void* wrapper) {
  const auto* start =
      reinterpret_cast<const char*>(static_cast<const __fatBinC_Wrapper_t*>(wrapper)->data);
  const auto container = header_at<Container>(start);
  if (container.magic != container_magic) fail("the object's device code has an unknown format");
  start += container.header_bytes;
  const char* chosen = nullptr;
  for (const char* next = start; next < start + container.bytes;) {
    const auto entry = header_at<Entry>(next);
    if (entry.kind == ptx_kind && (chosen == nullptr || distance(next) < distance(chosen)))
      chosen = next;
    next += entry.header_bytes + entry.bytes;
  }
  if (chosen == nullptr) fail("the object has no PTX: CMAKE_CUDA_ARCHITECTURES is all `-real`");

  const auto entry = header_at<Entry>(chosen);
  const char* payload = chosen + entry.header_bytes;
  if (entry.compressed_bytes == 0) return {payload, strnlen(payload, entry.bytes)};
  std::string text(entry.expanded_bytes, '\0');
  if (ZSTD_decompress(text.data(), text.size(), payload, entry.compressed_bytes) != text.size())
    fail("the object's PTX is not compressed with Zstandard");
  text.resize(std::strlen(text.c_str()));
  return text;
}

}  // namespace encore::cuda_ptx
