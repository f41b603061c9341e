#include "rules.h"

#include "metatrace/ops/op_call.h"
#include "metatrace/tensor/modes.h"
#include "tensor.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <map>
#include <utility>

namespace metatrace::python {
namespace {

struct UserRule {
  std::string schema;
  nb::object function;
  /// The keywords of `register_rule`, checked and with their defaults.
  nb::dict properties;
};

struct Registry {
  std::map<std::string, UserRule> rules;
  std::shared_ptr<const RuleTable> table;
};

/// It is never destroyed, since Python is gone by then.
Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

/// A tensor of fixed sizes may come from an environment of its own.
MetaTensor adopt(OpCall& op, const MetaTensor& tensor) {
  const bool isForeign = !tensor.storage()->env().isSameAs(op.env());
  if (isForeign && !tensor.storage()->nbytes().isConstant())
    throw InputError("its rule returns a tensor whose sizes belong to another ShapeEnv");
  TensorMeta meta = tensor.meta();
  meta.requiresGrad |= op.tracksGrad() && isInexact(meta.dtype);
  if (isForeign) return MetaTensor::strided(op.env(), std::move(meta), tensor.device());
  return meta.requiresGrad == tensor.requiresGrad() ? tensor : tensor.changed(std::move(meta));
}

void addResults(OpCall& op, nb::handle result) {
  if (result.is_none()) {
    op.returns(MetaTensor());
  } else if (nb::isinstance<MetaTensor>(result)) {
    op.returns(adopt(op, nb::cast<MetaTensor>(result)));
  } else if (nb::isinstance<nb::tuple>(result) || nb::isinstance<nb::list>(result)) {
    for (const nb::handle item : result) addResults(op, item);
  } else {
    op.returns(FormulaReader(op.env()).scalar(result));
  }
}

/// The call whose rule is running on this thread, for `metatrace.call_operator`.
thread_local OpCall* runningCall = nullptr;

nb::object callWithArguments(OpCall& op, nb::handle function) {
  const std::pair<nb::list, nb::dict> given =
      splitArguments(op.rule().schema, op.args(), [&](const Arg& arg) { return toPython(arg, op.env()); });
  const struct Restore {
    ~Restore() { runningCall = outer; }
    decltype(runningCall) outer;
  } restore{std::exchange(runningCall, &op)};
  try {
    return function(*given.first, **given.second);
  } catch (const nb::python_error& error) {
    // These two are answers, which propagation and the analyses act on.
    const nb::module_ core = nb::module_::import_("metatrace._core");
    if (error.matches(core.attr("Unsupported"))) throw Unsupported(nb::str(error.value()).c_str());
    if (error.matches(core.attr("ShapeError"))) throw ShapeError(nb::str(error.value()).c_str());
    throw;
  }
}

void runUserRule(OpCall& op, nb::handle function) {
  const nb::object result = callWithArguments(op, function);
  if (!op.rule().schema.returnsNothing()) addResults(op, result);
}

CountFunction countFunctionOf(const nb::object& function) {
  if (function.is_none()) return nullptr;
  return [function](OpCall& op) { return FormulaReader(op.env()).integer(callWithArguments(op, function)); };
}

bool isLiteral(const Arg& arg) {
  switch (arg.kind()) {
  case Arg::Kind::Value:
  case Arg::Kind::Graph: return false;
  case Arg::Kind::List: return std::ranges::all_of(arg.list(), isLiteral);
  case Arg::Kind::Int: return arg.symInt().isConstant();
  case Arg::Kind::Bool: return arg.symBool().isConstant();
  case Arg::Kind::Float: return arg.symFloat().constant().has_value();
  default: return true;
  }
}

/// The function gets each argument but the body and its operands.
void setUserModes(const Region& region, nb::handle function, std::span<const Arg> args, Modes& modes) {
  const ShapeEnv env;
  nb::list literals;
  for (size_t i = 0; i < args.size(); ++i) {
    if (i == region.body || i == region.operands) continue;
    if (!isLiteral(args[i])) throw Unsupported("an argument that may set its modes is not a constant");
    literals.append(toPython(args[i], env));
  }
  const nb::object result = function(*literals);
  if (result.is_none()) return;
  if (!nb::isinstance<nb::dict>(result)) throw InputError("the rule of a region returns None, or a dict of modes");
  for (const auto& [key, value] : nb::borrow<nb::dict>(result)) {
    const std::string mode = nb::str(key).c_str();
    modes.isInAutocastBlock |= mode.ends_with("_autocast");
    if (mode == "grad_enabled")
      modes.isGradEnabled = static_cast<bool>(nb::bool_(value));
    else if (mode == "cpu_autocast" || mode == "cuda_autocast")
      (mode == "cpu_autocast" ? modes.cpuAutocast : modes.cudaAutocast) =
          value.is_none() ? std::nullopt : std::optional(toDType(value));
    else
      throw InputError(fmt::format("'{}' is no mode: give grad_enabled, cpu_autocast or cuda_autocast", mode));
  }
}

Region regionOf(const Rule& rule, const UserRule& user) {
  auto positionOf = [&](std::string_view name) {
    if (const std::optional<size_t> position = rule.schema.find(name)) return static_cast<uint8_t>(*position);
    throw InputError(fmt::format("{} has no parameter '{}'", rule.name, name));
  };
  const auto operands = nb::cast<std::string>(user.properties["operands"]);
  Region region{.kind = Region::Kind::Once, .isVariadic = operands.starts_with('*')};
  region.body = positionOf(nb::cast<std::string>(user.properties["body"]));
  region.operands = positionOf(std::string_view(operands).substr(region.isVariadic ? 1 : 0));
  region.setModes = [region, function = user.function](std::span<const Arg> args, Modes& modes) {
    setUserModes(region, function, args, modes);
  };
  return region;
}

void define(RuleTable& table, const std::string& name, const UserRule& rule) {
  const nb::dict& given = rule.properties;
  auto flag = [&](const char* key) { return nb::cast<bool>(given[key]); };
  table.remove(name);
  if (!given["body"].is_none()) {
    RuleTable::Entry entry = table.add(name, rule.schema);
    entry.region(regionOf(*table.find(name), rule));
    entry.effects({.isRandom = flag("random"), .hasSideEffects = flag("side_effects")});
    return;
  }
  RuleTable::Entry entry =
      table.add(name, rule.schema, [body = rule.function](OpCall& call) { runUserRule(call, body); });
  // What is not given stays as it is, since a rule that replaces a built-in one starts with that one's properties.
  if (const CountFunction flops = countFunctionOf(given["flops"])) entry.cost(flops);
  if (const CountFunction scratch = countFunctionOf(given["scratch"])) entry.scratch(scratch);
  const CountFunction bytesRead = countFunctionOf(given["bytes_read"]);
  const CountFunction bytesWritten = countFunctionOf(given["bytes_written"]);
  if (bytesRead || bytesWritten) entry.traffic(bytesRead, bytesWritten);
  const auto onCpu = nb::cast<CastPolicy>(given["cpu_autocast"]);
  const auto onCuda = nb::cast<CastPolicy>(given["cuda_autocast"]);
  if (onCpu != CastPolicy::None || onCuda != CastPolicy::None) entry.autocast(onCpu, onCuda);
  if (flag("random") || flag("side_effects"))
    entry.effects({.isRandom = flag("random"), .hasSideEffects = flag("side_effects")});
  if (flag("same_device")) entry.devices(DevicePolicy::Same);
  if (flag("composite")) entry.composite();
}

void registerRule(const std::string& name, const std::string& schema, const AnyObject& function,
                  const nb::typed<nb::dict, nb::str, AnyObject>& properties) {
  std::map<std::string, UserRule> rules = registry().rules;
  rules.insert_or_assign(name, UserRule{schema, function, properties});
  auto table = std::make_shared<RuleTable>(RuleTable::withBuiltins());
  for (const auto& [op, rule] : rules) define(*table, op, rule);
  registry() = {std::move(rules), std::move(table)};
}

/// The parameter's type says what a name such as `float32` stands for.
Operand stepOperandOf(OpCall& op, const Parameter* parameter, nb::handle object) {
  if (object.is_none()) return std::nullopt;
  if (nb::isinstance<MetaTensor>(object)) return nb::cast<MetaTensor>(object);
  if (nb::isinstance<nb::tuple>(object) || nb::isinstance<nb::list>(object)) {
    std::vector<Operand> items;
    for (const nb::handle item : object) items.push_back(stepOperandOf(op, parameter, item));
    return list(std::move(items));
  }
  switch (parameter ? parameter->type : Parameter::Type::Any) {
  case Parameter::Type::DType: return toDType(object);
  case Parameter::Type::Device: return toDevice(object);
  case Parameter::Type::Layout: return toLayout(object);
  case Parameter::Type::MemoryFormat: return toMemoryFormat(object);
  default:
    if (nb::isinstance<nb::str>(object)) return nb::cast<std::string>(object);
    return Arg::ofScalar(FormulaReader(op.env()).scalar(object));
  }
}

/// The results with lists flattened, and for each that the schema declares whether it is a list.
nb::typed<nb::tuple, TupleOf<AnyObject>, TupleOf<bool>>
callStep(const std::string& name, const TupleOf<AnyObject>& args,
         const nb::typed<nb::dict, nb::str, AnyObject>& keywords) {
  if (!runningCall) throw InputError("metatrace.call_operator works only inside a rule");
  OpCall& op = *runningCall;
  const Schema& schema = op.rule().sibling(name).schema;
  auto parameterAt = [&](size_t i) { return i < schema.parameters().size() ? &schema.parameters()[i] : nullptr; };
  std::vector<Operand> operands;
  for (const nb::handle arg : args) operands.push_back(stepOperandOf(op, parameterAt(operands.size()), arg));
  for (const auto& [key, value] : keywords) {
    const auto keyword = nb::cast<std::string>(key);
    operands.push_back(named(keyword, stepOperandOf(op, parameterAt(schema.find(keyword).value_or(SIZE_MAX)), value)));
  }
  const std::vector<Result> results = op.callAll(name, operands);
  auto convert = [&](const Result& result) { return toPython(Arg::ofResult(result), op.env()); };
  return nb::make_tuple(toTuple(results, convert),
                        toTuple(schema.results(), [](const Parameter& result) { return nb::bool_(result.isList); }));
}

/// What the tracer and the tests ask of a rule.
struct Definition {
  CastPolicy cpuAutocast, cudaAutocast;
  bool isRandom, hasSideEffects;
};

std::optional<Definition> findDefinition(std::string_view op) {
  const Rule* rule = tableOf(registry().table).find(op);
  if (!rule) return std::nullopt;
  return Definition{rule->cpuAutocast, rule->cudaAutocast, rule->effects.isRandom, rule->effects.hasSideEffects};
}

std::vector<std::string_view> namesWithAutocast() {
  std::vector<std::string_view> names;
  for (const Rule* rule : tableOf(registry().table).all())
    if (rule->cpuAutocast != CastPolicy::None || rule->cudaAutocast != CastPolicy::None) names.push_back(rule->name);
  return names;
}

}  // namespace

std::shared_ptr<const RuleTable> registeredRules() { return registry().table; }

void bindRules(nb::module_& module) {
  nb::enum_<CastPolicy>(module, "CastPolicy")
      .value("NONE", CastPolicy::None)
      .value("LOWER", CastPolicy::Lower)
      .value("FLOAT32", CastPolicy::Float32)
      .value("FLOAT32_RESULT", CastPolicy::Float32Result)
      .value("WIDEST", CastPolicy::Widest)
      .value("REFUSED", CastPolicy::Refused)
      .value("BY_STEPS", CastPolicy::BySteps)
      .value("WIDENS_INSIDE", CastPolicy::WidensInside)
      .value("UNKNOWN", CastPolicy::Unknown);
  nb::class_<Definition>(module, "Definition")
      .def_ro("cpu_autocast", &Definition::cpuAutocast)
      .def_ro("cuda_autocast", &Definition::cudaAutocast)
      .def_ro("is_random", &Definition::isRandom)
      .def_ro("has_side_effects", &Definition::hasSideEffects);
  module.def("find_definition", findDefinition);
  module.def("names_with_autocast", namesWithAutocast);
  module.def("registered_names", []() -> TupleOf<nb::str> {
    return toTuple(registry().rules, [](const auto& entry) { return toText(entry.first); });
  });
  module.def("register_rule", registerRule);
  module.def("call_step", callStep);
}

}  // namespace metatrace::python
