#include <algorithm>
#include <array>
#include <cmath>
#include <tuple>
#include <utility>

#include <encore/cli/study/charts.h>
#include <encore/cli/study/html.h>
#include <encore/core/error.h>

namespace encore::cli {
namespace {

/// By phase. They stay apart for the colour-blind.
constexpr std::array phase_colours{"#0072b2", "#e69f00", "#009e73"};

/// From zero to a round number at or above `most`, in a few round steps.
struct Axis {
  explicit Axis(double most) : step(std::pow(10, std::floor(std::log10(std::max(most, 1.0) / 5)))) {
    for (const double factor : {2.0, 2.5, 2.0}) step *= most / step > 5 ? factor : 1;
    steps = std::max(static_cast<int>(std::ceil(most / step)), 1);
  }
  double share(double value) const { return value / (step * steps); }

  double step;
  int steps;
};

/// Places are shares of the plotting area, from its lower left.
class Canvas {
 public:
  static constexpr double width = 420, height = 260, left = 58, right = 398, top = 46, bottom = 224;

  explicit Canvas(const std::string& title)
      : svg_(message(R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 )", width,
                     " ", height, R"(" font-family="system-ui,sans-serif" font-size="12"><title>)",
                     escaped(title), R"(</title><rect width="100%" height="100%" fill="#fff"/>)")) {
    text(8, 16, title, R"(font-weight="600" font-size="13")");
  }

  static double x(double share) { return left + share * (right - left); }
  static double y(double share) { return bottom - share * (bottom - top); }
  static std::string point(double across, double up) {
    return fixed(x(across), 1) + "," + fixed(y(up), 1);
  }

  void text(double at_x, double at_y, std::string_view content, std::string_view style = "") {
    svg_ += message(R"(<text fill="#222" x=")", fixed(at_x, 1), R"(" y=")", fixed(at_y, 1), "\" ",
                    style, ">", escaped(content), "</text>");
  }
  void path(std::string_view commands, std::string_view style) {
    svg_ += message("<path d=\"", commands, "\" ", style, "/>");
  }
  void rules(const Axis& axis, const auto& label) {
    for (int i = 0; i <= axis.steps; ++i) {
      const double share = axis.share(i * axis.step);
      path("M" + point(0, share) + "L" + point(1, share), R"(stroke="#ddd")");
      text(left - 6, y(share) + 4, label(i * axis.step), R"(text-anchor="end")");
    }
  }
  void caption(std::string_view content, double at_y) {
    text(x(0.5), at_y, content, R"(text-anchor="middle")");
  }
  std::string finish() const { return svg_ + "</svg>\n"; }

 private:
  std::string svg_;
};

/// An op is as wide as its FLOPs and a little more, so that one without a product shows too.
double work_of(const nn::RecordedOp& op, const Finding& finding) {
  const auto least = static_cast<double>(finding.result.flops + 1) /
                     static_cast<double>(finding.result.tape_nodes + 50) / 16;
  return static_cast<double>(op.flops) + least;
}

double total_work(const Finding& finding) {
  double total = 0;
  for (const nn::RecordedOp& op : finding.recording->ops()) total += work_of(op, finding);
  return total;
}

struct Column {
  int64_t bytes = 0;
  std::array<double, 3> work_by_phase{};
};

/// However many ops there are, the picture has at most this many columns.
constexpr size_t columns = 680;

std::vector<Column> columns_of(const Finding& finding, double longest) {
  std::vector<Column> all;
  double at = 0;
  for (const nn::RecordedOp& op : finding.recording->ops()) {
    const double end = at + work_of(op, finding) / longest * columns;
    all.resize(static_cast<size_t>(end) + 1);
    for (auto i = static_cast<size_t>(at); i < all.size(); ++i) {
      const auto start = static_cast<double>(i);
      all[i].bytes = std::max(all[i].bytes, op.peak_bytes);
      all[i].work_by_phase.at(static_cast<size_t>(op.phase)) +=
          std::min(end, start + 1) - std::max(at, start);
    }
    at = end;
  }
  return all;
}

double redone_percent(const nn::StudyResult& result) {
  return 100 * static_cast<double>(result.recomputed_flops) /
         static_cast<double>(std::max<int64_t>(result.forward_flops, 1));
}

std::string in_whole_bytes(double bytes) { return in_units(bytes, "B"); }

}  // namespace

std::string memory_chart(const Findings& all, const Finding& finding) {
  double highest = 0, longest = 0;
  for (const Finding& each : all.policies) {
    if (!each.error.empty()) continue;
    highest = std::max(highest, static_cast<double>(each.result.peak_bytes));
    longest = std::max(longest, total_work(each));
  }
  const Axis bytes(highest);
  Canvas canvas(message(finding.policy, ": peak ", in_bytes(finding.result.peak_bytes), ", ",
                        fixed(redone_percent(finding.result), 0), "% redone"));
  canvas.rules(bytes, in_whole_bytes);
  std::array<std::string, 3> bars;
  double across = 0;
  for (const Column& column : columns_of(finding, longest)) {
    const auto phase =
        std::ranges::max_element(column.work_by_phase) - column.work_by_phase.begin();
    bars.at(phase) += "M" + Canvas::point(across, 0) + "V" +
                      fixed(Canvas::y(bytes.share(static_cast<double>(column.bytes))), 1) + "h.5V" +
                      fixed(Canvas::bottom, 0);
    across += 1.0 / columns;
  }
  for (size_t phase = 0; phase < bars.size(); ++phase) {
    const std::string fill = message("fill=\"", phase_colours.at(phase), "\"");
    const double key = Canvas::left + 84 * static_cast<double>(phase);
    canvas.path(bars.at(phase), fill);
    canvas.path(message("M", key, ",26h10v10h-10"), fill);
    canvas.text(key + 14, 35, to_string(static_cast<Phase>(phase)));
  }
  canvas.caption("live bytes over the step, by work done", 244);
  return canvas.finish();
}

std::string trade_off_chart(const Findings& all) {
  std::vector<const Finding*> shown;
  std::vector<nn::StudyResult> results;
  for (const SweptBudget& budget : all.sweep) results.push_back(budget.result);
  for (const Finding& each : all.policies) {
    if (!each.error.empty() || (!shown.empty() && each.batch != shown[0]->batch)) continue;
    shown.push_back(&each);
    results.push_back(each.result);
  }
  if (results.empty()) return "";
  const int64_t most_bytes = std::ranges::max(results, {}, &nn::StudyResult::peak_bytes).peak_bytes;
  const Axis bytes(static_cast<double>(most_bytes));
  const Axis redone(std::max(redone_percent(std::ranges::max(results, {}, redone_percent)), 10.0));
  const auto place = [&](const nn::StudyResult& result) {
    return std::pair(bytes.share(static_cast<double>(result.peak_bytes)),
                     redone.share(redone_percent(result)));
  };
  Canvas canvas("Forward FLOPs redone, against memory");
  canvas.text(Canvas::left, 35, "solid: byte budgets; dashed: the least that is possible");
  canvas.rules(redone, [](double value) { return fixed(value, 0) + "%"; });
  for (int i = 0; i <= bytes.steps; ++i) {
    canvas.text(Canvas::x(bytes.share(i * bytes.step)), 239, in_whole_bytes(i * bytes.step),
                R"(text-anchor="middle")");
  }
  std::string line, bound;
  for (const SweptBudget& budget : all.sweep) {
    nn::StudyResult result = budget.result;
    result.peak_bytes = std::min(budget.bytes, most_bytes);
    line += (line.empty() ? "M" : "L") + std::apply(Canvas::point, place(result));
    result.recomputed_flops = budget.least_flops.value_or(0);
    bound += (bound.empty() ? "M" : "L") + std::apply(Canvas::point, place(result));
  }
  canvas.path(line, R"(fill="none" stroke="#0072b2" stroke-width="2")");
  canvas.path(bound, R"(fill="none" stroke="#555" stroke-width="1.5" stroke-dasharray="4 3")");
  std::vector<std::pair<double, double>> labels;
  for (const Finding* each : shown) {
    const auto [across, up] = place(each->result);
    canvas.path("M" + Canvas::point(across, up) + "h0",
                R"(stroke="#d55e00" stroke-width="9" stroke-linecap="round")");
    std::pair label(Canvas::x(across), Canvas::y(up) - 9);
    const auto collides = [&](const std::pair<double, double>& other) {
      return std::abs(other.first - label.first) < 70 && std::abs(other.second - label.second) < 13;
    };
    while (std::ranges::any_of(labels, collides)) label.second -= 13;
    labels.push_back(label);
    canvas.text(label.first, label.second, each->policy,
                across > 0.8 ? R"(text-anchor="end")" : "");
  }
  canvas.caption("peak bytes", 254);
  return canvas.finish();
}

}  // namespace encore::cli
