#include <encore/cli/commands.h>
#include <encore/cli/json.h>
#include <encore/cli/output.h>
#include <encore/cli/rows.h>
#include <encore/nn/io/hub/hub.h>
#include <encore/nn/io/internal/model_files.h>
#include <encore/nn/io/tables/internal/table_text.h>
#include <encore/nn/io/text/internal/row_length.h>
#include <encore/nn/models/internal/families.h>

namespace encore::cli {
namespace {

void print(const io::Encoding& row, const io::Tokenizer& tokenizer, int64_t line, bool json) {
  Json tokens = Json::array(), offsets = Json::array(), words = Json::array();
  std::string spelt, ids;
  for (size_t at = 0; at < row.ids.size(); ++at) {
    const std::string token = tokenizer.token(row.ids[at]).value_or("");
    const io::TokenSource& source = row.sources[at];
    tokens.push_back(token);
    offsets.push_back({source.begin, source.end});
    words.push_back(source.word < 0 ? Json() : Json(source.word));
    spelt += (at > 0 ? " " : "") + printable(token);
    ids += message(at > 0 ? " " : "", row.ids[at]);
  }
  if (!json) return print_line(spelt + "\t" + ids);
  print_json({{"tokens", tokens},
              {"ids", row.ids},
              {"token_type_ids", row.token_types},
              {"offsets", offsets},
              {"word_ids", words},
              {"line", line},
              {"truncated_tokens", row.dropped}});
}

}  // namespace

Status tokenize(const CommonFlags& common, const TokenizeFlags& flags) {
  const std::filesystem::path folder = io::resolve_model_with(flags.model, {.weights = false});
  const nn::Config config = io::detail::ModelFiles(folder).config();
  if (internal::is_built_in(config) && !internal::reads_text(config))
    fail(flags.model, " is a model of speech, so it sees no tokens");
  const io::Tokenizer tokenizer(folder);
  const io::EncodeOptions limit{
      .max_length = io::detail::longest_row(config, tokenizer, flags.max_length), .warn = false};
  std::vector<int64_t> truncated;
  const Status status = for_each_row(
      rows_of_pairs(flags.texts, flags.pair, flags.table, flags.columns, common.encoding,
                    {io::detail::text_column(), io::detail::pair_column()}),
      flags.table,
      [&](const io::TableRow& row) {
        const std::string text = row.cells[0].value_or(""), pair = row.cells[1].value_or("");
        io::Encoding tokens =
            pair.empty() ? tokenizer.encode(text, limit) : tokenizer.encode_pair(text, pair, limit);
        if (tokens.dropped > 0) truncated.push_back(row.line);
        return tokens;
      },
      [&](const io::TableRow& row, const io::Encoding& tokens) {
        print(tokens, tokenizer, row.line, common.json);
      });
  warn_of_truncation(flags.table, truncated, limit.max_length.value_or(0));
  return status;
}

}  // namespace encore::cli
