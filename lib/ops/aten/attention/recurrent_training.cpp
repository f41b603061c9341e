// One recurrent layer under autograd, with its length left symbolic. Eager runs a loop over the steps, or on the CPU
// oneDNN's kernel for an LSTM. The *reserve* stands for all that either keeps for the backward pass.

#include "aten/attention/recurrent_training.h"

#include "aten/attention/attention.h"
#include "aten/scratch.h"
#include "flops.h"
#include "traffic.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::aten {
namespace {

constexpr int64_t kOneDnnPage = 4096;
/// The part of oneDNN's scratchpad that no size changes.
constexpr int64_t kOneDnnFixedScratch = 4 * kOneDnnPage;

/// oneDNN pads a row of floats to whole cache lines, and by one more where it would be a multiple of 256.
SymInt paddedRow(SymInt floats) {
  const SymInt lines = 16 * ceilDiv(floats, 16);
  return lines + select(mod(lines, 256) == 0, 16, 0);
}

SymInt pagesFor(SymInt floats) { return kOneDnnPage * ceilDiv(4 * floats, kOneDnnPage); }

/// The input is `[length, batch, features]`, or the rows of packed sequences. Counts are for one direction.
class TrainedLayer {
public:
  explicit TrainedLayer(OpCall& op) : input_(op.tensor(0)), parameters_(op.tensors("params")) {
    const TensorList states = op.arg("hx").isList() ? op.tensors("hx") : TensorList{&op.tensor("hx")};
    op.require((input_.rank() == 2 || input_.rank() == 3) && !states.empty() && states.front() && states.back() &&
                   states.front()->rank() == 3 && states.back()->rank() == 3 && parameters_.size() >= 2 &&
                   !llvm::is_contained(parameters_, nullptr) && parameters_[0]->rank() == 2,
               "these are not the operands of a recurrent layer");
    directions_ = op.flag("bidirectional") ? 2 : 1;
    batch_ = states.front()->size(1);
    output_ = states.front()->size(2);
    hidden_ = states.back()->size(2);
    gates_ = parameters_[0]->size(0);
    const bool suitsOneDnn = op.device().isCpu() && states.size() == 2 && input_.rank() == 3;
    if (op.rule().schema.find("output_mask") && !op.arg("output_mask").list().empty())
      isInputNeeded_ = op.arg("output_mask").list()[0].symBool().isTrue();
    mayBeOneDnn_ = SymBool(suitsOneDnn) & (output_ == hidden_);
  }

  SymInt reserveBytes() const {
    const SymInt perRow = select(gates_ == hidden_, 1, 7) * hidden_ + select(output_ == hidden_, 0, output_);
    const SymInt copy = contiguousCopyBytes(input_);
    const SymInt states = 2 * (input_.size(0) + 1) * batch_;
    const SymInt workspace = oneDnnGateBytes() + pagesFor(rows() * paddedRow(hidden_)) +
                             3 * pagesFor(states * paddedRow(max(features(), hidden_))) +
                             2 * pagesFor(states * hidden_);
    const SymInt small = bytesOf(4 * batch_ * hidden_ + gates_);
    // For missing biases, eager gives oneDNN zeros in the sizes of the weights.
    const bool hasBiases = parameters_.size() > 2 && parameters_[2]->rank() == 1;
    const SymInt zeroBiases = hasBiases ? SymInt(0) : bytesOf(parameters_[0]->numel() + parameters_[1]->numel());
    return either(directions_ * (bytesOf(rows() * perRow) + copy + small),
                  directions_ * (workspace + small + (directions_ - 1) * bytesOf(rows() * hidden_) + zeroBiases) +
                      copy);
  }

  /// The loop has the input's products for all steps at once, and each direction's output before they are joined.
  SymInt forwardBytes() const {
    const int64_t outputs = (directions_ == 2 ? 2 : 0) + (input_.rank() == 2 ? 1 : 0);
    return either(bytesOf((rows() + 2 * batch_) * gates_ + outputs * rows() * output_), oneDnnKernelBytes(1));
  }

  /// The loop frees each step's part of the reserve as it makes that step's gradients. It adds up those of the hidden
  /// weight out of place. oneDNN makes the input's gradient even if it is not needed.
  SymInt backwardBytes() const {
    const SymInt shared = bytesOf(rows() * (hidden_ + (directions_ - 1) * features()) + 4 * batch_ * gates_);
    return shared + either(bytesOf(2 * parameters_[1]->numel()),
                           oneDnnKernelBytes(2) + (isInputNeeded_ ? SymInt(0) : denseBytes(input_)));
  }

  /// `needs` is for the input, each state and each parameter.
  SymInt backwardFlops(std::span<const Arg> needs) const {
    auto isNeeded = [&](size_t index) { return needs[index].symBool().isTrue(); };
    const size_t first = needs.size() - parameters_.size();
    const size_t perDirection = parameters_.size() / directions_;
    SymInt flops = 0;
    for (size_t i = 0; i < parameters_.size(); ++i) {
      if (parameters_[i]->rank() != 2) continue;
      const size_t place = i % perDirection;
      SymInt rowsOfOperand = rows();
      if (place == 0 && !isNeeded(0)) rowsOfOperand = 0;
      if (place == 1 && !isNeeded(1)) rowsOfOperand -= batch_;  // The first step's state is the initial one.
      flops += 2 * parameters_[i]->numel() * (rowsOfOperand + (isNeeded(first + i) ? rows() : 0));
    }
    return flops;
  }

private:
  SymInt rows() const { return rowCount(input_); }
  SymInt features() const { return input_.size(-1); }
  SymInt bytesOf(SymInt elements) const { return elements * itemSize(input_.dtype()); }
  SymInt oneDnnGateBytes() const { return pagesFor(rows() * paddedRow(gates_)); }

  /// It reorders the weights, and backward also their gradients.
  SymInt oneDnnKernelBytes(int64_t copies) const {
    const SymInt weights = 4 * (paddedRow(features()) + paddedRow(hidden_) + 1) * paddedRow(gates_);
    return copies * weights + oneDnnGateBytes() + kOneDnnFixedScratch;
  }

  /// The processor decides whether oneDNN takes the narrow floats.
  SymInt either(SymInt inLoop, SymInt inOneDnn) const {
    if (input_.dtype() == DType::Float64) return inLoop;
    return select(mayBeOneDnn_, input_.dtype() == DType::Float32 ? inOneDnn : max(inLoop, inOneDnn), inLoop);
  }

  const MetaTensor& input_;
  TensorList parameters_;
  int64_t directions_ = 1;
  SymInt batch_ = 0, output_ = 0, hidden_ = 0, gates_ = 0;
  SymBool mayBeOneDnn_ = false;
  bool isInputNeeded_ = true;
};

template <SymInt (TrainedLayer::*kBytes)() const>
SymInt layerScratch(OpCall& op) {
  if (!op.device().isCpu()) op.unsupported("what cuDNN keeps for the backward pass is not known");
  op.countsAtMost();
  return (TrainedLayer(op).*kBytes)();
}

void layerGradients(OpCall& op) {
  (void)TrainedLayer(op);
  TensorList operands{&op.tensor(0)};
  for (const TensorList& list : {op.tensors("hx"), op.tensors("params")})
    for (const MetaTensor* tensor : list) operands.push_back(tensor);
  const std::span<const Arg> needs = op.arg("output_mask").list();
  op.require(needs.size() == operands.size(), "the mask must have {} entries", operands.size());
  for (size_t i = 0; i < needs.size(); ++i) {
    op.require(operands[i] != nullptr, "a state is missing");
    op.returns(needs[i].symBool().isTrue() ? op.newContiguous(operands[i]->sizes(), operands[i]->dtype())
                                           : MetaTensor());
  }
}

}  // namespace

SymInt trainingScratch(OpCall& op) { return layerScratch<&TrainedLayer::forwardBytes>(op); }

void registerRecurrentTrainingRules(RuleTable& rules) {
  rules
      .add("metatrace.recurrent_reserve.default",
           "(Tensor input, Tensor[] hx, Tensor[] params, bool bidirectional) -> Tensor",
           [](OpCall& op) { op.returns(op.newContiguous({TrainedLayer(op).reserveBytes()}, DType::UInt8)); })
      .devices(DevicePolicy::Same)
      .traffic(noBytes);
  rules
      .add("metatrace.recurrent_backward.default",
           "(Tensor input, Tensor[] hx, Tensor[] params, bool bidirectional, str cell, bool has_biases, Tensor? "
           "batch_sizes, Tensor reserve, Tensor?[] grads, bool[] output_mask) -> Tensor[]",
           layerGradients)
      .devices(DevicePolicy::Same, {"batch_sizes"})
      .cost([](OpCall& op) { return TrainedLayer(op).backwardFlops(op.arg("output_mask").list()); })
      .scratch(layerScratch<&TrainedLayer::backwardBytes>);
}

}  // namespace metatrace::aten
