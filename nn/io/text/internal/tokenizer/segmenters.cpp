#include <algorithm>
#include <queue>

#include <encore/core/error.h>
#include <encore/nn/io/text/internal/tokenizer/letters.h>
#include <encore/nn/io/text/internal/tokenizer/segmenters.h>

namespace encore::io::detail::segmenters {
namespace {

/// The ids of the tokens `<0x00>` to `<0xFF>`. Empty unless the vocabulary has them all.
std::vector<int64_t> byte_tokens(const Vocabulary& vocabulary) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::vector<int64_t> ids;
  for (const char high : digits) {
    for (const char low : digits) {
      const std::optional<int64_t> id = vocabulary.id(message("<0x", high, low, ">"));
      if (!id) return {};
      ids.push_back(*id);
    }
  }
  return ids;
}

class Unigram {
 public:
  Unigram(const Vocabulary& vocabulary, std::vector<double> scores, int64_t unknown,
          bool byte_fallback)
      : scores_(std::move(scores)), unknown_(unknown) {
    if (unknown < 0 || unknown >= std::ssize(scores_)) {
      fail("the unknown token's id, ", unknown, ", is not one of the ", scores_.size(), " tokens");
    }
    unknown_score_ = std::ranges::min(scores_) - 10;
    for (const auto& [token, id] : vocabulary.ids()) tokens_.add(to_codes(token), id);
    if (byte_fallback) bytes_ = byte_tokens(vocabulary);
  }

  std::vector<Piece> operator()(std::u32string_view word) const {
    const std::vector<Path> best = best_paths(word);
    std::vector<Piece> pieces;
    for (size_t end = word.size(); end > 0; end = best[end].begin) {
      if (best[end].id == unknown_ && !pieces.empty() && pieces.back().id == unknown_) {
        pieces.back().begin = best[end].begin;
      } else {
        pieces.push_back({best[end].id, best[end].begin, end});
      }
    }
    std::ranges::reverse(pieces);
    return bytes_.empty() ? pieces : with_bytes(word, pieces);
  }

 private:
  /// A cut of the start of a word, by its last token.
  struct Path {
    double score = 0;
    int64_t id = -1;
    size_t begin = 0;
  };

  /// The best for each length.
  std::vector<Path> best_paths(std::u32string_view word) const {
    std::vector<Path> best(word.size() + 1);
    for (size_t begin = 0; begin < word.size(); ++begin) {
      const auto offer = [&](int64_t id, size_t length, double score) {
        const Path path{best[begin].score + score, id, begin};
        Path& old = best[begin + length];
        if (old.id < 0 || path.score > old.score) old = path;
      };
      bool is_known = false;
      tokens_.for_each_prefix(word.substr(begin), [&](int64_t id, size_t length) {
        offer(id, length, scores_[id]);
        is_known = is_known || length == 1;
      });
      if (!is_known) offer(unknown_, 1, unknown_score_);
    }
    return best;
  }

  std::vector<Piece> with_bytes(std::u32string_view word, const std::vector<Piece>& pieces) const {
    std::vector<Piece> result;
    for (const Piece& piece : pieces) {
      if (piece.id != unknown_) {
        result.push_back(piece);
        continue;
      }
      for (const unsigned char byte : to_utf8(word.substr(piece.begin, piece.end - piece.begin))) {
        result.push_back({bytes_[byte], piece.begin, piece.end});
      }
    }
    return result;
  }

  Trie tokens_;
  std::vector<double> scores_;
  std::vector<int64_t> bytes_;
  int64_t unknown_;
  double unknown_score_ = 0;
};

class WordPieces {
 public:
  WordPieces(const Vocabulary& vocabulary, int64_t unknown, const WordPieceRules& rules)
      : unknown_(unknown), longest_word_(rules.longest_word) {
    for (const auto& [token, id] : vocabulary.ids()) {
      starts_.add(to_codes(token), id);
      if (token.starts_with(rules.prefix))
        rests_.add(to_codes(token.substr(rules.prefix.size())), id);
    }
  }

  std::vector<Piece> operator()(std::u32string_view word) const {
    std::vector<Piece> pieces;
    for (size_t begin = 0; begin < word.size(); begin = pieces.back().end) {
      Piece longest{unknown_, begin, begin};
      if (std::ssize(word) <= longest_word_) {
        (begin == 0 ? starts_ : rests_)
            .for_each_prefix(word.substr(begin), [&](int64_t id, size_t length) {
              longest = {id, begin, begin + length};
            });
      }
      if (longest.end == begin) return {{unknown_, 0, word.size()}};
      pieces.push_back(longest);
    }
    return pieces;
  }

 private:
  Trie starts_, rests_;
  int64_t unknown_, longest_word_;
};

class BytePairs {
 public:
  BytePairs(const Vocabulary& vocabulary, const Merges& merges, const UnknownLetters& unknown)
      : unknown_(unknown) {
    if (unknown.as_bytes) bytes_ = byte_tokens(vocabulary);
    for (const auto& [token, id] : vocabulary.ids()) {
      const std::u32string codes = to_codes(token);
      if (codes.size() == 1) letters_[codes[0]] = id;
    }
    for (size_t rank = 0; rank < merges.size(); ++rank) {
      const auto id_of = [&](const std::string& token) {
        if (const auto id = vocabulary.id(token)) return *id;
        fail("merge ", rank + 1, " needs the token \"", token, "\", which the vocabulary lacks");
      };
      const auto& [left, right] = merges[rank];
      rules_[key(id_of(left), id_of(right))] = {rank, id_of(left + right)};
    }
  }

  std::vector<Piece> operator()(std::u32string_view word) const {
    std::vector<Link> links;
    const auto add = [&](int64_t id, size_t at) {
      links.push_back({{id, at, at + 1}, links.size() - 1, links.size() + 1});
    };
    for (size_t at = 0; at < word.size(); ++at) {
      if (const auto letter = letters_.find(word[at]); letter != letters_.end()) {
        add(letter->second, at);
      } else if (!bytes_.empty()) {
        for (const char byte : to_utf8(word.substr(at, 1)))
          add(bytes_[static_cast<uint8_t>(byte)], at);
      } else if (unknown_.fused && !links.empty() && links.back().piece.id == unknown_.id) {
        links.back().piece.end = at + 1;
      } else if (unknown_.id) {
        add(*unknown_.id, at);
      }
    }
    merge(links);
    std::vector<Piece> pieces;
    for (size_t at = 0; at < links.size(); at = links[at].next) pieces.push_back(links[at].piece);
    return pieces;
  }

 private:
  struct Rule {
    size_t rank;
    int64_t id;
  };
  /// An index outside the list stands for no neighbour.
  struct Link {
    Piece piece;
    size_t previous, next;
  };

  static uint64_t key(uint64_t left, uint64_t right) { return left << 32 | right; }

  const Rule* rule_at(const std::vector<Link>& links, size_t at) const {
    if (at >= links.size() || links[at].next >= links.size()) return nullptr;
    const auto found = rules_.find(key(links[at].piece.id, links[links[at].next].piece.id));
    return found == rules_.end() ? nullptr : &found->second;
  }

  void merge(std::vector<Link>& links) const {
    using RankAndPlace = std::pair<size_t, size_t>;
    std::priority_queue<RankAndPlace, std::vector<RankAndPlace>, std::greater<>> queue;
    const auto offer = [&](size_t at) {
      if (const Rule* rule = rule_at(links, at)) queue.emplace(rule->rank, at);
    };
    for (size_t at = 0; at < links.size(); ++at) offer(at);
    while (!queue.empty()) {
      const auto [rank, at] = queue.top();
      queue.pop();
      const Rule* rule = rule_at(links, at);
      if (!rule || rule->rank != rank) continue;  // one of the two was merged since
      Link& left = links[at];
      Link& right = links[left.next];
      left.piece = {rule->id, left.piece.begin, right.piece.end};
      left.next = std::exchange(right.next, links.size());
      if (left.next < links.size()) links[left.next].previous = at;
      offer(left.previous);
      offer(at);
    }
  }

  std::unordered_map<char32_t, int64_t> letters_;
  std::unordered_map<uint64_t, Rule> rules_;
  UnknownLetters unknown_;
  std::vector<int64_t> bytes_;
};

}  // namespace

Segmenter unigram(const Vocabulary& vocabulary, std::vector<double> scores, int64_t unknown,
                  bool byte_fallback) {
  return Unigram(vocabulary, std::move(scores), unknown, byte_fallback);
}

Segmenter word_pieces(const Vocabulary& vocabulary, const std::string& unknown,
                      const WordPieceRules& rules) {
  const std::optional<int64_t> id = vocabulary.id(unknown);
  if (!id) fail("the vocabulary lacks the unknown token, \"", unknown, "\"");
  return WordPieces(vocabulary, *id, rules);
}

Segmenter byte_pairs(const Vocabulary& vocabulary, const Merges& merges,
                     const UnknownLetters& unknown) {
  return BytePairs(vocabulary, merges, unknown);
}

}  // namespace encore::io::detail::segmenters
