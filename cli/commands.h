#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <encore/core/device.h>
#include <encore/core/dtype.h>

// Each command's arguments, as plain values, and the function that runs it. Only main.cpp knows the
// command line's syntax.

namespace encore::cli {

enum Status { success = 0, bad_input = 1, bad_usage = 2, out_of_memory = 3 };

struct CommonFlags {
  std::string device = "auto";
  std::optional<int64_t> memory_limit;
  std::optional<int> threads;
  std::optional<DType> autocast;
  uint64_t seed = 0;
  bool json = false;
  std::vector<std::string> overrides, freeze;
};

/// Applies the thread count, seed and memory limit, and returns the device.
Device set_up(const CommonFlags& flags, bool dry_run = false);
/// From each `--column KEY=NAME`.
std::map<std::string, std::string> column_names(const std::vector<std::string>& assignments);

struct StudyFlags {
  std::string model;
  int64_t batch = 0, length = 0, target_length = 0;
  std::vector<std::string> policies;
  std::string mode = "train";
  int steps = 3;
  bool dry_run = false, input_grad = false, dtypes = false;
};
Status study(const CommonFlags& common, const StudyFlags& flags);

struct TranscribeFlags {
  std::string model, manifest;
  std::vector<std::string> files, columns;
  int64_t batch = 1;
};
Status transcribe(const CommonFlags& common, const TranscribeFlags& flags);

struct PredictFlags {
  std::string model, table;
  std::vector<std::string> texts, columns;
  std::optional<std::string> pair;
  std::optional<int64_t> max_length;
  int64_t batch = 1, candidates = 5, longest_answer = 15;
  bool whole_words = false;
};
Status predict(const CommonFlags& common, const PredictFlags& flags);

struct DumpFlags {
  std::string folder, out, policy = "none";
};
Status dump(const CommonFlags& common, const DumpFlags& flags);

Status selftest(const CommonFlags& common);

}  // namespace encore::cli
