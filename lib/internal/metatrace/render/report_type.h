#pragma once

// A report as data: the type of each of its fields, and the interface that receives their values. The JSON, the Python
// objects and the JSON Schema are all made from these. `field_list.h` is how a report states them.

#include "metatrace/serialize/value_writer.h"

namespace metatrace {

/// The `version` of every report's JSON. It goes up when a field is renamed, dropped or changes its shape.
constexpr int64_t kReportVersion = 2;

struct ReportType;
/// A function, so that types can hold each other: a node has arguments, and an argument may hold nodes.
using LazyReportType = const ReportType& (*)();

struct ReportField {
  std::string_view name;
  /// A sentence for the schema and for Python's `help`.
  std::string_view meaning;
  LazyReportType type;
  /// The JSON may leave it out. Python then has None.
  bool isOptional = false;
  bool isJsonOnly = false;
  /// For text: every value that it can have. Empty if it can have any.
  std::vector<std::string_view> words = {};

  void oneOf(std::span<const std::string_view> allowed) { words.assign(allowed.begin(), allowed.end()); }
  void oneOf(std::initializer_list<std::string_view> allowed) { words = allowed; }
};

struct ReportType {
  enum class Kind : uint8_t { Null, Boolean, Integer, Real, Text, Formula, Condition, List, Map, Choice, Record };

  Kind kind = Kind::Record;
  /// The items of a list or a map, or the alternatives of a choice.
  std::vector<LazyReportType> parts = {};
  /// Every record has these two, and a choice may. No two types have the same name.
  std::string_view name = {};
  std::string_view meaning = {};
  std::vector<ReportField> fields = {};
  /// The record has exactly one of its fields.
  bool isTagged = false;
  /// The record is a command's whole answer, whose JSON starts with `version`.
  bool isReport = false;
  /// If it is not 0, the report's JSON ends with `definitions`, which name the formulas that are longer than this.
  size_t longestFormula = 0;
};

/// Writes one value as JSON by hand, where speed matters.
using HandWriter = std::function<void(JsonWriter&, ValueWriter&)>;

/// Receives a report's values in order. In a record or a map, `key` comes before each.
class ReportWriter {
public:
  virtual ~ReportWriter() = default;

  virtual void null() = 0;
  virtual void boolean(bool value) = 0;
  virtual void integer(int64_t value) = 0;
  virtual void real(double value) = 0;
  virtual void text(std::string_view value) = 0;
  virtual void formula(SymInt value) = 0;
  virtual void condition(SymBool value) = 0;
  virtual void tensor(const MetaTensor& value) = 0;
  /// A whole field, which any writer but JSON's leaves out.
  virtual void handWritten(std::string_view name, const HandWriter& write) = 0;

  /// Starts a list, a map or a record.
  virtual void open(const ReportType& type) = 0;
  virtual void key(std::string_view name) = 0;
  virtual void close() = 0;
};

/// Writes the JSON of the report that `write` gives, which is of that type.
void writeReportJson(const ReportType& type, const std::function<void(ReportWriter&)>& write, const Sink& sink);

}  // namespace metatrace
