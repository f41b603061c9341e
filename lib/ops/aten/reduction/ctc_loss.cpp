// Connectionist temporal classification. Scores are `[time, batch, classes]`, and lengths are lists or tensors.

#include "aten/data_dependent.h"
#include "aten/reduction/reduction.h"

namespace metatrace::aten {
namespace {

/// Targets are joined end to end, or else each is padded to fill a row.
void checkTargetLengths(OpCall& op, const MetaTensor& targets, bool areJoined) {
  SymInt total = 0;
  for (const SymInt length : op.symInts("target_lengths")) {
    op.require((length >= 0) & (length <= targets.size(-1)), "no target of {} labels fits in {}", length, targets);
    total = total + length;
  }
  if (areJoined) op.requireEqual(targets.size(0), total, "the number of labels and the targets' lengths");
}

/// Returns the sizes of the batch, which are none for a lone sequence.
Dims checkedBatch(OpCall& op) {
  const MetaTensor& scores = op.tensor("log_probs");
  op.require(isFloating(scores.dtype()) && (scores.rank() == 2 || scores.rank() == 3),
             "{} holds no sequences of scores", scores);
  op.require((op.symInt("blank") >= 0) & (op.symInt("blank") < scores.size(-1)), "the blank is not among the classes");
  op.require(scores.numel() != 0, "there are no scores");
  Dims batch = scores.rank() == 3 ? Dims{scores.size(1)} : Dims{};
  for (const Arg& lengths : {op.arg("input_lengths"), op.arg("target_lengths")}) {
    op.require(!lengths.isTensor() || isInteger(lengths.tensor().dtype()), "lengths must be integers");
    op.requireEqual(lengths.isTensor() ? lengths.tensor().numel() : SymInt(std::ssize(lengths.list())), product(batch),
                    "the numbers of lengths and sequences");
  }
  const MetaTensor& targets = op.tensor("targets");
  op.require(targets.rank() == 1 || targets.rank() == 2, "the targets must have 1 or 2 dimensions");
  if (targets.rank() == 2) op.requireEqual(targets.size(0), product(batch), "the numbers of targets and sequences");
  if (op.arg("input_lengths").isList())
    for (const SymInt length : op.symInts("input_lengths"))
      op.require((length >= 0) & (length <= scores.size(0)), "there are no {} steps in {}", length, scores);
  if (op.arg("target_lengths").isList())
    checkTargetLengths(op, targets, /*areJoined=*/targets.rank() < scores.rank() - 1);
  return batch;
}

SymInt longestTarget(OpCall& op) {
  if (op.arg("target_lengths").isTensor())
    return newBoundedSize(op, op.tensor("targets").size(-1), "the length of the longest target");
  SymInt longest = 0;
  for (const SymInt length : op.symInts("target_lengths")) longest = max(longest, length);
  return longest;
}

void ctcLoss(OpCall& op) {
  const Dims batch = checkedBatch(op);
  op.returns(op.newContiguous(reducesLoss(op) ? Dims{} : batch, op.tensor(0).dtype()));
}

/// The losses, and the forward variables: one for each step and each label or blank between labels.
void ctcKernel(OpCall& op) {
  const MetaTensor& scores = op.tensor(0);
  op.require(scores.rank() == 3, "the scores must have 3 dimensions, not {}", scores.rank());
  op.returns(op.newContiguous(checkedBatch(op), scores.dtype()));
  op.returns(op.newContiguous({scores.size(1), scores.size(0), 2 * longestTarget(op) + 1}, scores.dtype()));
}

/// The losses, and their gradient.
void cudnnKernel(OpCall& op) {
  const MetaTensor& scores = op.tensor(0);
  op.require(op.device().isCuda() && scores.rank() == 3, "cuDNN takes scores with 3 dimensions on CUDA");
  op.returns(op.newContiguous({scores.size(1)}, scores.dtype()), op.newContiguous(scores.sizes(), scores.dtype()));
}

void ctcBackward(OpCall& op) {
  const MetaTensor& scores = op.tensor("log_probs");
  op.require(scores.rank() == 3, "the scores must have 3 dimensions, not {}", scores.rank());
  op.returns(op.newContiguous(scores.sizes(), scores.dtype()));
}

}  // namespace

void registerCtcLossRules(RuleTable& rules) {
  for (const bool isTensor : {false, true}) {
    const std::string operands = fmt::format("Tensor log_probs, Tensor targets, {0} input_lengths, {0} target_lengths",
                                             isTensor ? "Tensor" : "int[]");
    const std::string overload = isTensor ? "Tensor" : "default";
    rules
        .add(isTensor ? "aten.ctc_loss.Tensor" : "aten.ctc_loss.IntList",
             "(" + operands + ", int blank=0, int reduction=Mean, bool zero_infinity=False) -> Tensor", ctcLoss)
        .autocast(CastPolicy::Float32, CastPolicy::None)
        .devices(DevicePolicy::Same, {"targets", "input_lengths", "target_lengths"});
    rules
        .add("aten._ctc_loss." + overload,
             "(" + operands + ", int blank=0, bool zero_infinity=False) -> (Tensor, Tensor)", ctcKernel)
        .devices(DevicePolicy::Same, {"targets", "input_lengths", "target_lengths"});
    rules
        .add("aten._cudnn_ctc_loss." + overload,
             "(" + operands + ", int blank, bool deterministic, bool zero_infinity) -> (Tensor, Tensor)", cudnnKernel)
        .devices(DevicePolicy::Same, {"targets", "input_lengths", "target_lengths"});
    rules
        .add("aten._ctc_loss_backward." + overload,
             "(Tensor grad, " + operands +
                 ", Tensor neg_log_likelihood, Tensor log_alpha, int blank, bool zero_infinity=False) -> Tensor",
             ctcBackward)
        .devices(DevicePolicy::Same, {"targets", "input_lengths", "target_lengths"});
  }
}

}  // namespace metatrace::aten
