// Batch and instance normalisation, whose parameters and statistics have one element a channel.

#include "aten/convolution/spatial.h"
#include "aten/cuda/uncounted.h"
#include "aten/eager.h"
#include "aten/elementwise.h"
#include "aten/normalization/cuda_memory.h"
#include "aten/normalization/normalization.h"
#include "aten/scratch.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

/// The operands of a forward call.
struct BatchNorm {
  const MetaTensor& input;
  const MetaTensor *weight, *bias, *mean, *variance;
  bool isTraining;

  TensorList parameters() const { return {weight, bias, mean, variance}; }
};

BatchNorm read(OpCall& op, bool isTraining) {
  return {op.tensor("input"),
          op.optionalTensor("weight"),
          op.optionalTensor("bias"),
          op.optionalTensor("running_mean"),
          op.optionalTensor("running_var"),
          isTraining};
}

void requirePerChannel(OpCall& op, const MetaTensor& input, const TensorList& parameters, SymBool excused = false) {
  op.require(input.rank() >= 2, "the input must have at least 2 dimensions, not {}", input.rank());
  for (const MetaTensor* parameter : parameters) {
    if (!parameter || parameter->numel().isSameAs(input.size(1))) continue;
    op.require((parameter->numel() == input.size(1)) | excused, "a parameter has {} elements for {} channels",
               parameter->numel(), input.size(1));
  }
}

/// Returns the dtype of the parameters.
DType check(OpCall& op, const BatchNorm& norm, SymBool excused = false) {
  requirePerChannel(op, norm.input, norm.parameters(), excused);
  op.require(norm.isTraining || (norm.mean && norm.variance), "evaluation needs the running mean and variance");
  op.require(!norm.mean == !norm.variance, "the running mean and variance must be given together");
  if (op.device().isCuda() && norm.weight && norm.bias && norm.weight->dtype() != norm.bias->dtype())
    op.require(excused, "the weight's and the bias's dtypes differ: {} and {}", norm.weight->dtype(),
               norm.bias->dtype());
  return parameterType(op, norm.input, norm.parameters());
}

/// Training writes to the running statistics, though the older schemas do not mark them.
void noteUpdate(const BatchNorm& norm) {
  if (!norm.isTraining || !norm.mean) return;
  norm.mean->storage()->noteWrite();
  norm.variance->storage()->noteWrite();
}

/// The CPU's fast kernel prefers contiguous to channels-last for an input that is both, as only the strides of its
/// size-1 dimensions show. The other kernel goes by eager's guess.
Format cpuFormat(OpCall& op, const BatchNorm& norm) {
  const MetaTensor& input = norm.input;
  if (input.rank() != 4 && input.rank() != 5) return {};
  SymBool isFast = true;
  for (const MetaTensor* parameter : norm.parameters())
    if (parameter) isFast &= isContiguous(*parameter);
  if (op.decideLayout(isFast, "whether the parameters are contiguous")) {
    const SymBool isPlain = isContiguous(input);
    if (op.proves(isPlain)) return {};
    const MemoryFormat last = input.rank() == 4 ? MemoryFormat::ChannelsLast : MemoryFormat::ChannelsLast3d;
    if (op.proves(isContiguous(input, last))) return {last, op.proves(!isPlain) ? SymBool(true) : !isPlain};
    if (op.decideLayout(isPlain, "whether the input is contiguous")) return {};
    if (op.decideLayout(isContiguous(input, last), "whether the input is channels-last")) return {last};
  }
  return suggestedFormat(op, input, input.sizes());
}

SymBool usesCudnn(const BatchNorm& norm) {
  if (!norm.input.device().isCuda() || !norm.weight || !norm.bias || norm.input.rank() < 3) return false;
  const DType dtype = norm.input.dtype();
  if (dtype == DType::BFloat16 || norm.weight->dtype() != accumulationType(dtype)) return false;
  return (norm.input.size(0) <= (norm.isTraining ? 880801 : 65535)) & (norm.input.numel() < INT32_MAX);
}

MetaTensor normalized(OpCall& op, const BatchNorm& norm, bool mayUseCudnn = false) {
  const MetaTensor& input = norm.input;
  const Dims& sizes = input.sizes();
  if (input.hasCanonicalStrides()) return op.newContiguous(sizes, input.dtype());
  if (op.device().isCpu()) return op.newDense(sizes, cpuFormat(op, norm).strides(sizes), input.dtype());
  MetaTensor like = op.newLike(input);
  if (!mayUseCudnn || usesCudnn(norm).isFalse()) return like;
  MetaTensor dense = newImage(op, input, sizes, kEverywhere);
  const bool agree = op.proves(areEqual(like.strides(), dense.strides()));
  return agree || op.decideLayout(usesCudnn(norm), "whether cuDNN runs the batch norm") ? dense : like;
}

void batchNorm(OpCall& op) {
  const BatchNorm norm = read(op, op.flag("training"));
  // An empty input is only scaled and shifted by the first element of each parameter.
  const SymBool isEmpty = norm.input.numel() == 0;
  for (const MetaTensor* parameter : {norm.weight, norm.bias})
    if (parameter) op.require(parameter->numel() != 0, "the weight and the bias cannot be empty");
  const bool isUsual = norm.input.rank() >= 2 && isFloating(norm.input.dtype());
  if (isUsual ? !isEmpty.isTrue() : !op.decide(isEmpty, "whether the input is empty")) {
    check(op, norm, isEmpty);
    noteUpdate(norm);
  }
  op.returns(normalized(op, norm, op.flag("cudnn_enabled")));
}

void instanceNorm(OpCall& op) {
  const BatchNorm norm = read(op, op.flag("use_input_stats"));
  check(op, norm, norm.input.numel() == 0);
  // Eager repeats the parameters for each instance, and copies the mean of the repeated statistics back.
  if (norm.weight || norm.bias)
    op.require(norm.input.size(0) * norm.input.size(1) != 0, "an input with parameters needs instances and channels");
  for (const MetaTensor* statistic : {norm.mean, norm.variance})
    if (statistic) op.writeInPlace(*statistic, op.newContiguous({norm.input.size(1)}, statistic->dtype()));
  noteUpdate(norm);
  op.returns(op.newContiguous(norm.input.sizes(), norm.input.dtype()));
}

/// Returns the output, and the mean and inverse deviation that are saved for the backward pass.
void returnNative(OpCall& op, const BatchNorm& norm, bool mayUseCudnn = false) {
  const DType parameters = check(op, norm);
  const bool isCpu = op.device().isCpu();
  if (isCpu && norm.isTraining) op.require(norm.input.numel() != 0, "training needs an input that is not empty");
  if (op.device().isMeta() && op.destination()) op.unsupported("the out= form has no meta kernel of its own");
  const bool isResized = isCpu && op.destination();
  op.returns(isResized ? op.newContiguous(norm.input.sizes(), norm.input.dtype()) : normalized(op, norm, mayUseCudnn));

  // In evaluation the CPU saves nothing, and leaves the destinations of an out= form as they are.
  const bool saves = norm.isTraining || !isCpu;
  const DType dtype = isCpu ? parameters : accumulationType(norm.input.dtype());
  for (const MetaTensor* destination : {op.destination(1), op.destination(2)}) {
    const DType stored = destination && !isCpu ? destination->dtype() : dtype;
    op.returns(!saves && destination ? *destination : op.newContiguous({saves ? norm.input.size(1) : 0}, stored));
  }
}

void nativeBatchNorm(OpCall& op) {
  const BatchNorm norm = read(op, op.flag("training"));
  returnNative(op, norm);
  noteUpdate(norm);
  if (norm.isTraining) return;
  op.writesNothing();
  for (const MetaTensor* destination : {op.destination(0), op.destination(1), op.destination(2)})
    if (destination) destination->storage()->noteWrite();
}

/// The scratch space that cuDNN keeps for the backward pass. As in PyTorch's own decomposition, it is taken to be
/// empty.
MetaTensor newReserve(OpCall& op) { return op.newContiguous({0}, DType::UInt8); }

/// The overloads that also return cuDNN's scratch space.
void returnWithReserve(OpCall& op, bool isTraining) {
  const BatchNorm norm = read(op, isTraining);
  returnNative(op, norm, true);
  op.returns(newReserve(op));
}

void checkCudnn(OpCall& op, const MetaTensor& input, const MetaTensor& weight) {
  op.require(!op.device().isCpu(), "this kernel does not run on the CPU");
  op.require(input.rank() <= 5, "the input must have at most 5 dimensions, not {}", input.rank());
  const DType dtype = input.dtype() == DType::Float16 ? DType::Float32 : input.dtype();
  op.require(weight.dtype() == dtype, "the weight must be {}, not {}", dtype, weight.dtype());
}

void cudnnBatchNorm(OpCall& op) {
  const BatchNorm norm = read(op, op.flag("training"));
  checkCudnn(op, norm.input, op.tensor("weight"));
  op.require(norm.bias != nullptr, "cuDNN needs a bias");
  const DType dtype = check(op, norm);
  noteUpdate(norm);
  const Dims saved{norm.isTraining ? norm.input.size(1) : 0};
  op.returns(newImage(op, norm.input, norm.input.sizes(), kEverywhere), op.newContiguous(saved, dtype),
             op.newContiguous(saved, dtype), newReserve(op));
}

void cudnnBatchNormBackward(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const MetaTensor& weight = op.tensor("weight");
  checkCudnn(op, input, weight);
  requirePerChannel(op, input, {&weight, op.optionalTensor("save_mean"), op.optionalTensor("save_var")});
  requireGradient(op, op.tensor("grad_output"), input.sizes(), input.dtype());
  op.returns(newImage(op, input, input.sizes(), kEverywhere), op.newContiguous(weight.sizes(), weight.dtype()),
             op.newContiguous(weight.sizes(), weight.dtype()));
}

void returnUpdatedStatistics(OpCall& op) {
  op.returns(op.newLike(op.tensor("running_mean")), op.newLike(op.tensor("running_var")));
}

/// On the meta device the backward pass is made of pointwise operators, and has their strides.
MetaTensor inputGradient(OpCall& op, const MetaTensor& input) {
  if (op.device().isMeta()) return elementwise(op, {&op.tensor(0), &input}, input.dtype());
  // Of CUDA's kernels, only that for training with innermost channels keeps the layout.
  if (op.device().isCuda() && !input.hasCanonicalStrides() &&
      !((op.flag("train") || op.flag("update")) &&
        op.decideLayout(cuda::hasInnermostChannels(input), "whether the channels are innermost")))
    return op.newContiguous(input.sizes(), input.dtype());
  return newImage(op, input, input.sizes(), kEverywhere);
}

void batchNormBackward(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const MetaTensor* weight = op.optionalTensor("weight");
  const TensorList parameters{weight, op.optionalTensor("running_mean"), op.optionalTensor("running_var")};
  requirePerChannel(op, input, parameters);
  requireGradient(op, op.tensor(0), input.sizes(), input.dtype());
  DType dtype = parameterType(op, input, parameters);
  if (op.device().isCpu() && !op.isNone("save_mean") && llvm::count(parameters, nullptr) == 3)
    dtype = op.tensor("save_mean").dtype();
  const auto mask = outputMask(op, 3);
  op.returns(mask[0] ? inputGradient(op, input) : MetaTensor());
  for (const bool isWanted : {mask[1], mask[2]})
    op.returns(isWanted ? op.newContiguous({input.size(1)}, dtype) : MetaTensor());
}

void batchNormSteps(OpCall& op) {
  const BatchNorm norm = read(op, op.flag("training"));
  if (op.proves(norm.input.numel() == 0)) return;
  if (!op.flag("cudnn_enabled") || !op.decideLayout(usesCudnn(norm), "whether cuDNN runs the batch norm"))
    return op.returns(
        op.call("aten.native_batch_norm.default", {norm.input, norm.weight, norm.bias, norm.mean, norm.variance,
                                                   norm.isTraining, op.arg("momentum"), op.arg("eps")}));
  const MemoryFormat format = resultFormat(op, norm.input, norm.input.sizes(), kEverywhere).value;
  std::vector<Operand> args{op.call("aten.contiguous.default", {norm.input, named("memory_format", format)})};
  for (const MetaTensor* parameter : norm.parameters())
    args.emplace_back(parameter ? op.call("aten.contiguous.default", {parameter}) : MetaTensor());
  args.insert(args.end(), {norm.isTraining, op.arg("momentum"), op.arg("eps")});
  op.returns(std::get<MetaTensor>(op.callAll("aten.cudnn_batch_norm.default", args).front()));
}

/// A batch norm of one sample, whose channels are those of every instance.
void instanceNormSteps(OpCall& op) {
  const MetaTensor& input = op.tensor("input");
  const SymInt instances = input.size(0);
  std::vector<MetaTensor> repeated;
  for (const MetaTensor* parameter : read(op, true).parameters())
    repeated.push_back(parameter ? op.call("aten.repeat.default", {parameter, Dims{instances}}) : MetaTensor());
  Dims sizes = input.sizes();
  sizes[0] = 1;
  sizes[1] *= instances;
  const MetaTensor sample = eager::contiguousView(op, input, sizes);
  const MetaTensor result = op.call(
      "aten.batch_norm.default", {sample, repeated[0], repeated[1], repeated[2], repeated[3], op.arg("use_input_stats"),
                                  op.arg("momentum"), op.arg("eps"), op.arg("cudnn_enabled")});
  auto update = [&](ArgKey running, const MetaTensor& ofInstances) {
    if (!ofInstances) return;
    const MetaTensor rows = eager::view(op, ofInstances, {instances, input.size(1)});
    op.call("aten.copy_.default", {op.arg(running), op.call("aten.mean.dim", {rows, Ints{0}})});
  };
  update("running_mean", repeated[2]);
  update("running_var", repeated[3]);
  op.returns(eager::contiguousView(op, result, input.sizes()));
}

/// The CPU's kernel for contiguous operands makes the input's gradient twice.
SymInt batchNormBackwardScratch(OpCall& op) {
  if (!op.device().isCpu() || !outputMask(op, 3)[0]) return 0;
  const MetaTensor& input = op.tensor("input");
  return denseBytes(input) - max(imageCopyBytes(input), imageCopyBytes(op.tensor(0)));
}

}  // namespace

void registerBatchNormRules(RuleTable& rules) {
  const std::string head = "(Tensor input, Tensor? weight, Tensor? bias, ";
  const std::string optional = head + "Tensor? running_mean, Tensor? running_var, ";
  const std::string given = head + "Tensor running_mean, Tensor running_var, ";
  const std::string mutated = head + "Tensor(a!) running_mean, Tensor(b!) running_var, ";
  const std::string tail = "float momentum, float eps) -> (Tensor, Tensor, Tensor";
  const std::string native = "bool training, " + tail + ")";
  const std::string updated = ", Tensor running_mean_out, Tensor running_var_out)";
  const std::string composite = ", float momentum, float eps, bool cudnn_enabled) -> Tensor";
  auto addWithOut = [&](std::string_view name, const std::string& schema, std::string_view overload) {
    return rules.add(name, schema, nativeBatchNorm)
        .out(overload, {}, {"out", "save_mean", "save_invstd"})
        .onCuda(cuda::batchNormMemory);
  };

  rules.add("aten.batch_norm.default", optional + "bool training" + composite, batchNorm)
      .effects({.hasSideEffects = true, .onlyIf = "training"})
      .steps(batchNormSteps);
  rules.add("aten.instance_norm.default", optional + "bool use_input_stats" + composite, instanceNorm)
      .effects({.hasSideEffects = true, .onlyIf = "use_input_stats"})
      .steps(instanceNormSteps);
  addWithOut("aten.native_batch_norm.default", optional + native, "out")
      .effects({.hasSideEffects = true, .onlyIf = "training"});
  addWithOut("aten._native_batch_norm_legit.default", mutated + native, "out");
  addWithOut("aten._native_batch_norm_legit.no_stats", head + native, "no_stats_out");
  rules.add("aten._native_batch_norm_legit_no_training.default", given + tail + ")", nativeBatchNorm);
  rules
      .add("aten._native_batch_norm_legit_functional.default", given + "bool training, " + tail + updated,
           [](OpCall& op) {
             returnNative(op, read(op, op.flag("training")));
             returnUpdatedStatistics(op);
           })
      .onCuda([](OpCall& op, Allocations& allocations) {
        // The statistics that it updates are copied first.
        cuda::Memory(allocations).results({3, 4, 0, 1, 2});
        cuda::batchNormMemory(op, allocations);
      });
  rules.add("aten._batch_norm_no_update.default", optional + tail + ", Tensor)",
            [](OpCall& op) { returnWithReserve(op, false); });
  const AllocationFunction eitherBackend = cuda::uncounted("its choice of a backend is not modelled");
  rules
      .add("aten._batch_norm_with_update.default", mutated + tail + ", Tensor)",
           [](OpCall& op) { returnWithReserve(op, true); })
      .onCuda(eitherBackend);
  rules
      .add("aten._batch_norm_with_update_functional.default", given + tail + ", Tensor" + updated,
           [](OpCall& op) {
             returnWithReserve(op, true);
             returnUpdatedStatistics(op);
           })
      .onCuda(eitherBackend);

  rules
      .add("aten.native_batch_norm_backward.default",
           "(Tensor grad_out, Tensor input, Tensor? weight, Tensor? running_mean, Tensor? running_var, "
           "Tensor? save_mean, Tensor? save_invstd, bool train, float eps, bool[3] output_mask) -> "
           "(Tensor, Tensor, Tensor)",
           batchNormBackward)
      .scratch(batchNormBackwardScratch)
      .onCuda(cuda::batchNormBackwardMemory);
  rules
      .add("aten.batch_norm_backward.default",
           "(Tensor grad_out, Tensor input, Tensor weight, Tensor? running_mean, Tensor? running_var, "
           "Tensor? save_mean, Tensor? save_var, bool update, float eps, bool[3] output_mask, Tensor reserve) -> "
           "(Tensor, Tensor, Tensor)",
           batchNormBackward)
      .scratch(batchNormBackwardScratch)
      .onCuda(cuda::batchNormBackwardMemory);
  rules
      .add("aten.cudnn_batch_norm.default",
           "(Tensor input, Tensor weight, Tensor? bias, Tensor? running_mean, Tensor? running_var, bool training, "
           "float exponential_average_factor, float epsilon) -> (Tensor, Tensor, Tensor, Tensor)",
           cudnnBatchNorm)
      .effects({.hasSideEffects = true, .onlyIf = "training"});
  rules
      .add("aten.cudnn_batch_norm_backward.default",
           "(Tensor input, Tensor grad_output, Tensor weight, Tensor? running_mean, Tensor? running_var, Tensor? "
           "save_mean, Tensor? save_var, float epsilon, Tensor reserveSpace) -> (Tensor, Tensor, Tensor)",
           cudnnBatchNormBackward)
      .onCuda(cuda::cudnnBatchNormBackwardMemory);
}

}  // namespace metatrace::aten
