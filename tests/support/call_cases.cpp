#include "support/call_cases.h"

#include "metatrace/ops/decomposition.h"
#include "metatrace/ops/op_call.h"
#include "metatrace/symbolic/parser.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <ostream>

namespace metatrace::test {
namespace {

/// Takes the text up to the first of `stops` that is outside brackets and quotes, and leaves the stop.
std::string_view takeUntil(std::string_view& text, std::string_view stops) {
  size_t end = 0;
  bool isQuoted = false;
  for (int depth = 0; end < text.size(); ++end) {
    const char c = text[end];
    if (depth == 0 && !isQuoted && stops.find(c) != std::string_view::npos) break;
    isQuoted ^= c == '\'';
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
  }
  const std::string_view taken = text.substr(0, end);
  text.remove_prefix(end);
  return taken;
}

bool accept(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

/// The items between the brackets that open and close the text.
std::vector<std::string_view> itemsOf(std::string_view text) {
  text = text.substr(1, text.size() - 2);
  std::vector<std::string_view> items;
  while (!text.empty()) {
    items.push_back(takeUntil(text, ","));
    accept(text, ",");
    accept(text, " ");
  }
  return items;
}

class Call {
public:
  std::string describe(std::string_view text, Aspect aspect) {
    const std::string name(text.substr(0, text.find('(')));
    const Rule* rule = RuleTable::builtin().find("aten." + name);
    if (!rule) rule = RuleTable::builtin().find(name);
    if (!rule) throw InputError("no rule for " + name);

    std::vector<NamedArg> given;
    for (const std::string_view item : itemsOf(text.substr(name.size()))) {
      const size_t equals = item.find_first_not_of("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789");
      const bool isNamed = equals != std::string_view::npos && item[equals] == '=';
      given.push_back({isNamed ? item.substr(0, equals) : "", argument(item.substr(isNamed ? equals + 1 : 0))});
    }
    const std::span<Arg> args = arena_.allocate(rule->schema.parameters().size());
    rule->schema.bind(given, args);
    std::vector<Result> results;
    applyRule(*rule, env_, args, results);
    OpCall op(*rule, env_, args, results);
    if (aspect == Aspect::Flops) return rule->flops ? toString(rule->flops(op)) + faultOfCost(op) : "";
    if (aspect == Aspect::Traffic) return traffic(op);

    std::string answer;
    for (const Result& result : results)
      answer += (answer.empty() ? "" : ", ") + std::visit([&](const auto& value) { return show(value); }, result);
    answer += show(" if ", env_.recordedGuards()) + show(" layout if ", env_.layoutGuards());
    return answer + faultOfSteps(*rule, args, results);
  }

private:
  /// Empty unless the operator's steps fail, or give other sizes or dtypes than its rule.
  std::string faultOfSteps(const Rule& rule, std::span<const Arg> args, const std::vector<Result>& results) {
    try {
      const std::optional<Decomposition> steps = rule.steps ? decompose(rule, env_, args) : std::nullopt;
      if (!steps) return "";
      if (steps->results.size() != results.size()) return ", but its steps give another number of results";
      auto isEqual = [&](SymInt a, SymInt b) { return env_.example(a) == env_.example(b); };
      for (size_t i = 0; i < results.size(); ++i) {
        const auto& wanted = std::get<MetaTensor>(results[i]);
        const MetaTensor& given = steps->results[i].tensor();
        if (!std::ranges::equal(wanted.sizes(), given.sizes(), isEqual) ||
            (wanted.dtype() != given.dtype() && rule.form == Rule::Form::Functional))
          return ", but its steps give " + toString(given);
      }
      return "";
    } catch (const Error& error) {
      return std::string(", but its steps fail: ") + error.what();
    }
  }

  /// At the example's sizes, from the steps wherever there are any.
  int64_t flopsOfSteps(const Rule& rule, std::span<const Arg> args) {
    int64_t flops = 0;
    const std::optional<Decomposition> whole = rule.steps ? decompose(rule, env_, args) : std::nullopt;
    for (const Step& step : whole ? whole->steps : std::vector<Step>()) {
      std::vector<Result> results;
      applyRule(*step.rule, env_, step.args, results);
      OpCall op(*step.rule, env_, step.args, results);
      flops += step.rule->flops ? env_.example(step.rule->flops(op)) : flopsOfSteps(*step.rule, step.args);
    }
    return flops;
  }

  /// Empty unless the operator's steps make other products than its cost states. Either may have none: a `mul` with a
  /// `sum` is no product, and an outer product may run as `mm`.
  std::string faultOfCost(OpCall& op) {
    const int64_t ofSteps = flopsOfSteps(op.rule(), op.args());
    const int64_t stated = env_.example(op.rule().flops(op));
    const bool agrees = ofSteps == stated || ofSteps == 0 || stated == 0;
    return agrees ? "" : fmt::format(", but its steps take {}", ofSteps);
  }

  static std::string traffic(OpCall& op) {
    const Rule& rule = op.rule();
    return (rule.bytesRead ? "reads " + toString(rule.bytesRead(op)) : "") +
           (rule.bytesWritten ? ", writes " + toString(rule.bytesWritten(op)) : "");
  }

  SymScalar formula(std::string_view text) {
    return parseExpression(text, [this](std::string_view name) -> SymScalar {
      const Symbol* symbol = env_.findSymbol(name);
      return symbol ? symbol->value : env_.newSymbol(std::string(name), {.min = name[0] == 'z' ? 0 : 1});
    });
  }

  Dims dims(std::string_view text) {
    Dims result;
    for (const std::string_view item : itemsOf(text)) result.push_back(asInt(formula(item)));
    return result;
  }

  Arg tensor(DType dtype, std::string_view text) {
    TensorMeta meta{.dtype = dtype, .sizes = dims(takeUntil(text, ":+@"))};
    meta.strides = accept(text, ":") ? dims(takeUntil(text, "+@")) : contiguousStrides(meta.sizes);
    if (accept(text, "+")) meta.offset = asInt(formula(takeUntil(text, "@")));
    const Device device = accept(text, "@") ? parseDevice(text).value() : Device();
    operands_.push_back(arena_.save(MetaTensor::strided(env_, meta, device)));
    return Arg(operands_.back());
  }

  Arg argument(std::string_view text) {
    if (text == "None") return {};
    if (text.starts_with('\'')) return Arg(text.substr(1, text.size() - 2));
    if (text.starts_with('[')) {
      std::vector<Arg> items;
      for (const std::string_view item : itemsOf(text)) items.push_back(argument(item));
      return Arg::ofList(arena_.save(items));
    }
    const size_t bracket = text.find('[');
    if (const auto dtype = parseDType(text.substr(0, bracket)))
      return bracket == std::string_view::npos ? Arg(*dtype) : tensor(*dtype, text.substr(bracket));
    if (const auto device = parseDevice(text)) return Arg(*device);
    if (const auto format = parseMemoryFormat(text)) return Arg(*format);
    return Arg::ofScalar(formula(text));
  }

  static std::string show(std::monostate) { return "None"; }
  static std::string show(Complex) { return "complex"; }
  static std::string show(const SharedContainer& container) { return toString(*container); }
  static std::string show(const SymScalar& value) { return toString(value); }

  std::string show(const MetaTensor& tensor) const {
    std::string text = toString(tensor);
    if (!areEqual(tensor.strides(), contiguousStrides(tensor.sizes())).isTrue())
      text += ":" + toString(tensor.strides());
    if (!tensor.offset().isSameAs(0)) text += "+" + toString(tensor.offset());
    if (!tensor.device().isCpu()) text += "@" + toString(tensor.device());
    auto shares = [&](const MetaTensor* operand) { return operand->sharesStorageWith(tensor); };
    return std::ranges::any_of(operands_, shares) ? text + " view" : text;
  }

  static std::string show(std::string_view heading, const std::vector<Guard>& guards) {
    std::string text;
    for (const Guard& guard : guards) (text += text.empty() ? heading : ", ") += toString(guard.condition);
    return text;
  }

  ShapeEnv env_;
  ArgArena arena_;
  std::vector<const MetaTensor*> operands_;
};

}  // namespace

std::string describeCall(std::string_view call, Aspect aspect) {
  try {
    return Call().describe(call, aspect);
  } catch (const ShapeError& error) {
    return std::string("error: ") + error.what();
  } catch (const Unsupported& error) {
    return std::string("unsupported: ") + error.what();
  }
}

void checkCalls(std::initializer_list<CallCase> cases, Aspect aspect) {
  for (const CallCase& c : cases) {
    INFO(std::string(c.call));
    const bool isRefusal = c.expected.starts_with("error") || c.expected.starts_with("unsupported");
    const std::string answer = describeCall(c.call, aspect);
    CHECK_EQ(isRefusal && answer.starts_with(c.expected) ? std::string(c.expected) : answer, std::string(c.expected));
  }
}

}  // namespace metatrace::test
