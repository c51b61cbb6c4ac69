#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include <nlohmann/json.hpp>

namespace encore::internal {

using Json = nlohmann::json;

/// Python writes `NaN` and `Infinity` into JSON; they read as null. Errors start with `source`.
Json parse_json(std::string_view text, const std::string& source);
/// The library's message, without its code and cut short.
std::string reason_of(const Json::exception& error);
/// A file that holds one JSON object.
Json read_json_object(const std::filesystem::path& path);

}  // namespace encore::internal
