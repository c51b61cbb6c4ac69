#pragma once

#include <filesystem>
#include <functional>

#include <encore/nn/internal/json.h>
#include <encore/nn/io/text/internal/tokenizer/parts.h>

/// Reads the pieces of a `tokenizer.json`. Errors do not name the file: `reading` adds that.
namespace encore::io::detail {

using internal::Json;

/// Runs `read`, and names `source` in its errors.
void reading(const std::filesystem::path& source, const std::function<void()>& read);

int64_t read_id(const Json& id);
/// A token's text, or an object with `content` and its flags.
AddedToken read_added_token(const Json& token, bool special);

/// `{token: id}`, as `vocab.json` has too.
Vocabulary read_vocabulary(const Json& ids);
/// `[[token, score], ...]`. Returns the scores.
std::vector<double> read_scored_vocabulary(const Json& tokens, Vocabulary& vocabulary);
/// `"left right"` or `["left", "right"]` for each.
segmenters::Merges read_merges(const Json& merges);
/// The steps of a file's `normalizer`, which may be null.
std::vector<Normalizer> read_normalizers(const Json& normalizer);

/// Sets every stage as the file describes it, but for the added tokens.
void read_stages(const Json& file, TokenizerParts& parts);

}  // namespace encore::io::detail
