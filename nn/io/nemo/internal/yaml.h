#pragma once

#include <string>

#include <encore/nn/internal/json.h>

namespace encore::io::detail {

/// A YAML mapping as a JSON object, with scalars typed as OmegaConf types them. Errors start with
/// `source`.
internal::Json parse_yaml(const std::string& text, const std::string& source);

}  // namespace encore::io::detail
