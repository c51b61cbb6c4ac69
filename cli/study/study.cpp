#include <algorithm>
#include <filesystem>
#include <ostream>

#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/output.h>
#include <encore/cli/policy.h>
#include <encore/cli/study/findings.h>
#include <encore/cli/study/subject.h>
#include <encore/core/parallel.h>
#include <encore/nn/dtype_trace.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/study_files.h>

namespace encore::cli {
namespace {

void print_dtypes(const Subject& subject, bool json) {
  const std::vector<nn::ModuleDtypes> rows = nn::trace_dtypes(
      subject.model(), [&] { subject.forward(); }, subject.report().stored_names);
  size_t width = 0;
  for (const nn::ModuleDtypes& row : rows) width = std::max(width, row.module.size() + 2);
  if (!json) print_line("\n" + aligned_left("module", width) + "input   weight  output  casts");
  for (const nn::ModuleDtypes& row : rows) {
    Json line{{"module", row.module}};
    std::string text = aligned_left(printable(row.module), width);
    for (const auto& [key, dtype] :
         {std::pair("input", row.input), {"weight", row.weight}, {"output", row.output}}) {
      line[key] = dtype ? Json(to_string(*dtype)) : Json();
      text += aligned_left(dtype ? to_string(*dtype) : "-", 8);
    }
    for (const std::string& cast : row.casts)
      text += (&cast == row.casts.data() ? "" : "; ") + cast;
    line["casts"] = row.casts;
    json ? print_json(line) : print_line(text.erase(text.find_last_not_of(' ') + 1));
  }
}

/// Found before the work, so that a mistyped path does not cost its results.
void check_writable(const std::string& flag, const std::filesystem::path& file) {
  std::error_code ignored;
  if (file.empty()) return;
  if (std::filesystem::is_directory(file, ignored) ||
      !std::filesystem::is_directory(std::filesystem::absolute(file).parent_path(), ignored)) {
    fail(flag, " ", file.string(), ": give a file in a folder that exists");
  }
}

void add_lengths(Json& line, const RowLengths& rows) {
  line["lengths"] = rows.inputs;
  if (!rows.targets.empty()) line["target_lengths"] = rows.targets;
}

/// Enough for another program to run batches of the same shapes.
void add_ragged_steps(Json& line, const std::vector<RowLengths>& lengths,
                      const std::vector<nn::TimedStep>& timed) {
  add_lengths(line, lengths.at(0));
  for (size_t i = 0; i < timed.size(); ++i) {
    Json entry{{"seconds", timed[i].seconds}, {"flops", timed[i].flops}};
    add_lengths(entry, lengths.at(i + 1));
    line["timed_steps"].push_back(entry);
  }
}

void write_text(const std::string& file, const std::string& text) {
  internal::write_file(file, [&](std::ostream& stream) { stream << text; });
}

std::vector<std::vector<std::string>> settings_of(const CommonFlags& common,
                                                  const StudyFlags& flags, Device device,
                                                  const nn::Model* model) {
  int64_t frozen = 0;
  for (const Tensor& weight : model != nullptr ? model->parameters() : Tensors())
    frozen += weight.requires_grad() ? 0 : weight.bytes();
  return {{"device", flags.dry_run ? "none: a dry run" : device.description()},
          {"mode", flags.mode},
          {"length of a row",
           message(flags.min_length ? message(*flags.min_length, " to ") : "", flags.length)},
          {"labels in a row",
           flags.target_length > 0 ? message(flags.target_length) : "the model's default"},
          {"precision", common.autocast ? "autocast to " + to_string(*common.autocast) : "f32"},
          {"frozen weights", in_bytes(frozen)},
          {"optimizer state", flags.optimizer},
          {"memory limit", common.memory_limit ? in_bytes(*common.memory_limit) : "none"},
          {"offloading to", common.offload.empty() ? "nowhere" : common.offload},
          {"seed", message(common.seed)}};
}

using NamedPolicies = std::vector<std::pair<std::string, Policy>>;

NamedPolicies policies_named(std::vector<std::string> names) {
  if (names.empty()) names = {"none", "cheap", "layers"};
  NamedPolicies policies;
  for (const std::string& name : names) policies.emplace_back(name, policy_named(name));
  return policies;
}

class Study {
 public:
  Study(const CommonFlags& common, const StudyFlags& flags, NamedPolicies policies)
      : common_(common),
        flags_(flags),
        set_up_(common, flags.dry_run),
        policies_(std::move(policies)) {
    for (const auto& [name, policy] : policies_)
      policy_width_ = std::max(policy_width_, name.size());
  }

  void run() {
    std::string failure;
    for (const auto& [name, policy] : policies_) {
      Finding& finding = findings_.policies.emplace_back(Finding{name, flags_.batch});
      try {
        measure(finding, policy);
        common_.json ? print_json(as_json(finding)) : print_row(finding);
      } catch (const OutOfMemory& error) {
        finding.error = error.what();
        print_failure(finding, policy);
        failure = message("policy ", name, ": ", finding.error);
      }
    }
    if (flags_.dtypes && subject_ && subject_->batch() > 0) print_dtypes(*subject_, common_.json);
    if (!flags_.graph.empty() && subject_ && subject_->batch() > 0)
      nn::save_graph(flags_.graph, subject_->graph());
    if (!flags_.trace.empty()) write_text(flags_.trace, as_trace(findings_));
    if (!flags_.report.empty()) write_report();
    if (!failure.empty()) throw OutOfMemory(failure);
  }

 private:
  bool offloads() const { return !common_.offload.empty(); }

  void measure(Finding& finding, Policy policy) {
    if (!subject_) {
      subject_.emplace(common_, flags_, set_up_);
      subject_->set_batch(flags_.batch);
      describe();
    }
    if (flags_.batch == 0) {
      Subject& dry = subject_->dry();
      const auto dry_run = [&](Policy tried, int64_t batch) {
        dry.set_batch(batch);
        return dry.measure(tried);
      };
      // Where none fits, one row shows why.
      finding.batch = std::max<int64_t>(
          nn::largest_fitting_batch(dry_run, policy, *common_.memory_limit, largest_batch), 1);
      dry.set_batch(0);
    }
    subject_->set_batch(finding.batch);
    if (!flags_.report.empty() || !flags_.trace.empty())
      finding.recording = std::make_unique<nn::Recorder>(device_);
    finding.result = subject_->measure(policy, finding.recording.get());
    if (const std::optional<int64_t> budget = policy.budget_bytes(); budget && flags_.bound) {
      const int64_t bytes = std::min(*budget, common_.memory_limit.value_or(*budget));
      finding.least_flops = least_recomputed_flops(
          subject_->graph(), bytes == INT64_MAX ? finding.result.peak_bytes : bytes);
    }
  }

  void describe() {
    const std::string place = device_ == cpu()
                                  ? message(device_.description(), ", ", thread_count(), " threads")
                                  : device_.description();
    findings_.setting = message(
        fixed(static_cast<double>(subject_->model().parameter_count()) / 1e6, 1), " M parameters, ",
        flags_.batch > 0 ? message("batch ", flags_.batch) : "the largest batch", " x ",
        flags_.min_length ? message(*flags_.min_length, " to ") : "", flags_.length, " (",
        flags_.dry_run ? "dry run" : place, ")");
    if (common_.json) return;
    print_line(printable(flags_.model) + ": " + findings_.setting);
    print_cells(
        "policy", "batch", {"saved MB", "peak MB", "GFLOP", "redone", "nodes", "seconds"},
        message(offloads() ? "written MB  " : "", flags_.bound ? " bound  " : "", "gradients"));
  }

  void print_cells(const std::string& policy, const std::string& batch,
                   std::initializer_list<std::string> cells, const std::string& last) const {
    std::string line =
        aligned_left(policy, policy_width_) + (flags_.batch == 0 ? aligned_right(batch, 8) : "");
    for (const std::string& cell : cells) line += " " + aligned_right(cell, 9);
    print_line(line + "  " + last);
  }

  void print_row(const Finding& finding) const {
    const nn::StudyResult& result = finding.result;
    const std::string bound =
        finding.least_flops ? percent(*finding.least_flops, result.forward_flops) : "-";
    print_cells(
        finding.policy, message(finding.batch),
        {megabytes(result.saved_bytes), megabytes(result.peak_bytes),
         fixed(static_cast<double>(result.flops) / 1e9, 1),
         percent(result.recomputed_flops, result.forward_flops), message(result.tape_nodes),
         result.step_seconds ? fixed(*result.step_seconds, 3) : "-"},
        (offloads() ? aligned_right(megabytes(result.offload.written_bytes), 10) + "  " : "") +
            (flags_.bound ? aligned_right(bound, 6) + "  " : "") +
            result.gradient_digest.value_or("-"));
  }

  Json as_json(const Finding& finding) const {
    const nn::StudyResult& result = finding.result;
    Json line{{"policy", finding.policy}, {"batch", finding.batch}};
    if (result.step_seconds) line["step_seconds"] = *result.step_seconds;
    line.update(Json{{"parameter_bytes", result.parameter_bytes},
                     {"optimizer_bytes", result.optimizer_bytes},
                     {"saved_bytes", result.saved_bytes},
                     {"weight_cast_bytes", result.weight_cast_bytes},
                     {"peak_bytes", result.peak_bytes},
                     {"forward_flops", result.forward_flops},
                     {"flops", result.flops},
                     {"recomputed_flops", result.recomputed_flops},
                     {"tape_nodes", result.tape_nodes}});
    if (finding.least_flops) line["least_recomputed_flops"] = *finding.least_flops;
    if (offloads()) add_transfers(line, result.offload);
    if (result.gradient_digest) line["gradient_digest"] = *result.gradient_digest;
    if (flags_.min_length) add_ragged_steps(line, subject_->row_lengths(), result.timed_steps);
    return line;
  }

  /// For a budget, the error becomes one that names a budget which fits.
  void print_failure(Finding& finding, Policy policy) {
    const std::optional<int64_t> budget = policy.budget_bytes();
    const int64_t limit = common_.memory_limit.value_or(INT64_MAX);
    std::optional<nn::FittingBudget> enough;
    if (budget && !is_plan(finding.policy) && !offloads() && subject_ && subject_->batch() > 0)
      enough = nn::least_fitting_budget(subject_->dry_run(), 4, std::min(*budget, limit));
    if (enough && enough->bytes > std::min(*budget, limit)) {
      finding.error =
          message("this budget cannot be met; a dry run shows that budget:", enough->bytes,
                  " fits, and redoes ",
                  percent(enough->result.recomputed_flops, enough->result.forward_flops),
                  " of forward", enough->bytes > limit ? "; raise --memory-limit to that too" : "");
    }
    common_.json ? print_json({{"policy", finding.policy}, {"error", finding.error}})
                 : print_cells(finding.policy, "-", {}, "does not fit");
  }

  void sweep() {
    const std::vector<nn::FittingBudget> budgets = nn::sweep_budgets(subject_->dry_run());
    if (budgets.back().result.tape_nodes == 0) return;
    const TapeGraph graph = subject_->graph();
    for (const nn::FittingBudget& budget : budgets)
      findings_.sweep.push_back({budget, least_recomputed_flops(graph, budget.bytes)});
  }

  void write_report() {
    const auto fitted = std::ranges::find(findings_.policies, "", &Finding::error);
    if (subject_ && fitted != findings_.policies.end()) subject_->set_batch(fitted->batch);
    if (subject_ && subject_->batch() > 0 && flags_.mode == "train" && !offloads()) sweep();
    findings_.arguments = flags_.arguments;
    findings_.settings =
        settings_of(common_, flags_, device_, subject_ ? &subject_->model() : nullptr);
    write_text(flags_.report, as_html(findings_));
  }

  const CommonFlags& common_;
  const StudyFlags& flags_;
  SetUp set_up_;
  Device device_ = set_up_.device();
  NamedPolicies policies_;
  size_t policy_width_ = 8;
  std::optional<Subject> subject_;
  Findings findings_{flags_.model, "", flags_.dry_run};
};

}  // namespace

Status study(const CommonFlags& common, const StudyFlags& flags) {
  if (flags.mode == "generate" && (flags.dry_run || flags.batch == 0))
    fail("--mode generate chooses tokens from real values, so it needs --batch and no --dry-run");
  check_writable("--report", flags.report);
  check_writable("--trace", flags.trace);
  check_writable("--graph", flags.graph);
  NamedPolicies policies = policies_named(flags.policies);
  if (flags.bound && std::ranges::none_of(flags.policies, is_budget))
    fail("--bound is for a budget: add --checkpoint budget:SIZE or best:SIZE");
  Study(common, flags, std::move(policies)).run();
  return success;
}

}  // namespace encore::cli
