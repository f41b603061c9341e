#include "metatrace/ops/schema.h"

#include "metatrace/ops/fixed_lists.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>

#include <charconv>

namespace metatrace {
namespace {

using llvm::StringRef;
using Type = Parameter::Type;

constexpr size_t kMostParameters = 64;

[[noreturn]] void malformed(StringRef part) { throw InputError("a schema is malformed at '" + part.str() + "'"); }

/// Takes the text up to the first separator that is outside brackets and quotes, and drops the separator.
StringRef takeUntil(StringRef& text, char separator) {
  int depth = 0;
  char quote = 0;
  size_t end = 0;
  for (; end < text.size(); ++end) {
    const char c = text[end];
    if (c > ']') continue;  // Most are small letters.
    if (c == separator && depth <= 0 && quote == 0) break;
    if (quote != 0)
      quote = c == quote ? '\0' : quote;
    else if (c == '"' || c == '\'')
      quote = c;
    else
      depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
  }
  const StringRef taken = text.take_front(end);
  text = text.substr(end + 1).drop_while(llvm::isSpace);
  return taken;
}

void parseType(StringRef text, Parameter& parameter) {
  parameter.spelling = text;
  const StringRef base = text.take_while(llvm::isAlpha);
  const std::optional<Type> type = llvm::StringSwitch<std::optional<Type>>(base)
                                       .Case("Tensor", Type::Tensor)
                                       .Cases("int", "SymInt", "DeviceIndex", Type::Int)
                                       .Cases("float", "SymFloat", Type::Float)
                                       .Cases("bool", "SymBool", Type::Bool)
                                       .Case("Scalar", Type::Scalar)
                                       .Case("str", Type::String)
                                       .Case("ScalarType", Type::DType)
                                       .Case("Device", Type::Device)
                                       .Case("Layout", Type::Layout)
                                       .Case("MemoryFormat", Type::MemoryFormat)
                                       .Cases("Generator", "Stream", "Any", Type::Any)
                                       .Default(std::nullopt);
  if (!type) malformed(text);
  parameter.type = *type;
  text = text.drop_front(base.size());
  if (text.consume_front("(")) {
    const StringRef alias = takeUntil(text, ')');
    parameter.isMutated = alias.contains('!');
    parameter.aliasSet = !alias.empty() && llvm::isAlpha(alias.front()) ? alias.front() : '\0';
  }
  parameter.hasOptionalItems = text.consume_front("?[");
  parameter.isList = parameter.hasOptionalItems || text.consume_front("[");
  if (parameter.isList && !text.consume_front("]") &&
      (text.consumeInteger(10, parameter.listLength) || !text.consume_front("]")))
    malformed(parameter.spelling);
  parameter.isOptional = text.consume_front("?");
  if (!text.empty()) malformed(parameter.spelling);
}

Arg parseDefault(StringRef text, Type type, ArgArena& arena) {
  if (text == "None") return {};
  if (text == "True" || text == "False") return Arg(SymBool(text == "True"));
  if (text.find_first_of("\"'") == 0) return Arg(std::string_view(text.drop_front().drop_back()));
  if (text.consume_front("[") && text.consume_back("]")) {
    llvm::SmallVector<Arg, 4> items;
    while (!text.empty()) items.push_back(parseDefault(takeUntil(text, ','), type, arena));
    return Arg::ofList(arena.save(items));
  }
  if (text == "Mean") return Arg(SymInt(1));
  if (text == "long") return Arg(DType::Int64);
  if (const auto format = parseMemoryFormat(text)) return Arg(*format);
  if (const auto layout = parseLayout(text)) return Arg(*layout);
  if (int64_t integer = 0; !text.getAsInteger(10, integer)) {
    if (type == Type::DType) return Arg(static_cast<DType>(integer));
    if (type == Type::MemoryFormat) return Arg(static_cast<MemoryFormat>(integer));
    return type == Type::Layout ? Arg(static_cast<Layout>(integer)) : Arg(SymInt(integer));
  }
  double real = 0;
  if (text.empty() || std::from_chars(text.begin(), text.end(), real).ptr != text.end()) malformed(text);
  return Arg(SymFloat(real));
}

bool acceptsItem(Type type, const Arg& arg) {
  using Kind = Arg::Kind;
  const Kind kind = arg.kind();
  if (kind == Kind::Value) return true;
  switch (type) {
  case Type::Tensor: return arg.isTensor() || arg.isNumber();
  case Type::Int:
  case Type::Bool: return kind == Kind::Int || kind == Kind::Bool;
  case Type::Float: return arg.isNumber() && kind != Kind::Complex;
  case Type::Scalar: return arg.isNumber();
  case Type::String: return kind == Kind::String;
  case Type::DType: return kind == Kind::DType;
  case Type::Device: return kind == Kind::Device;
  case Type::Layout: return kind == Kind::Layout;
  case Type::MemoryFormat: return kind == Kind::MemoryFormat;
  case Type::Any: return true;
  }
  return false;
}

}  // namespace

bool Parameter::accepts(const Arg& arg) const {
  if (arg.isNone()) return isOptional || type == Type::Any;
  if (!isList || !arg.isList()) return (!isList || listLength > 0) && acceptsItem(type, arg);
  auto fits = [&](const Arg& item) { return item.isNone() ? hasOptionalItems : acceptsItem(type, item); };
  return llvm::all_of(arg.list(), fits);
}

Schema::Schema(std::string_view text, ArgArena& arena) : text_(text) {
  StringRef rest = text;
  if (!rest.consume_front("(")) malformed(text);
  StringRef list = takeUntil(rest, ')');
  if (!rest.consume_front("-> ")) malformed(text);
  returns_ = rest;

  parameters_.reserve(list.count(',') + 1);
  bool isKeywordOnly = false;
  while (!list.empty()) {
    StringRef declaration = takeUntil(list, ',');
    if (declaration == "*") {
      isKeywordOnly = true;
      continue;
    }
    Parameter& parameter = parameters_.emplace_back();
    parameter.isKeywordOnly = isKeywordOnly;
    parseType(takeUntil(declaration, ' '), parameter);
    const auto [name, defaultText] = declaration.split('=');
    if (name.empty() || parameters_.size() > kMostParameters) malformed(text);
    parameter.name = name;
    if (name.size() < declaration.size())
      parameter.defaultValue = expandLoneItem(parameter, parseDefault(defaultText, parameter.type, arena), arena);
  }
}

std::vector<Parameter> Schema::results() const {
  StringRef list = returns_;
  if (list.consume_front("(") && !list.consume_back(")")) malformed(returns_);
  std::vector<Parameter> results;
  while (!list.empty()) {
    StringRef declaration = takeUntil(list, ',');
    parseType(takeUntil(declaration, ' '), results.emplace_back());
    results.back().name = declaration;
  }
  return results;
}

std::optional<size_t> Schema::find(std::string_view name) const {
  for (size_t i = 0; i < parameters_.size(); ++i)
    if (parameters_[i].name == name) return i;
  return std::nullopt;
}

void Schema::bind(std::span<const NamedArg> given, std::span<Arg> bound) const {
  uint64_t isGiven = 0;
  size_t nextPosition = 0;
  for (const auto& [name, value] : given) {
    const size_t position = name.empty() ? nextPosition++ : find(name).value_or(parameters_.size());
    if (position >= parameters_.size() || (name.empty() && parameters_[position].isKeywordOnly))
      throw InputError(name.empty() ? "too many positional arguments" : fmt::format("there is no argument '{}'", name));
    const Parameter& parameter = parameters_[position];
    if ((isGiven >> position & 1) != 0) throw InputError(fmt::format("'{}' is given twice", parameter.name));
    if (!parameter.accepts(value))
      throw InputError(
          fmt::format("'{}' must be {}, not {}", parameter.name, parameter.spelling, describe(value.kind())));
    isGiven |= uint64_t{1} << position;
    bound[position] = value;
  }
  for (size_t position = 0; position < parameters_.size(); ++position) {
    const Parameter& parameter = parameters_[position];
    if ((isGiven >> position & 1) != 0) continue;
    if (!parameter.defaultValue) throw InputError(fmt::format("the argument '{}' is missing", parameter.name));
    bound[position] = *parameter.defaultValue;
  }
}

}  // namespace metatrace
