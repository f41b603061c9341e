#pragma once

#include "metatrace/render/report_type.h"

namespace metatrace {

/// A command of `meta-trace` that prints JSON, with each thing that it may print.
struct JsonCommand {
  std::string_view name;
  std::vector<LazyReportType> answers;
};

/// Those that read graphs or operators.
std::vector<JsonCommand> graphCommands();

/// The type of a command's error, as a report.
const ReportType& errorReportType();

/// Visits the named types that these hold at any depth, once each, and each after those that it holds. Without
/// `isJson`, it leaves out what only the JSON has.
void forEachNamedType(std::span<const LazyReportType> roots, bool isJson,
                      const std::function<void(const ReportType&)>& visit);

/// A JSON Schema (2020-12) for the command of that name, for a group such as `checkpoint`, or with no name for all.
/// It allows no field that the reports do not state. Throws InputError if there is no such command.
void writeJsonSchema(std::span<const JsonCommand> commands, std::string_view name, const Sink& sink);

}  // namespace metatrace
