#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace encore::cli {

/// Whether standard error is a terminal, on which a line can be redrawn.
bool can_show_status();
/// Draws a line there in place of the last. An empty one wipes it, as the two functions below do.
void show_status(std::string_view text);

/// Writes a line to standard output at once. An error if it cannot.
void print_line(std::string_view line);
/// Writes a line to standard error, after `label` and a colon. Where the library names one of its
/// options, the line has the flag that sets it.
void print_message(std::string_view label, std::string_view text);

/// Text from a user's files with its control characters escaped, so that it can neither break a
/// table nor steer the terminal.
std::string printable(std::string_view text);

std::string fixed(double number, int decimals);
/// With one decimal, and no unit.
std::string megabytes(int64_t bytes);
/// In the unit that gives it one to three whole digits.
std::string in_units(double count, std::string_view unit);
std::string in_bytes(int64_t bytes);
std::string percent(int64_t part, int64_t whole);
std::string aligned_left(std::string_view text, size_t width);
std::string aligned_right(std::string_view text, size_t width);

}  // namespace encore::cli
