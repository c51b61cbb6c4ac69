#include <algorithm>
#include <utility>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/nemo/internal/nemo_file.h>
#include <encore/nn/io/tasks/internal/finite.h>
#include <encore/nn/io/tasks/internal/readouts.h>
#include <encore/nn/io/tasks/predictor.h>
#include <encore/nn/io/text/internal/row_length.h>
#include <encore/nn/models/internal/families.h>
#include <encore/nn/weights/internal/model_folder.h>
#include <encore/ops/index.h>
#include <encore/ops/view.h>

namespace encore::io {
namespace {

using nn::Head;

// What models are usually fine-tuned with for question answering.
constexpr int64_t usual_window = 384, usual_overlap = 128;

std::unique_ptr<nn::Model> load_text_model(const std::filesystem::path& folder,
                                           nn::LoadOptions options) {
  if (!detail::is_nemo(folder)) internal::check_model_folder(folder);
  const detail::ModelFiles files(folder);
  const nn::Config config = files.config(options.overrides);
  // Pretrained DeBERTas are published without `architectures`. The weights tell a head for masks
  // from any other, but not a classifier from a tagger.
  if (!options.head && config.texts("architectures").empty() && internal::reads_text(config) &&
      config.text("model_type", "") != "t5") {
    if (internal::has_weights(files.base()) && !files.has_trained_head(config, Head::masked_lm)) {
      config.reject("architectures",
                    "if the model has a head, set architectures to its class in transformers; "
                    "otherwise use `encore embed`, or fine-tune it with `encore train`");
    }
    options.head = Head::masked_lm;
  }
  std::unique_ptr<nn::Model> model = files.load(options);
  const Head head = model->head();
  if (head == Head::none || head == Head::ctc || head == Head::generation) {
    fail(folder.string(), " has no head that classifies, tags, answers or fills masks: ",
         head == Head::none  ? "use `encore embed`, or fine-tune it with `encore train`"
         : head == Head::ctc ? "use `encore transcribe`"
                             : "use `encore generate`");
  }
  return model;
}

}  // namespace

Predictor::Predictor(const std::filesystem::path& folder, const nn::LoadOptions& load,
                     const PredictOptions& options)
    : model_(load_text_model(folder, load)),
      tokenizer_(folder),
      options_(options),
      labels_(model_->config().labels()),
      max_length_(detail::longest_row(model_->config(), tokenizer_, options.max_length)) {
  if (model_->head() == Head::question_answering && !options.max_length)
    max_length_ = std::min(max_length_, usual_window);
  if (std::min({options.batch, options.candidates, options.longest_answer}) < 1) {
    fail("a predictor's batch, candidates and longest_answer must each be at least 1");
  }
  if (model_->head() == Head::masked_lm && !tokenizer_.special_ids().mask) {
    fail(folder.string(), " has no mask token: set mask_token in tokenizer_config.json");
  }
}

Predictor::Input Predictor::prepare(std::string text, std::optional<std::string> pair) const {
  const Head head = model_->head();
  const int64_t overlap = std::min(max_length_ / 2, usual_overlap);
  const EncodeOptions truncation{.max_length = max_length_, .warn = options_.warn};
  if (pair && pair->empty()) pair.reset();
  std::vector<Encoding> rows;
  if (head == Head::question_answering) {
    if (!pair) fail("the question has no context: give it as text_pair");
    rows = tokenizer_.encode_pair_windows(text, *pair, max_length_, overlap);
  } else if (head == Head::token_classification) {
    if (pair) fail("a tagger takes one text, not a pair: leave out text_pair");
    rows = tokenizer_.encode_windows(text, max_length_, overlap);
  } else {
    rows.push_back(pair ? tokenizer_.encode_pair(text, *pair, truncation)
                        : tokenizer_.encode(text, truncation));
  }
  if (rows[0].ids.empty()) fail("the text has no tokens: fill it in or leave it out");
  if (head == Head::masked_lm && detail::mask_places(rows[0], tokenizer_).empty()) {
    const auto mask = tokenizer_.token(tokenizer_.special_ids().mask.value_or(-1));
    fail("the text has no ", mask.value_or("mask"),
         rows[0].dropped > 0 ? message(" within the maximum length of ", max_length_, " tokens")
                             : "",
         ": put one where a token is to be guessed");
  }
  return {std::move(text), std::move(pair), std::move(rows)};
}

std::vector<Prediction> Predictor::operator()(std::span<const Input> inputs) const {
  const NoGrad no_grad;
  const Head head = model_->head();
  std::vector<Encoding> rows;
  for (const Input& input : inputs) rows.insert(rows.end(), input.rows.begin(), input.rows.end());

  std::vector<detail::Logits> logits;
  for (std::span<const Encoding> rest = rows; !rest.empty();) {
    const auto batch = rest.first(std::min(std::ssize(rest), options_.batch));
    const Tensor all = (*model_)(tokenizer_.batch(batch)).logits;
    for (int64_t i = 0; i < std::ssize(batch); ++i) {
      Tensor own = select(all, 0, i);
      if (head == Head::masked_lm) {
        own = index_select(own, 0, tensor(detail::mask_places(batch[i], tokenizer_), all.device()));
      } else if (head != Head::classification) {
        own = slice(own, 0, 0, std::ssize(batch[i].ids));
      }
      logits.push_back(detail::checked_outputs(own).to_vector());
    }
    rest = rest.subspan(batch.size());
  }

  const auto read = [&](const Input& input, std::span<const detail::Logits> own) {
    switch (head) {
      case Head::token_classification:
        return detail::read_entities(input, own, tokenizer_, labels_, options_.tag_whole_words);
      case Head::question_answering:
        return detail::read_answer(input, own, options_.longest_answer);
      case Head::masked_lm:
        return detail::read_candidates(input.rows[0], own[0], tokenizer_, options_.candidates);
      default:
        return detail::read_class(own[0], labels_, model_->config().text("problem_type", ""));
    }
  };
  std::vector<Prediction> predictions;
  size_t done = 0;
  for (const Input& input : inputs) {
    if (input.rows.empty()) fail("an input has no rows: make it with Predictor::prepare");
    predictions.push_back(read(input, std::span(logits).subspan(done, input.rows.size())));
    done += input.rows.size();
  }
  return predictions;
}

Prediction Predictor::operator()(std::string text, std::optional<std::string> pair) const {
  const Input input = prepare(std::move(text), std::move(pair));
  return (*this)(std::span(&input, 1)).front();
}

}  // namespace encore::io
