#include "metatrace/render/dump.h"
#include "metatrace/render/reports.h"
#include "phrases.h"

#include <fmt/core.h>

namespace metatrace {

static std::string_view legalityOf(const SweepPoint& point) {
  constexpr std::string_view kWords[] = {"yes", "no", "unknown"};
  return kWords[static_cast<size_t>(point.legality)];
}

/// The cells of each row, after those of the heading.
static std::vector<std::vector<std::string>> sweepCells(const Sweep& sweep, const char* peakTitle,
                                                        std::string (*showBytes)(int64_t),
                                                        std::string (*showFlops)(int64_t)) {
  std::vector<std::vector<std::string>> rows = {sweep.sizes.names};
  rows[0].insert(rows[0].end(), {"legal", peakTitle, "flops", "note"});
  for (size_t i = 0; i < sweep.points.size(); ++i) {
    const SweepPoint& point = sweep.points[i];
    std::vector<std::string>& row = rows.emplace_back();
    for (const int64_t size : sweep.sizes.rows[i]) row.push_back(std::to_string(size));
    row.insert(row.end(), {std::string(legalityOf(point)), point.peakBytes ? showBytes(*point.peakBytes) : "",
                           point.flops ? showFlops(*point.flops) : "", point.note});
  }
  return rows;
}

void reportSweepText(const Sweep& sweep, const Sink& sink) {
  finishText(table(sweepCells(sweep, "peak", readableBytes, readableFlops),
                   std::string(sweep.sizes.names.size(), '>') + "<>><"),
             sink);
}

/// A spreadsheet would run text that starts like a formula.
static std::string csvCell(std::string_view raw) {
  std::string text = printable(raw);
  if (text.find_first_of("=+-@") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char c : text) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + "\"";
}

void reportSweepCsv(const Sweep& sweep, const Sink& sink) {
  auto digits = [](int64_t number) { return std::to_string(number); };
  std::string text;
  for (const std::vector<std::string>& row : sweepCells(sweep, "peak_bytes", digits, digits)) {
    for (const std::string& cell : row) (text += csvCell(cell)) += ',';
    text.back() = '\n';
  }
  sink(text);
}

void reportSweepJson(const Sweep& sweep, const Sink& sink) {
  JsonWriter json(sink);
  auto figure = [&](std::optional<int64_t> number) { number ? json.integer(*number) : json.raw("null"); };
  auto write = [&](const SweepPoint& point) {
    constexpr std::string_view kTruths[] = {"true", "false", "null"};
    writeSizes(json.raw(R"({"sizes":)"), sweep.sizes.names, sweep.sizes.rows[&point - sweep.points.data()]);
    json.raw(R"(,"legal":)").raw(kTruths[static_cast<size_t>(point.legality)]).raw(R"(,"peak_bytes":)");
    figure(point.peakBytes);
    json.raw(R"(,"flops":)");
    figure(point.flops);
    json.raw(R"(,"peak_is_upper_bound":)").raw(jsonOf(point.peakIsUpperBound));
    json.raw(R"(,"flops_is_upper_bound":)").raw(jsonOf(point.flopsIsUpperBound));
    json.raw(R"(,"note":)").string(point.note).raw("}");
  };
  writeStrings(json.raw(R"({"version":1,"symbols":)"), sweep.sizes.names);
  json.raw(",\n\"points\":[\n").join(sweep.points, write, ",\n").raw("]}\n").flush();
}

}  // namespace metatrace
