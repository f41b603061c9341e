#pragma once

// How a report states its fields, once each:
//
//   void describeFields(FieldList<BufferPlan>& fields) {
//     fields.record("Plan", "Places for the storages in one arena.");
//     fields.add("arena_bytes", "The arena's size.", &BufferPlan::arenaBytes);
//     fields.add("waste_bytes", "The excess over the peak.", [](auto& it) { return it.arenaBytes - it.peakBytes; });
//   }
//
// The getter's C++ type decides the field's:
//
//   bool, an integer, double, a string   The same
//   SymInt, SymBool, MetaTensor          A formula, a condition, a tensor
//   Truth                                True, false, or null for unknown
//   std::optional or a pointer           Its value, or null
//   std::variant                         Any of its alternatives, with null for std::monostate
//   A range of pairs of string and T     A map
//   Any other range                      A list
//   Anything else                        A record, which needs a `describeFields` in its own namespace

#include "metatrace/render/report_type.h"
#include "metatrace/support/interruption.h"

#include <type_traits>

namespace metatrace {

template <class T>
const ReportType& reportTypeOf();
template <class T>
void writeReportValue(const T& value, ReportWriter& writer);

template <class Subject>
class FieldList {
public:
  /// The list that `describeFields` fills. It is made on first use.
  static const FieldList& get() {
    static const FieldList list = [] {
      FieldList described;
      describeFields(described);
      return described;
    }();
    return list;
  }

  const ReportType& type() const { return type_; }
  void write(const Subject& subject, ReportWriter& writer) const {
    for (const auto& writeField : writers_) writeField(subject, writer);
  }

  /// Each description starts with one of these four. The name is that of the schema's definition and Python's class.
  void record(std::string_view name, std::string_view meaning) { type_.name = name, type_.meaning = meaning; }
  void report(std::string_view name, std::string_view meaning, size_t longestFormula = 0) {
    record(name, meaning);
    type_.isReport = true;
    type_.longestFormula = longestFormula;
  }
  void tagged(std::string_view name, std::string_view meaning) {
    record(name, meaning);
    type_.isTagged = true;
  }
  template <class... Alternatives>
  void choice(std::string_view name, std::string_view meaning) {
    type_ = {ReportType::Kind::Choice, {reportTypeOf<Alternatives>...}, name, meaning};
  }

  /// `get` is a function of the subject, or a pointer to a member of it.
  template <class Get>
  ReportField& add(std::string_view name, std::string_view meaning, Get get) {
    writers_.push_back([=](const Subject& subject, ReportWriter& writer) {
      writer.key(name);
      writeReportValue(std::invoke(get, subject), writer);
    });
    return declare<ResultOf<Get>>(name, meaning);
  }

  /// `get` gives a std::optional, and the field is left out where that is empty.
  template <class Get>
  ReportField& addOptional(std::string_view name, std::string_view meaning, Get get) {
    writers_.push_back([=](const Subject& subject, ReportWriter& writer) {
      const auto& value = std::invoke(get, subject);
      if (!value) return;
      writer.key(name);
      writeReportValue(*value, writer);
    });
    return declareOptional<typename ResultOf<Get>::value_type>(name, meaning);
  }

  /// Takes over the fields of the record that `get` gives.
  template <class Get>
  void include(Get get) {
    using Part = FieldList<ResultOf<Get>>;
    for (const ReportField& field : Part::get().type().fields) type_.fields.push_back(field);
    writers_.push_back(
        [=](const Subject& subject, ReportWriter& writer) { Part::get().write(std::invoke(get, subject), writer); });
  }

  /// A field of the JSON alone. `get` gives a HandWriter for a value of type `As`, or an empty one to leave it out.
  template <class As, class Get>
  ReportField& addHandWritten(std::string_view name, std::string_view meaning, Get get) {
    writers_.push_back([=](const Subject& subject, ReportWriter& writer) {
      if (const HandWriter write = get(subject)) writer.handWritten(name, write);
    });
    ReportField& field = declare<As>(name, meaning);
    field.isJsonOnly = true;
    return field;
  }

  /// For a record that is only ever written by hand: these state a field, and write nothing.
  template <class As>
  ReportField& declare(std::string_view name, std::string_view meaning) {
    return type_.fields.emplace_back(ReportField{name, meaning, reportTypeOf<As>, type_.isTagged});
  }
  template <class As>
  ReportField& declareOptional(std::string_view name, std::string_view meaning) {
    ReportField& field = declare<As>(name, meaning);
    field.isOptional = true;
    return field;
  }

private:
  template <class Get>
  using ResultOf = std::remove_cvref_t<std::invoke_result_t<const Get&, const Subject&>>;

  ReportType type_;
  std::vector<std::function<void(const Subject&, ReportWriter&)>> writers_;
};

/// A map that keeps its order.
template <class T>
using ByName = std::vector<std::pair<std::string_view, T>>;

/// A vector of `convert(item)` for each item, for a getter to return.
template <class Items, class Convert>
auto listOf(const Items& items, const Convert& convert) {
  std::vector<std::remove_cvref_t<decltype(std::invoke(convert, *std::begin(items)))>> list;
  list.reserve(std::size(items));
  for (const auto& item : items) list.push_back(std::invoke(convert, item));
  return list;
}

/// For `addOptional`, and for fields that may be null.
template <class T>
std::optional<T> onlyIf(bool condition, T value) {
  return condition ? std::optional<T>(std::move(value)) : std::nullopt;
}

/// A tensor is written by `ValueWriter`, and is a `MetaTensor` in Python.
void describeFields(FieldList<MetaTensor>& fields);

namespace field_traits {

template <class T>
constexpr bool kIsText = std::is_convertible_v<const T&, std::string_view>;

template <class T>
constexpr bool kIsOptional = false;
template <class T>
inline constexpr bool kIsOptional<std::optional<T>> = true;
template <class T>
constexpr bool kIsNullable = kIsOptional<T> || std::is_pointer_v<T>;

template <class T>
constexpr bool kIsVariant = false;
template <class... Ts>
inline constexpr bool kIsVariant<std::variant<Ts...>> = true;

template <class T>
constexpr bool kIsEntry = false;
template <class Key, class T>
inline constexpr bool kIsEntry<std::pair<Key, T>> = kIsText<Key>;

template <class T>
concept Iterable = requires(const T& value) {
  std::begin(value);
};
template <class T>
using ItemOf = std::remove_cvref_t<decltype(*std::begin(std::declval<const T&>()))>;

template <class... Ts>
ReportType choiceOf(const std::variant<Ts...>*) {
  return {ReportType::Kind::Choice, {reportTypeOf<Ts>...}};
}

template <class T>
ReportType typeFor() {
  using Kind = ReportType::Kind;
  if constexpr (std::is_same_v<T, std::monostate>)
    return {Kind::Null};
  else if constexpr (std::is_same_v<T, bool>)
    return {Kind::Boolean};
  else if constexpr (std::is_integral_v<T>)
    return {Kind::Integer};
  else if constexpr (std::is_same_v<T, double>)
    return {Kind::Real};
  else if constexpr (kIsText<T>)
    return {Kind::Text};
  else if constexpr (std::is_same_v<T, SymInt>)
    return {Kind::Formula};
  else if constexpr (std::is_same_v<T, SymBool>)
    return {Kind::Condition};
  else if constexpr (std::is_same_v<T, Truth>)
    return typeFor<std::optional<bool>>();
  else if constexpr (kIsNullable<T>)
    return typeFor<std::variant<std::remove_cvref_t<decltype(*std::declval<T>())>, std::monostate>>();
  else if constexpr (kIsVariant<T>)
    return choiceOf(static_cast<const T*>(nullptr));
  else if constexpr (!Iterable<T>)
    return FieldList<T>::get().type();
  else if constexpr (kIsEntry<ItemOf<T>>)
    return {Kind::Map, {reportTypeOf<typename ItemOf<T>::second_type>}};
  else
    return {Kind::List, {reportTypeOf<ItemOf<T>>}};
}

}  // namespace field_traits

template <class T>
const ReportType& reportTypeOf() {
  static const ReportType type = field_traits::typeFor<T>();
  return type;
}

template <class T>
void writeReportValue(const T& value, ReportWriter& writer) {
  using namespace field_traits;
  if constexpr (std::is_same_v<T, std::monostate>) {
    writer.null();
  } else if constexpr (std::is_same_v<T, bool>) {
    writer.boolean(value);
  } else if constexpr (std::is_integral_v<T>) {
    writer.integer(static_cast<int64_t>(value));
  } else if constexpr (std::is_same_v<T, double>) {
    writer.real(value);
  } else if constexpr (kIsText<T>) {
    writer.text(value);
  } else if constexpr (std::is_same_v<T, SymInt>) {
    writer.formula(value);
  } else if constexpr (std::is_same_v<T, SymBool>) {
    writer.condition(value);
  } else if constexpr (std::is_same_v<T, MetaTensor>) {
    writer.tensor(value);
  } else if constexpr (std::is_same_v<T, Truth>) {
    value == Truth::Unknown ? writer.null() : writer.boolean(value == Truth::True);
  } else if constexpr (kIsNullable<T>) {
    value ? writeReportValue(*value, writer) : writer.null();
  } else if constexpr (kIsVariant<T>) {
    std::visit([&](const auto& alternative) { writeReportValue(alternative, writer); }, value);
  } else {
    checkInterruption();
    writer.open(reportTypeOf<T>());
    if constexpr (!Iterable<T>) {
      FieldList<T>::get().write(value, writer);
    } else if constexpr (kIsEntry<ItemOf<T>>) {
      for (const auto& [name, item] : value) {
        writer.key(name);
        writeReportValue(item, writer);
      }
    } else {
      for (const auto& item : value) writeReportValue(item, writer);
    }
    writer.close();
  }
}

template <class Report>
void writeJson(const Report& report, const Sink& sink) {
  auto write = [&](ReportWriter& writer) { writeReportValue(report, writer); };
  writeReportJson(reportTypeOf<Report>(), write, sink);
}

}  // namespace metatrace
