#include <algorithm>
#include <set>
#include <utility>

#include <encore/core/error.h>
#include <encore/nn/io/internal/text.h>
#include <encore/nn/io/tables/internal/list_cells.h>
#include <encore/nn/io/tables/internal/tagged_sentences.h>

namespace encore::io::detail {
namespace {

using Renamed = std::map<std::string, std::string>;
using OnProblem = std::function<void(int64_t, const std::string&)>;
using Fields = std::vector<std::string_view>;

Column words_column() {
  return {.names = {"tokens", "words", "token", "word"}, .required = true, .may_be_list = true};
}
Column tags_column() {
  return {
      .names = {"ner_tags", "tags", "labels", "ner", "upos", "pos_tags", "ner_tag", "tag", "label"},
      .required = true,
      .may_be_list = true};
}

/// At runs of `separators`.
Fields split_at(std::string_view text, std::string_view separators) {
  Fields fields;
  for (size_t at = 0; (at = text.find_first_not_of(separators, at)) != std::string_view::npos;)
    at += fields.emplace_back(text.substr(at, text.find_first_of(separators, at) - at)).size();
  return fields;
}

bool is_quoted(std::string_view field) {
  return field.size() > 1 && field.starts_with('"') && field.ends_with('"');
}

/// A word may be in quotes of its own, but a tag is not. So where the last field is quoted, a
/// program has quoted the fields. Those that hold quotes are left for `word_in`.
void unquote(Fields& fields) {
  if (fields.empty() || !is_quoted(strip(fields.back()))) return;
  for (std::string_view& field : fields) {
    const std::string_view bare = strip(field);
    if (is_quoted(bare) && bare.find('"', 1) + 1 == bare.size())
      field = bare.substr(1, bare.size() - 2);
  }
  std::erase(fields, "");
}

/// A spreadsheet quotes a field that holds a quote, and doubles that quote.
std::string word_in(std::string_view field) {
  if (!is_quoted(field)) return std::string(field);
  const std::string_view inside = field.substr(1, field.size() - 2);
  return inside.find("\"\"") == inside.npos ? std::string(field)
                                            : replace_all(inside, "\"\"", "\"");
}

/// Each line's fields. An empty line has none, nor has the mark between two documents.
std::vector<Fields> lines_of(std::string_view text) {
  std::vector<Fields> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    // Between tabs, a word may have spaces in it.
    Fields& fields =
        lines.emplace_back(split_at(line, strip(line).find('\t') != line.npos ? "\t" : " \t"));
    unquote(fields);
    if (strip(line).empty() || fields.empty() || fields[0] == "-DOCSTART-") fields.clear();
  }
  return lines;
}

/// The count of fields that most lines have.
size_t usual_width(const std::vector<Fields>& lines) {
  std::map<size_t, int64_t> counts;
  for (const Fields& fields : lines)
    counts[fields.size()] += fields.empty() || fields[0][0] == '#' ? 0 : 1;
  return counts.empty() ? 0 : std::ranges::max_element(counts, {}, [](auto& entry) {
                                return entry.second;
                              })->first;
}

bool is_entity_tag(std::string_view tag) {
  return tag.size() > 2 && tag[1] == '-' && std::string_view("BIESLU").find(tag[0]) != tag.npos;
}

class ConllReader {
 public:
  ConllReader(const TableText& table, const Renamed& columns)
      : lines_(lines_of(table.text)), width_(usual_width(lines_)) {
    if (width_ < 2)
      fail(table.path.string(), " has no tags: write each word and then its tag on a line");
    const auto is_numbered = [&](const Fields& fields) {
      return fields.size() != width_ || fields[0][0] == '#' ||
             (fields[0][0] >= '0' && fields[0][0] <= '9');
    };
    is_numbered_ = width_ > 2 && std::ranges::all_of(lines_, is_numbered);
    constexpr size_t conll_u_width = 10, conll_u_tag = 3;
    tag_ = is_numbered_ && width_ == conll_u_width ? conll_u_tag : last_column_of_tags();
    word_ = is_numbered_ || tag_ == 0 ? 1 : 0;
    for (const auto& [own, number] : columns) {
      const int64_t column = parse_count(number).value_or(0);
      if ((own != "tokens" && own != "ner_tags") || column < 1 ||
          column > static_cast<int64_t>(width_)) {
        fail("`columns[\"", own, "\"] = \"", number, "\"`: ", table.path.string(),
             " has CoNLL's columns, so give tokens or ner_tags a number from 1 to ", width_);
      }
      (own == "tokens" ? word_ : tag_) = column - 1;
    }
    for (const Fields& fields : lines_) {
      if (fields.size() == width_ && fields[0][0] != '#') tags_.insert(strip(fields[tag_]));
    }
  }

  std::vector<TaggedSentence> read(const OnProblem& on_problem) const {
    std::vector<TaggedSentence> sentences;
    bool is_open = false;
    for (int64_t line = 1; line <= std::ssize(lines_); ++line) {
      const Fields& fields = lines_[line - 1];
      is_open = is_open && !fields.empty();
      if (fields.empty() || (!is_open && is_comment_or_header(fields))) continue;
      if (fields.size() != width_) {
        on_problem(line, message("it has ", fields.size(), " columns, unlike the ", width_,
                                 " of most lines; correct it or remove it"));
        continue;
      }
      // CoNLL-U's `1-2` is a contraction whose words follow, and `1.1` a word that is left unsaid.
      if (is_numbered_ && !parse_count(fields[0])) continue;
      if (!std::exchange(is_open, true)) sentences.push_back({line});
      sentences.back().words.push_back(word_in(fields[word_]));
      sentences.back().tags.push_back(word_in(strip(fields[tag_])));
    }
    return sentences;
  }

 private:
  /// The last that mostly marks entities, or if none does, the last of all.
  size_t last_column_of_tags() const {
    for (size_t column = width_; column-- > 0;) {
      int64_t margin = 0;
      for (const Fields& fields : lines_) {
        if (fields.size() == width_)
          margin += strip(fields[column]) == "O" || is_entity_tag(fields[column]) ? 1 : -1;
      }
      if (margin > 0) return column;
    }
    return width_ - 1;
  }

  /// `#` may also be a word, and then has a tag.
  bool is_comment_or_header(const Fields& fields) const {
    if (fields[0][0] == '#') {
      return fields.size() != width_ ||
             !(tags_.contains(strip(fields[tag_])) || is_entity_tag(fields[tag_]));
    }
    return fields.size() == width_ &&
           std::ranges::count(tags_column().names, fold_case(strip(fields[tag_]))) > 0 &&
           std::ranges::count(words_column().names, fold_case(fields[word_])) > 0;
  }

  std::vector<Fields> lines_;
  size_t width_, word_ = 0, tag_ = 0;
  bool is_numbered_ = false;
  std::set<std::string_view> tags_;
};

/// A list, or else words with spaces between them.
std::vector<std::string> items_of(const std::string& cell) {
  if (auto items = list_in(cell)) return std::move(*items);
  const Fields fields = split_at(cell, " \t\n");
  return {fields.begin(), fields.end()};
}

}  // namespace

bool is_conll(const TableText& table) {
  if (fold_case(table.path.extension().string()).starts_with(".conll")) return true;
  if (strip(table.text).starts_with('{')) return false;
  const std::vector<Fields> lines = lines_of(strip(table.text));
  const size_t width = usual_width(lines);
  int64_t gaps = 0, others = 0, words = 0, outside = 0, inside = 0;
  for (const Fields& fields : lines) {
    if (fields.empty() || fields[0][0] == '#') {
      gaps += fields.empty() ? 1 : 0;
    } else if (fields.size() != width || fields[0].find(' ') != std::string_view::npos) {
      ++others;
    } else {
      ++words;
      outside += strip(fields.back()) == "O" ? 1 : 0;
      inside +=
          is_entity_tag(fields.back()) && fields.back().find(' ') == std::string_view::npos ? 1 : 0;
    }
  }
  if (width < 2 || others * 10 > words) return false;
  if (inside > 0 && (inside + outside) * 2 > words) return true;
  return gaps > 0 && !table.has_column(text_column().names) &&
         !table.has_column(words_column().names);
}

bool has_tagged_sentences(const TableText& table, const Renamed& columns) {
  if (columns.contains("tokens") || columns.contains("ner_tags")) return true;
  return columns.empty() && (is_conll(table) || (table.has_column(words_column().names) &&
                                                 table.has_column(tags_column().names)));
}

bool has_lists_of_words(const TableText& table) {
  Column words = words_column();
  words.required = false;
  return list_in(table.rows({words}, {})[0].cells[0].value_or("")).has_value();
}

std::vector<TaggedSentence> read_tagged_sentences(const TableText& table, const Renamed& columns,
                                                  const OnProblem& on_problem) {
  if (is_conll(table)) return ConllReader(table, columns).read(on_problem);
  std::vector<TaggedSentence> sentences;
  for (const TableRow& row : table.rows({words_column(), tags_column()}, columns)) {
    TaggedSentence sentence{row.line, items_of(row.cells[0].value_or("")),
                            items_of(row.cells[1].value_or(""))};
    if (sentence.words.size() == sentence.tags.size()) {
      sentences.push_back(std::move(sentence));
    } else {
      on_problem(row.line, message("it has ", sentence.words.size(), " tokens and ",
                                   sentence.tags.size(), " tags; give each token one tag"));
    }
  }
  const auto is_one_word = [](const TaggedSentence& sentence) {
    return sentence.words.size() == 1;
  };
  if (sentences.size() > 1 && std::ranges::all_of(sentences, is_one_word)) {
    fail(
        table.path.string(), " has one word in each row: write each sentence's tokens and tags as ",
        "lists, or use CoNLL's columns, with tabs or spaces between them, in a file named *.conll");
  }
  return sentences;
}

}  // namespace encore::io::detail
