#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <encore/tests/cuda_ptx/spaces.h>

// The pieces of PTX's text. All views point into the text that was given.

namespace encore::cuda_ptx {

using Words = std::vector<std::string_view>;

std::string_view trimmed(std::string_view text);
/// The parts between any of the separators, without the empty ones.
Words split(std::string_view text, std::string_view separators = " \t\n");
/// The same at commas, apart from those in braces.
Words split_operands(std::string_view text);

/// Takes the next statement from the text: `{`, `}`, a label with its colon, or what comes before a
/// semicolon. Empty at the end.
std::string_view take_statement(std::string_view& text);

/// The bits of an integer, or of a float written as `0f3F800000` or `0d…`.
std::optional<uint64_t> literal(std::string_view word);
/// Without its dot.
std::optional<Space> space_named(std::string_view word);

/// As in `.shared .align 4 .b8 name[64]`, without an initial value.
Variable parse_variable(std::string_view declaration);
size_t element_bytes(std::string_view declaration);

}  // namespace encore::cuda_ptx
