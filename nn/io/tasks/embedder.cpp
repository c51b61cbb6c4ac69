#include <algorithm>
#include <cmath>
#include <numeric>

#include <encore/autograd/grad_mode.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tasks/embedder.h>
#include <encore/nn/io/tasks/internal/finite.h>
#include <encore/nn/io/tasks/internal/sentence_modules.h>
#include <encore/nn/io/text/internal/row_length.h>
#include <encore/nn/io/text/internal/tokenizer/normalizers.h>
#include <encore/nn/models/internal/families.h>
#include <encore/ops/arithmetic.h>
#include <encore/ops/autocast.h>
#include <encore/ops/compare.h>
#include <encore/ops/join.h>
#include <encore/ops/matmul.h>
#include <encore/ops/reduce.h>
#include <encore/ops/view.h>

namespace encore::io {
namespace {

using detail::Pooling;

const std::filesystem::path& of_text(const std::filesystem::path& folder,
                                     const nn::LoadOptions& load) {
  const nn::Config config = detail::ModelFiles(folder).config(load.overrides);
  if (!internal::reads_text(config)) config.reject("model_type", "embedding needs a model of text");
  return folder;
}

std::string prompt_of(const detail::SentenceModules& modules, const EmbedOptions& options) {
  if (options.prompt && options.prompt_name) fail("give a prompt or its name, not both");
  if (options.prompt) return *options.prompt;
  const std::string name = options.prompt_name.value_or(modules.default_prompt_name);
  if (name.empty()) return "";
  if (const auto found = modules.prompts.find(name); found != modules.prompts.end())
    return found->second;
  std::string known;
  for (const auto& [other, prompt] : modules.prompts) known += (known.empty() ? "" : ", ") + other;
  fail("the model has no prompt named \"", name,
       "\": ", known.empty() ? "it has none, so give the prompt's text" : "it has " + known);
}

/// Each token's share of the result, for a row whose tokens `begin` to `end` are pooled. For `max`,
/// only whether it has one matters.
void set_shares(Pooling pooling, int64_t begin, int64_t end, std::span<float> shares) {
  if (begin >= end) return;
  if (pooling == Pooling::first) end = begin + 1;
  if (pooling == Pooling::last) begin = end - 1;
  double total = 0;
  for (int64_t at = begin; at < end; ++at)
    total += shares[at] = static_cast<float>(pooling == Pooling::weighted_mean ? at + 1 : 1);
  const double divisor = pooling == Pooling::mean_by_root ? std::sqrt(total) : total;
  for (float& share : shares) share = static_cast<float>(share / divisor);
}

}  // namespace

Embedder::Embedder(const std::filesystem::path& folder, nn::LoadOptions load,
                   const EmbedOptions& options)
    : modules_(std::make_shared<const detail::SentenceModules>(of_text(folder, load))),
      tokenizer_(folder),
      options_(options),
      prompt_(prompt_of(*modules_, options)) {
  if (options.batch < 1) fail("an embedder's batch must be at least 1");
  load.head = nn::Head::none;
  model_ = detail::ModelFiles(folder).load(load);
  const nn::Config& config = model_->config();
  max_length_ =
      options.max_length || !modules_->max_length
          ? detail::longest_row(config, tokenizer_, options.max_length)
          : std::min(*modules_->max_length, detail::most_positions(config).value_or(INT64_MAX));
  if (!options.max_length && !modules_->max_length)  // even where positions are relative
    max_length_ = std::min(max_length_, config.integer("max_position_embeddings", max_length_));
  if (!modules_->pools_prompt && !prompt_.empty()) {
    const Encoding alone = prepare("");
    skipped_ =
        std::ssize(alone.ids) - (!alone.ids.empty() && alone.sources.back().text < 0 ? 1 : 0);
  }
  if (!modules_->are_listed && load.device != meta()) {
    warn(message(folder.string(), " has no modules.json, as a sentence-transformers model has, so ",
                 "each vector is the mean over its tokens"));
  }
}

Encoding Embedder::prepare(std::string_view text) const {
  std::string whole = prompt_ + std::string(text);
  // Text that is not UTF-8 is left for the tokenizer to report.
  if (const detail::Letters letters(modules_->lower_case ? whole : "");
      detail::to_utf8(letters.codes) == whole)
    whole = detail::to_utf8(detail::normalizers::lower_case()(letters).codes);
  Encoding row = tokenizer_.encode(whole, {.max_length = max_length_, .warn = options_.warn});
  if (row.ids.empty()) fail("the text has no tokens: fill it in or leave it out");
  return row;
}

Tensor Embedder::pooled(const nn::ModelOutput& output) const {
  const Autocast exact(std::nullopt);
  const Tensor x = output.last_hidden_state.to(DType::f32);
  const int64_t rows = x.size(0), time = x.size(1);
  Tensors parts;
  for (const Pooling pooling : modules_->poolings) {
    std::vector<float> all(rows * time);
    for (int64_t row = 0; row < rows; ++row)
      set_shares(pooling, skipped_, output.lengths[row], std::span(all).subspan(row * time, time));
    const Tensor shares = tensor(all, {rows, 1, time}, x.device());
    parts.push_back(pooling == Pooling::max
                        ? max(where(transpose(shares, 1, 2) > 0, x, -HUGE_VAL), 1)
                        : squeeze(matmul(shares, x), 1));
  }
  Tensor vectors = concat(parts, 1);
  constexpr double shortest = 1e-12;
  if (modules_->normalizes)
    vectors = vectors / maximum(sqrt(sum(square(vectors), 1, true)), shortest);
  return slice(vectors, 1, 0, std::min(vectors.size(1), modules_->kept_size.value_or(INT64_MAX)));
}

std::vector<std::vector<float>> Embedder::from_tokens(std::span<const Encoding> rows) const {
  const NoGrad no_grad;
  std::vector<size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  // The longest first, so that too little memory shows at once.
  std::ranges::stable_sort(order, std::greater(), [&](size_t row) { return rows[row].ids.size(); });
  std::vector<std::vector<float>> vectors(rows.size());
  for (std::span<const size_t> rest = order; !rest.empty();) {
    std::vector<Encoding> batch;
    for (const size_t row : rest.first(std::min(std::ssize(rest), options_.batch)))
      batch.push_back(rows[row]);
    const Tensor result =
        detail::checked_outputs(pooled((*model_)(tokenizer_.batch(batch))).to(cpu()));
    for (int64_t i = 0; i < std::ssize(batch); ++i)
      vectors[rest[i]] = select(result, 0, i).to_vector();
    rest = rest.subspan(batch.size());
  }
  return vectors;
}

std::vector<std::vector<float>> Embedder::operator()(const std::vector<std::string>& texts) const {
  std::vector<Encoding> rows;
  rows.reserve(texts.size());
  for (const std::string& text : texts) rows.push_back(prepare(text));
  return from_tokens(rows);
}

}  // namespace encore::io
