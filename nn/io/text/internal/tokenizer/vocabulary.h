#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <encore/core/error.h>
#include <encore/nn/internal/limits.h>

namespace encore::io::detail {

/// Tokens and their ids. Of two equal tokens, the later one's id is used.
class Vocabulary {
 public:
  void add(const std::string& token, int64_t id) {
    namespace limits = internal::limits;
    if (id >= limits::tokens) fail("it has over ", limits::tokens, " tokens");
    if (std::ssize(token) > limits::token_bytes) {
      fail("token ", id, " is over ", limits::token_bytes, " bytes long");
    }
    ids_[token] = id;
    tokens_[id] = token;
    size_ = std::max(size_, id + 1);
  }

  std::optional<int64_t> id(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }
  std::optional<std::string> token(int64_t id) const {
    const auto found = tokens_.find(id);
    return found == tokens_.end() ? std::nullopt : std::optional(found->second);
  }
  const std::unordered_map<std::string, int64_t>& ids() const { return ids_; }
  /// One more than the largest id.
  int64_t size() const { return size_; }

 private:
  std::unordered_map<std::string, int64_t> ids_;
  std::unordered_map<int64_t, std::string> tokens_;
  int64_t size_ = 0;
};

/// Finds the tokens that a text starts with.
class Trie {
 public:
  void add(std::u32string_view token, int64_t id) {
    uint64_t node = 0;
    for (const char32_t code : token) {
      node = children_.try_emplace(edge(node, code), ids_.size()).first->second;
      if (node == ids_.size()) ids_.push_back(none);
    }
    ids_[node] = id;
  }

  /// Calls `visit(id, length)` for each, shortest first.
  template <class Visit>
  void for_each_prefix(std::u32string_view text, const Visit& visit) const {
    uint64_t node = 0;
    for (size_t at = 0; at < text.size(); ++at) {
      const auto child = children_.find(edge(node, text[at]));
      if (child == children_.end()) return;
      node = child->second;
      if (ids_[node] != none) visit(ids_[node], at + 1);
    }
  }

 private:
  static constexpr int64_t none = -1;
  static uint64_t edge(uint64_t node, char32_t code) { return node << 21 | code; }

  std::unordered_map<uint64_t, uint64_t> children_;
  std::vector<int64_t> ids_{none};
};

}  // namespace encore::io::detail
