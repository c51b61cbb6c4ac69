#pragma once

#include <string_view>

#include <encore/core/tensor.h>
#include <encore/nn/weights/config.h>
#include <encore/ops/internal/dropout_mask.h>

namespace encore::internal {

/// The activation that a config's key names, by transformers' names.
Activation activation_in(const nn::Config& config, std::string_view key, std::string_view fallback);
/// For a name that was derived from the key's value.
Activation activation_named(std::string_view chosen, const nn::Config& config,
                            std::string_view key);

}  // namespace encore::internal
