#pragma once

#include <string>
#include <string_view>
#include <vector>

// What a table's rows and columns look like. The guesses only choose messages.

namespace encore::io::detail {

/// `Audio Filepath` and `audio_filepath` are the same name.
std::vector<std::string> comparable(std::vector<std::string> names);

/// A word such as `Total`, and after it only numbers.
bool looks_like_totals(std::vector<std::string> fields);
/// Whether the first row has only such cells as `(s)` or `-`, or words above every column of
/// numbers.
bool starts_with_units(const std::vector<std::vector<std::string>>& rows);

/// These take a `comparable` name. A pair of texts has many names, as in QNLI's `question` and
/// `sentence`, and no fixed order.
bool names_a_text(std::string_view name);
/// Where a segment of audio starts or ends, in any unit, as `start_ms` or `endTime`.
bool names_a_bound(std::string_view name);

}  // namespace encore::io::detail
