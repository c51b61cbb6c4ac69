#include <algorithm>
#include <cmath>
#include <filesystem>

#include <encore/cli/model.h>
#include <encore/cli/study/subject.h>
#include <encore/core/offload.h>
#include <encore/core/random.h>
#include <encore/nn/generate/generator.h>
#include <encore/nn/io/load.h>
#include <encore/nn/models/adapter.h>
#include <encore/nn/models/builtin.h>
#include <encore/nn/weights/internal/weight_files.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore::cli {
namespace {

namespace fs = std::filesystem;

std::unique_ptr<nn::Model> open_model(const std::string& name, const nn::LoadOptions& options,
                                      const CommonFlags& common, const SetUp& set_up) {
  const MemoryLimit room = set_up.room_for_a_model();
  std::error_code ignored;
  if (const auto config = nn::builtin_config(name); config && !fs::exists(name, ignored)) {
    return nn::make_model(*config, options);
  }
  const fs::path folder = find_encoder(name, common, options.device == meta());
  if (fs::is_directory(folder, ignored) && !internal::has_weights(folder) &&
      !nn::is_adapter(folder)) {
    return nn::make_model(nn::Config::read(folder / "config.json"), options);
  }
  return io::load_model(folder, options);
}

/// `count * part / whole`, rounded to the nearest, and at least one.
int64_t share_of(int64_t count, int64_t part, int64_t whole) {
  const double exact =
      static_cast<double>(count) * static_cast<double>(part) / static_cast<double>(whole);
  return std::max<int64_t>(std::llround(exact), 1);
}

}  // namespace

Subject::Subject(const CommonFlags& common, const StudyFlags& flags, const SetUp& set_up)
    : common_(common),
      flags_(flags),
      model_(open_model(flags.model,
                        {.device = set_up.device(),
                         .overrides = common.overrides,
                         .allow_new_head = is_training(),
                         .report = &report_},
                        common, set_up)) {
  if (const std::optional<nn::LoraOptions> lora = lora_options(common))
    nn::add_lora(*model_, nn::lora_for(*model_, *lora, report_));
  for (const std::string& parts : nn::usually_frozen(*model_)) model_->freeze(parts);
  nn::freeze_by_stored_names(*model_, common.freeze, report_);
  model_->train(is_training());
  offload(model_->parameters());
  if (flags.min_length && *flags.min_length < model_->shortest_input())
    fail("--min-length is ", *flags.min_length, ", but the model needs at least ",
         model_->shortest_input());
}

Subject::Subject(const Subject& real, std::unique_ptr<nn::Model> model)
    : common_(real.common_), flags_(real.flags_), model_(std::move(model)) {
  const std::map<std::string, nn::Linear*> layers = nn::linear_layers(*model_);
  for (const auto& [name, layer] : nn::linear_layers(*real.model_)) {
    if (layer->lora) layers.at(name)->add_lora(layer->lora->settings);
  }
  const Tensors originals = real.model_->parameters();
  auto original = originals.begin();
  for (const Tensor& parameter : model_->parameters())
    parameter.set_requires_grad(original++->requires_grad());
  model_->train(is_training());
}

Subject& Subject::dry() {
  if (model_->device() == meta()) return *this;
  if (!dry_) {
    dry_.reset(new Subject(
        *this, nn::make_model(model_->config(), {.head = model_->head(), .device = meta()})));
  }
  dry_->set_batch(batch_);
  return *dry_;
}

void Subject::set_batch(int64_t batch) {
  if (batch != batch_) draw(batch, 0);
}

void Subject::draw(int64_t batch, int step) {
  input_ = {};
  batch_ = 0;
  if (batch == 0) return;
  // Not the stream that dropout will use. Each step has a stretch of its own.
  Generator generator;
  generator.set_state({~common_.seed, static_cast<uint64_t>(step) << 40});
  const UseGenerator use(generator);
  input_ = flags_.min_length ? ragged_input(batch, step)
                             : model_->random_input(batch, flags_.length, flags_.target_length);
  if (!is_training() && model_->head() != nn::Head::generation)
    input_ = {.values = input_.values, .lengths = input_.lengths};
  input_.output_logits = !is_training();
  if (flags_.input_grad && !is_floating(input_.values.dtype()))
    fail("--input-grad is for speech models: token ids can have no gradient");
  input_.values.set_requires_grad(flags_.input_grad);
  batch_ = batch;
}

nn::ModelInput Subject::ragged_input(int64_t batch, int step) const {
  Lengths lengths(batch);
  for (int64_t& length : lengths)
    length = *flags_.min_length + default_generator().below(flags_.length - *flags_.min_length + 1);
  // The bytes come from the first step, so it is padded to the largest size that any step can have.
  if (step == 0) lengths[0] = flags_.length;
  const int64_t longest = std::ranges::max(lengths);

  // Generation writes the same number of tokens in every row and step.
  const bool shrinks_targets = flags_.mode != "generate";
  int64_t labels = flags_.target_length;
  if (labels > 0 && shrinks_targets && longest < flags_.length) {
    labels = share_of(labels, longest, flags_.length);
    if (model_->head() == nn::Head::ctc) labels = std::min(labels, model_->frames(longest));
  }
  nn::ModelInput input =
      model_->random_input(batch, shrinks_targets ? longest : flags_.length, labels);
  if (!shrinks_targets) input.values = slice(input.values, 1, 0, longest);
  for (size_t row = 0; shrinks_targets && row < input.targets.size(); ++row)
    input.targets[row].resize(share_of(std::ssize(input.targets[row]), lengths[row], longest));
  input.lengths = std::move(lengths);
  return input;
}

void Subject::start_ragged_step(int step) {
  draw(batch_, step);
  RowLengths& rows = row_lengths_.emplace_back(RowLengths{input_.lengths, {}});
  for (const std::vector<int64_t>& target : input_.targets)
    rows.targets.push_back(std::ssize(target));
}

Tensor Subject::forward() const {
  const Autocast precision(common_.autocast);
  if (flags_.mode == "generate") {
    const nn::EncoderDecoder& decoder = nn::as_encoder_decoder(*model_);
    const int64_t tokens = std::ssize(input_.targets.at(0));
    nn::SequenceGenerator(
        decoder, {.max_new_tokens = tokens, .min_new_tokens = tokens, .beams = flags_.beams})(
        input_.values, input_.lengths);
    return input_.values;
  }
  const nn::ModelOutput output = (*model_)(input_);
  if (!is_training()) return output.logits.defined() ? output.logits : output.last_hidden_state;
  if (!output.loss.defined()) return mean(square(output.last_hidden_state));
  return output.loss.rank() == 0 ? output.loss : sum(output.loss);
}

nn::StudyOptions Subject::begin_study() {
  nn::StudyOptions options{.backward = is_training(),
                           .steps = flags_.steps,
                           .seed = common_.seed,
                           .optimizer_moments = flags_.optimizer == "adamw" ? 2 : 0};
  row_lengths_.clear();
  if (flags_.min_length) {
    options.before_step = [&](int step) { start_ragged_step(step); };
  } else {
    options.other_leaves = {input_.values};
  }
  return options;
}

TapeGraph Subject::graph() {
  Subject& subject = dry();
  const MemoryLimit unlimited(meta(), std::nullopt);
  return nn::study_graph(
      *subject.model_, [&] { return subject.forward(); }, subject.begin_study());
}

nn::StudyResult Subject::measure(Policy policy, Observer* observer) {
  nn::StudyOptions options = begin_study();
  options.policy = policy;
  options.observer = observer;
  return nn::study(
      *model_, [&] { return forward(); }, options);
}

nn::DryRun Subject::dry_run() {
  return [&subject = dry()](Policy policy) { return subject.measure(policy); };
}

}  // namespace encore::cli
