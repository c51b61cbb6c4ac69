// Compares ways to choose what is recomputed, in dry runs. It prints the tables of
// docs/recomputation.md and docs/planning.md.
//
// usage: encore-rules chain [FIGURE.svg] | zoo [OPS...] | models

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <sstream>

#include <encore/tests/autograd/revolve.h>
#include <encore/tests/autograd/zoo.h>

#include "dtr_rule.h"

namespace encore::test {
namespace {

std::string fixed(double number, int decimals = 2) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << number;
  return std::isfinite(number) ? text.str() : "does not fit";
}

double seconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

constexpr std::array rule_names{"revolve", "√n segments", "DTR", "budget", "best", "the bound"};
/// Room for so many values, and the forward passes that each rule then redoes.
using Row = std::pair<int64_t, std::array<double, rule_names.size()>>;

void draw(const std::vector<Row>& rows, const char* file) {
  constexpr std::array colours{"#000", "#cc79a7", "#e69f00", "#0072b2", "#009e73", "#777"};
  const auto x = [](double values) { return fixed(50 + 120 * std::log(values / 7), 1); };
  const auto y = [](double redone) { return fixed(250 - 46 * redone, 1); };
  std::ofstream svg(file);
  const auto text = [&](const std::string& at_x, const std::string& at_y, const auto& words,
                        std::string_view style = R"(text-anchor="middle")") {
    svg << "<text x=\"" << at_x << "\" y=\"" << at_y << "\" " << style << ">" << words
        << "</text>\n";
  };
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" width="560" viewBox="0 0 560 300" )"
      << R"(font-family="sans-serif" font-size="13"><rect width="560" height="300" fill="#fff"/>)";
  for (int redone = 0; redone <= 5; ++redone) {
    svg << "<path d=\"M50 " << y(redone) << R"(H540" stroke="#ddd"/>)";
    text("38", y(redone - 0.1), redone);
  }
  for (const int values : {8, 16, 32, 64, 128, 256}) text(x(values), "267", values);
  text("295", "288", "room, in values, for a chain of 400 layers");
  text("56", "14", "forward passes redone", "");
  for (size_t rule = 0; rule < rule_names.size(); ++rule) {
    const std::string style =
        message("stroke=\"", colours.at(rule), R"(" fill="none" )",
                rule % 5 == 0 ? R"(stroke-dasharray="4 3")" : "stroke-width=\"2\"");
    svg << "<polyline " << style << " points=\"";
    for (const auto& [values, redone] : rows) {
      if (redone.at(rule) <= 5.3)
        svg << x(static_cast<double>(values)) << "," << y(redone.at(rule)) << " ";
    }
    const size_t line = 36 + 17 * rule;
    svg << "\"/><path d=\"M400 " << line - 4 << "h28\" " << style << "/>";
    text("434", message(line), rule_names.at(rule), "");
  }
  svg << "</svg>\n";
}

void compare_on_a_chain(const char* figure) {
  constexpr int64_t layers = 400, value_bytes = int64_t{512} * 16 * 4;
  Zoo zoo;
  const std::vector<Zoo::Graph> graphs = zoo.graphs();
  const Zoo::Graph& chain = *std::ranges::find(graphs, "plain", &Zoo::Graph::name);
  const auto loss = [&] { return chain.loss(2 * layers, false); };
  const nn::StudyResult segments = nn::study(zoo, [&] { return chain.loss(2 * layers, true); });
  const TapeGraph graph = nn::study_graph(zoo, loss);
  const auto redone = [&](const nn::StudyOptions& options) -> double {
    try {
      return forwards_redone(nn::study(zoo, loss, options));
    } catch (const OutOfMemory&) {
      return INFINITY;
    }
  };
  std::vector<Row> rows;
  for (const int64_t values : {8, 10, 12, 16, 20, 24, 32, 45, 64, 128, 256}) {
    const int64_t bytes = segments.parameter_bytes + values * value_bytes + value_bytes / 4;
    DtrRule dtr;
    const auto choose = [&](std::span<const ValueInfo> all) { return dtr.choose(all); };
    // A replay works in three values beside its snapshots: a product, its tanh and a gradient.
    const int64_t advances = revolve_advances(layers + 1, values - 3);
    rows.push_back(
        {values,
         {static_cast<double>(advances - layers) / layers,
          segments.peak_bytes <= bytes ? forwards_redone(segments) : INFINITY,
          redone({.policy = Policy::budget(bytes), .observer = &dtr, .drop = choose}),
          redone({.policy = Policy::budget(bytes)}), redone({.policy = Policy::best(bytes)}),
          static_cast<double>(least_recomputed_flops(graph, bytes).value()) /
              static_cast<double>(segments.forward_flops)}});
  }
  std::cout << "| room, in values |";
  for (const char* name : rule_names) std::cout << " " << name << " |";
  std::cout << "\n| --- | --- | --- | --- | --- | --- | --- |";
  for (const auto& [values, all] : rows) {
    std::cout << "\n| " << values << " |";
    for (const double each : all) std::cout << " " << fixed(each) << " |";
  }
  std::cout << "\n";
  if (figure != nullptr) draw(rows, figure);
}

void judge_the_zoo(const std::vector<int64_t>& sizes) {
  constexpr double step = 1.25;
  Zoo zoo;
  std::cout << "| graph | beyond √n segments | beyond a smaller budget | µs an op |\n";
  for (const Zoo::Graph& graph : zoo.graphs()) {
    Verdict worst;
    std::string times;
    for (const int64_t ops : sizes) {
      const auto run = [&](Policy policy) {
        return nn::study(zoo, [&] { return graph.loss(ops, false); }, {.policy = policy});
      };
      const nn::StudyResult segments = nn::study(zoo, [&] { return graph.loss(ops, true); });
      const Verdict verdict =
          ops < 100'000 ? judge(run, segments, step) : judge(run, segments, 3, 1.05);
      worst.beyond_segments = std::max(worst.beyond_segments, verdict.beyond_segments);
      worst.beyond_smaller = std::max(worst.beyond_smaller, verdict.beyond_smaller);
      const double seconds = seconds_of([&] { run(Policy::budget(segments.peak_bytes)); });
      times += (times.empty() ? "" : ", ") +
               fixed(seconds * 1e6 / static_cast<double>(segments.tape_nodes), 0);
    }
    std::cout << "| " << graph.name << " | " << fixed(worst.beyond_segments) << " | "
              << fixed(worst.beyond_smaller) << " | " << times << " |\n"
              << std::flush;
  }
}

void plan_the_models() {
  std::cout << "| model | batch | budget | best | the bound | seconds to plan "
               "| beyond sqrt | beyond a smaller budget |\n";
  for (const auto& [name, length, labels] :
       std::vector<std::tuple<std::string, int64_t, int64_t>>{{"wav2vec2-base", 80'000, 60},
                                                              {"sew-d-tiny", 160'000, 60},
                                                              {"deberta-base", 512, 0},
                                                              {"deberta-v3-small", 256, 0},
                                                              {"conformer-small", 800, 40},
                                                              {"t5-small", 256, 64}}) {
    const auto model = nn::make_model(nn::builtin_config(name).value(), {.device = meta()});
    for (const std::string& parts : nn::usually_frozen(*model)) model->freeze(parts);
    model->train();
    nn::ModelInput input = model->random_input(16, length, labels);
    input.output_logits = false;
    const auto loss = [&] { return sum((*model)(input).loss); };
    const auto run = [&](Policy policy) { return nn::study(*model, loss, {.policy = policy}); };
    const nn::StudyResult layers = run(Policy::layers);
    const int64_t bytes =
        layers.peak_bytes + (run(Policy::none).peak_bytes - layers.peak_bytes) / 10;
    const TapeGraph graph = nn::study_graph(*model, loss);
    const auto percent = [&](int64_t flops) {
      return fixed(100 * static_cast<double>(flops) / static_cast<double>(layers.forward_flops),
                   1) +
             "% | ";
    };
    const Verdict verdict = judge(run, run(Policy::sqrt), 1.25);
    std::cout << "| `" << name << "` | 16 × " << length << " | "
              << percent(run(Policy::budget(bytes)).recomputed_flops)
              << percent(run(Policy::best(bytes)).recomputed_flops)
              << percent(least_recomputed_flops(graph, bytes).value())
              << fixed(seconds_of([&] { plan_tape(graph, bytes); })) << " | "
              << fixed(verdict.beyond_segments) << " | " << fixed(verdict.beyond_smaller) << " |\n";
  }
}

}  // namespace
}  // namespace encore::test

int main(int argc, char** argv) try {
  using namespace encore::test;
  const encore::DefaultDevice there(encore::meta());
  const std::string_view command = argc > 1 ? argv[1] : "";
  if (command == "chain") {
    compare_on_a_chain(argc > 2 ? argv[2] : nullptr);
  } else if (command == "zoo") {
    std::vector<int64_t> sizes;
    for (int i = 2; i < argc; ++i) sizes.push_back(std::stoll(argv[i]));
    judge_the_zoo(sizes.empty() ? std::vector<int64_t>{100, 1000, 10'000, 100'000} : sizes);
  } else if (command == "models") {
    plan_the_models();
  } else {
    std::cerr << "usage: encore-rules chain [FIGURE.svg] | zoo [OPS...] | models\n";
    return 2;
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
