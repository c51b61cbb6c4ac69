#include <filesystem>

#include <encore/cli/study/subject.h>
#include <encore/core/random.h>
#include <encore/nn/generate/generator.h>
#include <encore/nn/internal/weight_files.h>
#include <encore/nn/io/hub.h>
#include <encore/nn/io/load.h>
#include <encore/nn/models/builtin.h>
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

}  // namespace

Subject::Subject(const CommonFlags& common, const StudyFlags& flags, Device device)
    : common_(common),
      flags_(flags),
      model_(open_model(flags.model, {.device = device,
                                      .overrides = common.overrides,
                                      .allow_new_head = is_training(),
                                      .report = &report_})) {
  for (const std::string& parts : nn::usually_frozen(*model_)) model_->freeze(parts);
  nn::freeze_by_stored_names(*model_, common.freeze, report_);
  model_->train(is_training());
}

Subject::Subject(const Subject& real, std::unique_ptr<nn::Model> model)
    : common_(real.common_), flags_(real.flags_), model_(std::move(model)) {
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
  if (batch == batch_) return;
  input_ = {};
  batch_ = 0;
  if (batch == 0) return;
  Generator generator(~common_.seed);  // not the stream that dropout will use
  const UseGenerator use(generator);
  input_ = model_->random_input(batch, flags_.length, flags_.target_length);
  if (!is_training() && model_->head() != nn::Head::generation) input_ = {.values = input_.values};
  if (flags_.input_grad && !is_floating(input_.values.dtype()))
    fail("--input-grad is for speech models: token ids can have no gradient");
  input_.values.set_requires_grad(flags_.input_grad);
  batch_ = batch;
}

Tensor Subject::forward() const {
  const Autocast precision(common_.autocast);
  if (flags_.mode == "generate") {
    const nn::EncoderDecoder& decoder = nn::as_encoder_decoder(*model_);
    const int64_t tokens = std::ssize(input_.targets.at(0));
    nn::SequenceGenerator(
        decoder,
        {.max_new_tokens = tokens, .min_new_tokens = tokens, .beams = flags_.beams})(input_.values);
    return input_.values;
  }
  const nn::ModelOutput output = (*model_)(input_);
  if (!is_training()) return output.logits.defined() ? output.logits : output.last_hidden_state;
  if (!output.loss.defined()) return mean(square(output.last_hidden_state));
  return output.loss.rank() == 0 ? output.loss : sum(output.loss);
}

nn::StudyResult Subject::measure(Policy policy, Observer* observer) const {
  return nn::study(*model_, [&] { return forward(); },
                   {.policy = policy,
                    .backward = is_training(),
                    .steps = flags_.steps,
                    .seed = common_.seed,
                    .other_leaves = {input_.values},
                    .optimizer_moments = flags_.optimizer == "adamw" ? 2 : 0,
                    .observer = observer});
}

std::optional<nn::StudyResult> Subject::try_measure(Policy policy) const {
  try {
    return measure(policy);
  } catch (const OutOfMemory&) {
    return std::nullopt;
  }
}

}  // namespace encore::cli
