// `while_loop`, `scan`, `map` and `associative_scan`, as the Python loops that eager runs for them.

#include "aten/higher_order/higher_order.h"
#include "aten/higher_order/iteration.h"
#include "aten/scratch.h"
#include "metatrace/ops/builtin_regions.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "regions/call_builtin.h"
#include "regions/merger.h"
#include "unknown_count.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

using Values = Iteration::Values;

Values knownValues(RegionCall& call, const Arg& list) {
  call.known(list);
  return call.operands(list.list());
}

Values joined(Values first, const Values& second, const Values& third = {}) {
  llvm::append_range(first, second);
  llvm::append_range(first, third);
  return first;
}

/// The size of the first dimension, along which a loop takes the items of these tensors.
SymInt lengthOf(ShapeEnv& env, const Values& tensors) {
  if (tensors.empty()) throw ShapeError("there is no tensor to loop over");
  for (const Inferred& value : tensors) {
    if (!value.tensor() || value.tensor()->rank() == 0) throw ShapeError("it loops only over tensors with a dimension");
    const SymInt length = tensors[0].tensor()->size(0);
    if (!env.tryRequire(value.tensor()->size(0) == length, "the tensors that it loops over have one length"))
      throw ShapeError(fmt::format("the lengths to loop over differ: {} and {}", length, value.tensor()->size(0)));
  }
  return tensors[0].tensor()->size(0);
}

/// The results of a loop that `starts`, or else those that `skip` gives.
Values orSkipped(RegionCall& call, const Iteration& loop, SymBool starts, std::optional<Values> results,
                 llvm::function_ref<Values()> skip) {
  if (!results) return skip();
  Values skipped;
  const bool maySkip = call.suppose(!starts, "skipping the loop", [&] {
    skipped = skip();
    return true;
  });
  Merger merger(call.env(), starts, loop.operands());
  for (size_t i = 0; maySkip && i < skipped.size(); ++i) (*results)[i] = merger.merge((*results)[i], skipped[i]);
  return *results;
}

/// Null for None, which stays None.
const MetaTensor* stackedItem(const Inferred& item) {
  if (!item.tensor() && item.result.index() != 0) throw ShapeError("its body returns a number, which is not stacked");
  return item.tensor();
}

MetaTensor newStack(const ShapeEnv& env, SymInt length, const MetaTensor& item) {
  Dims sizes{length};
  for (const SymInt size : item.sizes()) sizes.push_back(size);
  return MetaTensor::contiguous(env, sizes, item.dtype(), item.device());
}

SymBool runCondition(RegionCall& call, BlockId block, const Values& operands) {
  const Values outputs = call.runBlock(block, operands);
  if (outputs.size() != 1) throw InputError("the condition of a while_loop does not return one value");
  const MetaTensor* tensor = outputs[0].tensor();
  if (tensor ? tensor->dtype() != DType::Bool || tensor->rank() != 0
             : outputs[0].isKnown() && !std::holds_alternative<SymBool>(outputs[0].result))
    throw ShapeError("its condition must be a boolean, or a boolean tensor with no dimensions");
  return truthOfPredicate(call.env(), outputs[0]);
}

Values runWhileLoop(RegionCall& call) {
  ShapeEnv& env = call.env();
  const Values initial = knownValues(call, call.arg(2));
  const Values others = call.operands(call.arg(3).list());
  Iteration loop(call);
  const SymBool starts = runCondition(call, call.arg(0).graph(), joined(initial, others));
  SymBool goesOn;
  std::optional<Values> results = loop.run(initial, {.starts = starts, .condition = &goesOn}, [&](Values carried) {
    const Values operands = joined(std::move(carried), others);
    goesOn = runCondition(call, call.arg(0).graph(), operands);
    Values next = call.runBlock(call.arg(1).graph(), operands);
    if (next.size() != initial.size()) throw InputError("the body of a while_loop does not return what it carries");
    return next;
  });
  if (const std::optional<TripCount> trips = results ? loop.trips() : TripCount{0, false}) {
    // It was counted supposing that it starts.
    SymInt count = trips->count;
    if (!env.proves(starts)) count = trips->isUpperBound ? max(count, SymInt(0)) : select(starts, count, 0);
    call.noteCount(call.arg(0).graph(), count + 1, trips->isUpperBound);
    call.noteCount(call.arg(1).graph(), count, trips->isUpperBound);
  }
  return orSkipped(call, loop, starts, std::move(results), [&] {
    Values copies = initial;
    for (Inferred& value : copies)
      if (value.tensor()) value = exact(callBuiltin(env, "aten.clone.default", {Arg(value.tensor())}));
    return copies;
  });
}

Values runScan(RegionCall& call) {
  ShapeEnv& env = call.env();
  Values initial = knownValues(call, call.arg(1));
  const Values sequences = knownValues(call, call.arg(2));
  const Values others = call.operands(call.arg(3).list());
  const SymInt length = lengthOf(env, sequences);
  Iteration loop(call);
  // With no items the body still runs once, for the sizes of what it would have stacked.
  std::optional<Values> results = loop.run(initial, {.repeats = length >= 2}, [&](Values carried) {
    return call.runBlock(call.arg(0).graph(), joined(std::move(carried), loop.itemsOf(sequences, length), others));
  });
  call.noteCount(call.arg(0).graph(), env.proves(length >= 1) ? length : max(length, SymInt(1)));
  for (Inferred& value : llvm::drop_begin(results.value(), initial.size()))
    if (const MetaTensor* item = stackedItem(value)) value.result = newStack(env, length, *item);
  if (!env.proves(length == 0)) return orSkipped(call, loop, length >= 1, results, [&] { return initial; });
  llvm::copy(initial, results->begin());
  return *results;
}

Values runMap(RegionCall& call) {
  ShapeEnv& env = call.env();
  const Values sequences = knownValues(call, call.arg(1));
  const Values others = call.operands(call.arg(2).list());
  const SymInt length = lengthOf(env, sequences);
  if (!env.tryRequire(length >= 1, "map needs an item")) throw ShapeError("there is no item to map over");
  Iteration loop(call);
  auto body = [&](const Values&) {
    return call.runBlock(call.arg(0).graph(), joined(loop.itemsOf(sequences, length), others));
  };
  Values results = loop.run({}, {}, body).value();
  call.noteCount(call.arg(0).graph(), length);
  for (Inferred& value : results) {
    const MetaTensor* item = stackedItem(value);
    if (!item) continue;
    // The strides of a stack do not hang on the number of its items.
    const Arg items[] = {Arg(item), Arg(item)};
    TensorMeta meta = std::get<MetaTensor>(callBuiltin(env, "aten.stack.default", {Arg::ofList(items)})).meta();
    meta.sizes[0] = length;
    value.result = MetaTensor::strided(env, std::move(meta), item->device());
  }
  return results;
}

/// Eager combines n - 1 pairs of n items, and scans n // 2 of the results in the same way. A formula has a term for
/// each bit of n, so one that may be long gives way to the bound that powers of two approach.
TripCount pairsCombined(const ShapeEnv& env, SymInt length) {
  constexpr int64_t kLongestExact = 1 << 16;
  const int64_t longest = env.range(length).max.value_or(INT64_MAX);
  if (!length.isConstant() && longest > kLongestExact) return {max(2 * length - 3, SymInt(0)), true};
  SymInt pairs = 0;
  for (int level = 0; longest >> level >= 2; ++level)
    pairs += max(floorDiv(length, int64_t{1} << level) - 1, SymInt(0));
  return {pairs, false};
}

/// Eager combines many pairs in one call of the body, which is pointwise. It is shown for one pair, as it was traced.
Values runAssociativeScan(RegionCall& call) {
  ShapeEnv& env = call.env();
  Values sequences = knownValues(call, call.arg(1));
  const Values others = call.operands(call.arg(2).list());
  const SymInt length = lengthOf(env, sequences);
  Iteration loop(call);
  std::optional<Values> results = loop.run({}, {length >= 2}, [&](const Values&) {
    // The pairs are items at first, and then what the body made of them.
    Values items;
    for (const Inferred& value : loop.itemsOf(sequences, length))
      items.push_back(exact(callBuiltin(env, "aten.clone.default", {Arg(value.tensor())})));
    Values combined = call.runBlock(call.arg(0).graph(), joined(loop.itemsOf(sequences, length), items, others));
    if (combined.size() != items.size()) throw InputError("the body of an associative_scan does not return one item");
    for (size_t i = 0; i < items.size(); ++i) {
      const MetaTensor& item = *items[i].tensor();
      const MetaTensor* made = combined[i].tensor();
      if (combined[i].isKnown() && (!made || made->dtype() != item.dtype() ||
                                    !env.decide(areEqual(made->sizes(), item.sizes()), "an item's sizes")))
        throw Unsupported("its body does not keep the sizes and the dtype of an item");
      if (!env.decide(item.numel() != 0, "eager drops items that are empty")) throw Unsupported("its items are empty");
    }
    return combined;
  });
  const TripCount pairs = results ? pairsCombined(env, length) : TripCount{0, false};
  call.noteCount(call.arg(0).graph(), pairs.count, pairs.isUpperBound);

  for (size_t i = 0; results && i < sequences.size(); ++i) {
    const MetaTensor& sequence = *sequences[i].tensor();
    TensorMeta front = sequence.meta();
    front.sizes[0] = 1;
    if (suggestMemoryFormat(env, sequence.view(front)) != MemoryFormat::Contiguous &&
        env.decideLayout(length == 2, "whether two channels-last items are scanned"))
      throw Unsupported("the strides of two channels-last items hang on the steps of its body");
    // Eager interleaves two halves of equal length, and cuts off the last item if that is one too many.
    Dims sizes = sequence.sizes();
    sizes[0] = length + mod(length, 2);
    const MetaTensor whole = MetaTensor::contiguous(env, sizes, sequence.dtype(), sequence.device());
    (*results)[i].result = whole.view(sequence.sizes(), whole.strides(), 0);
  }
  return orSkipped(call, loop, length >= 2, std::move(results), [&] { return sequences; });
}

/// Eager keeps every item until it stacks them.
SymInt mapScratch(OpCall& op) {
  SymInt bytes = 0;
  for (const Result& result : op.results())
    if (const auto* stack = std::get_if<MetaTensor>(&result)) bytes += denseBytes(*stack);
  return bytes;
}

/// Eager keeps a copy of each first item, and the body's first and previous results. It stores a result with
/// `scatter_`, which takes two tensors of indices as large as the result.
SymInt scanScratch(OpCall& op) {
  auto itemElements = [](const MetaTensor& stack) {
    return product(std::span<const SymInt>(stack.sizes()).subspan(1));
  };
  SymInt bytes = 0;
  for (const MetaTensor* sequence : op.tensors("xs")) bytes += itemElements(*sequence) * itemSize(sequence->dtype());
  for (const Result& result : op.results().subspan(op.arg("init").list().size()))
    if (const auto* stack = std::get_if<MetaTensor>(&result))
      bytes += itemElements(*stack) * 2 * (itemSize(stack->dtype()) + itemSize(DType::Int64));
  return bytes;
}

}  // namespace

void registerLoops(RuleTable& rules) {
  rules
      .add("higher_order.while_loop", "(Any cond_fn, Any body_fn, Any[] carried_inputs, Any?[] additional_inputs, *, "
                                      "str mutated_arg_indices=\"\") -> Any[]")
      .region({Region::Kind::Loop, runWhileLoop});
  rules
      .add("higher_order.scan",
           "(Any combine_fn, Any[] init, Any[] xs, Any?[] additional_inputs, *, str mutated_arg_indices=\"\") -> "
           "Any[]")
      .region({Region::Kind::Loop, runScan})
      .scratch(scanScratch);
  rules.add("higher_order.map_impl", "(Any f, Any[] xs, Any?[] pos_args, *, str mutated_arg_indices=\"\") -> Any[]")
      .region({Region::Kind::Loop, runMap})
      .scratch(mapScratch);
  rules.add("higher_order.associative_scan", "(Any combine_fn, Any[] xs, Any?[] additional_inputs) -> Any[]")
      .region({Region::Kind::Loop, runAssociativeScan})
      .scratch(notCounted("eager runs its body on many pairs at once"));
}

}  // namespace metatrace::aten
