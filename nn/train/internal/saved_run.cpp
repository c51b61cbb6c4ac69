#include <algorithm>
#include <ostream>

#include <encore/core/internal/offload/pieces.h>
#include <encore/core/internal/tensor_data.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/train/folder.h>
#include <encore/nn/train/internal/packet.h>
#include <encore/nn/train/internal/saved_moments.h>
#include <encore/nn/train/internal/saved_run.h>
#include <encore/nn/train/internal/update.h>
#include <encore/nn/weights/weights.h>

namespace encore {
namespace {

namespace fs = std::filesystem;

constexpr int format = 1;
constexpr const char* run_file = "encore_run.json";
constexpr const char* weights_file = "model.safetensors";
constexpr const char* moments_file = "optimizer.safetensors";

}  // namespace

bool nn::holds_saved_run(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / run_file, ignored);
}

namespace internal {

bool claim_run_folder(const nn::SaveOptions& options) {
  const fs::path& folder = options.folder;
  nn::prepare_to_replace(folder);
  const bool has_run = nn::holds_saved_run(folder);
  if (has_run && !options.resume) {
    fail(folder.string(), " already holds a training run: resume it, remove it, or save to ",
         "another folder");
  }
  if (std::error_code ignored; !has_run && fs::exists(folder, ignored) && !fs::is_empty(folder)) {
    fail(folder.string(), " holds files that are not a training run's, and will not be ",
         "overwritten: save to a new or empty folder");
  }
  return has_run;
}

void save_run(const nn::SaveOptions& options, const Progress& progress, const nn::Module& model,
              const nn::Optimizer& optimizer, const std::vector<std::string>& names,
              nn::Communicator& replicas) {
  const TensorSources moments = moments_to_save(optimizer, names, replicas);
  if (replicas.rank() > 0) {
    std::ostream nowhere(nullptr);
    if (OptimizerControl::shard_of(optimizer).count == 1) return;
    for (const auto& [name, moment] : moments) moment.write(nowhere);
    return;
  }

  Json json{{"format", format},
            {"step", progress.step},
            {"updates", progress.updates},
            {"loss_scale", progress.scaler.scale},
            {"steps_at_loss_scale", progress.scaler.good_steps},
            {"order", progress.order},
            {"settings", progress.settings},
            {"optimizer_steps", Json::object()}};
  const std::vector<nn::Optimizer::State> states = optimizer.state();
  for (size_t i = 0; i < states.size(); ++i) {
    if (states[i].steps > 0) json["optimizer_steps"][names[i]] = states[i].steps;
  }
  std::string text;
  try {
    text = json.dump(2);
  } catch (const Json::exception&) {
    fail("cannot save ", options.folder.string(), ": a setting or a parameter's name is not UTF-8");
  }
  nn::replace_folder(options.folder, [&](const fs::path& staged) {
    if (options.write_files) options.write_files(staged);
    if (!options.read_weights && !fs::exists(staged / weights_file))
      nn::save_weights(model, staged / weights_file);
    write_safetensors(staged / moments_file, moments);
    write_file(staged / run_file, [&](std::ostream& stream) { stream << text << "\n"; });
  });
}

Progress read_progress(const fs::path& folder) {
  const fs::path path = folder / run_file;
  const Json json = read_json_object(path);
  if (json.contains("format") && json["format"] != format) {
    fail(path.string(), " has format ", json["format"].dump(), ", and this encore reads format ",
         format, ": resume with the encore that wrote it, or start a new run from its weights");
  }
  const auto damaged = [&](const std::string& cause) {
    fail(path.string(), " is damaged (", cause, "): start a new run from the folder's weights");
  };
  Progress progress;
  try {
    const auto count = [&](const char* key) {
      const Json& value = json.at(key);
      if (!value.is_number_unsigned() || value.get<int64_t>() < 0)
        damaged(message(key, " is ", value.dump()));
      return value.get<int64_t>();
    };
    count("format");
    progress.step = count("step");
    progress.updates = count("updates");
    progress.scaler = {json.at("loss_scale").get<double>(), count("steps_at_loss_scale")};
    json.at("order").get_to(progress.order);
    json.at("settings").get_to(progress.settings);
    json.at("optimizer_steps").get_to(progress.optimizer_steps);
  } catch (const Json::exception& error) {
    damaged(error.what());
  }
  return progress;
}

void adopt_optimizer_steps(const Progress& progress, nn::Optimizer& optimizer,
                           const std::vector<std::string>& names) {
  std::vector<nn::Optimizer::State> states = optimizer.state();
  const Tensors parameters = optimizer.parameters();
  size_t moments = 0;
  for (const nn::Optimizer::State& state : states)
    moments = std::max(moments, state.moments.size());
  for (size_t i = 0; i < states.size(); ++i) {
    const auto saved = progress.optimizer_steps.find(names[i]);
    if (saved == progress.optimizer_steps.end()) {
      states[i].steps = 0;
      continue;
    }
    states[i].steps = saved->second;
    while (states[i].moments.size() < moments) {
      states[i].moments.push_back(
          idle_zeros(OptimizerControl::moment_shape(optimizer, parameters[i]),
                     compute_type(parameters[i].dtype()), parameters[i].device()));
    }
  }
  optimizer.set_state(states);
}

void read_tensors(const nn::SaveOptions& options, nn::Module& model, const nn::Optimizer& optimizer,
                  const std::vector<std::string>& names, nn::Communicator& replicas) {
  const fs::path& folder = options.folder;
  if (replicas.rank() == 0 && options.read_weights) {
    options.read_weights(folder);
  } else if (replicas.rank() == 0) {
    nn::load_weights(model, folder / weights_file);
  }
  read_moments(folder / moments_file, optimizer, names, replicas);
}

void check_same_settings(const fs::path& folder, const std::map<std::string, std::string>& saved,
                         const std::map<std::string, std::string>& given, bool excuses_digests) {
  for (const auto& [name, value] : given) {
    const auto before = saved.find(name);
    if (before == saved.end() || before->second == value) continue;
    if (excuses_digests && name.starts_with("digest of")) {
      warn(message(folder.string(), " has another ", name, ": the release that saved it read such ",
                   "rows differently, so check yourself that the data are the same"));
      continue;
    }
    fail("cannot resume ", folder.string(), ": its ", name, " was ", before->second, " and is now ",
         value, "; keep it as it was, or start a new run from the folder's weights");
  }
}

std::string Progress::packed() const {
  return pack(step, updates, scaler.scale, scaler.good_steps, order, settings, optimizer_steps);
}

void Progress::unpack_from(const std::string& bytes) {
  unpack(bytes, step, updates, scaler.scale, scaler.good_steps, order, settings, optimizer_steps);
}

}  // namespace internal
}  // namespace encore
