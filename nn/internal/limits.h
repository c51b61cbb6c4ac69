#pragma once

#include <cstdint>

/// What a file may ask for. docs/limits.md has the same table.
namespace encore::internal::limits {

/// Of a file that is read whole, such as a config or a tokenizer, and of a safetensors header, a
/// zip directory or a pickle. It is the safetensors format's own limit.
inline constexpr int64_t header_bytes = 100'000'000;
/// Of JSON and YAML. Copying or printing a value recurses.
inline constexpr int64_t nesting = 100;
/// In memory, a value takes many times its text.
inline constexpr int64_t json_values = 5'000'000;
/// yaml-cpp takes several hundred bytes for each value.
inline constexpr int64_t yaml_bytes = 1'000'000;
/// A YAML text with its aliases written out, at 64 bytes a value besides its letters.
inline constexpr int64_t expanded_yaml_bytes = 64 << 20;
/// A tensor takes about 30.
inline constexpr int64_t pickle_steps = 4'000'000;

inline constexpr int64_t tensors = 100'000;
/// Of a name in a pickle.
inline constexpr int64_t name_bytes = 1024;
inline constexpr int64_t archive_members = 10'000;

/// How many times its size a file may unpack to, besides `free_bytes`. Weights hardly compress.
inline constexpr int64_t expansion = 16;
/// The same for a PyTorch file's tensors, counting a tied one under each of its names.
inline constexpr int64_t tied_expansion = 64;
inline constexpr int64_t free_bytes = 16 << 20;

/// In a stack, and so in any list of a config.
inline constexpr int64_t layers = 10'000;
inline constexpr int64_t labels = 1'000'000;
/// What a config may add to its weights, as in a new head, besides as much as they hold.
inline constexpr int64_t new_elements = 100'000'000;
inline constexpr int64_t beams = 1000, new_tokens = 1'000'000;

/// Ids are below this. It bounds the merges too.
inline constexpr int64_t tokens = 2'000'000;
inline constexpr int64_t token_bytes = 4096;
/// T5's `extra_ids`, which the file does not spell out.
inline constexpr int64_t sentinels = 10'000;
/// Of each kind of stage in `tokenizer.json`, and the places in a template.
inline constexpr int64_t tokenizer_steps = 100;
/// How many times as long a tokenizer's rules may make a text.
inline constexpr int64_t text_growth = 100;
/// For backtracking, in one match of a regular expression.
inline constexpr int64_t regex_bytes = 64 << 20;

/// Of the headers of an HTTP answer, with the body of a redirect or an error.
inline constexpr int64_t http_overhead_bytes = 1'000'000;
inline constexpr int64_t redirects = 20;

}  // namespace encore::internal::limits
