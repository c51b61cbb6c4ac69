#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/model.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/nn/io/load.h>
#include <encore/nn/io/tables/manifest.h>
#include <encore/nn/io/tasks/transcriber.h>
#include <encore/nn/io/text/word_errors.h>
#include <encore/ops/autocast.h>

namespace encore::cli {
namespace {

std::vector<io::SpeechRow> rows_to_transcribe(const CommonFlags& common,
                                              const TranscribeFlags& flags) {
  std::vector<io::SpeechRow> rows;
  for (const std::string& file : flags.files) {
    if (flags.files.size() == 1 && is_table(file))
      fail(file, " is not audio: give a manifest with --data");
    rows.push_back({file});
  }
  if (flags.manifest.empty()) return rows;
  return io::read_speech_manifest(flags.manifest, column_names(flags.columns), common.encoding);
}

/// Gathers clips into batches, and prints their texts in order.
class Batcher {
 public:
  Batcher(const io::Transcriber& transcriber, bool json, const TranscribeFlags& flags)
      : transcriber_(transcriber),
        json_(json),
        show_paths_(flags.files.size() != 1),
        window_(flags.window ? static_cast<double>(*flags.window) : io::Transcriber::usual_window) {
  }

  /// A clip that is longer than the window runs at once, by itself.
  void add(const io::SpeechRow& row) {
    const io::AudioClip audio = row.clip();
    std::optional<std::vector<float>> clip;
    if (std::error_code ignored;
        std::filesystem::is_regular_file(audio.file, ignored))  // a pipe can be read only once
      clip = transcriber_.read_at_most(audio, window_);
    if (!clip) {
      const std::string text = transcriber_.transcribe(audio, window_);
      flush();
      return print(row, text);
    }
    clips_.push_back(std::move(*clip));
    rows_.push_back(&row);
  }
  int64_t size() const { return std::ssize(rows_); }

  void flush() {
    const std::vector<std::string> texts = transcriber_(clips_);
    for (size_t i = 0; i < texts.size(); ++i) print(*rows_[i], texts[i]);
    clips_.clear();
    rows_.clear();
  }

  void print_error_rate() const {
    if (errors_.words == 0) return;
    if (json_) return print_json({{"wer", errors_.rate()}});
    print_line(message("word error rate: ", fixed(100 * errors_.rate(), 1), "% (", errors_.errors,
                       " errors in ", errors_.words, " words)"));
  }

 private:
  void print(const io::SpeechRow& row, const std::string& text) {
    if (json_) {
      Json line{{"path", row.path}, {"text", text}};
      if (row.offset > 0) line["offset"] = row.offset;
      print_json(line);
    } else {
      print_line((show_paths_ ? printable(row.path) + "\t" : "") + printable(text));
    }
    if (row.text) errors_ += io::count_word_errors(*row.text, text);
  }

  const io::Transcriber& transcriber_;
  bool json_, show_paths_;
  double window_;
  std::vector<std::vector<float>> clips_;
  std::vector<const io::SpeechRow*> rows_;
  io::WordErrors errors_;
};

}  // namespace

Status transcribe(const CommonFlags& common, const TranscribeFlags& flags) {
  const SetUp set_up(common);
  const std::vector<io::SpeechRow> rows = rows_to_transcribe(common, flags);
  const auto try_out = [](const std::filesystem::path& folder, nn::LoadOptions options) {
    options.head = nn::Head::ctc;
    io::load_model(folder, options);
  };
  const io::Transcriber transcriber(find_model(flags.model, common, try_out),
                                    {.device = set_up.device(), .overrides = common.overrides});
  Batcher batch(transcriber, common.json, flags);
  const Autocast precision(common.autocast);
  Status status = success;
  for (const io::SpeechRow& row : rows) {
    try {
      batch.add(row);
    } catch (const OutOfMemory&) {
      throw;
    } catch (const Error& error) {
      // One bad clip does not cost the others their results.
      status = report_row(flags.manifest, row.line, error);
    }
    if (batch.size() == flags.batch) batch.flush();
  }
  batch.flush();
  batch.print_error_rate();
  return status;
}

}  // namespace encore::cli
