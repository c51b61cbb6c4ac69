#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <regex>
#include <system_error>
#include <utility>

#include <encore/cli/output.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

std::string with_flags(std::string text) {
  static const std::array flags{
      std::pair(std::regex("`load\\.new_head`"), "--new-head"),
      std::pair(std::regex("`max_length`"), "--max-length"),
      std::pair(std::regex("`offload`"), "--offload DIR"),
      std::pair(std::regex("`encoding`"), "--encoding"),
      std::pair(std::regex("`columns`"), "--column"),
      std::pair(std::regex(R"re(`columns\["([^"]{0,200})"\] = "([^"]{0,200})"`)re"),
                "--column $1=$2")};
  for (const auto& [option, flag] : flags) text = std::regex_replace(text, option, flag);
  return text;
}

std::string spaces_to_fill(std::string_view text, size_t width) {
  return std::string(width - std::min(width, text.size()), ' ');
}

}  // namespace

bool can_show_status() {
  const char* terminal = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

void show_status(std::string_view text) {
  static bool is_shown = false;
  if (std::exchange(is_shown, !text.empty()) || !text.empty())
    std::fputs(message("\r", text, "\x1b[K").c_str(), stderr);
}

void print_line(std::string_view line) {
  show_status("");
  const std::string text = message(line, "\n");
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_message(std::string_view label, std::string_view text) {
  show_status("");
  std::fputs(message(label, ": ", printable(with_flags(std::string(text))), "\n").c_str(), stderr);
}

std::string printable(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string shown;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = [&](size_t at) {
      return at < text.size() ? static_cast<unsigned char>(text[at]) : 0xFF;
    };
    const bool high_control = byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
    i += high_control ? 1 : 0;
    if (high_control || byte(i) < 0x20 || byte(i) == 0x7F) {
      shown += message("\\x", digits[byte(i) >> 4], digits[byte(i) & 15]);
    } else {
      shown += text[i];
    }
  }
  return shown;
}

std::string fixed(double number, int decimals) {
  std::array<char, 400> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), number,
                                     std::chars_format::fixed, decimals)
                           .ptr};
}

std::string megabytes(int64_t bytes) { return fixed(static_cast<double>(bytes) / 1e6, 1); }

std::string in_units(double count, std::string_view unit) {
  constexpr std::string_view prefixes = "kMGTPE";
  size_t thousands = 0;
  for (; count >= 999.5 && thousands < prefixes.size(); ++thousands) count /= 1000;
  std::string text = fixed(count, count < 9.995 ? 2 : count < 99.95 ? 1 : 0);
  while (text.find('.') != std::string::npos && (text.back() == '0' || text.back() == '.'))
    text.pop_back();
  return text + " " + std::string(thousands > 0 ? prefixes.substr(thousands - 1, 1) : "") +
         std::string(unit);
}
std::string in_bytes(int64_t bytes) { return in_units(static_cast<double>(bytes), "B"); }

std::string percent(int64_t part, int64_t whole) {
  return fixed(100 * static_cast<double>(part) / static_cast<double>(std::max<int64_t>(whole, 1)),
               1) +
         "%";
}

std::string aligned_left(std::string_view text, size_t width) {
  return message(text, spaces_to_fill(text, width));
}
std::string aligned_right(std::string_view text, size_t width) {
  return message(spaces_to_fill(text, width), text);
}

}  // namespace encore::cli
