#include "serialize/graphs.h"

#include "metatrace/graph/builder.h"
#include "metatrace/render/dump.h"
#include "metatrace/serialize/saved_graph.h"
#include "metatrace/tensor/strides.h"

#include <cmath>

namespace metatrace::test {
namespace {

std::vector<InputSizes> parsed(const Sizes& sizes) {
  std::vector<InputSizes> result;
  for (const std::string& text : sizes) result.push_back(parseInputSizes(text));
  return result;
}

TensorRecord dense(const Dims& sizes, DType dtype = DType::Float32) {
  return {{dtype, sizes, contiguousStrides(sizes)}, {}};
}

struct Assembly {
  GraphBuilder builder;
  CallSite site = {};

  Arg list(const std::vector<Arg>& items) { return Arg::ofList(builder.arena().save(items)); }

  Arg recorded(ValueId value, const std::optional<Record>& record) {
    if (record) builder.setRecord(value, builder.addRecord(*record));
    return Arg::ofValue(value);
  }

  Arg input(std::string_view name, const Record& record, const Input& details = {}) {
    return recorded(builder.addInput(name, details), record);
  }

  Arg node(std::string_view name, std::string_view op, const std::vector<Arg>& args,
           const std::optional<Record>& record = {}) {
    std::vector<NamedArg> positional;
    positional.reserve(args.size());
    for (const Arg& arg : args) positional.push_back({{}, arg});
    const Arg output = recorded(builder.addValue(name), record);
    builder.addCall(op, positional, {{output}}, site);
    return output;
  }

  /// A subgraph that applies one operator to its one input.
  Arg block(std::string_view op) {
    const BlockId id = builder.beginBlock();
    const Arg operand = Arg::ofValue(builder.addInput("operand"));
    builder.endBlock({node("result", op, {operand})});
    return Arg::ofGraph(id);
  }
};

/// An operator without a rule, with every kind of literal, a result that has no name, and one that has no record.
Arg addOpaqueNode(Assembly& a, Arg x, SymInt n) {
  const SymFloat scale = a.builder.env().newUnbackedFloat("a learnt scale");
  const std::vector<NamedArg> args{
      {{}, x},
      {"z", a.list({Arg(), Arg(SymBool(true)), Arg(n > 3), Arg(SymInt(INT64_MIN)), a.list({Arg(n * n)})})},
      {"floats", a.list({Arg(SymFloat(-0.0)), Arg(SymFloat(HUGE_VAL)), Arg(SymFloat(-HUGE_VAL)), Arg(SymFloat(NAN)),
                         Arg(SymFloat(0.1)), Arg(SymFloat(2.0)), Arg(scale * toFloat(n)), Arg(Complex{1, -HUGE_VAL})})},
      {"a", a.list({Arg(std::string_view("\"naïve\"\n")), Arg(DType::BFloat16), Arg(Device{DeviceType::Cuda, 1}),
                    Arg(Layout::Strided), Arg(MemoryFormat::ChannelsLast)})}};
  TensorRecord record = dense({floorDiv(n + 1, 2), 4}, DType::Complex64);
  record.meta.offset = n;
  record.meta.isConj = record.meta.isNeg = true;
  record.meta.hasExactUnitStrides = (n != 1) & (n != 2);
  record.device = {DeviceType::Cuda, 1};
  const Arg result = a.recorded(a.builder.addValue("opaque"), record);
  const Arg unknown = a.recorded(a.builder.addValue("unknown"), {});
  a.builder.addCall("my.opaque.default", args, {{Arg(), result, unknown}}, a.site, "the_opaque_node");
  return result;
}

}  // namespace

GraphPointer graphWithEverything(bool fitsVersion1) {
  using Kind = Input::Kind;
  Assembly a;
  const SymInt n = a.builder.env().newSymbol("n", {1, 64}, 6, {.reason = "dimension 0 of x"});
  const SymInt k = a.builder.env().newSymbol("k");
  TensorRecord weight = dense({2, 4});
  weight.meta.requiresGrad = true;
  const Arg x = a.input("x", dense({n, 4}));
  const Arg count = a.input("k", SymScalar(k));
  const Arg w = a.input("w", weight, {0, Kind::Parameter, "head.weight", 7, 64});
  a.input("tied", weight, {0, Kind::Buffer, "embed.weight", 7});
  a.input("w_grad", dense({2, 4}), {0, Kind::Gradient, "head.weight"});
  a.input("w_avg", dense({2, 4}), {0, Kind::OptimizerState, "head.weight.exp_avg"});

  a.site.location = {"head", "model.py:3"};
  a.site.isGradEnabled = true;
  const Arg linear = a.node("linear", "aten.linear.default", {x, w}, dense({n, 3}));  // The record is wrong.
  a.site.isGradEnabled = false;
  // An input may come after a node, as in a live trace.
  const Arg three = a.input("three", dense({}, DType::Int64),
                            {.value = 0, .kind = Kind::Constant, .elements = a.list({Arg(SymInt(3))}).list()});
  const Arg item = a.node("item", "aten.item.default", {three}, SymScalar(SymInt(3)));

  a.site.location = {"tail", "model.py:9"};
  const SymInt found = a.builder.env().newUnbacked({0, 256}, "a count");
  const Arg positions = a.node("nonzero", "aten.nonzero.default", {x}, dense({found, 2}, DType::Int64));
  const Arg zeros = a.node("zeros", "aten.zeros.default", {a.list({Arg(found + 1), item, count})});
  a.block("aten.cos.default");  // No node takes it.
  const Arg whenTrue = a.block("aten.sin.default");
  const Arg whenFalse = a.block("aten.t.default");
  const Arg chosen = a.node("chosen", "higher_order.cond", {Arg(n > 4), whenTrue, whenFalse, a.list({x})});
  a.builder.setTarget({&findGpu("a100"), {2, 13}, /*isTorchAssumed=*/true});
  a.builder.setPickedFor({.gpu = true, .steps = true});
  if (!fitsVersion1) {
    a.site = {a.site.location, false, DType::BFloat16, DType::Float16, Phase::Backward, 3};
    a.builder.bindData({a.builder.env().newUnbacked({0, 256}, "the same count"), positions.value(), 0});
  }
  const Arg body = a.block("aten.relu.default");
  const Arg region = a.node("region", "higher_order.wrap_with_set_grad_enabled", {Arg(SymBool(true)), body, w});
  a.site.location = {};
  const Arg opaque = addOpaqueNode(a, x, n);

  a.builder.recordLifetimes();
  a.builder.drop(linear.value(), 2);
  a.builder.addCheck(n != 5, {.reason = "the model's own branch"}, 0);
  a.builder.addCheck((k <= n) | (k == 99), {1, "later"}, 2);
  a.builder.addLayoutChoice({n != 1, {0, "how linear is split"}});
  a.builder.addWarning("a hook was skipped");
  for (size_t i = 0; i < 6; ++i)
    a.builder.addOutputRole(i == 2 ? OutputRole{"buffer_mutation", "embed.weight"} : OutputRole{"user_output", ""});
  return a.builder.finish({zeros, chosen, region, opaque, Arg(), Arg(2 * n)});
}

GraphPointer reloaded(const GraphPointer& graph, const Sizes& sizes) {
  return readSavedGraph(savedGraphText(*graph, parsed(sizes)));
}

Inference inferAt(const GraphPointer& graph, const Sizes& sizes) { return propagate(graph, parsed(sizes)); }

std::string everyReport(const GraphPointer& graph, const Sizes& sizes, const std::string& module) {
  std::string text;
  const Sink sink = [&](std::string_view part) { text += part; };
  try {
    const Inference inference = inferAt(graph, sizes);
    dumpText(inference, {module}, sink);
    dumpJson(inference, {module}, sink);
    const std::vector<RecordDifference> differences = compareWithRecords(inference);
    reportCheckText(inference, {differences}, sink);
    reportCheckJson(inference, {differences}, sink);
  } catch (const ShapeError& error) {
    text += error.what();
  }
  return text;
}

std::string refusalOf(const std::function<void()>& attempt) {
  try {
    attempt();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace metatrace::test
