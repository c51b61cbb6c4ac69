#pragma once

#include <string>

#include <encore/core/offload.h>
#include <nlohmann/json.hpp>

namespace encore::cli {

/// Keys stay in the order given. A number that is not finite is written as null.
using Json = nlohmann::ordered_json;

/// With a space after each comma and colon. Bytes that are not UTF-8, as a file's name may have,
/// become U+FFFD.
std::string on_one_line(const Json& value);
void print_json(const Json& value);

void add_transfers(Json& line, const OffloadStats& step);

}  // namespace encore::cli
