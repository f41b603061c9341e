#include "onnx/control/subgraphs.h"

#include "metatrace/symbolic/extremes.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "onnx/families.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

constexpr int kDeepestLoop = 8;
constexpr int64_t kMostUnrolled = 256;
/// In nodes that have run inside any loop of the graph.
constexpr size_t kStepsForUnrolling = 100'000;
constexpr size_t kMostSteps = 1'000'000;

}  // namespace

MetaTensor packedTensor(const ShapeEnv& env, const Dims& sizes, DType dtype) {
  return {{.dtype = dtype, .sizes = sizes, .strides = contiguousStrides(sizes)},
          std::make_shared<Storage>(env, Device(), packedBytes(product(sizes), dtype))};
}

Inferred scalarTensor(const ShapeEnv& env, const SymScalar& value, DType dtype) {
  MetaTensor tensor = packedTensor(env, {}, dtype);
  storeElements(tensor, {value});
  return exact(std::move(tensor));
}

SymScalar onlyElement(ShapeEnv& env, const Inferred& value, DType dtype) {
  const MetaTensor* tensor = value.tensor();
  if (value.isKnown() && (!tensor || tensor->dtype() != dtype || !env.tryRequire(tensor->numel() == 1, "one element")))
    throw ShapeError(fmt::format("it needs a tensor of one {}", dtype));
  if (tensor && !storedElements(*tensor).empty()) return storedElements(*tensor)[0];
  const SymInt datum = env.newUnbacked({}, "an element that depends on data");
  const SymScalar element = dtype == DType::Bool ? SymScalar(datum != 0) : SymScalar(datum);
  if (tensor && tensor->numel().isSameAs(1)) storeElements(*tensor, {element});
  return element;
}

Body::Body(RegionCall& call)
    : call_(call), block_(call.arg("body").graph()), captures_(call.operands(call.arg("body_captures").list())) {
  if (call.loopDepth() > kDeepestLoop) throw Unsupported("loops are nested more than 8 deep");
}

Values Body::run(Values inputs) {
  if (call_.loopSteps() > kMostSteps) throw Unsupported("the graph's loops take more than 1,000,000 steps to follow");
  call_.rewind();
  llvm::append_range(inputs, captures_);
  Values outputs = call_.runBlock(block_, inputs);
  for (const Inferred& output : outputs)
    if (!output.isKnown()) throw Unsupported("a result of its body is unknown, because " + call_.whyUnknown(output));
  compareWithEarlierRuns();
  return outputs;
}

void Body::compareWithEarlierRuns() {
  const ShapeEnv& env = call_.env();
  const Dims sizes = call_.sizesIn(block_);
  // Each run has symbols of its own for what data decides, so such a number is compared by its bound.
  constexpr int64_t kUnbounded = -1;
  Dims work;
  auto add = [&](SymInt number) {
    const bool isData = env.dependsOnData(number) && isLocal(number);
    work.push_back(isData ? 1 : 0);
    work.push_back(isData ? boundOverData(env, number).value_or(kUnbounded) : number);
  };
  llvm::for_each(sizes, add);
  for (const BlockRun& inner : call_.runsIn(block_)) {
    add(inner.hasRun ? asInt(inner.condition) : 0);
    add(inner.count.value_or(kUnbounded));
    add(inner.isUneven ? 2 : inner.isUpperBound ? 1 : 0);
  }

  auto isSame = [](SymInt a, SymInt b) { return a.isSameAs(b); };
  auto isAtMost = [&](SymInt a, SymInt b) { return a.isSameAs(b) || (!a.isSameAs(kUnbounded) && env.proves(a <= b)); };
  if (work_) {
    sizesVary_ |= !std::ranges::equal(*sizes_, sizes, isSame);
    workVaries_ |= !std::ranges::equal(*work_, work, isSame);
    workGrows_ = workGrows_ && std::ranges::equal(*work_, work, isAtMost);
  }
  sizes_ = sizes;
  work_ = std::move(work);
}

bool Body::mayUnroll(int64_t iterations) const {
  return iterations <= kMostUnrolled && call_.loopSteps() < kStepsForUnrolling;
}

void Body::noteUnrolled(int64_t iterations) {
  noteCount(iterations, workVaries_);
  if (!workGrows_) call_.noteUneven(block_);
  if (sizesVary_) call_.warn("sizes differ between iterations, and the last one's are shown");
}

void registerControlRules(RuleTable& rules) {
  registerIf(rules);
  registerLoop(rules);
  registerScans(rules);
}

}  // namespace metatrace::onnx
