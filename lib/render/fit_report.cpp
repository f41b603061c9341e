#include "metatrace/render/reports.h"
#include "phrases.h"

#include <fmt/core.h>

namespace metatrace {
namespace {

std::string sizesOf(const Fit& fit, const Fit::Point& point) {
  std::string text;
  for (size_t i = 0; i < point.sizes.size(); ++i)
    text += fmt::format("{}{} = {}", i == 0 ? "" : ", ", fit.symbols[i], point.sizes[i]);
  return text;
}

std::string peakOf(const Fit& fit, const Fit::Point& point) {
  return (fit.isUpperBound ? "at most " : "") + readableBytes(point.peakBytes);
}

std::string_view remarkOn(Fit::Limit limit) {
  if (limit == Fit::Limit::Guards) return "the graph's guards allow no larger size";
  return limit == Fit::Limit::None ? "no larger size was tried" : "";
}

std::string answerOf(const Fit& fit) {
  const std::string budget = readableBytes(fit.budget);
  if (fit.points.empty()) {
    if (!fit.smallest) return fmt::format("Nothing fits in {}, since no size meets the guards.\n", budget);
    if (fit.symbols.empty())
      return fmt::format("It does not fit in {}: the peak is {}.\n", budget, peakOf(fit, *fit.smallest));
    return fmt::format("Nothing fits in {}. At {} the peak is {}.\n", budget, sizesOf(fit, *fit.smallest),
                       peakOf(fit, *fit.smallest));
  }
  const Fit::Point& first = fit.points.front();
  if (fit.symbols.empty()) return fmt::format("It fits in {}, with a peak of {}.\n", budget, peakOf(fit, first));
  if (fit.symbols.size() == 1)
    return fmt::format("{} is the largest {}that fits in {}, with a peak of {}{}{}.\n", sizesOf(fit, first),
                       fit.isExhaustive ? "" : "found ", budget, peakOf(fit, first),
                       first.limit == Fit::Limit::Budget ? "" : "; ", remarkOn(first.limit));
  std::vector<std::vector<std::string>> rows{{fit.symbols[0], fit.symbols[1], "peak"}};
  for (const Fit::Point& point : fit.points)
    rows.push_back({std::to_string(point.sizes[0]), std::to_string(point.sizes[1]), peakOf(fit, point),
                    std::string(remarkOn(point.limit))});
  return fmt::format("The largest {} that fits in {}, for each {}:\n{}", fit.symbols[1], budget, fit.symbols[0],
                     table(rows, ">>><"));
}

void writePoint(const Fit& fit, const Fit::Point& point, JsonWriter& json) {
  writeSizes(json.raw(R"({"sizes":)"), fit.symbols, point.sizes);
  constexpr std::string_view kLimits[] = {"budget", "guards", "none"};
  json.raw(R"(,"peak_bytes":)")
      .integer(point.peakBytes)
      .raw(R"(,"limit":)")
      .string(kLimits[static_cast<size_t>(point.limit)])
      .raw("}");
}

}  // namespace

void reportFitText(const Fit& fit, const Sink& sink) {
  std::string text = answerOf(fit);
  if (fit.isUpperBound) text += "Sizes that depend on data or that grow are taken at their largest, so more may fit.\n";
  if (!fit.isComplete) text += "Some values could not be inferred, so the peak may be wrong.\n";
  if (!fit.isExhaustive) text += "Not every size outside the layout guards was tried, so a larger one may fit.\n";
  finishText(text + "\n" + section("not counted", linesOf(fit.notCounted)), sink);
}

void reportFitJson(const Fit& fit, const Sink& sink) {
  JsonWriter json(sink);
  json.raw(R"({"version":1,"budget":)")
      .integer(fit.budget)
      .raw(R"(,"fits":)")
      .raw(jsonOf(!fit.points.empty()))
      .raw(R"(,"symbols":)");
  writeStrings(json, fit.symbols);
  json.raw(",\n\"points\":[")
      .join(
          fit.points, [&](const Fit::Point& point) { writePoint(fit, point, json); }, ",\n");
  json.raw("],\n\"smallest\":");
  if (fit.smallest)
    writePoint(fit, *fit.smallest, json);
  else
    json.raw("null");
  json.raw(",\n\"peak_is_upper_bound\":")
      .raw(jsonOf(fit.isUpperBound))
      .raw(R"(,"is_complete":)")
      .raw(jsonOf(fit.isComplete));
  json.raw(R"(,"is_exhaustive":)").raw(jsonOf(fit.isExhaustive)).raw(",\n\"not_counted\":");
  writeStrings(json, fit.notCounted);
  json.raw("}\n").flush();
}

}  // namespace metatrace
