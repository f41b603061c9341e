// A described report as JSON. Each of its fields starts a line, and so does each record in one of its lists.

#include "metatrace/render/report_type.h"

#include <utility>

namespace metatrace {
namespace {

/// The limit on a formula's length in a report that has no `definitions`.
constexpr size_t kNeverNamed = size_t{1} << 30;

class JsonReportWriter final : public ReportWriter {
public:
  JsonReportWriter(const ReportType& type, const Sink& sink)
      : type_(type), json_(sink), values_(json_, type.longestFormula == 0 ? kNeverNamed : type.longestFormula) {}

  void null() override { next().raw("null"); }
  void boolean(bool value) override { next().raw(value ? "true" : "false"); }
  void integer(int64_t value) override { next().integer(value); }
  void real(double value) override { next().real(value); }
  void text(std::string_view value) override { next().string(value); }
  void formula(SymInt value) override { nextValue().formula(value); }
  void condition(SymBool value) override { nextValue().condition(value); }
  void tensor(const MetaTensor& value) override { nextValue().tensor(value); }

  void handWritten(std::string_view name, const HandWriter& write) override {
    key(name);
    write(json_, values_);
  }

  void open(const ReportType& type) override {
    const bool isList = type.kind == ReportType::Kind::List;
    next(type.kind == ReportType::Kind::Record && open_.size() == 2).raw(isList ? "[" : "{");
    const bool hasRecords = type.kind == ReportType::Kind::Map && type.parts[0]().kind == ReportType::Kind::Record;
    open_.push_back({.isList = isList, .breaksLines = open_.empty() || (hasRecords && open_.size() == 1)});
    if (open_.size() > 1) return;
    json_.raw(R"("version":)").integer(kReportVersion);
    open_.back().isEmpty = false;
  }

  void key(std::string_view name) override {
    separate(open_.back().breaksLines);
    json_.string(name).raw(":");
  }

  void close() override {
    if (open_.size() == 1 && type_.longestFormula != 0) {
      key("definitions");
      values_.definitions();
    }
    json_.raw(open_.back().isList ? "]" : "}");
    open_.pop_back();
    if (open_.empty()) json_.raw("\n").flush();
  }

private:
  struct Open {
    bool isList;
    bool breaksLines;
    bool isEmpty = true;
  };

  void separate(bool breaksLine) {
    if (!std::exchange(open_.back().isEmpty, false)) json_.raw(",");
    if (breaksLine) json_.raw("\n");
  }

  /// Makes room for a value.
  JsonWriter& next(bool breaksLine = false) {
    if (!open_.empty() && open_.back().isList) separate(breaksLine);
    return json_;
  }
  ValueWriter& nextValue() {
    next();
    return values_;
  }

  const ReportType& type_;
  JsonWriter json_;
  ValueWriter values_;
  std::vector<Open> open_;
};

}  // namespace

void writeReportJson(const ReportType& type, const std::function<void(ReportWriter&)>& write, const Sink& sink) {
  JsonReportWriter writer(type, sink);
  write(writer);
}

}  // namespace metatrace
