#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <encore/autograd/profiler_ranges.h>
#include <encore/cli/stored_flags.h>
#include <encore/core/device.h>
#include <encore/core/dtype.h>
#include <encore/core/memory.h>
#include <encore/core/offload.h>

// Each command's arguments, as plain values, and the function that runs it. The command line's
// syntax is in syntax.cpp and options.cpp.

namespace encore::cli {

enum Status { success = 0, bad_input = 1, bad_usage = 2, out_of_memory = 3, interrupted = 130 };

struct LoraFlags {
  /// Zero for no LoRA.
  int64_t rank = 0;
  std::optional<double> alpha;
  double dropout = 0;
  std::vector<std::string> targets;
};

struct CommonFlags {
  std::string device = "auto";
  std::optional<int64_t> memory_limit;
  std::optional<int> threads;
  std::optional<DType> autocast;
  uint64_t seed = 0;
  bool json = false, tf32 = false, nvtx = false;
  std::vector<std::string> overrides, freeze;
  /// A folder, or `host`. Empty for no offloading.
  std::string offload;
  /// Of the tables. Empty for UTF-8.
  std::string encoding;
  LoraFlags lora;
};

/// Picks the device, and applies the flags that concern it, the threads and the seed. It must live
/// as long as the command's work.
class SetUp {
 public:
  explicit SetUp(const CommonFlags& flags, bool dry_run = false);
  Device device() const { return device_; }
  /// For a scope that makes a model with no file to read it from in parts. Offloading cannot make
  /// room for a tensor that is larger than the limit, so under it this lifts the limit.
  MemoryLimit room_for_a_model() const;

 private:
  Device device_;
  std::optional<ProfilerRanges> ranges_;
  std::optional<Offloading> offloading_;
};

constexpr int64_t largest_batch = 1 << 20;

struct StudyFlags {
  std::string model;
  /// A batch of zero stands for the largest that fits.
  int64_t batch = 0, length = 0, target_length = 0, beams = 1;
  /// With it, each step draws its rows' lengths from this to `length`.
  std::optional<int64_t> min_length;
  std::vector<std::string> policies;
  std::string mode = "train", optimizer = "none";
  int steps = 3;
  bool dry_run = false, input_grad = false, dtypes = false, bound = false;
  std::string report, trace, graph;
  /// As typed, for the report.
  std::vector<std::string> arguments;
};
Status study(const CommonFlags& common, const StudyFlags& flags);

struct TranscribeFlags {
  std::string model, manifest;
  std::vector<std::string> files, columns;
  int64_t batch = 1;
  std::optional<int64_t> window;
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

struct EmbedFlags {
  std::string model, table, out;
  std::vector<std::string> texts, columns;
  std::optional<std::string> prompt, prompt_name;
  std::optional<int64_t> max_length;
  int64_t batch = 32;
};
Status embed(const CommonFlags& common, const EmbedFlags& flags);

struct TokenizeFlags {
  std::string model, table;
  std::vector<std::string> texts, columns;
  std::optional<std::string> pair;
  std::optional<int64_t> max_length;
};
Status tokenize(const CommonFlags& common, const TokenizeFlags& flags);

struct GenerateFlags {
  std::string model, table;
  std::vector<std::string> texts, columns;
  std::optional<int64_t> beams, max_new_tokens, min_new_tokens, max_length;
  int64_t batch = 1;
};
Status generate(const CommonFlags& common, const GenerateFlags& flags);

struct TrainFlags {
  std::string model, data, eval, out, policy = "none";
  std::vector<std::string> columns;
  std::optional<int64_t> steps, epochs, max_length, decay_until;
  int64_t batch = 8, micro_batch = 0, warmup = 0, eval_every = 0, save_every = 500;
  std::optional<double> lr;
  double weight_decay = 0.01, clip = 1;
  /// Zero for the default.
  double head_lr = 0;
  bool new_head = false, resume = false, dry_run = false, shard_optimizer = false,
       keep_best = false;
  /// Those of the above that a save keeps, and how they differ from a resumed run's.
  StoredFlags stored;
  std::vector<std::string> changes;
};
Status train(const CommonFlags& common, const TrainFlags& flags);

struct EvaluateFlags {
  std::string model, table;
  std::vector<std::string> columns;
  std::optional<int64_t> max_length;
  int64_t batch = 8;
};
Status evaluate(const CommonFlags& common, const EvaluateFlags& flags);

struct MergeFlags {
  std::string adapter, out;
};
Status merge(const CommonFlags& common, const MergeFlags& flags);

struct DumpFlags {
  std::string folder, out, policy = "none";
};
Status dump(const CommonFlags& common, const DumpFlags& flags);

Status selftest(const CommonFlags& common);

/// Parses the command line and runs its command.
Status run(int argc, char** argv);
/// Prints the exception that is being handled, if `prints`, and gives its exit status.
Status report_failure(bool prints = true);

}  // namespace encore::cli
