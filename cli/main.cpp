#include <csignal>
#include <system_error>

#include <encore/cli/commands.h>
#include <encore/cli/output.h>
#include <encore/nn/io/tasks/fine_tuning.h>

namespace encore::cli {

Status report_failure(bool prints) {
  const auto end = [&](std::string_view text, Status status) {
    if (prints) print_message("error", text);
    return status;
  };
  try {
    throw;
  } catch (const OutOfMemory& error) {
    return end(error.what(), out_of_memory);
  } catch (const std::bad_alloc&) {
    return end("out of memory on the host; use a smaller batch", out_of_memory);
  } catch (const io::BadRows& error) {
    for (const std::string& problem : error.problems()) end(problem, bad_input);
    return bad_input;
  } catch (const std::system_error& error) {
    if (error.code() != std::errc::resource_unavailable_try_again)
      return end(error.what(), bad_input);
    return end(
        "cannot start a thread: raise the limit on processes or address space (ulimit -u, -v)",
        bad_input);
  } catch (const std::exception& error) {
    return end(error.what(), bad_input);
  }
}

}  // namespace encore::cli

int main(int argc, char** argv) {
  using namespace encore;
  std::signal(SIGXFSZ, SIG_IGN);  // so that the write fails, with a message
  set_warning_handler([](const std::string& text) { cli::print_message("warning", text); });
  try {
    return cli::run(argc, argv);
  } catch (const std::exception&) {
    return cli::report_failure();
  }
}
