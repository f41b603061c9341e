// What each command may print as JSON.

#include "metatrace/render/json_schema.h"
#include "metatrace/render/report_views.h"
#include "json/value_types.h"

namespace metatrace {

const ReportType& errorReportType() { return reportTypeOf<ErrorView>(); }

std::vector<JsonCommand> graphCommands() {
  return {
      {"dump", {reportTypeOf<DumpView>, errorReportType}},
      {"check", {reportTypeOf<CheckView>, reportTypeOf<DiagnosisView>, reportTypeOf<OutcomesView>, errorReportType}},
      {"memory", {reportTypeOf<MemoryView>, reportTypeOf<OutcomesView>, errorReportType}},
      {"fit", {reportTypeOf<Fit>, errorReportType}},
      {"sweep", {reportTypeOf<Sweep>, errorReportType}},
      {"explain", {reportTypeOf<ExplanationView>, errorReportType}},
      {"buffers", {reportTypeOf<BuffersView>, errorReportType}},
      {"ops", {reportTypeOf<OperatorsView>, reportTypeOf<CoverageView>, errorReportType}},
      {"call", {reportTypeOf<written::CallAnswer>}}};
}

}  // namespace metatrace
