#include "calls/footprint.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {
namespace {

using Temporary = Footprint::Temporary;

constexpr uint32_t kNotFreed = UINT32_MAX;

Temporary temporaryFor(const CallRecord& maker, const MetaTensor& tensor, uint32_t first) {
  return {maker.rule->name, tensor, tensor.device(), tensor.storage()->nbytes(), first, kNotFreed};
}

/// That of its first result or operand, unless that is the CPU and another is not.
Device deviceOf(const CallRecord& call) {
  Device device;
  for (const std::span<const Arg> args : {call.results, call.args})
    forEachTensor(args, [&](const MetaTensor& tensor) { device = device.isCpu() ? tensor.device() : device; });
  return device;
}

Footprint footprintOfAllocations(const CallRecord& call, std::span<const Allocations::Event> events,
                                 bool isUpperBound) {
  using Kind = Allocations::Event::Kind;
  Footprint footprint{.steps = 0, .resultSteps = std::vector<uint32_t>(call.results.size(), kNotFreed)};
  const std::vector<size_t> made = newResultsOf(call);
  for (const size_t index : made)
    if (llvm::none_of(events, [&](const auto& event) { return event.kind == Kind::Result && event.index == index; }))
      footprint.resultSteps[index] = footprint.steps++;
  llvm::SmallDenseMap<size_t, size_t> taken;
  for (const Allocations::Event& event : events) {
    if (event.kind == Kind::Result && llvm::is_contained(made, event.index))
      footprint.resultSteps[event.index] = footprint.steps++;
    if (const auto found = taken.find(event.index); event.kind == Kind::Release && found != taken.end())
      footprint.temporaries[found->second].last = footprint.steps - 1;
    if (event.bytes.isSameAs(0)) continue;
    taken[&event - events.data()] = footprint.temporaries.size();
    footprint.temporaries.push_back({call.rule->name,
                                     {},
                                     deviceOf(call),
                                     event.bytes,
                                     footprint.steps++,
                                     kNotFreed,
                                     nullptr,
                                     isUpperBound,
                                     event.workspace});
  }
  footprint.steps = std::max(footprint.steps, 1U);
  for (uint32_t& step : footprint.resultSteps) step = std::min(step, footprint.steps - 1);
  for (Temporary& temporary : footprint.temporaries) temporary.last = std::min(temporary.last, footprint.steps - 1);
  return footprint;
}

Footprint footprintOfKernel(ShapeEnv& env, const CallRecord& call) {
  const Rule& rule = *call.rule;
  const Device device = deviceOf(call);
  Allocations allocations;
  if (device.isCuda() && rule.onCuda) {
    auto state = [&](OpCall& op) { return rule.onCuda(op, allocations), SymInt(0); };
    const bool isUpperBound = countWith(state, env, call).isUpperBound;
    return footprintOfAllocations(call, allocations.events(), isUpperBound);
  }
  const auto [bytes, isUpperBound] = rule.scratch ? countWith(rule.scratch, env, call) : Count{0};
  if (bytes.isSameAs(0)) return {};
  if (!device.isCuda()) return {.temporaries = {{rule.name, {}, device, bytes, 0, 0, nullptr, isUpperBound}}};
  allocations.hold(bytes);
  for (const size_t index : newResultsOf(call)) allocations.result(index);
  return footprintOfAllocations(call, allocations.events(), isUpperBound);
}

/// The copies are an upper bound: the kernel is counted with its own copies of strided operands too.
Footprint afterLazyOperands(const CallRecord& call, Footprint kernel) {
  const InlineVector<const MetaTensor*> operands = lazyOperandsOf(call);
  const auto count = static_cast<uint32_t>(operands.size());
  kernel.steps += count;
  for (uint32_t& step : kernel.resultSteps) step += count;
  for (Temporary& temporary : kernel.temporaries) {
    temporary.first += count;
    temporary.last += count;
  }
  for (uint32_t step = 0; step < count; ++step) {
    const MetaTensor& operand = *operands[step];
    kernel.temporaries.insert(kernel.temporaries.begin() + step, {call.rule->name,
                                                                  {},
                                                                  operand.device(),
                                                                  packedBytes(operand.numel(), operand.dtype()),
                                                                  step,
                                                                  kernel.steps - 1,
                                                                  nullptr,
                                                                  true});
  }
  return kernel;
}

Footprint footprintOfSteps(ShapeEnv& env, const CallRecord& call, const Decomposition& decomposition) {
  // From the decomposition's copies of the operands' storages to the caller's.
  std::vector<const Storage*> operands;
  forEachTensor(call.args, [&](const MetaTensor& tensor) { operands.push_back(tensor.storage().get()); });
  llvm::DenseMap<const Storage*, const Storage*> originals;
  auto next = operands.begin();
  forEachTensor(decomposition.args, [&](const MetaTensor& tensor) { originals[tensor.storage().get()] = *next++; });

  Footprint whole{.steps = 0};
  std::vector<Temporary>& made = whole.temporaries;
  llvm::DenseMap<const Storage*, size_t> indexOf;
  for (const Step& step : decomposition.steps) {
    Footprint part = footprintOf(env, step);
    llvm::append_range(whole.omissions, part.omissions);
    if (part.steps == 1 && step.results.size() > 1 && part.temporaries.empty() && deviceOf(step).isCuda())
      part = footprintOfAllocations(step, {}, false);
    const size_t earlier = made.size();
    for (Temporary& temporary : part.temporaries) {
      temporary.first += whole.steps;
      temporary.last += whole.steps;
      temporary.castOf = originals.lookup(temporary.castOf);
      temporary.standsFor.reset();
      made.push_back(std::move(temporary));
    }
    for (const size_t index : newResultsOf(step)) {
      const MetaTensor& result = step.results[index].tensor();
      indexOf[result.storage().get()] = made.size();
      made.push_back(temporaryFor(step, result, whole.steps + part.stepOfResult(index)));
      if (step.isCachedCast) made.back().castOf = originals.lookup(step.args[0].tensor().storage().get());
    }
    if (made.size() > earlier) whole.steps += part.steps;
    for (const Storage* storage : step.frees)
      if (const auto found = indexOf.find(storage); found != indexOf.end()) made[found->second].last = whole.steps - 1;
  }
  whole.steps = std::max(whole.steps, 1U);

  // What the steps return is the call's own results, or is written straight into its destinations.
  for (const Arg& result : decomposition.results) {
    const auto found = result.isTensor() ? indexOf.find(result.tensor().storage().get()) : indexOf.end();
    whole.resultSteps.push_back(found == indexOf.end() ? whole.steps - 1 : made[found->second].first);
    if (found == indexOf.end()) continue;
    made[found->second].bytes = 0;
    for (Temporary& standIn : made)
      if (standIn.tensor && standIn.tensor.sharesStorageWith(result.tensor()))
        standIn.standsFor = whole.resultSteps.size() - 1;
  }
  llvm::erase_if(made, [&](const Temporary& temporary) { return env.simplify(temporary.bytes).isSameAs(0); });
  for (Temporary& temporary : made) temporary.last = std::min(temporary.last, whole.steps - 1);
  if (made.empty() && llvm::is_sorted(whole.resultSteps)) return {.omissions = std::move(whole.omissions)};
  return whole;
}

/// Whether `general` describes the other outcome too.
bool covers(const ShapeEnv& env, const Footprint& general, const Outcome<Footprint>& other) {
  const Footprint& special = other.answer;
  if (general.steps != special.steps || general.resultSteps != special.resultSteps ||
      general.temporaries.size() != special.temporaries.size())
    return false;
  std::vector<std::pair<SymInt, SymInt>> sizes;
  for (const auto& [a, b] : llvm::zip(general.temporaries, special.temporaries)) {
    if (a.first != b.first || a.last != b.last || a.device != b.device || a.castOf != b.castOf ||
        a.workspace != b.workspace || a.standsFor != b.standsFor)
      return false;
    sizes.emplace_back(a.bytes, b.bytes);
  }
  return areEqualWhere(env, other.condition, sizes);
}

/// The paths follow each other in time, each with sizes that are 0 unless it is taken. The results come in a last step,
/// so while a path runs, temporaries stand in for them.
Footprint inSequence(const CallRecord& call, std::vector<Outcome<Footprint>>&& paths) {
  Footprint whole{.steps = 0};
  for (auto& [condition, path] : paths) {
    if (path.temporaries.empty() && llvm::is_sorted(path.resultSteps)) continue;
    for (const size_t index : newResultsOf(call)) {
      Temporary& standIn =
          path.temporaries.emplace_back(temporaryFor(call, call.results[index].tensor(), path.stepOfResult(index)));
      standIn.last = path.steps - 1;
      standIn.standsFor = index;
    }
    for (Temporary& temporary : path.temporaries) {
      temporary.bytes = select(condition, temporary.bytes, 0);
      temporary.first += whole.steps;
      temporary.last += whole.steps;
      whole.temporaries.push_back(std::move(temporary));
    }
    whole.steps += path.steps;
  }
  ++whole.steps;
  return whole;
}

}  // namespace

Footprint footprintOf(ShapeEnv& env, const CallRecord& call) {
  if (!mayHaveTemporaries(call)) return {};
  std::vector<Omission> omissions;
  std::vector<Outcome<Footprint>> distinct;
  for (Outcome<Footprint>& outcome : outcomesOf(env, call, omissions, [&] {
         const std::optional<Decomposition> steps = stepsOf(env, call);
         return steps ? footprintOfSteps(env, call, *steps) : afterLazyOperands(call, footprintOfKernel(env, call));
       })) {
    const auto same = llvm::find_if(distinct, [&](const auto& known) { return covers(env, known.answer, outcome); });
    if (same == distinct.end())
      distinct.push_back(std::move(outcome));
    else
      same->condition |= outcome.condition;
  }
  Footprint footprint = distinct.size() == 1 ? std::move(distinct[0].answer) : inSequence(call, std::move(distinct));
  footprint.omissions = std::move(omissions);
  return footprint;
}

}  // namespace metatrace::analysis
