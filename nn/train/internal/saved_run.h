#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include <encore/nn/train/trainer.h>

namespace encore::internal {

/// How far a run has come: with the weights and the optimizer's moments, all that it has to save.
struct Progress {
  int64_t step = 0;
  /// The steps that changed the weights.
  int64_t updates = 0;
  /// Its scale is zero in a run without loss scaling.
  nn::LossScaler::State scaler{0, 0};
  /// What must be the same when the run goes on: the trainer's own, and the user's.
  std::map<std::string, std::string> order, settings;
  /// The optimizer's count for each parameter that it has changed.
  std::map<std::string, int64_t> optimizer_steps;

  std::string packed() const;
  void unpack_from(const std::string& bytes);
};

/// Throws unless a run may be saved there, and returns whether there is one to go on from.
bool claim_run_folder(const nn::SaveOptions& options);

/// `names` are those of the optimizer's parameters. Every replica calls it, and the first writes.
void save_run(const nn::SaveOptions& options, const Progress& progress, const nn::Module& model,
              const nn::Optimizer& optimizer, const std::vector<std::string>& names,
              nn::Communicator& replicas);

Progress read_progress(const std::filesystem::path& folder);
/// Gives the optimizer the saved counts, and room for the moments. A parameter that was trained and
/// is frozen now keeps its own, since it may thaw again.
void adopt_optimizer_steps(const Progress& progress, nn::Optimizer& optimizer,
                           const std::vector<std::string>& names);
/// Reads the weights on the first replica, and on every one the moments that it has room for.
void read_tensors(const nn::SaveOptions& options, nn::Module& model, const nn::Optimizer& optimizer,
                  const std::vector<std::string>& names, nn::Communicator& replicas);

/// An error that shows the first value that differs. With `excuses_digests`, a digest that differs
/// is only a warning.
void check_same_settings(const std::filesystem::path& folder,
                         const std::map<std::string, std::string>& saved,
                         const std::map<std::string, std::string>& given, bool excuses_digests);

}  // namespace encore::internal
