#pragma once

// A described report as Python objects. Each record type is a class of `_core`, with a typed property for each field.

#include "long_text.h"
#include "metatrace/render/field_list.h"

namespace metatrace::python {

/// Makes the classes of the records that these types hold, unless they exist.
void addRecordClasses(nb::module_& module, std::span<const LazyReportType> roots);

/// Gives a class a property that reads the field from its instances' `__dict__`, or else is `otherwise`, which must
/// live for ever.
void addFieldProperty(nb::handle type, const ReportField& field, nb::handle otherwise = nb::none(),
                      bool isWritable = false);

/// The fields, by name, of the record that `write` gives. Its formulas must be of `env`.
nb::dict collectFields(const std::function<void(ReportWriter&)>& write, const ShapeEnv& env);

template <class Record>
nb::dict fieldValuesOf(const Record& record, const ShapeEnv& env = ShapeEnv()) {
  return collectFields([&](ReportWriter& writer) { writeReportValue(record, writer); }, env);
}

/// What `_reports.Report` is made from: the text, the JSON and the fields.
using Rendered = nb::typed<nb::tuple, nb::str, nb::str, nb::typed<nb::dict, nb::str, AnyObject>>;

template <class Report>
Rendered render(const Report& report, const std::function<void(const Sink&)>& writeText,
                const ShapeEnv& env = ShapeEnv()) {
  return nb::make_tuple(collectText(writeText), collectText([&](const Sink& sink) { writeJson(report, sink); }),
                        fieldValuesOf(report, env));
}

}  // namespace metatrace::python
