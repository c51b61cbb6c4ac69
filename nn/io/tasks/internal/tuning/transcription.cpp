#include <algorithm>
#include <array>
#include <optional>
#include <set>
#include <utility>

#include <encore/nn/io/audio/internal/clips.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/tables/internal/row_warnings.h>
#include <encore/nn/io/tasks/internal/blank.h>
#include <encore/nn/io/tasks/internal/tuning/speech_task.h>
#include <encore/nn/io/text/ctc_vocabulary.h>
#include <encore/nn/io/text/transcript_encoder.h>
#include <encore/nn/io/text/word_errors.h>

namespace encore::io::detail {
namespace {

namespace fs = std::filesystem;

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
    for (const std::string& letter : letters_) {
      if (++count <= shown) list += letter == " " ? " (space)" : " " + letter;
    }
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

class Transcription final : public SpeechTask {
 public:
  explicit Transcription(const TuningRequest& request)
      : SpeechTask(request, transcript_column(),
                   "transcripts: add a column named text, sentence or transcript") {
    load(request);
    const TrialFolder folder(files);
    vocabulary_.emplace(folder.path());
    const TranscriptEncoder encoder(folder.path(), ctc_outputs(model->config()));
    MissingLetters missing;
    std::vector<int64_t> silent, crowded;
    const auto encode = [&](Example& row) {
      const EncodedTranscript encoded =
          encoder(has_new_vocabulary_ ? composed(row.wanted) : row.wanted);
      row.target = encoded.ids;
      missing.note(encoded, row.line);
      if (encoded.ids.empty()) silent.push_back(row.line);
      if (!ctc_infeasible_rows({encoded.ids}, {model->frames(processor->length_of(row.length))})
               .empty())
        crowded.push_back(row.line);
    };
    check_rows(request, encode, [&](const TableText& manifest) {
      std::exchange(missing, {})
          .report(manifest.path, request.is_for_training && &manifest == &request.data);
      warn_of_lines(manifest.path, std::exchange(silent, {}),
                    "the transcript is empty, so the clip is taken for silence");
      warn_of_lines(
          manifest.path, std::exchange(crowded, {}),
          "the transcript is too long for its clip's frames, so it adds nothing to the loss");
    });
  }

  nn::Loss loss(const std::vector<Example>& some, Outcomes* outcomes) const override {
    nn::ModelInput input = batch_of(some);
    for (const Example& row : some) input.targets.push_back(row.target);
    const nn::ModelOutput output = (*model)(input);
    const Targets best = outcomes != nullptr ? best_ids(output) : Targets();
    for (size_t i = 0; i < best.size(); ++i) {
      const std::string heard = vocabulary_->decode(best[i]);
      const WordErrors words = count_word_errors(some[i].wanted, heard);
      const WordErrors letters = count_character_errors(some[i].wanted, heard);
      const std::array counts{words.errors, words.words, letters.errors, letters.words};
      outcomes->emplace_back(counts.begin(), counts.end());
    }
    return output;
  }

  Metrics metrics(const std::vector<Example>& /*some*/, const Outcomes& outcomes) const override {
    WordErrors words, letters;
    for (const std::vector<double>& outcome : outcomes) {
      const std::vector<int64_t> counts(outcome.begin(), outcome.end());
      words += {counts[0], counts[1]};
      letters += {counts[2], counts[3]};
    }
    return {{"wer", words.rate()}, {"cer", letters.rate()}};
  }

  /// `AutoPeftModel` takes a tokenizer in the folder for a text model's, and then fails.
  Files files_for_adapter() const override {
    Files own = files;
    for (const char* name : file_groups::tokenizer) {
      if (has_vocabulary_of_base_) own.erase(name);
    }
    return own;
  }

 private:
  void load(const TuningRequest& request) {
    const nn::Config& config = request.config;
    const bool parakeet = config.text("model_type", "").starts_with("parakeet");
    nn::LoadOptions load = request.load_with(nn::Head::ctc);
    if (config.text("ctc_loss_reduction", "") == "none")
      load.overrides.insert(load.overrides.begin(), "ctc_loss_reduction=mean");
    load.overrides.emplace_back("ctc_zero_infinity=true");  // such rows are reported beforehand

    const fs::path& vocabulary = request.source.with(file_groups::tokenizer);
    files = is_nemo(vocabulary) ? request.source.nemo().as_files() : processor_files(request);
    if (load.new_head) {
      make_vocabulary(request.data.path, parakeet, load.overrides);
      has_new_vocabulary_ = true;
    } else if (!is_nemo(vocabulary)) {
      keep_vocabulary(vocabulary, parakeet);
      load.overrides.push_back(
          message("pad_token_id=", agreed_blank(config, CtcVocabulary(vocabulary))));
      has_vocabulary_of_base_ = vocabulary == request.source.base();
    }
    model = request.source.load(load);
    if (request.is_for_training && (config.text("encoder_config.subsampling", "") == "striding" ||
                                    config.text("encoder_config.conv_norm", "") == "layer_norm")) {
      warn("transformers lacks this Conformer's layout, so only encore will load the saved folder");
    }
  }

  void keep_vocabulary(const fs::path& source, bool parakeet) {
    const char* needed = parakeet ? "tokenizer.json" : "vocab.json";
    files.merge(read_files(source, {needed, "tokenizer_config.json", "special_tokens_map.json",
                                    "added_tokens.json", "tokenizer.model"}));
    if (!files.contains(needed)) {
      fail(source.string(), " has a CTC head but no ", needed, ": save the model's tokenizer ",
           "there too, or make a new vocabulary with `load.new_head`");
    }
    const TranscriptEncoder further_check(source);
    files.try_emplace("tokenizer_config.json", wav2vec2_letter_files({})["tokenizer_config.json"]);
  }

  void make_vocabulary(const fs::path& manifest, bool parakeet,
                       std::vector<std::string>& overrides) {
    std::vector<std::string> letters = letters_in(listed);
    if (letters.empty()) fail(manifest.string(), ": every transcript is empty; fill them in");
    if (parakeet) letters.insert(letters.begin(), " ");
    for (auto& file : parakeet ? parakeet_letter_files(letters) : wav2vec2_letter_files(letters))
      files[file.first] = std::move(file.second);
    const int64_t count = std::ssize(letters);
    overrides.push_back(message("vocab_size=", count + (parakeet ? 1 : wav2vec2_special_tokens)));
    overrides.push_back(message("pad_token_id=", parakeet ? count : 0));
  }

  std::optional<CtcVocabulary> vocabulary_;
  bool has_vocabulary_of_base_ = false, has_new_vocabulary_ = false;
};

}  // namespace

std::unique_ptr<TuningTask> transcription_task(const TuningRequest& request) {
  return std::make_unique<Transcription>(request);
}

}  // namespace encore::io::detail
