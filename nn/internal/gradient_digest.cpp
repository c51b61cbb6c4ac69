#include <algorithm>
#include <cstring>
#include <span>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/internal/offload/pieces.h>
#include <encore/nn/internal/gradient_digest.h>

namespace encore::internal {
namespace {

/// Each step is one-to-one in the word that it takes, so changing any one word changes the hash.
uint64_t mix_in(uint64_t hash, std::span<const std::byte> bytes) {
  for (size_t at = 0; at < bytes.size(); at += sizeof hash) {
    uint64_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(sizeof word, bytes.size() - at));
    hash = (hash ^ word) * 0x9E3779B97F4A7C15;
    hash ^= hash >> 32;
  }
  return hash;
}

uint64_t mix_in_rows(uint64_t hash, const Gradient& gradient, int64_t rows) {
  const std::vector<std::byte> held = to_bytes(gradient.values);
  const int64_t size = std::ssize(held) / gradient.values.size(0);
  constexpr int64_t together = 256;  // which makes whole words
  std::vector<std::byte> part;
  auto row = gradient.rows->begin();
  for (int64_t first = 0; first < rows; first += together) {
    part.assign(std::min(together, rows - first) * size, {});
    for (; row != gradient.rows->end() && *row < first + together; ++row)
      std::memcpy(&part[(*row - first) * size], &held[(row - gradient.rows->begin()) * size], size);
    hash = mix_in(hash, part);
  }
  return hash;
}

}  // namespace

std::string gradient_digest(const nn::Module& module) {
  std::vector<nn::NamedTensor> parameters = module.named_parameters();
  std::ranges::sort(parameters, {}, &nn::NamedTensor::name);
  uint64_t hash = 1;
  for (const nn::NamedTensor& parameter : parameters) {
    if (!has_gradient(parameter.tensor)) continue;
    hash = mix_in(hash, std::as_bytes(std::span(parameter.name)));
    Gradient& gradient = gradient_of(parameter.tensor);
    gradient.apply_factor();
    if (gradient.rows) {
      hash = mix_in_rows(hash, gradient, parameter.tensor.size(0));
    } else {
      for_host_parts(gradient.values,
                     [&](std::span<std::byte> part) { hash = mix_in(hash, part); });
    }
  }
  std::string text;
  for (int shift = 60; shift >= 0; shift -= 4) text += "0123456789abcdef"[(hash >> shift) & 15];
  return text;
}

}  // namespace encore::internal
