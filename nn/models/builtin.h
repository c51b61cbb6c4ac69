#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <encore/nn/weights/config.h>

// Configs with published sizes and dropout, and no layerdrop, for measuring without a download.

namespace encore::nn {

std::vector<std::string> builtin_names();
std::optional<Config> builtin_config(std::string_view name);

}  // namespace encore::nn
