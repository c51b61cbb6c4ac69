#include <algorithm>

#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/ctc_decoders.h>
#include <encore/nn/io/text/internal/wav2vec2_tokens.h>

namespace encore::io::detail {
namespace {

class Wav2Vec2Decoder : public CtcDecoder, Wav2Vec2Tokens {
 public:
  using Wav2Vec2Tokens::Wav2Vec2Tokens;
  int64_t size() const override { return std::ssize(tokens); }
  int64_t blank_id() const override {
    int64_t lowest = size();
    for (const auto& [id, token] : tokens) lowest = token == blank ? std::min(lowest, id) : lowest;
    return lowest;
  }

  std::string decode(std::span<const int64_t> frame_ids) const override {
    std::string text;
    const std::string* previous = &blank;
    for (const int64_t id : frame_ids) {
      const auto found = tokens.find(id);
      const std::string& token = found == tokens.end() ? unknown : found->second;
      if (token != *previous && token != blank) text += token == word_delimiter ? space : token;
      previous = &token;
    }
    text = std::string(strip(text));
    if (lowers_case) text = lower_case(text);
    return cleans_up_spaces ? clean_up_spaces(text) : text;
  }
};

}  // namespace

std::shared_ptr<const CtcDecoder> wav2vec2_decoder(const std::filesystem::path& folder) {
  return std::make_shared<Wav2Vec2Decoder>(folder);
}

}  // namespace encore::io::detail
