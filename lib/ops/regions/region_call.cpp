#include "metatrace/ops/region_call.h"

#include "metatrace/symbolic/extremes.h"
#include "metatrace/symbolic/substitution.h"

#include <fmt/core.h>
#include <llvm/ADT/STLExtras.h>

namespace metatrace {
namespace {

bool holdsUnbackedFrom(const ShapeEnv& env, const SymScalar& formula, size_t first) {
  return llvm::any_of(freeSymbols(formula), [&](SymInt value) {
    const Symbol* symbol = env.asSymbol(value);
    return symbol->isUnbacked && static_cast<size_t>(symbol - env.symbols().data()) >= first;
  });
}

}  // namespace

std::optional<BlockRun::Total> BlockRun::total(const ShapeEnv& env, SymInt once) const {
  if (hasRun && isUneven) return std::nullopt;
  if (!hasRun || once.isSameAs(0)) return Total{0, false};
  const bool varies = env.dependsOnData(once) && holdsUnbackedFrom(env, once, firstLocalSymbol);
  const std::optional<SymInt> most = varies ? boundOverData(env, once) : once;
  if (!count || !most) return std::nullopt;
  try {
    return Total{*count * *most, isUpperBound || varies};
  } catch (const ShapeError&) {
    return std::nullopt;  // It overflows 64 bits.
  }
}

const Arg& RegionCall::arg(std::string_view name) const {
  if (const std::optional<size_t> position = rule_.schema.find(name)) return args_[*position];
  throw InputError(fmt::format("{} has no parameter '{}'", rule_.name, name));
}

std::vector<Inferred> RegionCall::operands(std::span<const Arg> args) {
  std::vector<Inferred> values;
  values.reserve(args.size());
  for (const Arg& each : args) values.push_back(operand(each));
  return values;
}

std::vector<Inferred> RegionCall::runBody() {
  const Region& region = rule_.region;
  Modes modes = currentModes();
  if (region.setModes) region.setModes(args_, modes);
  const ModeScope scope(modes);
  return runBlock(args_[region.body].graph(), operands(args_[region.operands].list()));
}

BlockRun RegionCall::plainRun() const {
  const Region::Kind kind = rule_.region.kind;
  BlockRun run{.hasRun = true, .modes = currentModes(), .isUpperBound = kind == Region::Kind::Branch};
  if (kind == Region::Kind::Loop || kind == Region::Kind::Fused) {
    run.count.reset();
    run.firstLocalSymbol = firstLocalSymbol_;
  }
  return run;
}

void RegionCall::noteCondition(BlockId block, SymBool condition) {
  BlockRun& run = runOf(block);
  run.hasRun &= !condition.isFalse();
  run.condition = condition;
  run.isUpperBound = false;
}

void RegionCall::noteCount(BlockId block, std::optional<SymInt> count, bool isUpperBound) {
  BlockRun& run = runOf(block);
  run.hasRun &= !count || !count->isSameAs(0);
  run.count = count;
  run.isUpperBound = isUpperBound;
}

bool RegionCall::isLocal(const SymScalar& formula) const { return holdsUnbackedFrom(env_, formula, firstLocalSymbol_); }

}  // namespace metatrace
