#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>

#include <encore/core/parallel.h>
#include <encore/nn/io/audio/audio.h>
#include <encore/nn/io/audio/internal/clips.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tables/manifest.h>
#include <encore/nn/io/tasks/internal/tuning/task.h>
#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/io/text/transcript_encoder.h>
#include <encore/nn/io/text/word_errors.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

/// The files as they will be saved, so that training reads them just as a later user will.
class TrialFolder {
 public:
  explicit TrialFolder(const Files& files) {
    std::string name = fs::temp_directory_path() / "encore-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail("cannot make ", name, ": set TMPDIR to a folder");
    path_ = name;
    write_files(files, path_);
  }
  ~TrialFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }
  TrialFolder(const TrialFolder&) = delete;
  TrialFolder& operator=(const TrialFolder&) = delete;

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

std::vector<SpeechRow> read_transcribed(const fs::path& manifest,
                                        const FineTuningOptions& options) {
  if (manifest.empty()) return {};
  std::vector<SpeechRow> rows = read_speech_manifest(manifest, options.columns);
  if (std::ranges::none_of(rows, [](const SpeechRow& row) { return row.text.has_value(); })) {
    fail(manifest.string(), " has no transcripts: add a column named text, sentence or ",
         R"(transcript, or pick one with `columns["text"] = "NAME"`)");
  }
  return rows;
}

std::vector<std::string> letters_in(const std::vector<SpeechRow>& rows) {
  std::set<std::string> letters;
  for (const SpeechRow& row : rows) {
    const std::string text = composed(row.text.value_or(""));
    for (const std::string_view word : split_words(text)) {
      for (const std::string_view letter : split_letters(word)) letters.emplace(letter);
    }
  }
  letters.erase("|");  // the two marks for a space
  letters.erase("\u2581");
  return {letters.begin(), letters.end()};
}

/// What a vocabulary lacks of a manifest's transcripts.
class MissingLetters {
 public:
  void note(const EncodedTranscript& encoded, int64_t line) {
    known_ += std::ssize(encoded.ids);
    unknown_ += std::ssize(encoded.left_out);
    letters_.insert(encoded.left_out.begin(), encoded.left_out.end());
    if (!encoded.left_out.empty()) lines_.push_back(line);
  }

  void report(const fs::path& manifest, bool is_for_training) const {
    constexpr size_t shown = 60;
    std::string list;
    size_t count = 0;
    for (const std::string& letter : letters_) list += ++count <= shown ? " " + letter : "";
    if (count > shown) list += message(" and ", count - shown, " more");
    if (is_for_training && unknown_ > known_) {
      fail(manifest.string(), ": most of the transcripts' characters are not in the model's ",
           "vocabulary:", list, "; make a new one with `load.new_head`");
    }
    warn_of_lines(manifest, lines_,
                  message("these characters are not in the vocabulary, and are left out:", list));
  }

 private:
  std::set<std::string> letters_;
  std::vector<int64_t> lines_;
  int64_t known_ = 0, unknown_ = 0;
};

class Transcription final : public TuningTask {
 public:
  Transcription(const fs::path& source, const FineTuningOptions& options) : options_(options) {
    const std::vector<SpeechRow> training = read_transcribed(options.data, options);
    const std::vector<SpeechRow> held_out = read_transcribed(options.eval, options);
    load(source, training);
    const TrialFolder folder(files);
    processor_.emplace(folder.path());
    vocabulary_.emplace(folder.path());
    encoder_.emplace(folder.path());
    rows = checked(training, options.data);
    eval_rows = checked(held_out, options.eval);
    problems_.throw_if_any();
    if (rows.empty()) fail(options.data.string(), ": every clip is too long; raise `max_length`");
  }

  Example loaded(const Example& row) const override {
    Example full = row;
    full.samples = processor_->read(row.clip);
    return full;
  }

  nn::Loss loss(const std::vector<Example>& some, bool scores) const override {
    std::vector<std::span<const float>> clips;
    clips.reserve(some.size());
    for (const Example& row : some) clips.emplace_back(row.samples);
    nn::ModelInput input = batch_of_clips(clips, *processor_, model->device());
    for (const Example& row : some) input.targets.push_back(row.target);
    const nn::ModelOutput output = (*model)(input);
    nn::Loss result(output);
    const Targets best = scores ? best_ids(output) : Targets();
    for (size_t i = 0; i < best.size(); ++i) {
      const WordErrors errors = count_word_errors(some[i].wanted, vocabulary_->decode(best[i]));
      result.tallies["words"] += static_cast<double>(errors.words);
      result.tallies["word errors"] += static_cast<double>(errors.errors);
    }
    return result;
  }

 private:
  void load(const fs::path& source, const std::vector<SpeechRow>& training) {
    std::optional<NemoFile> nemo;
    if (is_nemo(source)) nemo.emplace(source);
    const nn::Config config =
        nemo ? nemo->model_config() : nn::Config::read(source / "config.json");
    const bool parakeet = config.text("model_type", "").starts_with("parakeet");
    nn::LoadOptions load = options_.load;
    load.head = nn::Head::ctc;
    load.new_head |= !nemo && !has_tensor(source, parakeet ? "ctc_head.weight" : "lm_head.weight");
    if (config.text("ctc_loss_reduction", "") == "none")
      load.overrides.insert(load.overrides.begin(), "ctc_loss_reduction=mean");
    load.overrides.emplace_back("ctc_zero_infinity=true");  // such rows are reported beforehand

    files = nemo ? nemo->as_files() : processor_files(source, config, parakeet);
    if (load.new_head) {
      make_vocabulary(letters_in(training), parakeet, load.overrides);
    } else if (!nemo) {
      keep_vocabulary(source, parakeet);
    }
    model = nemo ? nemo->model(load) : nn::load_model(source, load);
    if (config.text("encoder_config.subsampling", "") == "striding" ||
        config.text("encoder_config.conv_norm", "") == "layer_norm") {
      warn("transformers lacks this Conformer's layout, so only encore will load the saved folder");
    }
  }

  static Files processor_files(const fs::path& source, const nn::Config& config, bool parakeet) {
    const SpeechProcessor check(source);
    Files found = read_files(source, {"preprocessor_config.json", "processor_config.json"});
    if (!found.empty()) return found;
    return parakeet ? parakeet_processor_files(LogMel())
                    : wav2vec2_processor_files(config.text("feat_extract_norm", "") == "layer");
  }

  void keep_vocabulary(const fs::path& source, bool parakeet) {
    const char* needed = parakeet ? "tokenizer.json" : "vocab.json";
    files.merge(read_files(source, {needed, "tokenizer_config.json", "special_tokens_map.json",
                                    "added_tokens.json", "tokenizer.model"}));
    if (!files.contains(needed)) {
      fail(source.string(), " has a CTC head but no ", needed, ": save the model's tokenizer ",
           "there too, or make a new vocabulary with `load.new_head`");
    }
    const CtcVocabulary check(source);
    const TranscriptEncoder further_check(source);
    files.try_emplace("tokenizer_config.json", wav2vec2_letter_files({})["tokenizer_config.json"]);
  }

  void make_vocabulary(std::vector<std::string> letters, bool parakeet,
                       std::vector<std::string>& overrides) {
    if (letters.empty()) fail(options_.data.string(), ": every transcript is empty; fill them in");
    if (parakeet) letters.insert(letters.begin(), " ");
    for (auto& file : parakeet ? parakeet_letter_files(letters) : wav2vec2_letter_files(letters))
      files[file.first] = std::move(file.second);
    const int64_t count = std::ssize(letters);
    overrides.push_back(message("vocab_size=", count + (parakeet ? 1 : wav2vec2_special_tokens)));
    overrides.push_back(message("pad_token_id=", parakeet ? count : 0));
  }

  /// Decodes the whole clip, since a header does not show that a file is cut short.
  int64_t count_samples(const fs::path& clip) const {
    AudioReader reader(clip, processor_->sample_rate(), AudioReader::Incomplete::fail);
    int64_t count = 0;
    while (const int64_t more = std::ssize(reader.read(1 << 20))) count += more;
    check_long_enough(clip, count, *processor_, *model);
    return count;
  }

  std::vector<Example> checked(const std::vector<SpeechRow>& listed, const fs::path& manifest) {
    std::vector<int64_t> samples(listed.size());
    std::vector<std::string> faults(listed.size());
    parallel_for(std::ssize(listed), [&](int64_t i) {
      try {
        samples[i] = count_samples(listed[i].file());
      } catch (const Error& error) {
        faults[i] = error.what();
      }
    });
    std::vector<Example> usable;
    MissingLetters missing;
    std::vector<int64_t> too_long, silent, crowded;
    for (size_t i = 0; i < listed.size(); ++i) {
      const SpeechRow& row = listed[i];
      if (faults[i].empty() && !row.text) faults[i] = "it has no text; add one or remove the row";
      const int64_t length = processor_->length_of(samples[i]);
      if (!faults[i].empty()) {
        problems_.add(manifest, row.line, faults[i]);
      } else if (length > options_.max_length.value_or(length)) {
        too_long.push_back(row.line);
      } else {
        const EncodedTranscript encoded = (*encoder_)(*row.text);
        missing.note(encoded, row.line);
        if (encoded.ids.empty()) silent.push_back(row.line);
        if (!ctc_infeasible_rows({encoded.ids}, {model->frames(length)}).empty())
          crowded.push_back(row.line);
        usable.push_back({.line = row.line,
                          .length = samples[i],
                          .clip = row.file(),
                          .wanted = *row.text,
                          .target = encoded.ids});
      }
    }
    missing.report(manifest, manifest == options_.data);
    warn_of_lines(manifest, too_long, "the clip is longer than `max_length`, and is left out");
    warn_of_lines(manifest, silent, "the transcript is empty, so the clip is taken for silence");
    warn_of_lines(
        manifest, crowded,
        "the transcript is too long for its clip's frames, so it adds nothing to the loss");
    return usable;
  }

  const FineTuningOptions options_;
  std::optional<SpeechProcessor> processor_;
  std::optional<CtcVocabulary> vocabulary_;
  std::optional<TranscriptEncoder> encoder_;
  Problems problems_;
};

}  // namespace

std::unique_ptr<TuningTask> transcription_task(const fs::path& source,
                                               const FineTuningOptions& options) {
  return std::make_unique<Transcription>(source, options);
}

}  // namespace encore::io::detail
