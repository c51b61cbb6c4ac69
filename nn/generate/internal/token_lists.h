#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <encore/nn/weights/config.h>

namespace encore::internal {

/// A top-level key that holds one token id or a list of them. None if it is absent or null.
std::optional<std::vector<int64_t>> tokens_in(const nn::Config& config, std::string_view key);

}  // namespace encore::internal
