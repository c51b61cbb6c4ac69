#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace encore::io::detail {

/// A download's progress on standard error: a bar on a terminal, and otherwise one line at the
/// start. Files under a megabyte, and all with `HF_HUB_DISABLE_PROGRESS_BARS`, show nothing.
class Progress {
 public:
  Progress(std::string name, int64_t total_bytes);
  ~Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;

  void update(int64_t bytes);

 private:
  std::string name_;
  int64_t total_;
  bool draws_ = false;
  std::chrono::steady_clock::time_point last_drawn_;
};

}  // namespace encore::io::detail
