// Trains a small encoder-decoder to write words backwards, and then decodes in two ways: with a
// hand-written loop that forgets to switch gradients off, and with a SequenceGenerator, which
// cannot forget.

#include <algorithm>
#include <iomanip>
#include <iostream>

#include <encore/encore.h>

using namespace encore;

// The letters a to j follow these two tokens.
constexpr int64_t start = 0, stop = 1, vocabulary = 12;
constexpr int64_t longest = 6, width = 48, heads = 4;
using Tokens = std::vector<int64_t>;

struct Reverser : nn::Module, nn::EncoderDecoder {
  nn::Embedding tokens{this, "tokens", vocabulary, width};
  nn::Parameter positions{this, "positions", randn({longest + 1, width})};
  nn::MultiheadAttention read{this, "read", width, heads}, recall{this, "recall", width, heads},
      look{this, "look", width, heads};
  nn::LayerNorm norm{this, "norm", width};
  nn::Dropout dropout{this, "dropout", 0.05};
  nn::Linear head{this, "head", width, vocabulary};

  Tensor embed(const Tensor& ids) const {
    return tokens(ids) + slice(positions, 0, 0, ids.size(1));
  }

  Tensor encode(const Tensor& ids, const Lengths& lengths) const {
    const Tensor x = embed(ids);
    return x + read(x, {.key_lengths = lengths});
  }

  /// The logits after each of `ids`, all at once, for training.
  Tensor decode(const Tensor& ids, const Tensor& memory, const Lengths& lengths) const {
    Tensor x = embed(ids);
    x = x + recall(x, {.causal = true});
    x = x + look(x, {.key_lengths = lengths, .memory = memory});
    return head(dropout(norm(x)));
  }

  /// The same a token at a time, for the generator.
  nn::Decoder start_decoding(const Tensor& ids, const Lengths& lengths,
                             const nn::DecoderLimits& limits) const override {
    const Tensor memory = encode(ids, lengths);
    nn::KeyValueCache cache(1, heads, limits);
    cache.set_memory(0, look.k_proj(memory), look.v_proj(memory), lengths);
    return [this, cache](const nn::DecoderStep& step) mutable {
      cache.advance(step);
      Tensor x = tokens(step.last_tokens) + select(positions, 0, step.position);
      x = x + recall.out_proj(
                  cache.attend_to_self(0, recall.q_proj(x), recall.k_proj(x), recall.v_proj(x)));
      x = x + look.out_proj(cache.attend_to_memory(0, look.q_proj(x)));
      return head(dropout(norm(x)));
    };
  }

  nn::BoundaryTokens boundary_tokens() const override { return {start, {stop}}; }
};

/// Random words, and what the decoder should write for them.
struct Batch {
  explicit Batch(int64_t count) {
    std::vector<Tokens> rows;
    for (int64_t i = 0; i < count; ++i) {
      Tokens word(2 + default_generator().below(longest - 1));
      for (int64_t& letter : word) letter = 2 + default_generator().below(vocabulary - 2);
      answers.emplace_back(word.rbegin(), word.rend()).push_back(stop);
      rows.push_back(word);
    }
    words = pad_rows(rows);
  }

  Padded words;
  std::vector<Tokens> answers;
};

void train(Reverser& model) {
  nn::AdamW optimizer(model.parameters(), {.lr = 3e-3});
  for (int step = 1; step <= 400; ++step) {
    const Batch batch(32);
    const auto& [ids, lengths] = batch.words;
    const Tensor previous = pad(slice(pad_rows(batch.answers).values, 1, 0, -1), 1, 1, 0, start);
    const Tensor loss = cross_entropy(model.decode(previous, model.encode(ids, lengths), lengths),
                                      pad_rows(batch.answers, ignore_label).values);
    backward(loss);
    optimizer.step();
    optimizer.zero_grad();
    if (step % 100 == 0) std::cout << "step " << step << ": loss " << loss.item() << "\n";
  }
}

/// Greedy search as one might write it. The score that it returns holds on to the whole tape.
Tensor score_by_hand(const Reverser& model, const Padded& words) {
  const Tensor memory = model.encode(words.values, words.lengths);
  Tensor written = full({memory.size(0), 1}, start, DType::i64);
  Tensor score = scalar(0);
  for (int64_t position = 0; position <= longest; ++position) {
    const Tensor next = log_softmax(select(model.decode(written, memory, words.lengths), 1, -1));
    score = score + sum(max(next, -1));
    written = concat({written, unsqueeze(argmax(next, -1), 1)}, 1);
  }
  return score;
}

std::string spelt(const Tokens& ids) {
  std::string text;
  for (const int64_t id : ids)
    text += id > stop ? std::string(1, static_cast<char>('a' + id - 2)) : "";
  return text;
}

int main() {
  const DefaultDevice device(parse_device("auto"));
  const auto live_bytes = [] { return memory_stats(default_device()).live_bytes; };
  Reverser model;
  train(model);  // and grad mode and training mode stay on

  const nn::SequenceGenerator generate(model, {.max_new_tokens = longest + 1, .beams = 3});
  const Batch test(40);
  const auto results = generate(test.words.values, test.words.lengths);
  size_t right = 0;
  for (size_t i = 0; i < results.size(); ++i) right += results[i][0].tokens == test.answers[i];
  std::cout << spelt(select(test.words.values, 0, 0).to_vector<int64_t>()) << " -> "
            << spelt(results[0][0].tokens) << "; " << right << " of " << results.size()
            << " new words are right\n\nlive bytes after each test batch\n"
            << "   generator     by hand\n";

  std::vector<int64_t> with_generator;
  for (int round = 0; round < 5; ++round) {
    generate(test.words.values, test.words.lengths);
    with_generator.push_back(live_bytes());
  }
  Tensor total = scalar(0);
  for (const int64_t bytes : with_generator) {
    total = total + score_by_hand(model, test.words);
    std::cout << std::setw(12) << bytes << std::setw(12) << live_bytes() << "\n";
  }
  const bool flat = with_generator.front() == with_generator.back();
  return flat && right >= results.size() * 9 / 10 ? 0 : 1;
}
