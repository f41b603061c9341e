#include "aten/higher_order/iteration.h"

#include "metatrace/symbolic/substitution.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>

#include <map>

namespace metatrace::aten {
namespace {

/// Each level multiplies the runs of the innermost body.
constexpr int kDeepestLoop = 5;
constexpr int kMostRuns = 9;

/// An integer, or a tensor's sizes and offset.
Dims numbersOf(const Inferred& value) {
  if (!value.tensor()) return {std::get<SymInt>(value.result)};
  Dims numbers = value.tensor()->sizes();
  numbers.push_back(value.tensor()->offset());
  return numbers;
}

uint64_t writesTo(std::span<const Inferred> values) {
  uint64_t count = 0;
  for (const Inferred& value : values) count += value.tensor() ? value.tensor()->storage()->version() : 0;
  return count;
}

/// That of an integer tensor with one element, if it is known.
std::optional<SymInt> soleInteger(const Inferred& value) {
  const MetaTensor* tensor = value.tensor();
  if (!tensor || !tensor->numel().isSameAs(1)) return std::nullopt;
  const std::optional<std::vector<SymScalar>> elements = elementsOf(*tensor);
  const SymInt* integer = elements ? std::get_if<SymInt>(elements->data()) : nullptr;
  return integer ? std::optional(*integer) : std::nullopt;
}

bool shares(const Inferred& value, const MetaTensor& tensor) {
  return value.tensor() && value.tensor()->sharesStorageWith(tensor);
}

}  // namespace

/// What is true of a carried value whenever the body starts.
struct Iteration::Carried {
  Inferred initial;
  Dims numbers;
  std::vector<Range> bounds = {};
  TensorMeta meta = {};
  bool mayHideZeroStride = false;
  bool hasDoubtfulUnitStrides = false;
  /// Those that the body gives it, if they are not `meta`'s.
  std::optional<Dims> nextStrides = std::nullopt;
  /// For a tensor that may be a counter, its element. Only the runs that count the iterations have it, so that every
  /// symbol which is left in the body's sizes can be read off a value.
  std::optional<LoopCounter> element = std::nullopt;

  /// A tensor is on a storage of its own, so nothing else is known about its data.
  Inferred input(const ShapeEnv& env) const {
    if (!initial.tensor()) return exact(numbers[0]);
    MetaTensor tensor = MetaTensor::strided(env, meta, initial.tensor()->device());
    if (mayHideZeroStride) tensor.storage()->noteZeroStride();
    if (element) setElements(tensor, {{SymScalar(element->symbol)}});
    return exact(std::move(tensor));
  }
};

/// Replaces local symbols with new ones, which stand for their values in one iteration.
class Iteration::Renaming {
public:
  Renaming(const Iteration& loop, std::string_view meaning) : loop_(loop), meaning_(meaning), renamed_(loop.env_) {}

  SymInt operator()(SymInt value) { return loop_.isLocal(value) ? asInt(rename(loop_.env_.simplify(value))) : value; }

  TensorMeta operator()(TensorMeta meta) {
    for (Dims* dims : {&meta.sizes, &meta.strides})
      for (SymInt& value : *dims) value = (*this)(value);
    meta.offset = (*this)(meta.offset);
    meta.hasExactUnitStrides = asBool(rename(meta.hasExactUnitStrides));
    return meta;
  }

private:
  SymScalar rename(const SymScalar& formula) {
    ShapeEnv& env = loop_.env_;
    for (const SymInt symbol : freeSymbols(formula))
      if (loop_.isLocal(symbol) && !renamed_.isBound(symbol))
        renamed_.bind(symbol, env.asSymbol(symbol)->isFloat ? freeSymbols(env.newUnbackedFloat(meaning_)).front()
                                                            : env.newUnbacked(env.range(symbol), meaning_));
    return renamed_(formula);
  }

  const Iteration& loop_;
  std::string_view meaning_;
  Substitution renamed_;
};

Iteration::Iteration(RegionCall& call) : call_(call), env_(call.env()) {
  addOperands(call.args());
  if (currentModes().isGradEnabled && llvm::any_of(operands_, [](auto& x) { return x.tensor()->requiresGrad(); }))
    throw Unsupported("an operand requires grad, and autograd runs another loop in its place");
  if (call.loopDepth() > kDeepestLoop) throw Unsupported("loops are nested more than 5 deep");
}

Iteration::~Iteration() {
  if (std::uncaught_exceptions() > exceptions_) call_.rewind();
}

void Iteration::addOperands(std::span<const Arg> args) {
  for (const Arg& arg : args) {
    if (arg.isList()) addOperands(arg.list());
    if (arg.kind() != Arg::Kind::Value) continue;
    if (Inferred value = call_.operand(arg); value.tensor()) operands_.push_back(std::move(value));
  }
}

void Iteration::noteWrites() {
  if (writes_)
    for (const Inferred& operand : operands_) operand.tensor()->storage()->noteWrite();
}

Iteration::Values Iteration::itemsOf(std::span<const Inferred> tensors, SymInt length) {
  if (!index_) index_ = env_.proves(length <= 1) ? SymInt(0) : env_.newUnbacked({.min = 0}, "the loop's iteration");
  env_.assume(*index_ < max(length, SymInt(1)), "the loop's length");
  Values items;
  for (const Inferred& value : tensors) {
    const MetaTensor& tensor = *value.tensor();
    TensorMeta meta = tensor.meta();
    meta.sizes.eraseAt(0);
    meta.strides.eraseAt(0);
    meta.offset = tensor.offset() + *index_ * tensor.stride(0);
    items.push_back(exact(tensor.view(std::move(meta))));
  }
  return items;
}

void Iteration::checkOutputs(const Values& inputs, const Values& outputs) const {
  if (outputs.size() < inputs.size()) throw InputError("a loop's body returns fewer values than it carries");
  for (const Inferred& output : outputs)
    if (!output.isKnown()) throw Unsupported("a result of its body is unknown, because " + call_.whyUnknown(output));
  for (const Inferred& input : llvm::concat<const Inferred>(inputs, operands_))
    if (input.tensor() && call_.wasChanged(*input.tensor()))
      throw Unsupported("its body changes the sizes or strides of an input in place");
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].result.index() != outputs[i].result.index()) throw Unsupported("its body changes a value's kind");
    const MetaTensor* before = inputs[i].tensor();
    const MetaTensor* after = outputs[i].tensor();
    if (!before) continue;
    if (before->dtype() != after->dtype() || before->rank() != after->rank() || before->device() != after->device() ||
        before->isConj() != after->isConj() || before->isNeg() != after->isNeg())
      throw Unsupported(fmt::format("its body turns {} into {}, which no one formula covers", *before, *after));
    if (!before->sharesStorageWith(*after) && llvm::any_of(inputs, [&](auto& other) { return shares(other, *after); }))
      throw Unsupported("its body moves a carried tensor to another place, so sharing hangs on how often it runs");
  }
}

/// The strides of a tensor that is laid out like this one, at those sizes.
Dims Iteration::stridesAt(const TensorMeta& meta, const Dims& sizes) const {
  Dims strides;
  for (const SymInt stride : meta.strides) strides.push_back(isLocal(stride) ? env_.simplify(stride) : stride);
  if (env_.proves(areEqual(meta.sizes, sizes)) && llvm::none_of(strides, [&](SymInt s) { return isLocal(s); }))
    return strides;
  const Ints order = strideOrder(env_, meta);
  if (!env_.proves(areEqual(strides, denseStrides(meta.sizes, order))))
    throw Unsupported("it carries a tensor that is not dense, and whose sizes or strides change");
  return denseStrides(sizes, order);
}

/// Makes `carried` cover `next`, but for its strides. Returns whether it had to change.
bool Iteration::widen(Carried& carried, const Inferred& next) {
  bool changes = false;
  const Dims numbers = numbersOf(next);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const bool isCount = next.tensor() != nullptr;
    Range& bounds = carried.bounds[i];
    const bool keepsMin = !bounds.min || (isCount && *bounds.min <= 0) || env_.proves(numbers[i] >= *bounds.min);
    const bool keepsMax = !bounds.max || env_.proves(numbers[i] <= *bounds.max);
    if (isLocal(carried.numbers[i]) ? keepsMin && keepsMax : env_.proves(numbers[i] == carried.numbers[i])) continue;
    if (!keepsMin) bounds.min = isCount ? std::optional<int64_t>(0) : std::nullopt;
    if (!keepsMax) bounds.max.reset();
    carried.numbers[i] = env_.newUnbacked(bounds, "a number that the loop carries, as an iteration starts");
    changes = true;
  }
  const MetaTensor* tensor = next.tensor();
  if (!tensor) return changes;

  TensorMeta& meta = carried.meta;
  if (changes) {
    Dims sizes = carried.numbers;
    sizes.pop_back();
    meta.strides = stridesAt(meta, sizes);
    meta.sizes = sizes;
    meta.offset = carried.numbers.back();
  }
  const SymBool isExact = tensor->meta().hasExactUnitStrides;
  if (!carried.hasDoubtfulUnitStrides && (isLocal(isExact) || !env_.proves((!meta.hasExactUnitStrides) | isExact)))
    changes = carried.hasDoubtfulUnitStrides = true;
  if (carried.hasDoubtfulUnitStrides) {
    meta.hasExactUnitStrides = true;
    for (const SymInt size : meta.sizes) meta.hasExactUnitStrides &= size != 1;
  }
  if (tensor->storage()->mayHideZeroStride()) changes |= !std::exchange(carried.mayHideZeroStride, true);
  return changes;
}

void Iteration::countTrips(const std::vector<Carried>& carried, const Values& outputs) {
  std::vector<LoopCounter> counters;
  auto consider = [&](SymInt symbol, SymInt initial, SymInt next) {
    if (isLocal(symbol) && !isLocal(next - symbol)) counters.push_back({symbol, initial, next - symbol});
  };
  for (size_t i = 0; i < carried.size(); ++i) {
    const Dims initial = numbersOf(carried[i].initial);
    const Dims next = numbersOf(outputs[i]);
    for (size_t j = 0; j < next.size(); ++j) consider(carried[i].numbers[j], initial[j], next[j]);
    // A write may reach the counter through an alias.
    const std::optional<SymInt> element = carried[i].element && !writes_ ? soleInteger(outputs[i]) : std::nullopt;
    if (element) consider(carried[i].element->symbol, carried[i].element->initial, *element);
  }
  trips_ = countWhile(env_, *std::exchange(condition_, nullptr), counters,
                      [&](const SymScalar& formula) { return isLocal(formula); });
}

Iteration::Values Iteration::resultsOf(const std::vector<Carried>& carried, const Values& inputs, Values outputs) {
  Renaming last(*this, "a number in the loop's last iteration");
  Renaming first(*this, "a size in the loop's first iteration");
  std::map<const Storage*, std::shared_ptr<Storage>> storages;
  for (const Inferred& operand : operands_) storages[operand.tensor()->storage().get()] = operand.tensor()->storage();
  for (size_t i = 0; i < inputs.size(); ++i)
    if (inputs[i].tensor()) storages[inputs[i].tensor()->storage().get()] = carried[i].initial.tensor()->storage();

  const Values kept = outputs;  // So that no key of `storages` is freed and used again.
  for (size_t i = 0; i < outputs.size(); ++i) {
    Renaming& rename = i < carried.size() ? last : first;
    if (auto* integer = std::get_if<SymInt>(&outputs[i].result)) *integer = rename(*integer);
    const MetaTensor* tensor = kept[i].tensor();
    if (!tensor) continue;
    std::shared_ptr<Storage>& storage = storages[tensor->storage().get()];
    if (!storage) storage = std::make_shared<Storage>(env_, tensor->device(), rename(tensor->storage()->nbytes()));
    if (tensor->storage()->mayHideZeroStride()) storage->noteZeroStride();
    outputs[i].result = MetaTensor(rename(tensor->meta()), storage);
  }
  return outputs;
}

std::optional<Iteration::Values> Iteration::settle(std::vector<Carried>& carried, SymBool premise,
                                                   llvm::function_ref<Values(Values)> body) {
  std::optional<Values> results;
  auto attempt = [&] {
    Values inputs;
    for (const Carried& each : carried) inputs.push_back(each.input(env_));
    const uint64_t writes = writesTo(inputs) + writesTo(operands_);
    Values outputs = body(inputs);
    checkOutputs(inputs, outputs);
    bool changes = writesTo(inputs) + writesTo(operands_) != writes && !std::exchange(writes_, true);
    for (size_t i = 0; i < carried.size(); ++i) changes |= widen(carried[i], outputs[i]);
    if (changes) return false;
    if (condition_) countTrips(carried, outputs);
    for (Carried& each : carried) changes |= std::exchange(each.element, std::nullopt).has_value();
    if (changes) return false;

    for (size_t i = 0; i < carried.size(); ++i) {
      carried[i].nextStrides.reset();
      if (!outputs[i].tensor()) continue;
      const Dims strides = stridesAt(outputs[i].tensor()->meta(), carried[i].meta.sizes);
      const SymBool isKept = areEqual(strides, carried[i].meta.strides);
      if (!env_.likely(isKept) || !env_.decideLayout(isKept, "whether the loop's body keeps a tensor's strides"))
        carried[i].nextStrides = strides;
    }
    results = resultsOf(carried, inputs, std::move(outputs));
    return true;
  };
  for (int runs = 0; !results; ++runs) {
    if (runs == kMostRuns) throw Unsupported("what its body carries does not settle");
    call_.rewind();
    const bool succeeds = call_.suppose(premise, "the loop's body", attempt);
    noteWrites();
    if (!succeeds) break;
  }
  return results;
}

std::optional<Iteration::Values> Iteration::run(std::span<const Inferred> initial, Course course,
                                                llvm::function_ref<Values(Values)> body) {
  if (env_.prove(course.starts) == Truth::False) return std::nullopt;
  std::vector<Carried> carried;
  for (const Inferred& value : initial) {
    if (!value.tensor() && !std::holds_alternative<SymInt>(value.result))
      throw Unsupported("it carries a value that is no tensor or integer");
    Carried& each = carried.emplace_back(Carried{value, numbersOf(value)});
    for (const SymInt number : each.numbers) each.bounds.push_back(env_.range(number));
    if (!value.tensor()) continue;
    each.meta = value.tensor()->meta();
    each.mayHideZeroStride = value.tensor()->storage()->mayHideZeroStride();
    if (const std::optional<SymInt> element = course.condition ? soleInteger(value) : std::nullopt)
      each.element = LoopCounter{env_.newUnbacked({}, "a counter that the loop carries"), *element, 0};
  }
  condition_ = course.condition;
  std::optional<Values> results = settle(carried, course.starts, body);
  auto changesStrides = [](const Carried& each) { return each.nextStrides.has_value(); };
  if (!results || llvm::none_of(carried, changesStrides)) return results;

  // The results stand if the later iterations, which start from other strides, give them too.
  const SymBool repeats = course.repeats ? *course.repeats : env_.newUnbacked({0, 1}, "whether the loop repeats") == 1;
  if (env_.prove(course.starts & repeats) == Truth::False) return results;
  SymBool showsFirst = true;
  for (Carried& each : carried) {
    if (!each.nextStrides) continue;
    for (size_t dim = 0; dim < each.meta.sizes.size(); ++dim)
      showsFirst &= (each.meta.sizes[dim] <= 1) | (each.meta.strides[dim] == (*each.nextStrides)[dim]);
    each.meta.strides = *each.nextStrides;
  }
  const std::optional<Values> later = settle(carried, course.starts & repeats, body);
  for (size_t i = 0; later && i < carried.size(); ++i) {
    const MetaTensor* tensor = (*results)[i].tensor();
    if (!tensor) continue;
    const bool isOperand = llvm::any_of(operands_, [&](auto& operand) { return shares(operand, *tensor); });
    const MetaTensor& again = *(*later)[i].tensor();
    if (changesStrides(carried[i]) || (isOperand && !again.sharesStorageWith(*tensor)) ||
        !(isLocal(tensor->offset()) || env_.proves(tensor->offset() == again.offset())))
      throw Unsupported("the layout of a carried tensor hangs on how often its body runs");
  }
  if (later && !env_.proves(showsFirst)) call_.warn("the first iteration has other strides than those shown");
  return results;
}

}  // namespace metatrace::aten
