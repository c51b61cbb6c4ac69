// What every model promises. `suite_models.h` lists them.

#include <cmath>
#include <regex>

#include <encore/tests/nn/suite_models.h>

namespace encore::test {
namespace {

template <class Check>
void for_each_model(const Check& check) {
  for (const SuiteModel& entry : suite_models()) {
    CAPTURE(entry.name);
    check(entry);
  }
}

TEST_CASE("every model: policies give the same bits and save less, and dry runs are exact") {
  for_each_model([](const SuiteModel& entry) {
    const auto run = [&](Device device, Policy policy) {
      const auto model = entry.make(device);
      const nn::ModelInput input = entry.input(*model);
      return nn::study(*model, [&] { return (*model)(input).loss; },
                       {.policy = policy, .steps = 0});
    };
    for (const std::optional<DType> dtype : {std::optional<DType>(), {DType::bf16}}) {
      const Autocast precision(dtype);
      nn::StudyResult plain;
      for (const Policy policy : all_policies) {
        const nn::StudyResult result = run(default_device(), policy);
        if (policy == Policy::none) plain = result;
        CHECK(result.gradient_digest == plain.gradient_digest);
        CHECK((result.saved_bytes < plain.saved_bytes) == (policy != Policy::none));
        check_predicts(run(meta(), policy), result);
      }
    }
  });
}

TEST_CASE("every model: each budget from the peak of layers or sqrt up fits, with the same bits") {
  for_each_model([](const SuiteModel& entry) {
    const auto run = [&](Device device, Policy policy) {
      const auto model = entry.make(device);
      const nn::ModelInput input = entry.input(*model);
      const MemoryLimit equal(device, policy.budget_bytes());
      return nn::study(*model, [&] { return (*model)(input).loss; },
                       {.policy = policy, .steps = 0});
    };
    const int steps = default_device() == cpu() ? 6 : 1;  // the host-built device is slow
    for (const std::optional<DType> dtype : {std::optional<DType>(), {DType::bf16}}) {
      const Autocast precision(dtype);
      const nn::StudyResult plain = run(default_device(), Policy::none);
      const int64_t least =
          std::min(run(meta(), Policy::layers).peak_bytes, run(meta(), Policy::sqrt).peak_bytes);
      for (int step = 0; step < steps; ++step) {
        const int64_t budget = least + (plain.peak_bytes - least) * step / steps;
        CAPTURE(budget);
        const nn::StudyResult result = run(default_device(), Policy::budget(budget));
        CHECK(result.peak_bytes <= budget);
        CHECK(result.gradient_digest == plain.gradient_digest);
        check_predicts(run(meta(), Policy::budget(budget)), result);
      }
    }
  });
}

TEST_CASE("every model: hidden states and attentions carry gradients under checkpoints") {
  for_each_model([](const SuiteModel& entry) {
    const auto model = entry.make();
    model->eval();
    nn::ModelInput input = entry.input(*model);
    input.output_hidden_states = input.output_attentions = true;
    for (const auto outputs : {&nn::ModelOutput::hidden_states, &nn::ModelOutput::attentions}) {
      const auto gradients = [&](Policy policy) {
        const Checkpointing scope(policy);
        model->zero_grad();
        const nn::ModelOutput output = (*model)(input);
        CHECK(output.hidden_states.size() == output.attentions.size() + 1);
        backward(mean(exp((output.*outputs).at(1))));
        return all_gradients(*model);
      };
      const Tensor plain = gradients(Policy::none);
      CHECK(any(plain).item<bool>());
      for (const Policy policy : {Policy::cheap, Policy::layers, Policy::sqrt})
        CHECK(same_bits(gradients(policy), plain));
    }
  });
}

TEST_CASE("every model: a frozen prefix makes no nodes, and neither does grad mode off") {
  for_each_model([](const SuiteModel& entry) {
    const auto model = entry.make(meta());
    model->eval();
    nn::ModelInput input = entry.input(*model);
    input.output_hidden_states = true;
    const Checkpointing scope(Policy::layers);
    const auto nodes_made = [&] {
      const TapeStats before = tape_stats();
      (*model)(input);
      return (tape_stats() - before).created_nodes;
    };
    {
      const NoGrad off;
      CHECK(nodes_made() == 0);
    }
    const size_t depths = (*model)(input).hidden_states.size();
    for (size_t depth = 0; depth < depths; ++depth) {
      const int64_t before = nodes_made();
      backward(sum((*model)(input).hidden_states[depth]));
      for (const Tensor& parameter : model->parameters()) {
        if (parameter.grad().defined()) parameter.set_requires_grad(false).set_grad({});
      }
      CHECK(nodes_made() < before);
      const TapeStats start = tape_stats();
      const Tensor state = (*model)(input).hidden_states[depth];
      CHECK_FALSE(state.requires_grad());
      CHECK((tape_stats() - start).live_nodes == 0);
    }
    model->freeze();
    const TapeStats start = tape_stats();
    const nn::ModelOutput output = (*model)(input);
    CHECK((tape_stats() - start).live_nodes == 0);
  });
}

TEST_CASE("every model, MD3: a padded row gives what it gives alone, whatever the padding holds") {
  for_each_model([](const SuiteModel& entry) {
    const auto model = entry.make();
    model->eval();
    nn::ModelInput batch = entry.input(*model);
    batch.labels = {};
    nn::ModelInput alone{.values = slice(slice(batch.values, 0, 1), 1, 0, batch.lengths[1])};
    if (!batch.targets.empty()) alone.targets = {batch.targets[1]};
    batch.values =
        mask_by_length(batch.values, batch.lengths, is_floating(batch.values.dtype()) ? NAN : -5);

    const Tensor expected = (*model)(alone).logits;
    backward(sum(sin(expected)));
    const Tensor expected_gradients = all_gradients(*model);
    model->zero_grad();
    const Tensor logits = slice(slice((*model)(batch).logits, 0, 1), 1, 0, expected.size(1));
    backward(sum(sin(logits)));
    CHECK(relative_error(logits, expected) < 1e-4);
    CHECK(relative_error(all_gradients(*model), expected_gradients) < 1e-4);
  });
}

void add_modules(const nn::Module& module, std::vector<nn::Module*>& all) {
  for (nn::Module* child : module.children()) add_modules(*all.emplace_back(child), all);
}

TEST_CASE("every model: each block can be hooked, and no hooked layer is bypassed") {
  const std::regex block(R"((.*\.)?(encoder|transformer|decoder)\.(layer|layers|block)\.\d)");
  for_each_model([&](const SuiteModel& entry) {
    const auto model = entry.make();
    model->eval();
    nn::ModelInput input = entry.input(*model);
    input.output_logits = false;
    const Tensor plain = (*model)(input).loss;
    std::vector<nn::Module*> modules;
    add_modules(*model, modules);
    int blocks = 0;
    for (nn::Module* module : modules) {
      CAPTURE(module->path());
      const bool is_block = std::regex_match(module->path(), block);
      blocks += is_block ? 1 : 0;
      if (!is_block && dynamic_cast<nn::Hookable*>(module) == nullptr) continue;
      // Only a gradient can show that the model went on with the hook's result.
      const Tensor gain = ones({}).set_requires_grad();
      HookHandle hook = nn::add_output_hook(*module, [&](const Tensor& x, const Tensor& y) {
        CHECK(x.defined());
        return y * gain;
      });
      const Tensor loss = (*model)(input).loss;
      hook.remove();
      CHECK(relative_error(loss, plain) < 1e-5);
      backward(loss);
      CHECK(gain.grad().defined());
    }
    CHECK(blocks >= 3);
  });
}

TEST_CASE("every model: autocast computes in half, and stays close") {
  for_each_model([](const SuiteModel& entry) {
    const auto model = entry.make();
    model->eval();
    const nn::ModelInput input = entry.input(*model);
    const Tensor expected = (*model)(input).loss.detach();
    for (const DType dtype : {DType::bf16, DType::f16}) {
      const Autocast precision(dtype);
      const nn::ModelOutput output = (*model)(input);
      CHECK(output.loss.dtype() == DType::f32);
      CHECK(relative_error(output.loss, expected) > 0);
      CHECK(relative_error(output.loss, expected) < 0.05);
      backward(output.loss);
      CHECK(all(isfinite(all_gradients(*model))).item<bool>());
    }
  });
}

TEST_CASE("every model: saved and loaded again, it gives the same bits") {
  for_each_model([](const SuiteModel& entry) {
    const auto model = entry.make();
    model->eval();
    const nn::ModelInput input = entry.input(*model);
    const TemporaryFolder folder;
    folder.write("config.json", model->config().to_json());
    nn::save_weights(*model, folder / "model.safetensors");
    const Warnings warnings;
    const auto loaded = nn::load_model(folder.path());
    CHECK(Warnings::all().empty());
    CHECK(loaded->parameter_count() == model->parameter_count());
    CHECK(same_bits((*loaded)(input).logits, (*model)(input).logits));
  });
}

TEST_CASE("every model: with dropout, this device agrees with the CPU in f64") {
  for_each_model([device = default_device()](const SuiteModel& entry) {
    const auto step = [&](Device place, DType dtype) {
      const auto model = entry.make(cpu());
      const nn::ModelInput input = entry.input(*model);
      model->to(dtype);
      model->to(place);
      backward((*model)(input).loss);
      return all_gradients(*model);
    };
    CHECK(relative_error(step(device, DType::f32), step(cpu(), DType::f64)) < 1e-4);
  });
}

}  // namespace
}  // namespace encore::test
