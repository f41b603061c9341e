#include "metatrace/ops/op_call.h"

#include "metatrace/ops/fixed_lists.h"
#include "metatrace/tensor/modes.h"

namespace metatrace {

OpCall::OpCall(const Rule& rule, ShapeEnv& env, std::span<const Arg> args, std::vector<Result>& results,
               detail::StepRecorder* recorder)
    : rule_(rule), env_(env), args_(args), results_(results), recorder_(recorder) {
  forEachTensor(args, [&](const MetaTensor& tensor) {
    if (device_.isCpu()) device_ = tensor.device();
    tracksGrad_ |= tensor.requiresGrad();
  });
  tracksGrad_ = tracksGrad_ && rule.isDifferentiable && currentModes().isGradEnabled;
}

TensorList OpCall::tensors(ArgKey key) const {
  TensorList list;
  if (isNone(key)) return list;
  for (const Arg& item : arg(key).list()) list.push_back(item.isNone() ? nullptr : &item.tensor());
  return list;
}

Dims OpCall::symInts(ArgKey key) const {
  Dims list;
  if (isNone(key)) return list;
  ArgArena lists;
  const Arg given = expandLoneItem(rule_.schema.parameters()[positionOf(key)], arg(key), lists);
  for (const Arg& item : given.list()) list.push_back(item.symInt());
  return list;
}

Ints OpCall::integers(ArgKey key) {
  Ints list;
  for (const SymInt item : symInts(key)) list.push_back(specialize(item));
  return list;
}

double OpCall::real(ArgKey key) const {
  if (const std::optional<double> value = symFloat(key).constant()) return *value;
  unsupported(fmt::format("it needs the value of {}", symFloat(key)));
}

const MetaTensor* OpCall::destination(size_t result) const {
  if (rule_.form == Rule::Form::InPlace && result == 0) return &args_[0].tensor();
  return result < rule_.destinations ? &args_[args_.size() - rule_.destinations + result].tensor() : nullptr;
}

const MetaTensor& OpCall::wrapNumber(const Arg& number) {
  const DType dtype = number.elementType();
  return keep({{.dtype = dtype, .isWrappedNumber = true}, std::make_shared<Storage>(env_, Device(), itemSize(dtype))});
}

void OpCall::requireUnproved(SymBool condition, fmt::string_view message, fmt::format_args args) {
  const std::string failure = fmt::vformat(message, args);
  if (!env_.tryRequire(condition, "otherwise " + failure)) throw ShapeError(failure);
}

void OpCall::throwShapeError(fmt::string_view message, fmt::format_args args) {
  throw ShapeError(fmt::vformat(message, args));
}

void OpCall::unsupported(std::string_view why) { throw Unsupported(std::string(why)); }

SymInt OpCall::unify(SymInt a, SymInt b, std::string_view what) {
  require(a == b, "{} differ: {} and {}", what, a, b);
  return b.isConstant() || (env_.dependsOnData(a) && !env_.dependsOnData(b)) ? b : a;
}

void OpCall::requireEqual(const Dims& a, const Dims& b, std::string_view what) {
  require(areEqual(a, b), "{} differ: {} and {}", what, a, b);
}

int64_t OpCall::wrapDim(int64_t dim, int64_t rank) const {
  const int64_t count = std::max<int64_t>(rank, 1);
  if (dim < -count || dim >= count) fail("dimension {} is out of range [{}, {}]", dim, -count, count - 1);
  return dim < 0 ? dim + count : dim;
}

MetaTensor OpCall::newDense(const Dims& sizes, Strides strides, DType dtype) {
  for (const SymInt size : sizes) require(size >= 0, "the result would have the negative size {}", size);
  return denseTensor(env_, sizes, std::move(strides), dtype, device_, tracksGrad_ && isInexact(dtype));
}

MetaTensor OpCall::newStrided(const Dims& sizes, const Dims& strides, DType dtype) {
  for (const SymInt size : sizes) require(size >= 0, "the result would have the negative size {}", size);
  TensorMeta meta{.dtype = dtype, .sizes = sizes, .strides = strides, .requiresGrad = tracksGrad_ && isInexact(dtype)};
  return MetaTensor::strided(env_, std::move(meta), device_);
}

MetaTensor OpCall::newLike(const MetaTensor& tensor, std::optional<DType> dtype, MemoryFormat format) {
  if (format != MemoryFormat::Preserve) return newDense(tensor.sizes(), format, dtype.value_or(tensor.dtype()));
  return newDense(tensor.sizes(), preservedStrides(env_, tensor), dtype.value_or(tensor.dtype()));
}

const MetaTensor& OpCall::result(size_t index) const {
  const auto* tensor = index < results_.size() ? std::get_if<MetaTensor>(&results_[index]) : nullptr;
  if (!tensor) unsupported("a result is not known");
  return *tensor;
}

void OpCall::returnsAll(std::span<const Result> results) {
  results_.insert(results_.end(), results.begin(), results.end());
}

void OpCall::append(MetaTensor tensor) {
  if (tensor)
    results_.emplace_back(std::move(tensor));
  else
    results_.emplace_back();
}

void OpCall::append(const SymScalar& value) { results_.push_back(resultOf(value)); }

void OpCall::append(Complex value) { results_.emplace_back(value); }

void OpCall::append(SharedContainer container) { results_.emplace_back(std::move(container)); }

}  // namespace metatrace
