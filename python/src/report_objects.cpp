#include "report_objects.h"

#include "metatrace/render/json_schema.h"
#include "tensor.h"

#include <fmt/core.h>

#include <map>

namespace metatrace::python {
namespace {

/// By name. The module keeps them alive.
std::map<std::string_view, nb::handle>& recordClasses() {
  static std::map<std::string_view, nb::handle> classes;
  return classes;
}

bool isTensorType(const ReportType& type) { return type.name == reportTypeOf<MetaTensor>().name; }

std::string annotationOf(const ReportType& type) {
  using Kind = ReportType::Kind;
  switch (type.kind) {
  case Kind::Null: return "None";
  case Kind::Boolean: return "bool";
  case Kind::Integer: return "int";
  case Kind::Real: return "float";
  case Kind::Text: return "str";
  case Kind::Formula: return "int | SymInt";
  case Kind::Condition: return "SymBool";
  case Kind::List: return fmt::format("tuple[{}, ...]", annotationOf(type.parts[0]()));
  case Kind::Map: return fmt::format("collections.abc.Mapping[str, {}]", annotationOf(type.parts[0]()));
  case Kind::Record: return std::string(type.name);
  case Kind::Choice: break;
  }
  if (isTensorType(type)) return "MetaTensor";
  std::string text;
  for (const LazyReportType part : type.parts) (text += text.empty() ? "" : " | ") += annotationOf(part());
  return text;
}

nb::dict attributesOf(nb::handle object) { return nb::borrow<nb::dict>(object.attr("__dict__")); }

nb::object addPlainClass(nb::module_& module, std::string_view name, const nb::tuple& bases, std::string_view doc) {
  nb::dict members;
  members["__module__"] = module.attr("__name__");
  members["__doc__"] = toText(doc);
  nb::object type = nb::handle(reinterpret_cast<PyObject*>(&PyType_Type))(toText(name), bases, members);
  nb::setattr(module, toText(name), type);
  return type;
}

/// Its instances compare, hash and print by their fields, as those of a frozen dataclass do.
nb::object addRecordBase(nb::module_& module) {
  nb::object base = addPlainClass(module, "Record", nb::tuple(), "A part of a report.");
  auto define = [&](const char* name, const char* signature, auto function) {
    nb::cpp_function_def(function, nb::scope(base), nb::name(name), nb::is_method(), nb::sig(signature));
  };
  define("__hash__", "def __hash__(self) -> int",
         [](nb::handle self) { return nb::hash(nb::tuple(attributesOf(self).values())); });
  define("__repr__", "def __repr__(self) -> str", [](nb::handle self) {
    nb::list parts;
    for (const auto [name, value] : attributesOf(self)) parts.append(nb::str("{}={!r}").format(name, value));
    return nb::str("{}({})").format(self.type().attr("__name__"), nb::str(", ").attr("join")(parts));
  });
  nb::cpp_function_def(
      [](nb::handle self, nb::handle other) {
        return self.type().is(other.type()) && attributesOf(self).equal(attributesOf(other));
      },
      nb::scope(base), nb::name("__eq__"), nb::is_method(), nb::arg("other").none(),
      nb::sig("def __eq__(self, other: object) -> bool"));
  return base;
}

class ObjectWriter final : public ReportWriter {
public:
  explicit ObjectWriter(const ShapeEnv& env) : env_(env) {}

  nb::dict fields() const { return fields_; }

  void null() override { add(nb::none()); }
  void boolean(bool value) override { add(nb::bool_(value)); }
  void integer(int64_t value) override { add(nb::int_(value)); }
  void real(double value) override { add(nb::float_(value)); }
  void text(std::string_view value) override { add(toText(value)); }
  void formula(SymInt value) override { add(toPython(SymScalar(value), env_)); }
  void condition(SymBool value) override { add(nb::cast(PySymBool{{value, env_}})); }
  void tensor(const MetaTensor& value) override { add(toPython(Arg(&value), env_)); }
  void handWritten(std::string_view, const HandWriter&) override {}

  void open(const ReportType& type) override {
    const bool isList = type.kind == ReportType::Kind::List;
    open_.push_back({&type, isList ? nb::object(nb::list()) : nb::object(nb::dict()), nb::object()});
  }
  void key(std::string_view name) override { open_.back().key = toText(name); }

  void close() override {
    const Open done = std::move(open_.back());
    open_.pop_back();
    if (open_.empty()) return void(fields_ = nb::borrow<nb::dict>(done.items));
    if (done.type->kind == ReportType::Kind::List) return add(nb::tuple(done.items));
    if (done.type->kind == ReportType::Kind::Map) return add(done.items);
    const nb::object record = recordClasses().at(done.type->name)();
    nb::setattr(record, "__dict__", done.items);
    add(record);
  }

private:
  struct Open {
    const ReportType* type;
    nb::object items;
    /// Null in a list.
    nb::object key;
  };

  void add(const nb::object& value) {
    const Open& open = open_.back();
    if (open.key.is_valid())
      open.items[open.key] = value;
    else
      nb::borrow<nb::list>(open.items).append(value);
  }

  const ShapeEnv& env_;
  std::vector<Open> open_;
  nb::dict fields_;
};

}  // namespace

void addFieldProperty(nb::handle type, const ReportField& field, nb::handle otherwise, bool isWritable) {
  std::string annotation = annotationOf(field.type());
  if (field.isOptional && !annotation.ends_with("None")) annotation += " | None";
  const std::string signature = fmt::format("def {}(self) -> {}", field.name, annotation);
  const std::string doc(field.meaning);
  const nb::str name = toText(field.name);
  auto get = [key = field.name, otherwise](nb::handle self) {
    return attributesOf(self).attr("get")(toText(key), otherwise);
  };
  const nb::object getter = nb::cpp_function(get, nb::is_method(), nb::sig(signature.c_str()), doc.c_str());
  nb::object setter = nb::none();
  if (isWritable) {
    const std::string setterSignature = fmt::format("def {}(self, value: {}) -> None", field.name, annotation);
    auto set = [key = field.name](nb::handle self, nb::handle value) { attributesOf(self)[toText(key)] = value; };
    setter = nb::cpp_function(set, nb::is_method(), nb::arg("value").none(), nb::sig(setterSignature.c_str()));
  }
  nb::setattr(type, name, nb::builtins()["property"](getter, setter, nb::none(), toText(doc)));
}

void addRecordClasses(nb::module_& module, std::span<const LazyReportType> roots) {
  const nb::object base = nb::hasattr(module, "Record") ? nb::object(module.attr("Record")) : addRecordBase(module);
  forEachNamedType(roots, /*isJson=*/false, [&](const ReportType& type) {
    if (type.kind != ReportType::Kind::Record || recordClasses().contains(type.name)) return;
    const nb::object made =
        addPlainClass(module, type.name, type.isReport ? nb::tuple() : nb::make_tuple(base), type.meaning);
    recordClasses()[type.name] = made;
    for (const ReportField& field : type.fields)
      if (!field.isJsonOnly) addFieldProperty(made, field);
  });
}

nb::dict collectFields(const std::function<void(ReportWriter&)>& write, const ShapeEnv& env) {
  ObjectWriter writer(env);
  write(writer);
  return writer.fields();
}

}  // namespace metatrace::python
