#include <algorithm>

#include <encore/cli/json.h>
#include <encore/cli/study/findings.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

/// Times are whole microseconds, at least one for each op, so that rounding never overlaps two.
void add_events(const Finding& finding, int64_t process, bool is_dry_run, std::string& events) {
  const auto add = [&](std::string_view type, std::string_view name, const Json& fields) {
    Json event{{"ph", type}, {"name", name}, {"pid", process}, {"tid", process}};
    event.update(fields);
    events += (events.empty() ? "" : ",\n") + on_one_line(event);
  };
  const auto count = [&](int64_t time, int64_t bytes) {
    add("C", "memory", {{"ts", time}, {"args", {{"live_bytes", bytes}}}});
  };
  add("M", "process_name", {{"args", {{"name", finding.policy}}}});
  const std::vector<nn::RecordedOp>& ops = finding.recording->ops();
  std::vector<int64_t> begins;
  int64_t end = 0;
  for (const nn::RecordedOp& op : ops) {
    const auto since_start = [&](double seconds) {
      return static_cast<int64_t>((seconds - ops[0].begin) * 1e6);
    };
    const int64_t begin = is_dry_run ? end : std::max(end, since_start(op.begin));
    end = std::max(begin + 2, is_dry_run ? begin + op.flops / 1'000'000 : since_start(op.end));
    begins.push_back(begin);
    Json arguments{{"module", op.module}, {"flops", op.flops}};
    if (op.phase == Phase::replay) arguments["needed_by"] = op.needed_by;
    const std::string label =
        op.phase == Phase::forward ? op.op : message(op.op, " (", to_string(op.phase), ")");
    add("X", label,
        {{"cat", to_string(op.phase)}, {"ts", begin}, {"dur", end - begin}, {"args", arguments}});
    count(begin, op.peak_bytes);
    if (op.live_bytes != op.peak_bytes) count(end - 1, op.live_bytes);
  }

  int64_t time = 0, written = 0, read = 0;
  for (const nn::RecordedTransfer& transfer : finding.recording->transfers()) {
    if (transfer.op == nn::RecordedStorage::no_op) {
      time = 0;
    } else if (is_dry_run) {
      time = std::max(time + 1, begins[transfer.op]);
    } else {
      time = static_cast<int64_t>((transfer.begin - ops[0].begin) * 1e6);
    }
    (transfer.is_write ? written : read) += transfer.bytes;
    add("i", transfer.is_write ? "write" : "read",
        {{"cat", "transfer"}, {"ts", time}, {"s", "t"}, {"args", {{"bytes", transfer.bytes}}}});
    add("C", "transfers",
        {{"ts", time}, {"args", {{"written_bytes", written}, {"read_bytes", read}}}});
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
