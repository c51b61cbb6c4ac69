#include <filesystem>

#include <encore/cli/commands.h>
#include <encore/cli/output.h>
#include <encore/core/parallel.h>
#include <encore/core/random.h>
#include <encore/nn/dtype_trace.h>
#include <encore/nn/internal/weight_files.h>
#include <encore/nn/io/hub.h>
#include <encore/nn/io/load.h>
#include <encore/nn/models/builtin.h>
#include <encore/nn/models/load.h>
#include <encore/nn/study.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/reduce.h>

namespace encore::cli {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<nn::Model> open_model(const std::string& name, const nn::LoadOptions& options) {
  std::error_code ignored;
  if (const auto config = nn::builtin_config(name); config && !fs::exists(name, ignored)) {
    return nn::make_model(*config, options);
  }
  const fs::path folder = io::resolve_model(name);
  if (fs::is_directory(folder, ignored) && !internal::has_weights(folder)) {
    return nn::make_model(nn::Config::read(folder / "config.json"), options);
  }
  return io::load_model(folder, options);
}

/// The model and the one batch on which every policy is measured.
struct Subject {
  Subject(const CommonFlags& common, const StudyFlags& flags, Device device)
      : training(flags.mode == "train"), autocast(common.autocast) {
    model = open_model(flags.model, {.device = device,
                                     .overrides = common.overrides,
                                     .allow_new_head = training,
                                     .report = &report});
    for (const std::string& parts : nn::usually_frozen(*model)) model->freeze(parts);
    nn::freeze_by_stored_names(*model, common.freeze, report);
    model->train(training);

    Generator generator(~common.seed);  // not the stream that dropout will use
    const UseGenerator use(generator);
    input = model->random_input(flags.batch, flags.length, flags.target_length);
    if (!training && model->head() != nn::Head::generation) input = {.values = input.values};
    input.values.set_requires_grad(flags.input_grad);
  }

  Tensor forward() const {
    const Autocast precision(autocast);
    const nn::ModelOutput output = (*model)(input);
    if (!training) return output.logits.defined() ? output.logits : output.last_hidden_state;
    if (!output.loss.defined()) return mean(square(output.last_hidden_state));
    return output.loss.rank() == 0 ? output.loss : sum(output.loss);
  }

  bool training;
  std::optional<DType> autocast;
  nn::LoadReport report;
  std::unique_ptr<nn::Model> model;
  nn::ModelInput input;
};

void print_json(const std::string& policy, const nn::StudyResult& result) {
  JsonLine line;
  line.add("policy", policy);
  if (result.step_seconds) line.add("step_seconds", *result.step_seconds);
  line.add("parameter_bytes", result.parameter_bytes)
      .add("saved_bytes", result.saved_bytes)
      .add("weight_cast_bytes", result.weight_cast_bytes)
      .add("peak_bytes", result.peak_bytes)
      .add("forward_flops", result.forward_flops)
      .add("flops", result.flops)
      .add("recomputed_flops", result.recomputed_flops)
      .add("tape_nodes", result.tape_nodes);
  if (result.gradient_digest) line.add("gradient_digest", *result.gradient_digest);
  line.print();
}

void print_cells(const std::string& policy, std::initializer_list<std::string> cells,
                 const std::string& last) {
  std::string line = aligned_left(policy, 8);
  for (const std::string& cell : cells) line += aligned_right(cell, 10);
  print_line(line + "  " + last);
}

void print_heading(const StudyFlags& flags, const Subject& subject, Device device) {
  const std::string place = device == cpu()
                                ? message(device.description(), ", ", thread_count(), " threads")
                                : device.description();
  print_line(message(printable(flags.model), ": ",
                     fixed(static_cast<double>(subject.model->parameter_count()) / 1e6, 1),
                     " M parameters, batch ", flags.batch, " x ", flags.length, " (",
                     flags.dry_run ? "dry run" : place, ")"));
  print_cells("policy", {"saved MB", "peak MB", "GFLOP", "redone", "nodes", "seconds"},
              "gradients");
}

void print_row(const std::string& policy, const nn::StudyResult& result) {
  const auto scaled = [](int64_t count, double unit) {
    return fixed(static_cast<double>(count) / unit, 1);
  };
  const double one_percent = static_cast<double>(std::max<int64_t>(result.forward_flops, 1)) / 100;
  print_cells(
      policy,
      {scaled(result.saved_bytes, 1e6), scaled(result.peak_bytes, 1e6), scaled(result.flops, 1e9),
       scaled(result.recomputed_flops, one_percent) + "%", to_string(result.tape_nodes),
       result.step_seconds ? fixed(*result.step_seconds, 3) : "-"},
      result.gradient_digest.value_or("-"));
}

void print_dtypes(const Subject& subject, bool json) {
  const std::vector<nn::ModuleDtypes> rows = nn::trace_dtypes(
      *subject.model, [&] { subject.forward(); }, subject.report.stored_names);
  size_t width = 0;
  for (const nn::ModuleDtypes& row : rows) width = std::max(width, row.module.size() + 2);
  if (!json) print_line("\n" + aligned_left("module", width) + "input   weight  output  casts");
  for (const nn::ModuleDtypes& row : rows) {
    JsonLine line;
    line.add("module", row.module);
    std::string text = aligned_left(printable(row.module), width);
    for (const auto& [key, dtype] :
         {std::pair("input", row.input), {"weight", row.weight}, {"output", row.output}}) {
      dtype ? line.add(key, to_string(*dtype)) : line.add_null(key);
      text += aligned_left(dtype ? to_string(*dtype) : "-", 8);
    }
    for (const std::string& cast : row.casts)
      text += (&cast == row.casts.data() ? "" : "; ") + cast;
    json ? line.add_list("casts", row.casts).print()
         : print_line(text.erase(text.find_last_not_of(' ') + 1));
  }
}

}  // namespace

Status study(const CommonFlags& common, const StudyFlags& flags) {
  const Device device = set_up(common, flags.dry_run);
  std::vector<std::string> policies = flags.policies;
  if (policies.empty()) policies = {"none", "cheap", "layers"};
  std::optional<Subject> subject;
  std::string failure;
  for (const std::string& policy : policies) {
    try {
      if (!subject) {
        subject.emplace(common, flags, device);
        if (!common.json) print_heading(flags, *subject, device);
      }
      const nn::StudyResult result = nn::study(*subject->model, [&] { return subject->forward(); },
                                               {parse_policy(policy),
                                                subject->training,
                                                flags.steps,
                                                common.seed,
                                                {subject->input.values}});
      common.json ? print_json(policy, result) : print_row(policy, result);
    } catch (const OutOfMemory& error) {
      failure = message("policy ", policy, ": ", error.what());
      common.json ? JsonLine().add("policy", policy).add("error", error.what()).print()
                  : print_cells(policy, {}, "does not fit");
    }
  }
  if (flags.dtypes && subject) print_dtypes(*subject, common.json);
  if (!failure.empty()) throw OutOfMemory(failure);
  return success;
}

}  // namespace encore::cli
