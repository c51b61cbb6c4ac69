#include <unistd.h>

#include <cstdio>

#include <encore/core/error.h>
#include <encore/nn/io/hub/internal/progress.h>
#include <encore/nn/io/internal/environment.h>

namespace encore::io::detail {
namespace {

constexpr int64_t megabyte = 1'000'000;
constexpr int64_t bar_width = 24;
constexpr size_t name_width = 32;  // a line that wraps cannot be redrawn

}  // namespace

Progress::Progress(std::string name, int64_t total_bytes)
    : name_(std::move(name)), total_(total_bytes) {
  if (total_ < megabyte || environment_flag("HF_HUB_DISABLE_PROGRESS_BARS")) return;
  draws_ = isatty(STDERR_FILENO) != 0 && environment("TERM") != "dumb";
  if (draws_) return;
  std::fputs(message("downloading ", name_, " (", total_ / megabyte, " MB)\n").c_str(), stderr);
}

Progress::~Progress() {
  if (draws_) std::fputc('\n', stderr);
}

void Progress::update(int64_t bytes) {
  if (!draws_) return;
  const auto now = std::chrono::steady_clock::now();
  if (bytes < total_ && now - last_drawn_ < std::chrono::milliseconds(100)) return;
  last_drawn_ = now;
  std::string bar(bytes * bar_width / total_, '=');
  bar.resize(bar_width, ' ');
  const std::string line = message('\r', name_.substr(0, name_width), " [", bar, "] ",
                                   bytes / megabyte, " / ", total_ / megabyte, " MB\x1b[K");
  std::fputs(line.c_str(), stderr);
}

}  // namespace encore::io::detail
