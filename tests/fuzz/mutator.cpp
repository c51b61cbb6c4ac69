// Changed bytes seldom leave JSON valid, so half of the changes to an input that holds JSON are
// made to one of its values instead.

#include <cstring>
#include <random>

#include <encore/tests/fuzz/parts.h>
#include <nlohmann/json.hpp>

// NOLINTNEXTLINE: libFuzzer's name
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t most);

namespace encore::test {
namespace {

using Json = nlohmann::json;
using Random = std::minstd_rand;

Json& child_of(Json& parent, Random& random) {
  return *std::next(parent.begin(), static_cast<int>(random() % parent.size()));
}

/// By a walk from the root, so that a setting is picked as often as a whole vocabulary.
Json& somewhere_in(Json& root, Random& random) {
  Json* place = &root;
  while (place->is_structured() && !place->empty() && (place == &root || random() % 5 != 0)) {
    place = &child_of(*place, random);
  }
  return *place;
}

void change(Json& root, Random& random) {
  static Json edges = Json::parse(R"([null, true, false, 0, 1, -1, 0.5, 1e300, -1e300, 1999999,
      2147483648, 4611686018427387904, 18446744073709551615, "", " ", "a", "\u0000", "▁", "é", [],
      {}, [[]], [0], "BOOL", "F64", "first", "never", "NFKC", "NFD", "Lowercase", "Punctuation",
      "WhitespaceSplit", "DebertaTokenizer", "DebertaV2Tokenizer", "T5Tokenizer",
      "PreTrainedTokenizerFast", {"content": " a", "lstrip": true, "rstrip": true},
      {"content": "a", "single_word": true}, {"Regex": ".|$"}, {"String": "e"}])");
  const Json other = somewhere_in(root, random);
  Json& place = somewhere_in(root, random);
  const auto way = random() % 4;
  if (way == 0) {
    place = other;
  } else if (way == 1 && place.is_structured() && !place.empty()) {
    place.erase(std::next(place.begin(), static_cast<int>(random() % place.size())));
  } else if (way == 2 && place.is_array() && !place.empty()) {
    place.push_back(Json(child_of(place, random)));
  } else if (way != 3 && place.is_boolean()) {
    place = !place.get<bool>();
  } else if (way != 3 && place.is_number_unsigned()) {
    place = place.get<uint64_t>() + random() % 9 - 4;
  } else {
    place = child_of(edges, random);
  }
}

/// Empty if `text` is not JSON, or could be deep enough to exhaust the stack here.
std::string changed(std::string_view text, Random& random) {
  if (text.find("[[[[[[") != std::string_view::npos) return {};
  Json json = Json::parse(text, nullptr, false);
  if (json.is_discarded()) return {};
  change(json, random);
  return json.dump();
}

/// Of one of several files, or else of a safetensors header. Empty if there is neither.
std::string with_json_changed(std::string_view input, Random& random) {
  if (const std::vector<Part> parts = parts_of(input); !parts.empty()) {
    const std::string_view old = parts[random() % parts.size()].content;
    const std::string text = changed(old, random);
    return text.empty() ? ""
                        : std::string(input).replace(old.data() - input.data(), old.size(), text);
  }
  uint64_t size = 0;
  if (input.size() <= sizeof size || input[sizeof size] != '{') return {};
  std::memcpy(&size, input.data(), sizeof size);
  const std::string header = changed(input.substr(sizeof size, size), random);
  if (header.empty()) return {};
  std::string result = std::string(input).replace(sizeof size, size, header);
  size = header.size();
  std::memcpy(result.data(), &size, sizeof size);
  return result;
}

}  // namespace

// NOLINTNEXTLINE: libFuzzer's name
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  Random random(seed);
  const std::string result = random() % 2 == 0 ? with_json_changed({data, size}, random) : "";
  if (result.empty() || result.size() > most) return LLVMFuzzerMutate(data, size, most);
  return result.copy(data, most);
}

}  // namespace encore::test
