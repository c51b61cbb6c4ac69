#include <unistr.h>

#include <charconv>
#include <cmath>
#include <optional>
#include <protozero/pbf_reader.hpp>

#include <encore/core/error.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/text/internal/sentencepiece.h>

namespace encore::io::detail {
namespace {

namespace limits = internal::limits;
using protozero::pbf_reader;
using protozero::pbf_wire_type;

constexpr std::string_view space_mark = "\u2581";

// Field numbers in sentencepiece_model.proto.
constexpr uint32_t model_piece = 1, model_trainer = 2, model_normalizer = 3, model_denormalizer = 5;
constexpr uint32_t piece_text = 1, piece_score = 2, piece_kind = 3;
constexpr uint32_t trainer_model_type = 3, trainer_unknown_text = 44, byte_pair_type = 2;
constexpr uint32_t normalizer_rules = 2, normalizer_dummy_prefix = 3, normalizer_extra_spaces = 4;

std::string text_in(pbf_reader part, uint32_t field, std::string value = {}) {
  while (part.next(field, pbf_wire_type::length_delimited)) value = part.get_string();
  return value;
}

int32_t number_in(pbf_reader part, uint32_t field, int32_t value) {
  while (part.next(field, pbf_wire_type::varint)) value = part.get_int32();
  return value;
}

float score_in(pbf_reader piece) {
  return piece.next(piece_score, pbf_wire_type::fixed32) ? piece.get_float() : 0;
}

bool is_piece(std::string_view text) {
  return !text.empty() && std::ssize(text) <= limits::token_bytes &&
         u8_check(reinterpret_cast<const uint8_t*>(text.data()), text.size()) == nullptr;
}

/// Of a piece such as `<0xE2>`.
std::optional<uint8_t> byte_of(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x")) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return byte;
}

/// Moves `bytes` to the end of `text`. Each that is not part of a character becomes U+FFFD.
void flush_bytes(std::string& bytes, std::string& text) {
  for (std::string_view rest = bytes; !rest.empty();) {
    ucs4_t letter = 0;
    const int length =
        u8_mbtoucr(&letter, reinterpret_cast<const uint8_t*>(rest.data()), rest.size());
    text += length > 0 ? rest.substr(0, length) : "\uFFFD";
    rest.remove_prefix(length > 0 ? length : 1);
  }
  bytes.clear();
}

[[noreturn]] void reject(const std::string& source) {
  fail(source, " is not a SentencePiece model: download or save the model again");
}

}  // namespace

SentencePiece::SentencePiece(const std::string& model, const std::string& source) {
  try {
    parse(model, source);
  } catch (const protozero::exception&) {
    reject(source);
  }
  if (pieces_.empty()) reject(source);
}

void SentencePiece::parse(const std::string& model, const std::string& source) {
  for (pbf_reader file(model); file.next();) {
    if (file.wire_type() != pbf_wire_type::length_delimited) reject(source);
    const uint32_t field = file.tag();
    const pbf_reader part = file.get_message();
    if (field == model_piece) {
      const std::string& piece = pieces_.emplace_back(text_in(part, piece_text));
      const Kind kind = kinds_.emplace_back(static_cast<Kind>(number_in(part, piece_kind, 1)));
      const float score = scores_.emplace_back(score_in(part));
      if (!is_piece(piece) || (kind == Kind::byte && !byte_of(piece)) || std::isnan(score)) {
        reject(source);
      }
      if (std::ssize(pieces_) > limits::tokens) {
        fail(source, " has over ", limits::tokens, " tokens: use another model");
      }
    } else if (field == model_trainer) {
      has_merges_ = number_in(part, trainer_model_type, 1) == byte_pair_type;
      unknown_text_ = text_in(part, trainer_unknown_text, unknown_text_);
    } else if (field == model_normalizer) {
      character_map_ = text_in(part, normalizer_rules);
      adds_first_space_ = number_in(part, normalizer_dummy_prefix, 1) != 0;
      removes_extra_spaces_ = number_in(part, normalizer_extra_spaces, 1) != 0;
    } else if (field == model_denormalizer && !text_in(part, normalizer_rules).empty()) {
      fail(source, " has denormalization rules, which are not implemented: use a model without");
    }
  }
}

std::string SentencePiece::decode(std::span<const int64_t> ids) const {
  std::string text, bytes;
  bool drops_space = adds_first_space_ || removes_extra_spaces_;
  for (const int64_t id : ids) {
    std::string_view piece = pieces_[id];
    if (kinds_[id] == Kind::byte) {
      bytes += static_cast<char>(byte_of(piece).value_or(0));
      continue;
    }
    flush_bytes(bytes, text);
    if (kinds_[id] == Kind::unknown) {
      text += unknown_text_;
    } else if (kinds_[id] != Kind::control) {
      if (drops_space && text.empty() && piece.starts_with(space_mark)) {
        piece.remove_prefix(space_mark.size());
        drops_space = removes_extra_spaces_;
      }
      text += replace_all(piece, space_mark, " ");
    }
  }
  flush_bytes(bytes, text);
  return text;
}

}  // namespace encore::io::detail
