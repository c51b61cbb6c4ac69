#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>
#include <utility>

#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/internal/limits.h>
#include <encore/nn/weights/config.h>

namespace encore::nn {

using internal::Json;

struct Config::State {
  State(Json values, std::string name) : json(std::move(values)), source(std::move(name)) {}

  /// Null if the key is absent.
  const Json* locate(std::string_view key) const {
    const Json* value = &json;
    for (size_t start = 0, dot = 0; dot != std::string_view::npos; start = dot + 1) {
      dot = key.find('.', start);
      const auto found = value->find(std::string(key.substr(start, dot - start)));
      if (found == value->end()) return nullptr;
      value = &*found;
    }
    return value;
  }

  /// Null if the key is absent or null.
  const Json* find(std::string_view key) {
    const std::lock_guard lock(mutex);
    unread.erase(std::string(key));
    const Json* value = locate(key);
    return value != nullptr && !value->is_null() ? value : nullptr;
  }

  Json json;
  std::string source;
  std::mutex mutex;
  std::set<std::string> overridden, unread;
};

namespace {

namespace limits = internal::limits;

bool is_whole(const Json& value, int64_t least) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number == std::floor(number) && number >= static_cast<double>(least) &&
         number <= INT32_MAX;
}

Json parse_value(std::string_view text) {
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return nullptr;
  try {
    return internal::parse_json(text.starts_with('.') ? message("0", text) : std::string(text), "");
  } catch (const Error&) {
    return text;
  }
}

}  // namespace

Config::Config() : Config(parse("{}")) {}
Config::Config(std::shared_ptr<State> state) : state_(std::move(state)) {}

Config Config::parse(std::string_view json, std::string source) {
  Json values = internal::parse_json(json, source);
  if (!values.is_object()) fail(source, " must hold a JSON object, not ", values.type_name());
  return Config(std::make_shared<State>(std::move(values), std::move(source)));
}

Config Config::read(const std::filesystem::path& file) {
  return parse(internal::read_model_file(file), file.string());
}

Config Config::with(std::string_view assignment) const {
  const size_t equals = assignment.find('=');
  if (equals == 0 || equals == std::string_view::npos) {
    fail("'", assignment, "' does not set a config value: write KEY=VALUE, as in layerdrop=0");
  }
  const std::string key(assignment.substr(0, equals));
  const auto changed = std::make_shared<State>(state_->json, state_->source);
  {
    const std::lock_guard lock(state_->mutex);
    changed->unread = state_->unread;
  }
  changed->overridden = state_->overridden;
  changed->overridden.insert(key);
  // transformers reads `label2id` from a saved config, though no model here does.
  if (changed->locate(key) == nullptr && key != "label2id") changed->unread.insert(key);
  Json* place = &changed->json;
  for (size_t start = 0, dot = 0; dot != std::string::npos; start = dot + 1) {
    if (!place->is_object() && !place->is_null())
      fail("cannot set ", key, ": ", key.substr(0, dot), " is not an object");
    dot = key.find('.', start);
    place = &(*place)[key.substr(start, dot - start)];
  }
  *place = parse_value(assignment.substr(equals + 1));
  return Config(changed);
}

bool Config::is_overridden(const std::string& key) const {
  return state_->overridden.contains(key);
}

bool Config::has(std::string_view key) const { return state_->find(key) != nullptr; }

bool Config::is_null(std::string_view key) const {
  return !has(key) && state_->locate(key) != nullptr;
}

bool Config::flag(std::string_view key, bool fallback) const {
  const Json* value = state_->find(key);
  if (value != nullptr && !value->is_boolean()) reject(key, "it must be true or false");
  return value != nullptr ? value->get<bool>() : fallback;
}

double Config::number(std::string_view key, double fallback) const {
  const Json* value = state_->find(key);
  if (value != nullptr && !value->is_number()) reject(key, "it must be a number");
  return value != nullptr ? value->get<double>() : fallback;
}

double Config::probability(std::string_view key, double fallback) const {
  const double value = number(key, fallback);
  if (value < 0 || value > 1) reject(key, "it must be from 0 to 1");
  return value;
}

int64_t Config::integer(std::string_view key, int64_t fallback, int64_t least) const {
  const Json* value = state_->find(key);
  if (value != nullptr && !is_whole(*value, least)) {
    reject(key, message("it must be a whole number from ", least, " to ", INT32_MAX));
  }
  return value != nullptr ? value->get<int64_t>() : fallback;
}

std::vector<int64_t> Config::integers(std::string_view key, std::vector<int64_t> fallback) const {
  const Json* list = state_->find(key);
  if (list == nullptr) return fallback;
  if (std::ssize(*list) > limits::layers) {
    fail(state_->source, ": ", key, " has ", list->size(), " items: it may have ", limits::layers);
  }
  if (!list->is_array() ||
      !std::all_of(list->begin(), list->end(), [](const Json& x) { return is_whole(x, 1); })) {
    reject(key, "it must be a list of positive whole numbers");
  }
  return list->get<std::vector<int64_t>>();
}

std::string Config::text(std::string_view key, std::string_view fallback) const {
  const Json* value = state_->find(key);
  if (value != nullptr && !value->is_string()) reject(key, "it must be a string");
  return value != nullptr ? value->get<std::string>() : std::string(fallback);
}

std::vector<std::string> Config::texts(std::string_view key) const {
  const Json* list = state_->find(key);
  if (list == nullptr) return {};
  if (list->is_string()) return {list->get<std::string>()};
  if (!list->is_array() ||
      !std::all_of(list->begin(), list->end(), [](const Json& x) { return x.is_string(); })) {
    reject(key, "it must be a list of strings");
  }
  return list->get<std::vector<std::string>>();
}

std::vector<std::string> Config::labels() const {
  const Json* names = state_->find("id2label");
  if (names != nullptr && !names->is_object()) reject("id2label", "it must be an object");
  const int64_t named = names != nullptr ? std::ssize(*names) : 0;
  const int64_t count = integer("num_labels", named > 0 ? named : 2);
  if (count > limits::labels) reject("num_labels", message("it must be at most ", limits::labels));
  std::vector<std::string> labels;
  for (int64_t id = 0; id < count; ++id) {
    const Json* name = count == named ? state_->find(message("id2label.", id)) : nullptr;
    if (name == nullptr) {
      labels.push_back(message("LABEL_", id));
    } else {
      labels.push_back(name->is_string() ? name->get<std::string>() : name->dump());
    }
  }
  return labels;
}

void Config::reject(std::string_view key, std::string_view reason) const {
  const Json* value = state_->locate(key);
  fail(state_->source, ": ", key, " is ",
       value != nullptr ? value->dump(-1, ' ', false, Json::error_handler_t::replace) : "absent",
       ": ", reason);
}

void Config::check_overrides_were_read() const {
  const std::lock_guard lock(state_->mutex);
  if (state_->unread.empty()) return;
  fail("cannot set ", *state_->unread.begin(), ": it is not in ", state_->source,
       ", and the model has no such setting; check its spelling");
}

std::string Config::to_json() const {
  return state_->json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace encore::nn
