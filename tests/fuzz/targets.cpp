// libFuzzer's entry. ENCORE_FUZZ names the parser, which reads its input from the folder `input`
// of the working directory. It may succeed, or throw an Error that names that; nothing else.

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>
#include <numeric>
#include <set>

#include <encore/nn/io/tables/internal/tagged_sentences.h>
#include <encore/nn/io/tables/table.h>
#include <encore/nn/io/text/internal/sentencepiece.h>
#include <encore/nn/io/text/tokenizer.h>
#include <encore/nn/weights/torch_file.h>
#include <encore/tests/fuzz/parts.h>

namespace encore::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* folder = "input";

void require(bool holds, const std::string& otherwise) {
  if (holds) return;
  std::fputs((otherwise + "\n").c_str(), stderr);
  std::abort();
}

fs::path write(std::string_view name, std::string_view content) {
  fs::path file = fs::path(folder) / name;
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

void fuzz_safetensors(std::string_view input) {
  size_t bytes = 0;
  for (const auto& [name, value] : load_safetensors(write("weights", input), cpu())) {
    bytes += value.bytes();
  }
  require(bytes <= input.size(), "the tensors are larger than their file");
}

void fuzz_pickle(std::string_view input) { load_torch_file(write("weights", input), cpu()); }

void fuzz_table(std::string_view input) {
  const std::vector<io::Column> columns{{.names = {"path", "audio_filepath"}, .required = true},
                                        {.names = {"text", "sentence"}, .is_prose = true},
                                        {.names = {"label"}}};
  const char* const names[]{"rows.csv", "rows.tsv", "rows.jsonl", "rows.txt"};
  int64_t line = 0;
  for (const io::TableRow& row : io::read_table(write(names[input.size() % 4], input), columns)) {
    require(row.cells.size() == columns.size() && row.cells[0], "a row lacks a required cell");
    require(row.line > line, "the rows' lines do not rise");
    line = row.line;
  }
}

void fuzz_tags(std::string_view input) {
  const char* const names[]{"rows.csv", "rows.conll", "rows.jsonl", "rows.txt"};
  const io::detail::TableText table(write(names[input.size() % 4], input));
  if (!io::detail::has_tagged_sentences(table, {})) return;
  for (const auto& sentence :
       io::detail::read_tagged_sentences(table, {}, [](int64_t, const std::string&) {}))
    require(sentence.words.size() == sentence.tags.size(), "a word has no tag");
}

void use_tokenizer() {
  constexpr const char* text =
      " The  NewWord, e\u0301 \uFB01x\t[MASK] </s>\u0130 \u65E5\U0001F600\x01!";
  const io::Tokenizer tokenizer(folder);
  const io::Encoding row = tokenizer.encode_pair(text, "a");
  for (const int64_t id : row.ids) require(id >= 0, "an id is negative");
  for (const io::TokenSource& source : row.sources) {
    require(source.begin >= 0 && source.begin <= source.end, "a token ends before it begins");
  }
  tokenizer.decode(row.ids);
  tokenizer.decode(std::vector<int64_t>{0, 1, 5, tokenizer.size() - 1, tokenizer.size()});
}

void fuzz_tokenizer(std::string_view input) {
  static const std::set<std::string_view> names{"config.json",
                                                "tokenizer.json",
                                                "tokenizer_config.json",
                                                "special_tokens_map.json",
                                                "added_tokens.json",
                                                "vocab.json",
                                                "merges.txt",
                                                "vocab.txt",
                                                "sentencepiece.bpe.model",
                                                "spm.model",
                                                "spiece.model"};
  for (const Part& part : parts_of(input)) {
    if (names.contains(part.name)) write(part.name, part.content);
  }
  use_tokenizer();
}

void fuzz_sentencepiece(std::string_view input) {
  const io::detail::SentencePiece model(std::string(input), folder);
  std::vector<int64_t> ids(model.pieces().size());
  std::iota(ids.begin(), ids.end(), 0);
  model.decode(ids);
  write(input.size() % 2 == 0 ? "spm.model" : "spiece.model", input);
  use_tokenizer();
}

auto chosen_target() {
  const std::map<std::string, void (*)(std::string_view)> targets{
      {"safetensors", fuzz_safetensors},
      {"pickle", fuzz_pickle},
      {"table", fuzz_table},
      {"tags", fuzz_tags},
      {"tokenizer", fuzz_tokenizer},
      {"sentencepiece", fuzz_sentencepiece}};
  const char* name = std::getenv("ENCORE_FUZZ");
  require(name != nullptr && targets.contains(name), "set ENCORE_FUZZ to a parser's name");
  require(!fs::exists(folder) || fs::is_empty(folder), "./input has files: run somewhere else");
  fs::create_directory(folder);
  set_warning_handler([](const std::string&) {});
  return targets.at(name);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {  // NOLINT: libFuzzer's name
  static const auto target = chosen_target();
  try {
    target({data, size});
  } catch (const Error& error) {
    const std::string text = error.what();
    require(text.find(folder) != std::string::npos, "an error names no file: " + text);
  }
  for (const fs::path& file : fs::directory_iterator(folder)) fs::remove(file);
  return 0;
}

}  // namespace encore::test
