#include <algorithm>
#include <cmath>
#include <ostream>
#include <utility>

#include <encore/nn/internal/digest.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/io/tasks/fine_tuning.h>
#include <encore/nn/io/tasks/internal/tuning/scoring.h>
#include <encore/nn/models/adapter.h>
#include <encore/nn/train/folder.h>

namespace encore::io {
namespace {

namespace fs = std::filesystem;
using detail::Example;

constexpr const char* best_file = "encore_best.json";
constexpr const char* reading_key = "version of the rules for reading rows";

/// Of what the rows ask of the model, so that a resumed run notices other data.
std::string digest_of(const std::vector<Example>& rows) {
  internal::Digest digest;
  for (const Example& row : rows) {
    for (const int64_t id : row.tokens.ids) digest.add(id);
    for (const int64_t id : row.target) digest.add(id);
    digest.add(row.wanted);
    if (row.clip.offset > 0) digest.add(message(row.clip.offset));
  }
  return digest.text();
}

/// Whether the rules before version 2 may have made other rows of the same files. They read no
/// segments, and beyond ASCII they normalised transcripts and DeBERTa-v3's texts differently.
bool was_read_differently(const detail::TuningRequest& request, const detail::TuningTask& task) {
  const auto is_ascii = [](const std::string& text) {
    return text.find("\\u") == std::string::npos &&
           std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  };
  const auto is_segment = [](const Example& row) {
    return row.clip.offset > 0 || row.clip.duration;
  };
  return std::ranges::any_of(task.rows, is_segment) ||
         ((task.model->head() == nn::Head::ctc ||
           request.config.text("model_type", "") == "deberta-v2") &&
          !(is_ascii(request.data.text) && is_ascii(request.eval.text)));
}

/// So that a resumed run notices another.
std::string description_of_lora(const nn::Module& model) {
  internal::Digest digest;
  std::string first;
  int64_t count = 0;
  for (const auto& [name, layer] : nn::linear_layers(model)) {
    if (!layer->lora) continue;
    const nn::LowRankSettings& s = layer->lora->settings;
    if (count++ == 0) first = message("rank ", s.rank, " and alpha ", s.alpha);
    digest.add(message(name, " ", s.rank, " ", layer->lora->scale(), " ", s.dropout));
  }
  return count == 0 ? "off" : message(first, " on ", count, " layers (", digest.text(), ")");
}

/// An adapter is trained further as it is.
void check_lora_is_the_same(const nn::Module& model, const nn::LoraOptions& wanted,
                            const fs::path& source) {
  for (const auto& [name, layer] : nn::linear_layers(model)) {
    if (!layer->lora) continue;
    const nn::LowRankSettings& own = layer->lora->settings;
    if (own.rank == wanted.rank && own.alpha == wanted.alpha.value_or(own.alpha) &&
        wanted.targets.empty() && (wanted.dropout == 0 || wanted.dropout == own.dropout)) {
      continue;
    }
    fail(source.string(), " is an adapter of rank ", own.rank, " and alpha ", own.alpha,
         ", and is trained further as it is: leave out LoRA's settings, or merge it first");
  }
}

std::string base_name_of(const detail::ModelFiles& source, const std::string& given) {
  const internal::AdapterFolder* adapter = source.adapter();
  if (adapter != nullptr && !adapter->local_base()) return adapter->base_name();
  if (adapter == nullptr && !given.empty()) return given;
  return fs::absolute(source.base()).lexically_normal();
}

}  // namespace

BadRows::BadRows(std::vector<std::string> problems)
    : Error(problems.size() == 1
                ? problems[0]
                : message(problems.size(), " rows cannot be used. The first is ", problems.at(0))),
      problems_(std::make_shared<const std::vector<std::string>>(std::move(problems))) {}

FineTuning::FineTuning(const fs::path& folder_or_nemo, const FineTuningOptions& options)
    : eval_table_(options.eval) {
  nn::LoadReport own_report;
  FineTuningOptions reported = options;
  if (reported.load.report == nullptr) reported.load.report = &own_report;
  const detail::TuningRequest request(folder_or_nemo, reported, /*trains=*/true);
  sources_ = {request.source.path(), request.source.base()};
  task_ = detail::task_for(request);
  was_read_differently_ = was_read_differently(request, *task_);
  if (!options.lora && !nn::has_lora(model())) return;

  std::vector<std::string> whole = nn::head_modules(model(), *reported.load.report);
  if (!nn::has_lora(model())) {
    const nn::LoraOptions lora = nn::lora_for(model(), *options.lora, *reported.load.report);
    nn::add_lora(model(), lora);
    whole = lora.trained_whole;
  } else {
    if (options.lora) check_lora_is_the_same(model(), *options.lora, folder_or_nemo);
    for (const nn::NamedTensor& entry : model().named_parameters()) {
      const auto holds_it = [&](const std::string& head) {
        return entry.name.starts_with(head + ".");
      };
      if (std::ranges::any_of(whole, holds_it)) entry.tensor.set_requires_grad();
    }
  }
  adapter_ = {base_name_of(request.source, options.base_name),
              internal::modules_trained_whole(model(), whole)};
}
FineTuning::~FineTuning() = default;

nn::Model& FineTuning::model() const { return *task_->model; }

void FineTuning::write_model(const fs::path& folder) const {
  adapter_ ? nn::save_adapter(model(), folder, *adapter_) : nn::save_model(model(), folder);
  detail::write_files(adapter_ ? task_->files_for_adapter() : task_->files, folder);
}

nn::SaveOptions FineTuning::saving_to(const fs::path& folder, bool keeps_best) const {
  for (const fs::path& source : sources_) {
    if (std::error_code ignored; fs::equivalent(folder, source, ignored) ||
                                 (keeps_best && fs::equivalent(folder / "best", source, ignored))) {
      fail(folder.string(), " is the source model, which is never overwritten: save to another ",
           "folder, and to resume a run, name the model that it began with");
    }
  }
  nn::SaveOptions save{.folder = folder,
                       .settings = {{"digest of the data", digest_of(task_->rows)},
                                    {"LoRA", description_of_lora(model())},
                                    {reading_key, "2"}},
                       .write_files = [this](const fs::path& staged) { write_model(staged); }};
  if (was_read_differently_) save.digests_hold_since = reading_key;
  if (keeps_best) save.settings["digest of the evaluation data"] = digest_of(task_->eval_rows);
  if (adapter_) {
    internal::modules_trained_whole(model(), adapter_->trained_whole);  // to fail before training
    save.read_weights = [this](const fs::path& saved) { nn::load_adapter(model(), saved); };
  }
  return save;
}

bool FineTuning::fit(nn::Trainer& trainer) const {
  return trainer.fit(task_->dataset_of(task_->rows),
                     [&](const std::vector<Example>& rows) { return task_->loss(rows, nullptr); });
}

FineTuningScore FineTuning::evaluate(nn::Trainer& trainer) const {
  if (task_->eval_rows.empty()) fail("FineTuning: there is no table to evaluate on");
  return detail::score_rows(*task_, task_->eval_rows, eval_table_,
                            [&](const nn::Dataset<Example>& data, const detail::LossOfRows& loss) {
                              return trainer.evaluate(data, loss);
                            });
}

bool FineTuning::keep_if_best(const FineTuningScore& score, int64_t step,
                              const fs::path& run) const {
  const auto worth = [](const Metrics& metrics, double loss) {
    return std::pair(detail::main_metric(metrics).second, std::isnan(loss) ? -HUGE_VAL : -loss);
  };
  if (score.metrics.empty() || std::isnan(score.loss)) return false;
  const fs::path folder = run / "best";
  const std::string name = detail::main_metric(score.metrics).first;
  if (internal::is_there(folder / best_file)) {
    const nn::Config kept = nn::Config::read(folder / best_file);
    if (worth(score.metrics, score.loss) <=
        worth({{name, kept.number(name, NAN)}}, kept.number("eval_loss", NAN)))
      return false;
  }
  internal::Json record = score.metrics;
  record.update({{"step", step}, {"eval_loss", score.loss}, {"chosen_by", name}});
  nn::replace_folder(folder, [&](const fs::path& staged) {
    write_model(staged);
    detail::write_files({{best_file, record.dump(2) + "\n"}}, staged);
  });
  return true;
}

int64_t FineTuning::line_of(int64_t row) const { return task_->rows.at(row).line; }

}  // namespace encore::io
