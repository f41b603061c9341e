#include "trace/recording.h"

#include "metatrace/analysis/steps.h"
#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/format.h"
#include "rules.h"

#include <algorithm>

namespace metatrace::python {

bool dependsOnData(const ShapeEnv& env, const SymScalar& value) {
  return std::ranges::any_of(freeSymbols(value), [&](SymInt symbol) { return env.asSymbol(symbol)->isUnbacked; });
}

Recording::Recording(std::shared_ptr<const RuleTable> rules, const Target& target, Callbacks callbacks)
    : rules_(std::move(rules)), tracer_(tableOf(rules_), target), env_(tracer_.env()),
      callbacks_(std::move(callbacks)) {
  tracer_.recordLifetimes();
  tracer_.notePickedFor({.steps = true});
  ++liveCount;
}

void Recording::close() {
  isOpen_ = false;
  callbacks_ = {};
  proxyClass = {};
  onFailure_ = {};
  allocator.reset();
  sizes_.clear();
  wrapperSizes_.clear();
}

Tracer& Recording::tracer() {
  if (!isOpen_) throw InputError("this tensor or size belongs to a trace that has ended");
  return tracer_;
}

nb::object Recording::adapt(nb::handle object) {
  tracer();
  static const nb::handle kValue = PyUnicode_InternFromString("_value");
  static const nb::handle kHasGrad = PyUnicode_InternFromString("_has_grad");
  static const nb::handle kRequiresGrad = PyUnicode_InternFromString("requires_grad");
  if (object.type().is(proxyClass) && nb::getattr(object, kRequiresGrad).is(nb::getattr(object, kHasGrad)))
    return nb::getattr(object, kValue);
  return callbacks_.adapt(object);
}

nb::object Recording::toPython(const SymScalar& value, bool isLayout) {
  auto symbolic = [&] {
    tracer();
    return callbacks_.toSymbolic(SymNode{shared_from_this(), value, isLayout});
  };
  if (const auto* truth = std::get_if<SymBool>(&value))
    return truth->isConstant() ? nb::bool_(truth->isTrue()) : symbolic();
  if (const auto* real = std::get_if<SymFloat>(&value))
    return real->node() ? symbolic() : nb::float_(*real->constant());
  const SymInt integer = areSizesFixed ? env_.simplify(std::get<SymInt>(value)) : std::get<SymInt>(value);
  if (const std::optional<int64_t> constant = integer.constant()) return nb::int_(*constant);
  if (isLayout) return symbolic();
  nb::object& known = sizes_[integer.node()];
  if (!known.is_valid()) known = symbolic();
  return known;
}

nb::object Recording::toWrapperSize(SymInt size) {
  if (areSizesFixed) size = env_.simplify(size);
  if (const std::optional<int64_t> constant = size.constant()) return nb::int_(*constant);
  tracer();
  nb::object& known = wrapperSizes_[size.node()];
  if (!known.is_valid()) known = callbacks_.toWrapperSize(SymNode{shared_from_this(), size});
  return known;
}

std::string Recording::at(std::string_view text) const {
  return fmt::format("{}: {}", nb::str(callbacks_.where()).c_str(), text);
}

template <class Plain, class Symbolic>
Plain Recording::settle(Symbolic value, const char* what) {
  const nb::object answer = callbacks_.settle(SymNode{shared_from_this(), value}, what);
  const auto plain = nb::cast<Plain>(answer[0]);
  if (nb::object(answer[1]).is_none()) return plain;
  if constexpr (std::is_same_v<Plain, bool>)
    env_.require(plain ? value : !value, nb::str(answer[1]).c_str());
  else
    env_.require(value == plain, nb::str(answer[1]).c_str());
  return plain;
}

void Recording::checkExamples() {
  while (checkedGuards_ < env_.recordedGuards().size()) {
    const Guard& guard = env_.recordedGuards()[checkedGuards_++];
    if (env_.dependsOnData(guard.condition) || evaluate(guard.condition, examples_)) continue;
    const std::string reason = fmt::format("the example's sizes break {}", guard.condition);
    std::string message = at("error: " + reason);
    if (!guard.origin.reason.empty()) message += ": " + guard.origin.reason;
    for (const SymInt symbol : freeSymbols(guard.condition))
      message += fmt::format("\n  note: {} is {}, here {}", symbol, env_.asSymbol(symbol)->origin.reason,
                             evaluate(symbol, examples_));
    throw NodeError({Failure::Kind::Guard, message, reason});
  }
}

bool Recording::decide(SymBool condition) {
  if (const Truth truth = env().prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  if (env_.dependsOnData(condition)) return settle<bool>(condition, "branches on");
  const bool branch = evaluate(condition, examples_);
  env_.require(branch ? condition : !condition, at("the program branches on it"));
  return branch;
}

bool Recording::choose(SymBool condition, std::optional<bool> branch) {
  if (const Truth truth = env().prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  const bool chosen = branch ? *branch : env_.likely(condition);
  const SymBool choice = chosen ? condition : !condition;
  if (choices_.insert(choice.node()).second) tracer_.chooseLayout(choice, at("PyTorch picks an operator by it"));
  return chosen;
}

bool Recording::require(SymBool condition, std::string_view reason) {
  if (const Truth truth = env().prove(condition); truth != Truth::Unknown) return truth == Truth::True;
  if (!env_.dependsOnData(condition) && !evaluate(condition, examples_)) return false;
  return env_.tryRequire(condition, at(reason));
}

void Recording::requireExactStrides(const MetaTensor& tensor) {
  const SymBool isExact = tensor.meta().hasExactUnitStrides;
  if (env().prove(isExact) != Truth::Unknown) return;
  if (!env_.dependsOnData(isExact) && !evaluate(isExact, examples_)) {
    lastError = at(fmt::format("the program reads strides that are known only where {}; fix the sizes that are 1 in "
                               "the example, or make them larger",
                               isExact));
    throw Unsupported(lastError);
  }
  (void)env_.tryRequire(isExact, at("the program reads strides"));
}

int64_t Recording::freeze(SymInt value) {
  const SymInt simple = env().simplify(value);
  if (const std::optional<int64_t> constant = simple.constant()) return *constant;
  if (env_.dependsOnData(simple)) return settle<int64_t>(simple, "needs a plain integer from");
  if (isUnrecorded) return env_.example(simple);
  return env_.specialize(simple, at("the program needs it as a plain integer"));
}

double Recording::freeze(SymFloat value) {
  if (dependsOnData(env(), value)) return settle<double>(value, "needs a plain float from");
  const double example = evaluate(value, examples_);
  env_.require(value == example, at("the program needs it as a plain float"));
  return example;
}

void Recording::followAllocator(nb::object onFailure) {
  followed_ = &tracer().startLog();
  allocator = std::make_unique<LiveAllocator>(*followed_);
  onFailure_ = std::move(onFailure);
}

void Recording::advanceAllocator() {
  if (!allocator) return;
  const NodeId calls = tracer_.graph().callCount;
  const std::optional<OutOfMemory> failure = allocator->advance(std::min(calls, overwrites.firstUnsettled()));
  if (!failure) return;
  nb::list steps;
  if (failure->node != kNoId)
    for (const InnerCall& step : openNode(*followed_, failure->node).calls)
      steps.append(nb::str(step.op.data(), step.op.size()));
  onFailure_(failure->segmentBytes, failure->allocatedBytes, failure->reservedBytes, calls - failure->node,
             allocator->isUpperBound(), steps);
}

std::shared_ptr<const Graph> Recording::finish(const std::vector<Operand>& outputs) {
  if (!lastError.empty())
    throw Unsupported(lastError + "\n  note: the program caught this error, so its path may not be eager's");
  overwrites.settle(tracer());
  if (hasReadStrides_)
    for (const Guard& guard : env().layoutGuards()) tracer_.chooseLayout(guard.condition, guard.origin.reason);
  std::shared_ptr<const Graph> graph = tracer().finishWith(outputs);
  close();
  return graph;
}

Value::~Value() {
  recording->overwrites.release(tensor());
  if (!recording->isOpen()) return;
  recording->tracer().drop(traced);
  if (recording->allocator && traced.id() != kNoId) recording->allocator->drop(traced.id());
}

nb::object toPython(Recording& recording, Traced traced) {
  const Result& result = traced.result();
  if (std::holds_alternative<MetaTensor>(result))
    return nb::cast(new Value(recording.shared_from_this(), std::move(traced)), nb::rv_policy::take_ownership);
  if (const auto* complex = std::get_if<Complex>(&result))
    return nb::steal(PyComplex_FromDoubles(complex->real, complex->imag));
  return std::holds_alternative<std::monostate>(result) ? nb::none() : recording.toPython(traced.scalar());
}

}  // namespace metatrace::python
