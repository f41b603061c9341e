// The operators that call another by name: `auto_functionalized`, which lets it write to copies, and `with_effects`.

#include "aten/higher_order/higher_order.h"
#include "regions/call_builtin.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

#include <map>

namespace metatrace::aten {
namespace {

class InnerCall {
public:
  InnerCall(RegionCall& call) : call_(call), op_(calleeIn(call.args())) {
    for (const Arg& pair : call.args().back().list()) {
      if (pair.list().size() != 2) throw InputError("a keyword argument is not a name and a value");
      named_[pair.list()[0].string()] = pair.list()[1];
    }
  }

  /// Removes the keyword argument. None if it is not there.
  Arg take(std::string_view name) {
    const auto entry = named_.extract(name);
    return entry ? call_.known(entry.mapped()) : Arg();
  }
  bool has(std::string_view name) const { return named_.contains(name); }
  void give(std::string_view name, const Arg& value) { named_[name] = value; }

  /// Throws Unsupported if the operator has no rule.
  auto writtenParameters() const {
    if (!call_.callee()) throw Unsupported(noRule());
    return llvm::make_filter_range(call_.callee()->schema.parameters(), [](const Parameter& p) { return p.isMutated; });
  }

  /// Each tensor in the argument is copied with its strides and offset, and so with the gaps in its storage.
  Arg copy(const Arg& arg, std::vector<Inferred>& copies) {
    if (arg.isList()) return listOf(arg.list().size(), [&](size_t i) { return copy(arg.list()[i], copies); });
    if (arg.isNone()) return copies.push_back(exact({})), arg;
    TensorMeta meta = arg.tensor().meta();
    meta.isConj = meta.isNeg = false;
    meta.requiresGrad &= currentModes().isGradEnabled;
    const MetaTensor copied = MetaTensor::strided(call_.env(), std::move(meta), arg.tensor().device());
    if (arg.tensor().storage()->mayHideZeroStride()) copied.storage()->noteZeroStride();
    copies.push_back(exact(copied));
    return Arg(arena_.save(copied));
  }

  /// The view of one of the bases that the keyword arguments with this prefix describe.
  Arg view(const std::string& prefix, std::span<const Arg> bases) {
    if (has(prefix + "_length")) {
      const Arg length = take(prefix + "_length");
      if (length.isNone()) return {};
      return listOf(indexBelow(length, named_.size() + 1),
                    [&](size_t i) { return view(fmt::format("{}_{}", prefix, i), bases); });
    }
    if (!has(prefix + "_base_index")) throw Unsupported(noRule() + " with these arguments");
    const Arg index = take(prefix + "_base_index");
    if (index.isNone()) return {};
    const Arg& base = bases[indexBelow(index, bases.size())];
    auto apply = [&](std::string_view op, const char* a, const char* b, const char* c) {
      const Result result = callBuiltin(call_.env(), op, {base, take(prefix + a), take(prefix + b), take(prefix + c)});
      return Arg(arena_.save(std::get<MetaTensor>(result)));
    };
    if (has(prefix + "_size")) return apply("aten.as_strided.default", "_size", "_stride", "_storage_offset");
    if (has(prefix + "_slice_dim")) return apply("aten.slice.Tensor", "_slice_dim", "_slice_start", "_slice_end");
    take(prefix + "_alias");
    return base;
  }

  /// The operator's own results, which are these outputs of the node. An operator that has none gives one None.
  std::vector<Inferred> run(size_t outputsBefore, size_t outputsAfter) {
    if (!call_.callee()) {
      if (call_.outputs().size() <= outputsBefore + outputsAfter) throw Unsupported(noRule());
      const auto outputs = call_.outputs().first(call_.outputs().size() - outputsAfter).subspan(outputsBefore);
      const bool isNamed = llvm::any_of(outputs, [](const Arg& output) { return !output.isNone(); });
      call_.forgetElements();
      return {outputs.size(), isNamed ? call_.unknownResult(noRule()) : exact({})};
    }
    const Schema& schema = call_.callee()->schema;
    std::vector<NamedArg> given;
    for (const Arg& value : call_.args().last(2)[0].list()) given.push_back({{}, call_.known(value)});
    for (const auto& [name, value] : named_) {
      if (!schema.find(name)) throw Unsupported(noRule() + " with these arguments");
      given.push_back({name, call_.known(value)});
    }
    const std::span<Arg> bound = arena_.allocate(schema.parameters().size());
    schema.bind(given, bound);
    std::vector<Result> results = call_.applyCallee(bound);
    if (schema.returnsNothing()) return {exact({})};
    std::vector<Inferred> values;
    values.reserve(results.size());
    for (Result& result : results) values.push_back(exact(std::move(result)));
    return values;
  }

private:
  std::string noRule() const { return fmt::format("there is no rule for {}", op_); }

  static size_t indexBelow(const Arg& arg, size_t limit) {
    const int64_t index = arg.symInt().constant().value_or(-1);
    if (index < 0 || std::cmp_greater_equal(index, limit)) throw InputError("a view of a base is malformed");
    return index;
  }

  Arg listOf(size_t length, llvm::function_ref<Arg(size_t)> item) {
    const std::span<Arg> items = arena_.allocate(length);
    for (size_t i = 0; i < length; ++i) items[i] = item(i);
    return Arg::ofList(items);
  }

  RegionCall& call_;
  std::string_view op_;
  std::map<std::string_view, Arg> named_;
  ArgArena arena_;
};

std::vector<Inferred> runAutoFunctionalized(RegionCall& call) {
  InnerCall inner(call);
  std::vector<Inferred> copies;
  for (const Parameter& parameter : inner.writtenParameters())
    inner.give(parameter.name, inner.copy(inner.take(parameter.name), copies));
  std::vector<Inferred> results = inner.run(0, copies.size());
  llvm::append_range(results, copies);
  return results;
}

/// It names the tensors that are written to as views of bases, so their copies are known without a rule.
std::vector<Inferred> runAutoFunctionalizedV2(RegionCall& call) {
  InnerCall inner(call);
  std::vector<Inferred> copies;
  const Arg bases = inner.has("_all_bases") ? inner.copy(inner.take("_all_bases"), copies) : Arg::ofList({});
  if (call.callee())
    for (const Parameter& parameter : inner.writtenParameters())
      inner.give(parameter.name, inner.view(fmt::format("_{}", parameter.name), bases.list()));
  std::vector<Inferred> results = inner.run(0, copies.size());
  llvm::append_range(results, copies);
  return results;
}

/// The first result is a new token, which orders the effects.
std::vector<Inferred> runWithEffects(RegionCall& call) {
  std::vector<Inferred> results{exact(MetaTensor::contiguous(call.env(), {0}, DType::Float32))};
  llvm::append_range(results, InnerCall(call).run(1, 0));
  return results;
}

}  // namespace

void registerWrappedCalls(RuleTable& rules) {
  constexpr std::string_view kCall = "(str op, Any?[] args, Any[] kwargs) -> Any[]";
  rules.add("higher_order.auto_functionalized", kCall).region({Region::Kind::Call, runAutoFunctionalized});
  rules.add("higher_order.auto_functionalized_v2", kCall).region({Region::Kind::Call, runAutoFunctionalizedV2});
  rules.add("higher_order.with_effects", "(Any token, str op, Any?[] args, Any[] kwargs) -> Any[]")
      .region({Region::Kind::Call, runWithEffects})
      .effects({.hasSideEffects = true});
}

}  // namespace metatrace::aten
