#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace encore::io::detail {

/// The items of a cell that holds a list of strings or numbers: as JSON, or as pandas and NumPy
/// write one into a CSV file, `['a', 'b']` or `[1 0 2]`. None for any other text.
std::optional<std::vector<std::string>> list_in(std::string_view cell);

}  // namespace encore::io::detail
