// `Scan` and `SequenceMap`, which run their bodies on the items of their operands.

#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "onnx/control/subgraphs.h"
#include "regions/call_builtin.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

Values knownInputs(RegionCall& call) {
  call.known(call.arg("inputs"));
  return call.operands(call.arg("inputs").list());
}

const MetaTensor& tensorIn(const Inferred& value) {
  if (!value.tensor()) throw ShapeError("it takes and makes tensors only");
  return *value.tensor();
}

int64_t listedAxis(std::span<const Arg> axes, size_t index, int64_t rank) {
  const int64_t axis = index < axes.size() ? axes[index].symInt().constant().value_or(rank) : 0;
  if (axis < -rank || axis >= rank)
    throw ShapeError(fmt::format("axis {} is out of range for {} dimensions", axis, rank));
  return axis < 0 ? axis + rank : axis;
}

/// Takes the axis out of the value. Its size must be `length`, if there is one yet.
void takeAxis(ShapeEnv& env, Inferred& value, int64_t axis, std::optional<SymInt>& length) {
  Dims sizes = tensorIn(value).sizes();
  if (!env.tryRequire(sizes[axis] == length.value_or(sizes[axis]), "what it scans has one length"))
    throw ShapeError(fmt::format("the lengths to scan differ: {} and {}", *length, sizes[axis]));
  length = length.value_or(sizes[axis]);
  sizes.eraseAt(axis);
  value = exact(packedTensor(env, sizes, value.tensor()->dtype()));
}

void addAxis(ShapeEnv& env, Inferred& value, int64_t axis, SymInt length) {
  Dims sizes = tensorIn(value).sizes();
  sizes.insertAt(axis, length);
  value = exact(packedTensor(env, sizes, value.tensor()->dtype()));
}

/// Every iteration takes and makes the same sizes, or the runtime fails. `noteLength` says how often the body runs.
Values scan(RegionCall& call, Values values, std::span<const Arg> inputAxes, std::span<const Arg> outputAxes,
            llvm::function_ref<void(Body&, SymInt)> noteLength) {
  ShapeEnv& env = call.env();
  const int64_t scanned = call.arg("num_scan_inputs").symInt().constant().value_or(0);
  if (scanned < 1 || scanned > std::ssize(values)) throw ShapeError("num_scan_inputs is out of range");
  const size_t states = values.size() - scanned;
  std::optional<SymInt> length;
  for (size_t i = 0; i < values.size(); ++i) {
    const MetaTensor tensor = tensorIn(values[i]);
    values[i] = exact(packedTensor(env, tensor.sizes(), tensor.dtype()));  // Its elements are the first iteration's.
    if (i >= states) takeAxis(env, values[i], listedAxis(inputAxes, i - states, tensor.rank()), length);
  }
  if (!env.tryRequire(*length >= 1, "there is something to scan"))
    throw Unsupported("its body never runs, so what it stacks has no sizes");

  Body body(call);
  Values results = body.run(values);
  noteLength(body, *length);
  if (results.size() < states) throw InputError("a scan's body returns fewer values than it carries");
  for (size_t i = 0; i < results.size(); ++i) {
    const MetaTensor made = tensorIn(results[i]);
    if (i >= states)
      addAxis(env, results[i], listedAxis(outputAxes, i - states, made.rank() + 1), *length);
    else if (env.tryRequire(areEqual(made.sizes(), values[i].tensor()->sizes()), "a state keeps its sizes"))
      results[i] = exact(packedTensor(env, values[i].tensor()->sizes(), made.dtype()));
    else
      throw ShapeError(fmt::format("its body turns the state {} into {}", *values[i].tensor(), made));
  }
  return results;
}

Values runScan(RegionCall& call) {
  return scan(call, knownInputs(call), call.arg("scan_input_axes").list(), call.arg("scan_output_axes").list(),
              [](Body& body, SymInt length) { body.noteCount(length); });
}

Values runBatchedScan(RegionCall& call) {
  Values values = knownInputs(call);
  std::optional<SymInt> batch;
  for (Inferred& value : values) takeAxis(call.env(), value, listedAxis({}, 0, tensorIn(value).rank()), batch);
  Values results = scan(call, std::move(values), {}, {}, [&](Body& body, SymInt length) {
    const Inferred lengths = call.operand(call.arg("sequence_lens"));
    const auto known = lengths.tensor() ? storedElements(*lengths.tensor()) : std::span<const SymScalar>();
    if (known.empty()) return body.noteCount(*batch * length, !call.arg("sequence_lens").isNone());
    SymInt items = 0;
    for (const SymScalar& each : known) items += asInt(each);
    body.noteCount(items);
  });
  for (Inferred& result : results) addAxis(call.env(), result, 0, *batch);
  return results;
}

Values runSequenceMap(RegionCall& call) {
  ShapeEnv& env = call.env();
  const Values inputs = knownInputs(call);
  if (inputs.empty() || !inputs[0].container()) throw ShapeError("it needs a sequence");
  const SymInt length = inputs[0].container()->length();
  for (const Inferred& input : inputs)
    if (input.container() && !env.tryRequire(input.container()->length() == length, "the sequences have one length"))
      throw ShapeError(fmt::format("the sequences' lengths differ: {} and {}", length, input.container()->length()));

  Body body(call);
  std::vector<Container> made;
  auto mapItems = [&](SymInt index, SymInt count) {
    Values items = inputs;
    const Inferred position = scalarTensor(env, index, DType::Int64);
    for (Inferred& item : items)
      if (item.container())
        item = exact(callBuiltin(env, "onnx.SequenceAt.11", {Arg(item.container()), Arg(position.tensor())}));
    const Values results = body.run(std::move(items));
    made.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      Dims sizes = tensorIn(results[i]).sizes();
      for (SymInt& size : sizes) size = body.isLocal(size) ? Container::kVaries : size;
      made[i].dtype = results[i].tensor()->dtype();
      made[i].runs.push_back({count, sizes});
    }
    return true;
  };
  if (length.isInline() && body.mayUnroll(length.inlineValue())) {
    for (int64_t index = 0; index < length.inlineValue(); ++index) mapItems(index, 1);
    body.noteUnrolled(length.inlineValue());
  } else {
    const SymInt index = env.newUnbacked({.min = 0}, "the loop's iteration");
    call.suppose(length >= 1, "the loop's body", [&] {
      env.assume(index < length, "the sequence's length");
      return mapItems(index, length);
    });
    body.noteCount(length);
  }
  if (made.empty()) throw Unsupported("its body never runs, so its results have no dtype");
  Values results;
  for (Container& container : made) results.push_back(exact(shareContainer(env, std::move(container))));
  return results;
}

}  // namespace

void registerScans(RuleTable& rules) {
  rules
      .add("onnx.Scan.8",
           "(Tensor? sequence_lens, Tensor[] inputs, *, Any body, Any[] body_captures, int num_scan_inputs, "
           "int[] directions=[]) -> Any[]")
      .region({Region::Kind::Loop, runBatchedScan});
  rules
      .add("onnx.Scan.9",
           "(Tensor[] inputs, *, Any body, Any[] body_captures, int num_scan_inputs, int[] scan_input_axes=[], "
           "int[] scan_output_axes=[], int[] scan_input_directions=[], int[] scan_output_directions=[]) -> Any[]")
      .region({Region::Kind::Loop, runScan});
  rules.add("onnx.SequenceMap.17", "(Any[] inputs, *, Any body, Any[] body_captures) -> Any[]")
      .region({Region::Kind::Loop, runSequenceMap});
}

}  // namespace metatrace::onnx
