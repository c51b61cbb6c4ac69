#include <unictype.h>
#include <unistr.h>

#include <functional>
#include <set>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/ctc_decoders.h>
#include <encore/nn/io/text/internal/sentencepiece.h>

namespace encore::io::detail {
namespace {

/// Removes the first character's bytes from a text that is not empty, and returns them.
std::string_view take_letter(std::string_view& text, ucs4_t& letter) {
  const int length = u8_mbtouc(&letter, reinterpret_cast<const uint8_t*>(text.data()), text.size());
  const std::string_view bytes = text.substr(0, length);
  text.remove_prefix(length);
  return bytes;
}

/// NeMo counts no mark in a special token, or in a piece that starts or continues a word.
std::set<ucs4_t> punctuation_in(const std::vector<std::string>& tokens) {
  std::set<ucs4_t> marks;
  for (std::string_view token : tokens) {
    if ((token.starts_with('[') && token.ends_with(']')) ||
        (token.starts_with('<') && token.ends_with('>')) || token.starts_with("##") ||
        token.starts_with("\u2581")) {
      continue;
    }
    for (ucs4_t letter = 0; !token.empty();) {
      take_letter(token, letter);
      if (uc_is_general_category(letter, UC_PUNCTUATION)) marks.insert(letter);
    }
  }
  return marks;
}

class NemoDecoder : public CtcDecoder {
 public:
  using Join = std::function<std::string(const std::vector<int64_t>&)>;

  NemoDecoder(const std::vector<std::string>& tokens, Join join)
      : blank_(std::ssize(tokens)), punctuation_(punctuation_in(tokens)), join_(std::move(join)) {}

  int64_t size() const override { return blank_ + 1; }

  std::string decode(std::span<const int64_t> frame_ids) const override {
    const std::vector<int64_t> ids = collapse(frame_ids, blank_);
    for (const int64_t id : ids) {
      if (id < 0 || id > blank_) fail("cannot decode id ", id, ": the ids are 0 to ", blank_);
    }
    return without_space_before_punctuation(join_(ids));
  }

 private:
  std::string without_space_before_punctuation(std::string_view text) const {
    std::string result;
    size_t space_bytes = 0;
    for (ucs4_t letter = 0; !text.empty();) {
      const std::string_view bytes = take_letter(text, letter);
      if (punctuation_.contains(letter)) result.resize(result.size() - space_bytes);
      result += bytes;
      space_bytes = strip(bytes).empty() ? bytes.size() : 0;
    }
    return result;
  }

  int64_t blank_;
  std::set<ucs4_t> punctuation_;
  Join join_;
};

}  // namespace

std::shared_ptr<const CtcDecoder> sentencepiece_decoder(const std::string& model,
                                                        const std::string& source) {
  const SentencePiece tokenizer(model, source);
  return std::make_shared<NemoDecoder>(
      tokenizer.pieces(),
      [tokenizer](const std::vector<int64_t>& ids) { return tokenizer.decode(ids); });
}

std::shared_ptr<const CtcDecoder> label_decoder(const std::vector<std::string>& labels) {
  return std::make_shared<NemoDecoder>(labels, [labels](const std::vector<int64_t>& ids) {
    std::string text;
    for (const int64_t id : ids) text += labels[id];
    return text;
  });
}

}  // namespace encore::io::detail
