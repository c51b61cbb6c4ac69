#pragma once

#include <atomic>
#include <filesystem>
#include <unordered_map>

#include <encore/nn/io/text/internal/tokenizer/normalizers.h>
#include <encore/nn/io/text/internal/tokenizer/segmenters.h>
#include <encore/nn/io/text/internal/tokenizer/words.h>
#include <encore/nn/io/text/tokenizer.h>

namespace encore::io::detail {

/// A token that is found in the text as a whole, before the text is split into words.
struct AddedToken {
  std::string content;
  bool special = true;
  /// Whether it is looked for after the normalizers have run, in the form that they give it.
  bool normalized = false;
  /// Whether it takes in the white space before it, and after it.
  bool lstrip = false, rstrip = false;
  bool single_word = false;
};

/// A place in a row, for a special token or for all the tokens of one text.
struct Slot {
  /// As in `TokenSource`.
  int text = -1;
  int64_t id = 0;
  int64_t type = 0;
};

/// What stands between the texts of a pair: one separator, after which the tokens have type 1, or
/// two and no types.
enum class PairLayout { typed, two_separators };

/// A token of one text.
struct Token {
  int64_t id;
  TokenSource source;
};

/// The stages from text to tokens, in the order in which they run, and what else the files say.
struct TokenizerParts {
  std::unordered_map<int64_t, AddedToken> added;
  Trie added_as_typed, added_normalized;
  std::vector<Normalizer> normalizers;
  std::vector<Splitter> splitters;
  Segmenter segmenter;
  std::vector<Slot> single, pair;
  Joiner joiner;

  Vocabulary vocabulary;
  SpecialIds special_ids;
  bool splits_special_tokens = false, cleans_up_spaces = false, cuts_from_left = false;
  /// Whether the model is told which text of a pair each token is from.
  bool gives_token_types = true;
  /// RoBERTa's offsets leave out the spaces in a token, but for one that was put before the text.
  bool trims_offsets = false, adds_first_space = false;
  /// WordPiece's mark on a token that does not start a word.
  std::string continuation_prefix;
  std::optional<int64_t> model_max_length;
  /// transformers' name for this kind of tokenizer.
  std::string class_name;
  std::filesystem::path folder;
  std::vector<std::filesystem::path> files;
  mutable std::atomic<bool> has_warned = false;

  /// A row starts with `first`, and each text ends with `separator`.
  void set_templates(int64_t first, int64_t separator, PairLayout layout);
  /// Gives new tokens the next free ids. Call it once, after the normalizers are set.
  void add_tokens(std::span<const AddedToken> tokens);
  std::vector<Token> tokenize(std::string_view utf8) const;
  /// What an id decodes from. None for an id that has no token.
  std::optional<std::string> spelling(int64_t id) const;
};

/// Reads a model folder's tokenizer files as transformers does.
void read_tokenizer(const std::filesystem::path& model, TokenizerParts& parts);

}  // namespace encore::io::detail
