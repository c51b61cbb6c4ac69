#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>

#include <encore/core/error.h>

namespace encore {
namespace {

void print_warning(const std::string& text) {
  std::fputs(("warning: " + text + "\n").c_str(), stderr);
}

std::atomic<WarningHandler> warning_handler{print_warning};

}  // namespace

Error::Error(const std::string& message) : std::runtime_error(message) {}
OutOfMemory::OutOfMemory(const std::string& message) : Error(message) {}

std::string to_string(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

WarningHandler set_warning_handler(WarningHandler handler) {
  return warning_handler.exchange(handler != nullptr ? handler : print_warning);
}

void warn(const std::string& text) { warning_handler.load()(text); }

}  // namespace encore
