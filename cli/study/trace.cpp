#include <algorithm>

#include <encore/cli/output.h>
#include <encore/cli/study/findings.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

/// Times are whole microseconds, at least one for each op, so that rounding never overlaps two.
void add_events(const Finding& finding, int64_t process, bool is_dry_run, std::string& events) {
  const auto event = [&](std::string_view type, std::string_view name) {
    return JsonLine().add("ph", type).add("name", name).add("pid", process).add("tid", process);
  };
  const auto add = [&](JsonLine& line, const JsonLine& arguments) {
    events += (events.empty() ? "" : ",\n") + line.add_json("args", arguments.text()).text();
  };
  const auto count = [&](int64_t time, int64_t bytes) {
    add(event("C", "memory").add("ts", time), JsonLine().add("live_bytes", bytes));
  };
  JsonLine name = event("M", "process_name");
  add(name, JsonLine().add("name", finding.policy));
  const std::vector<nn::RecordedOp>& ops = finding.recording->ops();
  int64_t end = 0;
  for (const nn::RecordedOp& op : ops) {
    const auto since_start = [&](double seconds) {
      return static_cast<int64_t>((seconds - ops[0].begin) * 1e6);
    };
    const int64_t begin = is_dry_run ? end : std::max(end, since_start(op.begin));
    end = std::max(begin + 2, is_dry_run ? begin + op.flops / 1'000'000 : since_start(op.end));
    JsonLine arguments;
    arguments.add("module", op.module).add("flops", op.flops);
    if (op.phase == Phase::replay) arguments.add("needed_by", op.needed_by);
    const std::string label =
        op.phase == Phase::forward ? op.op : message(op.op, " (", to_string(op.phase), ")");
    add(event("X", label).add("cat", to_string(op.phase)).add("ts", begin).add("dur", end - begin),
        arguments);
    count(begin, op.peak_bytes);
    if (op.live_bytes != op.peak_bytes) count(end - 1, op.live_bytes);
  }
}

}  // namespace

std::string as_trace(const Findings& findings) {
  std::string events;
  int64_t process = 0;
  for (const Finding& finding : findings.policies) {
    if (finding.error.empty()) add_events(finding, ++process, findings.is_dry_run, events);
  }
  return "{\"traceEvents\": [\n" + events + "\n]}\n";
}

}  // namespace encore::cli
