// Reductions that combine every element: sums, products, moments and truth.

#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/reduction/cuda_memory.h"
#include "aten/reduction/reduction.h"
#include "aten/scratch.h"
#include "aten/views.h"
#include "broadcast.h"
#include "traffic.h"

#include <string>

namespace metatrace::aten {
namespace {

void sum(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.returns(reduce(op, self, accumulatedType(op, self)));
}

void nansum(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  op.require(!op.device().isCpu() || !isComplex(dtype), "{} is not supported on the CPU", dtype);
  sum(op);
}

void mean(OpCall& op) {
  requireInexact(op, op.optionalDType("dtype").value_or(op.tensor(0).dtype()));
  requireInexact(op, accumulatedType(op, op.tensor(0)));
  sum(op);
}

void nanmean(OpCall& op) {
  requireInexact(op, op.tensor(0).dtype());
  requireInexact(op, accumulatedType(op, op.tensor(0)));
  nansum(op);
}

void sumToSize(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const Dims sizes = op.symInts(1);
  op.require(broadcastsTo(sizes, self.sizes()), "{} does not broadcast to {}", sizes, self.sizes());
  const DType dtype = accumulatedType(op, self);
  const SymBool keepsSelf = sizes.empty() ? SymBool(false) : areEqual(sizes, self.sizes());
  constexpr std::string_view kQuestion = "whether there is nothing to sum";
  const bool isKept = dtype == self.dtype() ? op.decideLayout(keepsSelf, kQuestion) : op.decide(keepsSelf, kQuestion);
  op.returns(isKept ? withSizes(self, sizes) : op.newContiguous(sizes, dtype));
}

void trace(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(self.rank() == 2, "the input must have 2 dimensions, not {}", self.rank());
  sum(op);
}

void variance(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireInexact(op, self.dtype());
  op.returns(reduce(op, self, toReal(self.dtype())));
}

void varianceAndMean(OpCall& op) {
  variance(op);
  op.returns(reduce(op, op.tensor(0), op.tensor(0).dtype()));
}

void logsumexp(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor result = reduce(op, self, isInexact(self.dtype()) ? self.dtype() : defaultFloat());
  // Eager adds the maxima back in place, and drops only those of their dimensions that were named.
  if (self.rank() > 0 && op.symInts("dim").empty() && !op.flag("keepdim"))
    op.require(self.numel() == 0, "the dimensions to reduce must be named");
  op.returns(result);
}

void truth(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const MetaTensor* destination = op.destination();
  const DType dtype = (destination ? *destination : self).dtype() == DType::UInt8 ? DType::UInt8 : DType::Bool;
  const bool reducesNothing = op.arg("dim").isList() && op.arg("dim").list().empty();
  op.returns(reducesNothing ? op.newContiguous(self.sizes(), dtype) : reduce(op, self, dtype));
}

void truthOfBooleans(OpCall& op) {
  op.require(op.tensor(0).dtype() == DType::Bool, "the input must be bool, not {}", op.tensor(0).dtype());
  truth(op);
}

void countNonzeros(OpCall& op) { op.returns(reduce(op, op.tensor(0), DType::Int64)); }

void hashTensor(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(op.integer("mode") == 0, "there is no hash of mode {}", op.integer("mode"));
  requireElementsAlong(op, self, dimsToReduce(op, self));
  op.returns(reduce(op, self, DType::UInt64));
}

void traceBackward(OpCall& op) {
  const Dims sizes = op.symInts("sizes");
  op.require(sizes.size() == 2 && op.tensor(0).rank() == 0, "a trace takes a matrix to a number");
  op.returns(op.newContiguous(sizes, op.tensor(0).dtype()));
}

/// It fills the diagonal through its positions.
void traceBackwardMemory(OpCall& op, cuda::Memory memory) {
  memory.hold(packedBytes(min(op.result().size(0), op.result().size(1)), DType::Int64));
}

/// The CPU sums 16-bit floats for a mean in float32.
SymInt meanScratch(OpCall& op) {
  const bool widens = op.device().isCpu() && isReducedFloating(op.result().dtype());
  return widens ? denseBytes(op.tensor(0), DType::Float32) + denseBytes(op.result(), DType::Float32)
                : convertedInput(op);
}

void nanmeanSteps(OpCall& op) {
  const MetaTensor self = eager::anyLayout(op, op.tensor(0));
  const MetaTensor counts =
      op.call("aten.sum.dim_IntList", {op.call("aten.logical_not_.default", {op.call("aten.isnan.default", {self})}),
                                       op.arg("dim"), op.arg("keepdim")});
  op.returns(eager::div(
      op, op.call("aten.nansum.default", {self, op.arg("dim"), op.arg("keepdim"), named("dtype", op.arg("dtype"))}),
      counts));
}

/// The maxima, the exponentials of the differences from them, and a floating copy of an input of integers.
SymInt logsumexpScratch(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  return denseBytes(op.result()) + denseBytes(self, inexactType(self.dtype())) * (isInexact(self.dtype()) ? 1 : 2);
}

/// The CPU has a kernel that counts over the whole tensor.
void countNonzerosSteps(OpCall& op) {
  const Ints dims = op.arg("dim").isNumber() ? Ints{op.integer("dim")} : op.integers("dim");
  if (dims.empty() && op.device().isCpu()) return;
  const MetaTensor& self = op.tensor(0);
  op.returns(eager::sum(op, self.dtype() == DType::Bool ? self : op.call("aten.ne.Scalar", {self, 0}), dims));
}

void registerMoments(RuleTable& rules, const std::string& name) {
  const std::string whole = "(Tensor self, bool unbiased=True) -> ";
  const std::string along = "(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> ";
  const std::string corrected = "(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False) -> ";
  const Writing writing = {.casts = true, .allowsExpanded = true};
  rules.add(name + ".default", whole + "Tensor", variance).onCuda(cuda::momentsMemory);
  rules.add(name + ".dim", along + "Tensor", variance).onCuda(cuda::momentsMemory).out("out", writing);
  rules.add(name + ".correction", corrected + "Tensor", variance)
      .onCuda(cuda::momentsMemory)
      .out("correction_out", writing);
  rules.add(name + "_mean.default", whole + "(Tensor, Tensor)", varianceAndMean).onCuda(cuda::momentsMemory);
  rules.add(name + "_mean.dim", along + "(Tensor, Tensor)", varianceAndMean).onCuda(cuda::momentsMemory);
  rules.add(name + "_mean.correction", corrected + "(Tensor, Tensor)", varianceAndMean).onCuda(cuda::momentsMemory);
}

SymInt booleanCopy(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  return self.dtype() == DType::Bool || self.dtype() == DType::UInt8 ? 0 : denseBytes(self, DType::Bool);
}

void registerTruth(RuleTable& rules, const std::string& name) {
  rules.add(name + ".default", "(Tensor self) -> Tensor", truth)
      .out("all_out")
      .scratch(onCpu(booleanCopy))
      .onCuda(cuda::truthMemory);
  rules.add(name + ".dim", "(Tensor self, int dim, bool keepdim=False) -> Tensor", truth)
      .out("out", kUnchecked)
      .scratch(onCpu(booleanCopy))
      .onCuda(cuda::truthMemory);
  rules.add(name + ".dims", "(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor", truth)
      .out("dims_out", kUnchecked)
      .scratch(onCpu(booleanCopy))
      .onCuda(cuda::truthMemory);
}

SymInt traceReads(OpCall& op) { return bytesAmong(op.tensor(0), min(op.tensor(0).size(0), op.tensor(0).size(1))); }

}  // namespace

void registerAccumulationRules(RuleTable& rules) {
  constexpr std::string_view kWhole = "(Tensor self, *, ScalarType? dtype=None) -> Tensor";
  constexpr std::string_view kAlong =
      "(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  constexpr std::string_view kEither =
      "(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor";
  rules.add("aten.sum.default", kWhole, sum)
      .autocast(CastPolicy::None, CastPolicy::Float32Result)
      .scratch(convertedInput)
      .onCuda(cuda::sumMemory);
  rules.add("aten.sum.dim_IntList", kAlong, sum)
      .out("IntList_out", kUnchecked)
      .autocast(CastPolicy::None, CastPolicy::Float32Result)
      .scratch(convertedInput)
      .onCuda(cuda::sumMemory);
  rules.add("aten.nansum.default", kEither, nansum)
      .out("out", kUnchecked)
      .scratch(convertedInput)
      .onCuda(cuda::sumMemory);
  rules.add("aten.mean.default", kWhole, mean).out("dtype_out").scratch(meanScratch).onCuda(cuda::sumMemory);
  rules.add("aten.mean.dim", kAlong, mean).out().scratch(meanScratch).onCuda(cuda::sumMemory);
  rules.add("aten.nanmean.default", kEither, nanmean).out().steps(nanmeanSteps);
  rules.add("aten.prod.default", kWhole, sum)
      .autocast(CastPolicy::Float32, CastPolicy::Float32Result)
      .scratch(convertedInput)
      .onCuda(cuda::sumMemory);
  rules.add("aten.prod.dim_int", "(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor", sum)
      .out("int_out", kUnchecked)
      .autocast(CastPolicy::Float32, CastPolicy::Float32Result)
      .scratch(convertedInput)
      .onCuda(cuda::sumMemory);
  rules.add("aten.sum_to_size.default", "(Tensor self, SymInt[] size) -> Tensor", sumToSize)
      .autocast(CastPolicy::None, CastPolicy::WidensInside)
      .onCuda(cuda::sumToSizeMemory);
  rules.add("aten.trace.default", "(Tensor self) -> Tensor", trace)
      .autocast(CastPolicy::Float32)
      .traffic(traceReads)
      .onCuda(cuda::traceMemory);
  rules.add("aten.trace_backward.default", "(Tensor grad, SymInt[] sizes) -> Tensor", traceBackward)
      .onCuda(traceBackwardMemory);
  rules
      .add("aten.hash_tensor.default", "(Tensor self, int[1] dim=[], *, bool keepdim=False, int mode=0) -> Tensor",
           hashTensor)
      .out("out", kUnchecked)
      .onCuda(cuda::hashMemory);

  registerMoments(rules, "aten.var");
  registerMoments(rules, "aten.std");
  for (const char* name : {"aten.logsumexp.default", "aten.special_logsumexp.default"})
    rules.add(name, "(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", logsumexp)
        .out("out", {.casts = true})
        .autocast(CastPolicy::None, CastPolicy::Float32)
        .scratch(logsumexpScratch)
        .onCuda(cuda::logsumexpMemory);

  registerTruth(rules, "aten.all");
  registerTruth(rules, "aten.any");
  rules.add("aten._is_all_true.default", "(Tensor self) -> Tensor", truthOfBooleans).onCuda(cuda::truthMemory);
  rules.add("aten._is_any_true.default", "(Tensor self) -> Tensor", truthOfBooleans).onCuda(cuda::truthMemory);
  rules.add("aten.count_nonzero.default", "(Tensor self, int? dim=None) -> Tensor", countNonzeros)
      .steps(countNonzerosSteps);
  rules.add("aten.count_nonzero.dim_IntList", "(Tensor self, int[] dim) -> Tensor", countNonzeros)
      .steps(countNonzerosSteps);
}

}  // namespace metatrace::aten
