#include "calls/work.h"

#include "metatrace/ops/distinct_bytes.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::analysis {
namespace {

/// A kernel reads each operand but its `out=` tensors, and writes each new result and each operand that it changes.
Work usualTraffic(const CallRecord& call) {
  const Rule& rule = *call.rule;
  std::vector<SymInt> read, written;
  for (const size_t index : newResultsOf(call)) written.push_back(distinctBytes(call.results[index].tensor()));
  // A destination may have been resized, which only its result shows.
  auto bytesAfter = [&](const MetaTensor& destination) {
    auto isIt = [&](const Arg& result) { return result.isTensor() && result.tensor().sharesStorageWith(destination); };
    const auto result = llvm::find_if(call.results, isIt);
    return distinctBytes(result == call.results.end() ? destination : result->tensor());
  };
  for (size_t i = 0; i < call.args.size(); ++i)
    forEachTensor(call.args.subspan(i, 1), [&](const MetaTensor& tensor) {
      const Parameter& parameter = rule.schema.parameters()[i];
      if (parameter.isDestination()) return written.push_back(bytesAfter(tensor));
      read.push_back(distinctBytes(tensor));
      if (rule.writesData && parameter.isMutated) written.push_back(read.back());
    });
  // A view, or a question about sizes, moves no data.
  return written.empty() ? Work() : Work{0, sum(read), sum(written)};
}

Work workOnOnePath(ShapeEnv& env, const CallRecord& call) {
  const Rule& rule = *call.rule;
  Work work;
  const std::optional<Decomposition> decomposition = stepsOf(env, call);
  if (decomposition) {
    for (const Step& step : decomposition->steps) {
      const Work part = workOf(env, step);
      for (const auto count : kCounts) work.*count += part.*count;
      llvm::append_range(work.omissions, part.omissions);
    }
    if (decomposition->areCasts) return work;  // The last step is this very operator, with its own counts.
  } else {
    work = usualTraffic(call);
  }
  if (rule.bytesRead) work.bytesRead = countWith(rule.bytesRead, env, call).amount;
  if (rule.bytesWritten) work.bytesWritten = countWith(rule.bytesWritten, env, call).amount;
  if (!rule.flops) return work;
  work.omissions.clear();
  try {
    work.flops = countWith(rule.flops, env, call).amount;
  } catch (const Unsupported& error) {
    work.omissions.push_back({true, std::string(rule.name) + ", since " + error.what()});
  }
  return work;
}

}  // namespace

Work workOf(ShapeEnv& env, const CallRecord& call) {
  const Rule& rule = *call.rule;
  if (!mayDecompose(rule, call.modes) && !rule.flops && !rule.bytesRead && !rule.bytesWritten)
    return usualTraffic(call);
  Work work;
  const std::vector<Outcome<Work>> outcomes =
      outcomesOf(env, call, work.omissions, [&] { return workOnOnePath(env, call); });
  if (outcomes.empty()) return work;
  for (const auto count : kCounts) {
    const SymInt usual = work.*count = outcomes.front().answer.*count;
    for (const auto& [condition, other] : llvm::drop_begin(outcomes))
      if (!areEqualWhere(env, condition, {{{usual, other.*count}}}))
        work.*count = select(condition, other.*count, work.*count);
  }
  return work;
}

}  // namespace metatrace::analysis
