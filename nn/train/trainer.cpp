#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <mutex>
#include <unordered_map>

#include <encore/autograd/internal/gradient.h>
#include <encore/core/internal/derived.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/core/memory.h>
#include <encore/core/random.h>
#include <encore/nn/internal/digest.h>
#include <encore/nn/internal/offloaded_steps.h>
#include <encore/nn/internal/strays.h>
#include <encore/nn/models/model.h>
#include <encore/nn/train/gradients.h>
#include <encore/nn/train/internal/agreement.h>
#include <encore/nn/train/internal/evaluation.h>
#include <encore/nn/train/internal/packet.h>
#include <encore/nn/train/internal/room.h>
#include <encore/nn/train/internal/saved_run.h>
#include <encore/nn/train/internal/setbacks.h>
#include <encore/nn/train/internal/stepper.h>
#include <encore/nn/train/internal/sums.h>
#include <encore/nn/train/internal/update.h>
#include <encore/nn/train/trainer.h>

namespace encore::nn {

using namespace internal;

namespace {

void check_options(const TrainerOptions& options) {
  const auto at_least = [](std::string_view name, int64_t value, int64_t least) {
    if (value < least) fail("Trainer: ", name, " must be at least ", least, ", got ", value);
  };
  if (options.steps && options.epochs) fail("Trainer: give steps or epochs, not both");
  at_least("steps", options.steps.value_or(0), 0);
  at_least("epochs", options.epochs.value_or(0), 0);
  at_least("batch", options.batch, 1);
  at_least("micro_batch", options.micro_batch, 0);
  at_least("most_skipped_steps", options.most_skipped_steps, 1);
  at_least("reduction_bytes", options.reduction_bytes, 1);
  at_least("save.every", options.save.every, 0);
  if (!(options.clip >= 0)) fail("Trainer: clip must be at least 0, got ", options.clip);
  if (!options.schedule) fail("Trainer: the schedule is empty: use schedule::constant()");
  if (options.save.folder.empty() && (options.save.every > 0 || options.save.resume))
    fail("Trainer: saving and resuming need save.folder");
  if (options.save.read_weights && !options.save.write_files)
    fail("Trainer: save.read_weights needs save.write_files, to write what it reads");
}

void check_task(const AnyTask& task) {
  if (task.size < 1) fail("Trainer: the dataset has no rows");
  if (!task.load) fail("Trainer: the dataset has no load function");
  if (!task.lengths.empty() && std::ssize(task.lengths) != task.size) {
    fail("Trainer: the dataset has ", task.lengths.size(), " lengths for ", task.size, " rows");
  }
}

std::string digest(std::string_view bytes) { return Digest().add(bytes).text(); }

/// Saved runs hold it. It is of the bytes of the count, and then of each length, as 64-bit
/// integers.
std::string digest_of_lengths(std::vector<int64_t> lengths) {
  lengths.insert(lengths.begin(), std::ssize(lengths));
  return digest({reinterpret_cast<const char*>(lengths.data()), lengths.size() * sizeof(int64_t)});
}

void check_alike(const std::vector<std::string>& parts, std::string_view what) {
  for (size_t rank = 1; rank < parts.size(); ++rank) {
    if (parts[rank] != parts[0]) fail("replicas 0 and ", rank, " differ in ", what);
  }
}

}  // namespace

Loss::Loss(const ModelOutput& output) : Loss(output.loss, output.loss_count) {}

std::string_view recovery_name(Recovery recovery) {
  constexpr std::array names{"none", "recompute", "split", "skipped"};
  return names.at(static_cast<size_t>(recovery));
}

/// Whatever can fail on one replica alone runs inside `agree`. The rest is the same on all.
class Trainer::Run {
 public:
  Run(Module& model, Optimizer* optimizer, TrainerOptions options)
      : model_(model),
        options_(std::move(options)),
        replicas_(options_.replicas != nullptr ? *options_.replicas : single_process()),
        optimizer_(optimizer) {
    check_alike(agree(replicas_, "starting", [&] { return set_up(); }),
                "their models or their options");
    if (replicas_.size() > 1) sums_ = connect_sums(replicas_, device_);
    prepare();
    start_from_first_replica();
    together(replicas_, [&] { offload_all(device_); });
  }
  ~Run() { optimizer_->set_learning_rate(learning_rate_); }

  bool fit(AnyTask task);
  Evaluation evaluate(const AnyTask& task);
  void save();
  int64_t step() const { return progress_.step; }
  double loss_scale() const { return scaler_ ? scaler_->state().scale : 1; }

  std::atomic<bool> stop_requested = false;

 private:
  std::string set_up();
  void prepare();
  Tensors trainable() const;
  void start_from_first_replica();
  void settle_order(const AnyTask& task, int64_t steps);
  StepReport update(const StepResult& result, int64_t steps);
  void apply_update();
  bool end_step(StepReport report, const OffloadStats& before);
  void check_not_diverged(const AnyTask& task, const std::vector<int64_t>& sound_rows);
  /// Whether something will ask for every gradient as a plain tensor.
  bool needs_dense_gradients() const {
    return options_.before_update || OptimizerControl::needs_dense_gradients(*optimizer_);
  }
  void check_room() const {
    if (!lack_of_room_.empty()) throw OutOfMemory(lack_of_room_);
  }
  /// The task, with what offloading does around each forward pass.
  AnyTask offloaded(AnyTask task, bool trains);
  bool is_first() const { return replicas_.rank() == 0; }

  Module& model_;
  TrainerOptions options_;
  Communicator& replicas_;
  std::unique_ptr<Optimizer> own_optimizer_;
  Optimizer* optimizer_;
  /// Of the optimizer's parameters.
  std::vector<std::string> names_;
  Tensors tensors_, buffers_;
  Device device_ = cpu();
  double learning_rate_ = 0;
  uint64_t seed_ = 0;
  std::optional<LossScaler> scaler_;
  Progress progress_;
  /// The step whose state the folder holds.
  std::optional<int64_t> saved_step_;
  bool resumed_ = false, excuses_digests_ = false, fitting_ = false, finished_ = false;
  std::optional<OffloadedSteps> offloaded_;
  /// As found when the optimizer's state was last allocated.
  std::string lack_of_room_;
  std::unique_ptr<DeviceSums> sums_;
  std::unique_ptr<Stepper> stepper_;
  std::mutex loading_;
};

/// Returns what the replicas must have in common.
std::string Trainer::Run::set_up() {
  check_options(options_);
  for (const std::string& parts : options_.freeze) model_.freeze(parts);
  if (model_.parameters().empty()) fail("Trainer: the model has no parameters");
  device_ = model_.parameters()[0].device();
  if (device_ == meta() && !options_.dry_run)
    fail("Trainer: the model is on meta: move it to a device with to(), or set dry_run");
  if (device_ != meta() && options_.dry_run) fail("Trainer: a dry run needs a model on meta");
  std::unordered_map<const void*, std::string> names;
  std::string layout;
  for (const NamedTensor& entry : model_.state()) {
    const Tensor& x = entry.tensor;
    if (!names.emplace(&internal::data_of(x), entry.name).second) continue;
    if (x.device() != device_) {
      fail("Trainer: '", entry.name, "' is on ", x.device(), " and the first parameter on ",
           device_, ": move the model to one device with to()");
    }
    tensors_.push_back(x);
    if (entry.is_buffer) buffers_.push_back(x);
    layout += message(entry.name, x.dtype(), x.shape());
  }
  if (optimizer_ == nullptr) {
    own_optimizer_ = std::make_unique<AdamW>(decay_groups(model_), options_.adamw);
    optimizer_ = own_optimizer_.get();
  }
  for (const Tensor& parameter : optimizer_->parameters()) {
    const auto name = names.find(&internal::data_of(parameter));
    if (name == names.end()) {
      fail("Trainer: the optimizer has a parameter of shape ", parameter.shape(),
           " that is not the model's: put all that is trained in one module");
    }
    names_.push_back(name->second);
  }
  offloaded_.emplace(model_, options_.offload, options_.policy);
  const Communicator& sharing = options_.shard_optimizer ? replicas_ : single_process();
  OptimizerControl::keep_shard(*optimizer_, sharing.rank(), sharing.size());
  for (const Optimizer::State& state : optimizer_->state()) offload(state.moments);
  learning_rate_ = optimizer_->learning_rate();
  seed_ = options_.seed.value_or(default_generator().state().seed);
  if (options_.autocast == DType::f16) scaler_.emplace(options_.loss_scaling);
  return digest(pack(layout, names_, learning_rate_, options_.clip, loss_scale(),
                     options_.reduction_bytes, options_.save.every, options_.save.folder.empty(),
                     options_.most_skipped_steps, options_.shard_optimizer, options_.dry_run));
}

Tensors Trainer::Run::trainable() const {
  Tensors parameters = optimizer_->parameters();
  std::erase_if(parameters, [](const Tensor& parameter) { return !parameter.requires_grad(); });
  return parameters;
}

/// Allocates all that an update needs, for the parameters that are trainable now.
void Trainer::Run::prepare() {
  const auto allocate = [&] {
    const Tensors parameters = trainable();
    if (parameters.empty())
      fail("Trainer: every parameter is frozen, so there is nothing to train");
    if (!stepper_ || !std::ranges::equal(parameters, stepper_->parameters(), &Tensor::is)) {
      const auto is_f32 = [](const Tensor& parameter) { return parameter.dtype() == DType::f32; };
      if (sums_ && !std::ranges::all_of(parameters, is_f32))
        fail("Trainer: replicas need f32 parameters: use autocast for half precision");
      stepper_.reset();
      lack_of_room_ =
          lack_of_room(model_, *optimizer_, replicas_.size() > 1 || needs_dense_gradients());
      // Another module may have parameters that its loss never reaches, so it is given a try.
      if (dynamic_cast<const Model*>(&model_) != nullptr) check_room();
      try {
        optimizer_->allocate_state();
        stepper_ = std::make_unique<Stepper>(options_, replicas_, sums_.get(), parameters, buffers_,
                                             needs_dense_gradients());
      } catch (const OutOfMemory& error) {
        check_room();
        const std::string cause = error.what();
        throw OutOfMemory(cause.substr(0, cause.find(';')) +
                          "; the weights and the optimizer's state alone do not fit: freeze some "
                          "layers, or allow more memory");
      }
    }
    std::string flags;
    for (const Tensor& x : tensors_) flags += x.requires_grad() ? '1' : '0';
    return flags;
  };
  check_alike(agree(replicas_, "preparing a step", allocate), "which parameters are frozen");
}

/// Only the first replica reads the disk, so the machines need not share one.
void Trainer::Run::start_from_first_replica() {
  const SaveOptions& save = options_.save;
  const auto read = [&] {
    resumed_ =
        is_first() && !save.folder.empty() &&
        (options_.dry_run ? save.resume && holds_saved_run(save.folder) : claim_run_folder(save));
    if (resumed_) {
      progress_ = read_progress(save.folder);
      excuses_digests_ =
          !save.digests_hold_since.empty() && !progress_.settings.contains(save.digests_hold_since);
      check_same_settings(save.folder, progress_.settings, save.settings, excuses_digests_);
    }
    return pack(resumed_, excuses_digests_, seed_, progress_.packed());
  };
  std::string packed;
  unpack(agree(replicas_, "looking for a saved run", read)[0], resumed_, excuses_digests_, seed_,
         packed);
  progress_.unpack_from(packed);
  progress_.settings = save.settings;
  if (resumed_) {
    together(replicas_, [&] {
      adopt_optimizer_steps(progress_, *optimizer_, names_);
      if (!options_.dry_run) read_tensors(save, model_, *optimizer_, names_, replicas_);
      if (scaler_ && progress_.scaler.scale > 0) scaler_->set_state(progress_.scaler);
    });
    saved_step_ = progress_.step;
  }
  broadcast(replicas_, tensors_);
}

void Trainer::Run::settle_order(const AnyTask& task, int64_t steps) {
  const std::map<std::string, std::string> order{
      {"batch", message(options_.batch)},
      {"count of rows", message(task.size)},
      {"digest of the rows' lengths", digest_of_lengths(task.lengths)},
      {"seed", message(seed_)},
      {"shuffling", options_.shuffle ? message("by buckets of ", options_.bucket) : "off"}};
  check_alike(agree(replicas_, "starting to fit", [&] { return pack(order, steps); }),
              "their data, their batch or their count of steps");
  if (resumed_) check_same_settings(options_.save.folder, progress_.order, order, excuses_digests_);
  progress_.order = order;
}

AnyTask Trainer::Run::offloaded(AnyTask task, bool trains) {
  if (!is_offloading(device_)) return task;
  task.loss = [this, trains, loss_of = task.loss](const auto& rows) {
    Tensors moments;
    for (const Optimizer::State& state :
         trains ? optimizer_->state() : std::vector<Optimizer::State>())
      moments.insert(moments.end(), state.moments.begin(), state.moments.end());
    Loss loss;
    offloaded_->forward([&] { loss = loss_of(rows); }, moments);
    return loss;
  };
  return task;
}

bool Trainer::Run::fit(AnyTask task) {
  if (fitting_) fail("Trainer: fit cannot be called from its own callback");
  std::optional<BatchOrder> order;
  together(replicas_, [&] {
    check_task(task);
    order.emplace(task.size, BatchOrderOptions{options_.batch, seed_, options_.shuffle,
                                               task.lengths, options_.bucket});
  });
  const int64_t per_epoch = order->steps_per_epoch();
  const int64_t steps = options_.steps.value_or(
      std::min(options_.epochs.value_or(1), INT64_MAX / 2 / per_epoch) * per_epoch);
  settle_order(task, steps);
  if (is_first() && finished_ && step() >= steps) {
    warn(message("Trainer: fit did nothing, since the run ended at step ", step(),
                 ": give it more steps or epochs, and use on_step for work between them"));
  }
  if (!model_.is_training()) model_.train();
  const AnyTask given = task;
  task = offloaded(std::move(task), /*trains=*/true);
  watch_for_strays(model_.parameters(), /*warns=*/is_first());

  fitting_ = true;
  const std::shared_ptr<void> at_exit(nullptr, [&](void*) {
    fitting_ = false;
    model_.zero_grad();
  });
  Loader loader(task, replicas_,
                {step() + 1, steps, [&](int64_t at) { return order->batch(at); }, seed_}, loading_);
  StandIn stand_in;
  Streaks streaks(replicas_.size(), options_.most_skipped_steps, scaler_.has_value());
  int64_t last_update = 0;
  bool is_in_doubt = false;
  const auto save_if_sound = [&] {
    if (is_in_doubt && last_update > 0) check_not_diverged(given, order->batch(last_update));
    save();
  };
  for (bool stopped = false; step() < steps && !stopped;) {
    prepare();
    forget_all_derived(device_);  // which an evaluation leaves, and a dry run does not
    reset_peak_memory(device_);
    const OffloadStats before = offload_stats(device_);
    const StepResult result = stepper_->run(
        {task, loader, stand_in, step() + 1, seed_, loss_scale(), offloaded_->policy()});
    const StepReport report = update(result, steps);
    stopped = end_step(report, before);
    streaks.add(result, report, progress_.updates);
    if (report.updated) last_update = step();
    // A wild update shows only in the next step's gradients, and there may be no next step.
    constexpr double wild = 100;
    is_in_doubt = !std::isfinite(report.grad_norm) || report.learning_rate >= wild;
    if (options_.save.every > 0 && step() % options_.save.every == 0) save_if_sound();
  }
  if (!options_.save.folder.empty() && saved_step_ != step()) save_if_sound();
  finished_ = step() >= steps;
  return finished_;
}

/// A bad row must not cost a save, so the weights are tried on rows that they have handled before.
void Trainer::Run::check_not_diverged(const AnyTask& task, const std::vector<int64_t>& sound_rows) {
  if (options_.dry_run) return;
  const auto load = [&](int64_t i) { return task.load(sound_rows[i]); };
  const Evaluation again = evaluate({std::ssize(sound_rows), {}, load, task.loss});
  if (std::isfinite(again.loss) || !again.skipped_rows.empty()) return;
  fail("the run has diverged: at step ", step(), " the loss is not finite, so nothing was saved",
       saved_step_
           ? message(", and ", options_.save.folder.string(), " still holds step ", *saved_step_)
           : "",
       "; lower the learning rate");
}

StepReport Trainer::Run::update(const StepResult& result, int64_t steps) {
  const Tensors& parameters = stepper_->parameters();
  const bool has_gradients = std::ranges::any_of(parameters, has_gradient);
  StepReport report{.step = step() + 1,
                    .steps = steps,
                    .loss = result.totals.loss(),
                    .grad_norm = result.norm,
                    .updated = has_gradients && std::isfinite(result.norm),
                    .recovered = result.recovered,
                    .skipped_rows = result.totals.skipped_rows,
                    .peak_bytes = memory_stats(device_).peak_bytes,
                    .tallies = result.totals.tallies};
  agree(replicas_, "about to update", [&] {
    if (result.totals.rows == 0) check_room();  // then no row is to blame
    report.learning_rate = learning_rate_ * options_.schedule(progress_.updates + 1);
    optimizer_->set_learning_rate(report.learning_rate);
    if (!report.updated) return "";
    const double clipping = options_.clip > 0 ? clipping_factor(result.norm, options_.clip) : 1;
    scale_grads(parameters, result.factor * clipping);
    if (options_.before_update) options_.before_update(report);
    return "";
  });
  // Running out of memory says nothing about the scale.
  if (scaler_ && has_gradients) scaler_->adjust(report.updated);
  return report;
}

void Trainer::Run::apply_update() {
  const Shard shard = OptimizerControl::shard_of(*optimizer_);
  if (shard.count == 1) return OptimizerControl::step(*optimizer_);
  Tensors updated = stepper_->parameters();
  std::erase_if(updated, [](const Tensor& x) { return !x.requires_grad() || !has_gradient(x); });
  together(replicas_, [&] { OptimizerControl::step(*optimizer_); });
  or_abort(replicas_, [&] { exchange_shards(updated, shard, *sums_); });
}

/// Applies the update, tells of the step, and returns whether any replica was asked to stop.
bool Trainer::Run::end_step(StepReport report, const OffloadStats& before) {
  const auto work = [&] {
    if (report.updated) apply_update();
    model_.zero_grad();
    if (is_offloading(device_)) report.peak_bytes = memory_stats(device_).peak_bytes;
    report.offload = offload_stats(device_) - before;
    progress_.updates += report.updated ? 1 : 0;
    progress_.step = report.step;
    if (is_first() && options_.warn_of_recovery) warn_of_recovery(report);
    if (is_first() && !scaler_ && !std::isfinite(report.grad_norm)) {
      warn(
          message("the gradients of step ", report.step, " are not finite, so it changed nothing"));
    }
    if (options_.on_step) options_.on_step(report);
    return stop_requested.exchange(false) ? "stop" : "";
  };
  return std::ranges::count(agree(replicas_, "ending a step", work), "stop") > 0;
}

Evaluation Trainer::Run::evaluate(const AnyTask& task) {
  const auto describe = [&] {
    check_task(task);
    return digest(pack(task.size, task.lengths));
  };
  check_alike(agree(replicas_, "starting an evaluation", describe), "their evaluation data");
  broadcast(replicas_, buffers_);
  const EvalMode mode;
  Evaluation result{NAN};
  if (!options_.dry_run) {
    result = evaluate_rows(offloaded(task, /*trains=*/false), options_, replicas_, device_, seed_,
                           loading_);
  }
  // So that a dry run, which cannot evaluate, still knows what the next step finds in memory.
  if (is_offloading(device_)) together(replicas_, [&] { offload_all(device_); });
  if (is_first() && options_.warn_of_recovery) warn_of_recovery(result);
  return result;
}

void Trainer::Run::save() {
  if (options_.save.folder.empty()) fail("Trainer: saving needs save.folder");
  agree(replicas_, "saving", [&] {
    if (scaler_) progress_.scaler = scaler_->state();
    if (options_.dry_run) return "";
    // Something else may have come there since the start.
    if (is_first() && !saved_step_) claim_run_folder({options_.save.folder});
    save_run(options_.save, progress_, model_, *optimizer_, names_, replicas_);
    return "";
  });
  saved_step_ = step();
  broadcast(replicas_, buffers_);  // as a resumed run would have them
}

Trainer::Trainer(Module& model, TrainerOptions options)
    : run_(std::make_unique<Run>(model, nullptr, std::move(options))) {}
Trainer::Trainer(Module& model, Optimizer& optimizer, TrainerOptions options)
    : run_(std::make_unique<Run>(model, &optimizer, std::move(options))) {}
Trainer::~Trainer() = default;

bool Trainer::fit(const AnyTask& task) { return run_->fit(task); }
Evaluation Trainer::evaluate(const AnyTask& task) { return run_->evaluate(task); }
void Trainer::save() { run_->save(); }
void Trainer::request_stop() noexcept { run_->stop_requested = true; }
int64_t Trainer::step() const { return run_->step(); }
double Trainer::loss_scale() const { return run_->loss_scale(); }

}  // namespace encore::nn
