#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include <encore/nn/io/tables/internal/table_text.h>

// The data of taggers: a table with a sentence in each row, or CoNLL's columns, with a word on each
// line and an empty line after each sentence.

namespace encore::io::detail {

struct TaggedSentence {
  int64_t line = 0;
  std::vector<std::string> words{}, tags{};
};

bool is_conll(const TableText& table);
/// Whether it is that, or has the columns of words and tags, or `columns` names one of them.
bool has_tagged_sentences(const TableText& table,
                          const std::map<std::string, std::string>& columns);
/// Whether the column of words has lists, and not, say, their count.
bool has_lists_of_words(const TableText& table);

/// `columns` maps `tokens` and `ner_tags` to names, or for CoNLL to numbers from 1. A sentence that
/// cannot be read goes to `on_problem`, with its line.
std::vector<TaggedSentence> read_tagged_sentences(
    const TableText& table, const std::map<std::string, std::string>& columns,
    const std::function<void(int64_t line, const std::string& problem)>& on_problem);

}  // namespace encore::io::detail
