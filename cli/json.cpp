#include <encore/cli/json.h>
#include <encore/cli/output.h>

namespace encore::cli {

std::string on_one_line(const Json& value) {
  std::string line;
  for (const char c : value.dump(0, ' ', false, Json::error_handler_t::replace)) {
    if (c != '\n' || line.back() == ',') line += c == '\n' ? ' ' : c;
  }
  return line;
}

void print_json(const Json& value) { print_line(on_one_line(value)); }

void add_transfers(Json& line, const OffloadStats& step) {
  line["offloaded_bytes"] = step.written_bytes;
  line["fetched_bytes"] = step.read_bytes;
  line["offload_wait_seconds"] = step.wait_seconds;
}

}  // namespace encore::cli
