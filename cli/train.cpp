#include <algorithm>
#include <chrono>
#include <cmath>
#include <csignal>
#include <exception>

#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/policy.h>
#include <encore/cli/rows.h>
#include <encore/cli/scores.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/mpi/world.h>
#include <encore/nn/train/internal/folder_lock.h>

namespace encore::cli {
namespace {

/// A bar on a terminal, and otherwise a line for each step.
class StepPrinter {
 public:
  StepPrinter(const CommonFlags& common, const io::FineTuning& job, const TrainFlags& flags)
      : json_(common.json), offload_(common.offload), job_(job), flags_(flags) {}

  void print(const nn::StepReport& report, const std::optional<io::FineTuningScore>& score,
             bool is_best) {
    const std::string step = message("step ", report.step, "/", report.steps);
    const std::string loss = message(
        flags_.dry_run ? "" : "  loss " + fixed(report.loss, 4), "  peak ",
        megabytes(report.peak_bytes), " MB",
        offload_.empty() ? "" : "  offloaded " + megabytes(report.offload.written_bytes) + " MB");
    if (report.offload.written_bytes > 0 && offload_ != "host" && !std::exchange(has_told_, true))
      tell_of_wear(report);
    if (report.recovered != nn::Recovery::none) warn_of_recovery(report);
    if (json_) {
      print_json(as_json(report, score, is_best));
    } else if (score || !can_show_status() || report.step == report.steps) {
      print_line(step + loss + (score ? "  evaluation: " + in_words(*score) : "") +
                 (is_best ? " (the best so far)" : ""));
    }
    ++steps_seen_;
    if (can_show_status() && report.step < report.steps)
      show_status(bar(report) + step + loss + time_left(report));
  }

 private:
  /// A first step begins with nothing to write out, and later ones with what it left in memory.
  void tell_of_wear(const nn::StepReport& report) const {
    const int64_t written = report.offload.written_bytes;
    const auto each = static_cast<double>(written + memory_stats(job_.model().device()).live_bytes);
    const int64_t steps = report.steps - report.step + 1;
    print_message("note",
                  message("offloading will write up to about ", in_units(each, "B"), " a step to ",
                          offload_, ", and ", in_units(each * static_cast<double>(steps), "B"),
                          " in this run; writing wears an SSD"));
  }

  Json as_json(const nn::StepReport& report, const std::optional<io::FineTuningScore>& score,
               bool is_best) const {
    const bool is_recovered = report.recovered != nn::Recovery::none;
    Json line{{"step", report.step},
              {"loss", report.loss},
              {"peak_bytes", report.peak_bytes},
              {"recovered", is_recovered ? Json(nn::recovery_name(report.recovered)) : Json()},
              {"grad_norm", flags_.dry_run ? Json() : Json(report.grad_norm)},
              {"lr", report.learning_rate}};
    if (!offload_.empty()) add_transfers(line, report.offload);
    if (score) line["eval_loss"] = score->loss;
    if (score) add_metrics(line, *score);
    if (score && flags_.keep_best) line["best"] = is_best;
    return line;
  }

  void warn_of_recovery(const nn::StepReport& report) const {
    std::string remedy = report.recovered == nn::Recovery::recompute
                             ? "was redone under a byte budget"
                             : "was redone in pieces";
    if (report.recovered == nn::Recovery::skipped) {
      remedy = "went without what does not fit even alone: " + flags_.data;
      for (const int64_t row : report.skipped_rows) remedy += message(", line ", job_.line_of(row));
    }
    warn(message("step ", report.step, " ran out of memory, and ", remedy));
  }

  static std::string bar(const nn::StepReport& report) {
    constexpr int64_t width = 12;
    return "[" + aligned_left(std::string(report.step * width / report.steps, '='), width) + "] ";
  }

  std::string time_left(const nn::StepReport& report) const {
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start_;
    const int64_t seconds =
        std::llround(taken.count() * static_cast<double>(report.steps - report.step) /
                     static_cast<double>(steps_seen_));
    return seconds < 120 ? message("  ", seconds, " s left")
                         : message("  ", seconds / 60, " min left");
  }

  bool json_;
  std::string offload_;
  const io::FineTuning& job_;
  const TrainFlags& flags_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int64_t steps_seen_ = 0;
  bool has_told_ = false;
};

/// LoRA's updates start at zero and are few, so they need larger steps than a model's own weights.
double rate_of(const TrainFlags& flags, const nn::Model& model) {
  return flags.lr.value_or(nn::has_lora(model) ? 5e-4 : 5e-5);
}

nn::TrainerOptions options_from(const CommonFlags& common, const TrainFlags& flags,
                                const io::FineTuning& job, Policy policy) {
  nn::SaveOptions save = job.saving_to(flags.out, flags.keep_best);
  save.every = flags.dry_run ? 0 : flags.save_every;
  save.resume = flags.resume;
  save.write_files = [&flags, write_model = save.write_files](const std::filesystem::path& staged) {
    write_model(staged);
    write_stored_flags(flags.stored, staged);
  };
  return {.steps = flags.steps,
          .epochs = flags.epochs,
          .batch = flags.batch,
          .micro_batch = flags.micro_batch,
          .adamw = {.lr = rate_of(flags, job.model()), .weight_decay = flags.weight_decay},
          .schedule = flags.decay_until ? nn::schedule::linear(flags.warmup, *flags.decay_until)
                                        : nn::schedule::constant(flags.warmup),
          .clip = flags.clip,
          .autocast = common.autocast,
          .policy = policy,
          .seed = common.seed,
          .warn_of_recovery = false,
          .save = save,
          .shard_optimizer = flags.shard_optimizer,
          .dry_run = flags.dry_run};
}

/// A new CTC head must find the blank before the encoder does. If the encoder is first, it gives
/// every frame the same output, and takes hundreds of steps to recover.
nn::ParameterGroups groups_of(const nn::Model& model, const nn::LoadReport& report,
                              const TrainFlags& flags) {
  const double lr = rate_of(flags, model);
  double factor = model.head() == nn::Head::ctc && lr > 0 ? std::clamp(0.01 / lr, 1.0, 100.0) : 1;
  if (flags.head_lr > 0 && lr == 0)
    fail("--head-lr needs an --lr above 0; to train only the head, --freeze the rest");
  if (flags.head_lr > 0) factor = flags.head_lr / lr;
  nn::ParameterGroups groups{{{}, factor}, {{}, factor, 0}};
  for (const nn::NamedTensor& entry : model.named_parameters()) {
    if (std::ranges::count(report.missing, entry.name) > 0 &&
        !entry.name.ends_with("masked_spec_embed"))
      groups[entry.tensor.rank() > 1 ? 0 : 1].parameters.push_back(entry.tensor);
  }
  for (const nn::ParameterGroup& rest : nn::decay_groups(model)) groups.push_back(rest);
  return groups;
}

Status run_replica(CommonFlags common, const TrainFlags& flags, nn::Communicator& replicas) {
  std::optional<internal::FolderLock> lock;
  std::optional<SetUp> set_up;
  std::optional<io::FineTuning> job;
  nn::TrainerOptions options;
  std::optional<nn::AdamW> optimizer;
  nn::together(replicas, [&] {
    if (!flags.dry_run && replicas.rank() == 0) lock.emplace(flags.out);
    if (!flags.dry_run) common.device = to_string(nn::replica_device(common.device, replicas));
    const Policy policy = policy_named(flags.policy);
    if (const auto budget = policy.budget_bytes(); budget && !common.offload.empty())
      common.memory_limit = std::min(*budget, common.memory_limit.value_or(INT64_MAX));
    nn::LoadReport report;
    const nn::LoadOptions load{.device = set_up.emplace(common, flags.dry_run).device(),
                               .overrides = common.overrides,
                               .report = &report,
                               .new_head = flags.new_head};
    try {
      const MemoryLimit room = flags.dry_run ? set_up->room_for_a_model()
                                             : MemoryLimit(load.device, common.memory_limit);
      std::error_code ignored;
      const bool is_on_hub = !std::filesystem::exists(flags.model, ignored);
      job.emplace(find_encoder(flags.model, common, flags.dry_run),
                  io::FineTuningOptions{flags.data, flags.eval, column_names(flags.columns),
                                        flags.max_length, load, lora_options(common),
                                        is_on_hub ? flags.model : "", common.encoding});
    } catch (const OutOfMemory& error) {
      const std::string cause = error.what();
      throw OutOfMemory(
          message(cause.substr(0, cause.find(';')), "; the weights alone do not fit: ",
                  common.offload.empty() ? "use --offload DIR, or " : "", "allow more memory"));
    }
    for (const std::string& parts : nn::usually_frozen(job->model())) job->model().freeze(parts);
    if (nn::has_lora(job->model()) && std::ranges::count(common.freeze, "none") > 0)
      fail("--freeze none would train the weights that LoRA leaves frozen: leave one of them out");
    nn::freeze_by_stored_names(job->model(), common.freeze, report);
    options = options_from(common, flags, *job, policy);
    optimizer.emplace(groups_of(job->model(), report, flags), options.adamw);
  });

  std::optional<nn::Trainer> trainer;
  StepPrinter printer(common, *job, flags);
  options.replicas = &replicas;
  bool has_saved = false;
  std::exception_ptr lost_output;
  options.on_step = [&](const nn::StepReport& report) {
    const bool is_due = report.step == report.steps ||
                        (flags.eval_every > 0 && report.step % flags.eval_every == 0);
    std::optional<io::FineTuningScore> score;
    if (!flags.eval.empty() && is_due) score = job->evaluate(*trainer);
    if (flags.dry_run) score.reset();
    // With only `best/` in it, the folder could be neither resumed nor started afresh.
    if (score && flags.keep_best && std::isfinite(score->loss) && !std::exchange(has_saved, true))
      trainer->save();
    if (replicas.rank() > 0) return;
    const bool is_best =
        score && flags.keep_best && job->keep_if_best(*score, report.step, flags.out);
    try {
      printer.print(report, score, is_best);
    } catch (const Error&) {  // its reader has gone, as `tee` does at Ctrl-C: save first
      lost_output = std::current_exception();
      trainer->request_stop();
    }
  };
  trainer.emplace(job->model(), *optimizer, options);
  for (const std::string& change : flags.changes) {
    if (replicas.rank() == 0) print_message("note", change);
  }
  const int64_t resumed_at = trainer->step();
  const nn::StopOnInterrupt ctrl_c(*trainer);
  const bool finished = job->fit(*trainer);
  if (replicas.rank() == 0 && !finished && !flags.dry_run) {
    print_message("stopped", message("saved step ", trainer->step(), " in ", flags.out,
                                     "; --resume goes on from there"));
  } else if (trainer->step() == resumed_at) {
    warn(message(flags.out, " is already at step ", resumed_at,
                 "; raise --steps or --epochs to go on"));
  }
  if (lost_output) std::rethrow_exception(lost_output);
  return finished ? success : interrupted;
}

}  // namespace

Status train(const CommonFlags& common, const TrainFlags& flags) {
  std::signal(SIGPIPE, SIG_IGN);
  nn::Communicator& replicas = mpi::world();
  if (replicas.rank() > 0) set_warning_handler([](const std::string&) {});
  try {
    return run_replica(common, flags, replicas);
  } catch (const std::exception&) {
    return report_failure(replicas.rank() == 0);
  }
}

}  // namespace encore::cli
