#include <array>
#include <cmath>
#include <ostream>

#include <encore/autograd/internal/plan/simulation.h>
#include <encore/core/error.h>
#include <encore/nn/internal/files.h>
#include <encore/nn/internal/json.h>
#include <encore/nn/study_files.h>

namespace encore::nn {
namespace {

using namespace internal;
using Ids = std::vector<int64_t>;
using Ordered = nlohmann::ordered_json;

constexpr int64_t format = 1;

/// Writes a list with a line for each entry.
void write_list(std::ostream& out, std::string_view key, const auto& entries, const auto& to_json) {
  out << ",\n\"" << key << "\": [";
  for (size_t id = 0; id < entries.size(); ++id) {
    out << (id > 0 ? ",\n" : "\n")
        << to_json(id, entries[id]).dump(-1, ' ', false, Ordered::error_handler_t::replace);
  }
  out << "]";
}

void write_graph(std::ostream& out, const TapeGraph& graph) {
  out << ",\n\"spare_bytes\": " << Json(graph.spare_bytes);
  write_list(out, "ops", graph.ops, [](size_t id, const TapeGraph::Op& op) {
    return Ordered{{"id", id},
                   {"name", op.name},
                   {"module", op.module},
                   {"flops", op.flops},
                   {"inputs", op.inputs},
                   {"outputs", op.outputs},
                   {"replayable", op.is_replayable},
                   {"forward_bytes", op.forward_bytes},
                   {"own_bytes", op.own_bytes}};
  });
  write_list(out, "values", graph.values, [](size_t id, const TapeGraph::Value& value) {
    return Ordered{
        {"id", id},
        {"op", value.op},
        {"bytes", value.bytes},
        {"shape", Ids(value.shape.begin(), value.shape.end())},
        {"dtype", to_string(value.dtype)},
        {"released_at", value.released_at == value.never ? Ordered() : Ordered(value.released_at)}};
  });
  write_list(out, "backward", graph.backward, [](size_t, const TapeGraph::Backward& stage) {
    return Ordered{{"op", stage.op},
                   {"reads", stage.reads},
                   {"before_bytes", stage.before_bytes},
                   {"during_bytes", stage.during_bytes},
                   {"after_bytes", stage.after_bytes}};
  });
}

void write_object(const std::filesystem::path& file, const auto& write_keys) {
  write_file(file, [&](std::ostream& out) {
    out << "{\"format\": " << Json(format);
    write_keys(out);
    out << "}\n";
  });
}

/// Solvers often write 3 as 3.0.
int64_t whole(const Json& number, std::string_view key) {
  const double value = number.is_number() ? number.get<double>() : NAN;
  if (value < 0 || value > 0x1p62 || value != std::floor(value))
    fail("'", key, "' takes whole numbers from 0, not ", printable(number.dump()));
  return number.get<int64_t>();
}

int64_t whole_at(const Json& entry, const char* key) { return whole(entry.at(key), key); }

const Json& list_at(const Json& entry, const char* key) {
  if (!entry.at(key).is_array()) fail("'", key, "' must be a list");
  return entry.at(key);
}

Ids ids_at(const Json& entry, const char* key) {
  Ids ids;
  for (const Json& id : list_at(entry, key)) ids.push_back(whole(id, key));
  return ids;
}

DType dtype_named(const std::string& name) {
  for (int each = 0; each <= static_cast<int>(DType::f64); ++each) {
    if (const auto dtype = static_cast<DType>(each); to_string(dtype) == name) return dtype;
  }
  fail("there is no dtype '", printable(name), "'");
}

TapeGraph graph_in(const Json& json) {
  TapeGraph graph;
  for (const Json& op : list_at(json, "ops")) {
    graph.ops.push_back({op.at("name"), op.at("module"), whole_at(op, "flops"),
                         ids_at(op, "inputs"), ids_at(op, "outputs"), op.at("replayable"),
                         whole_at(op, "forward_bytes"), whole_at(op, "own_bytes")});
  }
  for (const Json& value : list_at(json, "values")) {
    const bool lasts = value.at("released_at").is_null();
    graph.values.push_back({whole_at(value, "op"), whole_at(value, "bytes"),
                            Shape(ids_at(value, "shape")), dtype_named(value.at("dtype")),
                            lasts ? TapeGraph::Value::never : whole_at(value, "released_at")});
  }
  for (const Json& stage : list_at(json, "backward")) {
    graph.backward.push_back({whole_at(stage, "op"), ids_at(stage, "reads"),
                              whole_at(stage, "before_bytes"), whole_at(stage, "during_bytes"),
                              whole_at(stage, "after_bytes")});
  }
  graph.spare_bytes = whole_at(json, "spare_bytes");
  check_graph(graph);
  return graph;
}

TapePlan plan_in(const Json& json) {
  constexpr std::array keys{"format", "keep",   "spans",    "budget",
                            "ops",    "values", "backward", "spare_bytes"};
  if (!json.contains("keep")) fail("a plan needs 'keep', the ids of the values that forward keeps");
  for (const auto& entry : json.items()) {
    if (std::ranges::count(keys, entry.key()) == 0)
      warn(message("a plan has no key '", printable(entry.key()), "', so it is ignored"));
  }
  TapePlan plan{ids_at(json, "keep")};
  for (const Json& span : json.contains("spans") ? list_at(json, "spans") : Json::array())
    plan.spans.push_back(
        {whole_at(span, "value"), whole_at(span, "first"), whole_at(span, "last")});
  if (!json.value("budget", Json()).is_null()) plan.budget = whole_at(json, "budget");
  if (json.contains("ops")) plan.graph = graph_in(json);
  return plan;
}

auto load(const std::filesystem::path& file, const auto& read) {
  const Json json = read_json_object(file);
  try {
    if (json.value("format", Json(format)) != format)
      fail("its format is ", printable(json["format"].dump()), "; this encore reads ", format);
    return read(json);
  } catch (const Json::exception& error) {
    fail(file.string(), ": ", reason_of(error));
  } catch (const Error& error) {
    fail(file.string(), ": ", error.what());
  }
}

}  // namespace

void save_graph(const std::filesystem::path& file, const TapeGraph& graph) {
  write_object(file, [&](std::ostream& out) { write_graph(out, graph); });
}

void save_plan(const std::filesystem::path& file, const TapePlan& plan) {
  write_object(file, [&](std::ostream& out) {
    out << ",\n\"budget\": "
        << (plan.budget ? Json(std::min(*plan.budget, int64_t{1} << 62)) : Json());
    out << ",\n\"keep\": " << Json(plan.keep);
    write_list(out, "spans", plan.spans, [](size_t, const TapePlan::Span& span) {
      return Ordered{{"value", span.value}, {"first", span.first}, {"last", span.last}};
    });
    if (!plan.graph.ops.empty()) write_graph(out, plan.graph);
  });
}

TapeGraph load_graph(const std::filesystem::path& file) { return load(file, graph_in); }
TapePlan load_plan(const std::filesystem::path& file) { return load(file, plan_in); }

}  // namespace encore::nn
