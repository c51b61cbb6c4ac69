#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include <encore/nn/internal/files.h>
#include <encore/tests/support/support.h>

namespace encore::test {

/// Runs the current test case again, on the CPU, in a new process with this one's environment.
class ChildProcess {
 public:
  /// Whether this is such a process. The test case must ask, or the child has not passed.
  static bool is_this_one() {
    if (std::getenv("ENCORE_TEST_CHILD") == nullptr) return false;
    std::puts(mark);
    return true;
  }

  ChildProcess() {
    std::string filter = message("--test-case=", doctest::getContextOptions()->currentTest->m_name);
    std::ranges::replace(filter, ',', '?');
    std::string program = "/proc/self/exe", role = "ENCORE_TEST_CHILD=1";
    std::string device = "ENCORE_TEST_DEVICE=cpu";
    const std::array<char*, 3> arguments{program.data(), filter.data()};
    std::vector<char*> variables{role.data(), device.data()};
    for (char** variable = environ; *variable != nullptr; ++variable)
      variables.push_back(*variable);
    variables.push_back(nullptr);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_.c_str(), O_WRONLY, 0);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    const int error =
        posix_spawn(&id_, program.c_str(), &files, nullptr, arguments.data(), variables.data());
    posix_spawn_file_actions_destroy(&files);
    REQUIRE(error == 0);
  }
  ~ChildProcess() { kill(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  /// What it has printed so far.
  std::string output() const { return internal::read_file(log_); }

  /// Waits for its end.
  void check_passes() {
    int status = -1;
    waitpid(std::exchange(id_, 0), &status, 0);
    const std::string report = message("the child's wait status is ", status, ":\n", output());
    CHECK_MESSAGE((status == 0 && report.find(mark) != std::string::npos), report);
  }

  void kill() {
    if (id_ == 0) return;
    ::kill(id_, SIGKILL);
    waitpid(std::exchange(id_, 0), nullptr, 0);
  }

 private:
  static constexpr const char* mark = "(in a child process)";

  TemporaryFolder folder_;
  std::filesystem::path log_ = folder_.write("log", "");
  pid_t id_ = 0;
};

}  // namespace encore::test
