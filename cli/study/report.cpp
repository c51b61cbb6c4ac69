#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include <encore/cli/study/charts.h>
#include <encore/cli/study/html.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

using Cells = std::vector<std::string>;
using nn::RecordedOp;
using nn::RecordedStorage;

constexpr std::string_view head = R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body{font:15px/1.45 system-ui,sans-serif;color:#222;background:#fff;max-width:1100px;margin:auto;padding:8px 14px 40px}
h1{font-size:1.5em;margin-bottom:0}h2{font-size:1.2em;margin-top:1.8em}h3{font-size:1em}
h1,h2,p,code{overflow-wrap:anywhere}svg{width:100%;max-width:540px}summary{cursor:pointer;margin:8px 0}
.charts{display:grid;gap:12px;grid-template-columns:repeat(auto-fill,minmax(min(100%,400px),1fr))}
.table{overflow-x:auto}table{border-collapse:collapse;font-size:14px}
th,td{padding:3px 14px 3px 0;text-align:left;vertical-align:top;border-bottom:1px solid #ddd}
.r{text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums}
.w{min-width:19em}.t{min-width:7em;overflow-wrap:anywhere}
</style>
)";

/// `styles` has a class for each column: `r` for numbers, `w` for sentences, `t` for the rest.
std::string table(std::string_view styles, const Cells& heading, const std::vector<Cells>& rows) {
  const auto row_of = [&](const Cells& cells, std::string_view tag) {
    std::string html = "<tr>";
    for (size_t i = 0; i < cells.size(); ++i)
      html += message("<", tag, " class=\"", styles[i], "\">", escaped(cells[i]), "</", tag, ">");
    return html + "</tr>\n";
  };
  std::string html = "<div class=\"table\"><table>" + row_of(heading, "th");
  for (const Cells& cells : rows) html += row_of(cells, "td");
  return html + "</table></div>\n";
}

/// In the largest unit that needs no fraction.
std::string exact_size(int64_t bytes) {
  for (const char* unit : {"", "KB", "MB"}) {
    if (bytes % 1000 != 0 || bytes == 0) return message(bytes, unit);
    bytes /= 1000;
  }
  return message(bytes, "GB");
}

std::string listed(const std::set<std::string>& names) {
  std::string text;
  for (const std::string& name : names)
    text += (text.empty() ? "" : &name == &*names.rbegin() ? " and " : ", ") + name;
  return text;
}

/// With `folds`, `layers.3.norm` is `layers.*.norm`.
std::string module_of(const RecordedOp& op, bool folds) {
  std::string name;
  for (size_t begin = 0, end = 0; begin < op.module.size(); begin = end + 1) {
    end = std::min(op.module.find('.', begin), op.module.size());
    const std::string part = op.module.substr(begin, end - begin);
    const bool is_index = part.find_first_not_of("0123456789") == std::string::npos;
    name += (begin > 0 ? "." : "") + (folds && is_index ? "*" : part);
  }
  return name.empty() ? "(the model)" : name;
}

/// As a POSIX shell would read it back.
std::string command_line(const std::vector<std::string>& arguments) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("%+,-./:=@_").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  std::string line = "encore";
  for (const std::string& argument : arguments) {
    const std::string_view quote =
        argument.empty() || !std::ranges::all_of(argument, is_plain) ? "'" : "";
    line += message(" ", quote);
    for (const char letter : argument) line += letter == '\'' ? R"('\'')" : std::string(1, letter);
    line += quote;
  }
  return line;
}

/// What backward made and left behind.
bool is_weight_gradient(const RecordedStorage& storage, const std::vector<RecordedOp>& ops) {
  return storage.made_by != RecordedStorage::no_op && storage.freed_by == RecordedStorage::no_op &&
         ops[storage.made_by].phase == Phase::backward;
}

std::string budgets(const Findings& all) {
  if (all.sweep.empty()) return "";
  std::vector<Cells> rows;
  for (const SweptBudget& each : all.sweep) {
    const nn::StudyResult& result = each.result;
    rows.push_back({"--checkpoint budget:" + exact_size(each.bytes), in_bytes(result.peak_bytes),
                    percent(result.recomputed_flops, result.forward_flops),
                    percent(result.recomputed_flops, result.flops),
                    each.least_flops ? percent(*each.least_flops, result.forward_flops) : "-"});
  }
  return "<h2>Budgets to copy</h2>\n<p>Each fits in a dry run. With <code>best:</code> in place of "
         "<code>budget:</code>, a planner may come nearer to the bound, which no schedule can "
         "beat.</p>\n" +
         table("trrrr", {"flag", "peak", "redone", "more work in a step", "bound on redone"}, rows);
}

std::string summary(const Findings& all) {
  std::vector<Cells> rows;
  std::string errors;
  for (const Finding& each : all.policies) {
    const nn::StudyResult& result = each.result;
    if (!each.error.empty()) {
      errors += message("<p><b>", escaped(each.policy), " does not fit:</b> ", escaped(each.error),
                        "</p>\n");
      continue;
    }
    rows.push_back({each.policy, message(each.batch), in_bytes(result.parameter_bytes),
                    in_bytes(result.gradient_bytes), in_bytes(result.optimizer_bytes),
                    in_bytes(result.saved_bytes), in_bytes(result.peak_bytes),
                    percent(result.recomputed_flops, result.forward_flops),
                    result.step_seconds ? fixed(*result.step_seconds, 3) : "-",
                    result.gradient_digest.value_or("-")});
  }
  return table("trrrrrrrrt",
               {"policy", "batch", "weights", "gradients", "optimizer state", "saved", "peak",
                "redone", "seconds", "gradient digest"},
               rows) +
         errors;
}

std::string by_module(const Finding& finding, bool folds) {
  struct Row {
    size_t order;
    int64_t kept = 0, replays = 0, redone = 0;
    std::set<std::string> kept_ops{}, last_readers{}, redone_ops{}, waiting{};
  };
  const std::vector<RecordedOp>& ops = finding.recording->ops();
  std::map<std::string, Row> rows;
  const auto row_of = [&](const RecordedOp& op) -> Row& {
    return rows.try_emplace(module_of(op, folds), Row{rows.size()}).first->second;
  };
  for (const RecordedOp& op : ops) {
    Row& row = row_of(op);
    if (op.phase != Phase::replay) continue;
    ++row.replays;
    row.redone += op.flops;
    row.redone_ops.insert(op.op);
    row.waiting.insert(op.needed_by);
  }
  for (const RecordedStorage& storage : finding.recording->kept()) {
    if (storage.made_by == RecordedStorage::no_op) continue;
    Row& row = row_of(ops[storage.made_by]);
    row.kept += storage.bytes;
    row.kept_ops.insert(ops[storage.made_by].op);
    if (storage.freed_by == RecordedStorage::no_op) continue;
    const RecordedOp& reader = ops[storage.freed_by];
    row.last_readers.insert(
        (reader.phase == Phase::replay ? "to recompute " : "to find the gradient of ") + reader.op);
  }
  std::vector<Cells> cells(rows.size());
  for (const auto& [name, row] : rows) {
    if (row.kept == 0 && row.replays == 0) continue;
    std::string why;
    if (row.kept > 0) {
      why = message("The output of ", listed(row.kept_ops), " stays in memory, because ",
                    row.last_readers.empty() ? "the program still holds it"
                                             : "backward needs it " + listed(row.last_readers),
                    ". ");
    }
    if (row.replays > 0) {
      why += message("Backward runs ", listed(row.redone_ops),
                     " again, to get what it needs for the gradient of ", listed(row.waiting),
                     " and did not save.");
    }
    cells[row.order] = {name, in_bytes(row.kept), message(row.replays),
                        in_units(static_cast<double>(row.redone), "FLOP"), why};
  }
  std::erase(cells, Cells());
  return table("trrrw", {"module", "kept", "replays", "redone", "why"}, cells);
}

std::string at_peak(const Finding& finding) {
  constexpr size_t most_rows = 14;
  const nn::Recorder& recording = *finding.recording;
  const std::vector<RecordedOp>& ops = recording.ops();
  std::map<std::pair<std::string, std::string>, int64_t> groups;
  int64_t before = finding.result.peak_bytes;
  for (const RecordedStorage& storage : recording.alive_at_peak()) {
    if (storage.made_by == RecordedStorage::no_op) continue;
    const RecordedOp& op = ops[storage.made_by];
    std::pair key(message(op.phase == Phase::replay ? "rebuilt " : "", "results of ", op.op),
                  module_of(op, true));
    if (op.phase == Phase::backward) key.first = "gradients from " + op.op;
    if (is_weight_gradient(storage, ops)) key = {"gradients of the weights", ""};
    groups[key] += storage.bytes;
    before -= storage.bytes;
  }
  if (recording.transfers().empty()) {
    groups[{"weights", ""}] = finding.result.parameter_bytes;
    groups[{"optimizer state", ""}] = finding.result.optimizer_bytes;
    before -= finding.result.parameter_bytes + finding.result.optimizer_bytes;
  }
  groups[{
      recording.transfers().empty() ? "inputs and buffers" : "what was in memory before the step",
      ""}] = before;
  std::erase_if(groups, [](const auto& group) { return group.second == 0; });
  std::vector<std::pair<std::pair<std::string, std::string>, int64_t>> largest(groups.begin(),
                                                                               groups.end());
  std::ranges::stable_sort(largest, std::greater(), [](const auto& group) { return group.second; });
  if (largest.size() > most_rows) largest[most_rows - 1].first = {"all else", ""};
  for (; largest.size() > most_rows; largest.pop_back())
    largest[most_rows - 1].second += largest.back().second;
  std::vector<Cells> rows;
  rows.reserve(largest.size());
  for (const auto& [key, bytes] : largest)
    rows.push_back(
        {in_bytes(bytes), percent(bytes, finding.result.peak_bytes), key.first, key.second});
  std::string when;
  if (const int64_t index = recording.op_at_peak(); index != RecordedStorage::no_op) {
    when =
        message("<p>The peak comes in the ", to_string(ops[index].phase), " of ",
                escaped(ops[index].op), ", in ", escaped(module_of(ops[index], false)), ".</p>\n");
  }
  return when + table("rrtt", {"bytes", "share", "what", "module"}, rows);
}

/// Empty without offloading.
std::string transfers(const Finding& finding) {
  const nn::Recorder& recording = *finding.recording;
  if (recording.transfers().empty()) return "";
  struct Row {
    size_t order;
    int64_t written = 0, read = 0;
  };
  std::map<std::pair<std::string, std::string>, Row> rows;
  for (const nn::RecordedTransfer& transfer : recording.transfers()) {
    std::pair<std::string, std::string> key{"before or after the ops", ""};
    if (transfer.op != RecordedStorage::no_op && transfer.begin <= recording.ops().back().end) {
      const RecordedOp& op = recording.ops()[transfer.op];
      key = {std::string(to_string(op.phase)), module_of(op, true)};
    }
    Row& row = rows.try_emplace(key, Row{rows.size()}).first->second;
    (transfer.is_write ? row.written : row.read) += transfer.bytes;
  }
  std::vector<Cells> cells(rows.size());
  for (const auto& [key, row] : rows)
    cells[row.order] = {key.first, key.second, in_bytes(row.written), in_bytes(row.read)};
  const OffloadStats& all = finding.result.offload;
  return message("<h3>Transfers</h3>\n<p>Offloading wrote ", in_bytes(all.written_bytes),
                 " and read ", in_bytes(all.read_bytes),
                 ". Each transfer is listed where it began, which is ahead of its use. ",
                 "Those after the ops are the update's.</p>\n",
                 table("ttrr", {"when", "module", "written", "read"}, cells));
}

}  // namespace

std::string as_html(const Findings& findings) {
  std::string charts, sections;
  for (const Finding& each : findings.policies) {
    if (!each.error.empty()) continue;
    charts += memory_chart(findings, each);
    sections += message("<h2>", escaped(each.policy), "</h2>\n<h3>Alive at the peak</h3>\n",
                        at_peak(each), "<h3>Kept and redone, by module</h3>\n",
                        by_module(each, true), "<details><summary>Each layer by itself</summary>\n",
                        by_module(each, false), "</details>\n", transfers(each));
  }
  return message(
      head, "<title>", escaped(findings.title), ": encore study</title></head><body>\n<h1>",
      escaped(findings.title), "</h1>\n<p>", escaped(findings.setting),
      ". Saved bytes are alive after forward; redone is the share of forward's FLOPs that backward "
      "replays.</p>\n<p><code>",
      escaped(command_line(findings.arguments)), "</code></p>\n", summary(findings),
      "<h2>Settings</h2>\n", table("tt", {"setting", "value"}, findings.settings),
      "<h2>Memory against recomputation</h2>\n", trade_off_chart(findings), budgets(findings),
      "<h2>Memory over the step</h2>\n<div class=\"charts\">\n", charts, "</div>\n", sections,
      "</body></html>\n");
}

}  // namespace encore::cli
