// Normalising layers.

#include "broadcast.h"
#include "onnx/families.h"
#include "onnx/values.h"

#include <algorithm>

namespace metatrace::onnx {
namespace {

void requirePerChannel(OpCall& op, int count, const Dims& sizes) {
  for (int position = 1; position <= count; ++position)
    op.requireEqual(op.tensor(position).sizes(), sizes, "a parameter's sizes and the channels");
}

void normalizeBatch(OpCall& op, int statistics) {
  const MetaTensor& input = op.tensor(0);
  op.require(input.rank() >= 1, "the input has no dimension");
  const bool isPerElement = op.optionalInteger("spatial") == 0;
  requirePerChannel(op, 4,
                    input.rank() == 1 ? Dims{1} : sizesBetween(input.sizes(), 1, isPerElement ? input.rank() : 2));
  likeInput(op);
  for (int i = 0; i < statistics; ++i) op.returns(newSameSizes(op, op.tensor(3)));
}

/// Returns the sizes of the statistics.
Dims checkTrailingScale(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const int64_t axis = axisIn(op, op.integer("axis"), std::ssize(sizes));
  const SymInt count = product(sizesBetween(sizes, axis, sizes.size()));
  op.require(count >= 1, "there is nothing to normalise in {}", sizes);
  for (const MetaTensor* parameter : {&op.tensor(1), op.isNone("B") ? nullptr : &op.tensor("B")})
    if (parameter)
      op.require(broadcastsTo(parameter->sizes(), sizes) | (parameter->numel() == count),
                 "a parameter of {} does not suit {}", parameter->sizes(), sizes);
  std::ranges::fill(sizes.begin() + axis, sizes.end(), 1);
  return sizes;
}

void normalizeLayer(OpCall& op) {
  const MetaTensor statistic = newTensor(op, checkTrailingScale(op), dtypeAttribute(op, "stash_type"));
  op.returns(newSameSizes(op, op.tensor(0)), statistic, newSameSizes(op, statistic));
}

void normalizeGroups(OpCall& op, bool scalesChannels) {
  const MetaTensor& input = op.tensor(0);
  const SymInt groups = op.symInt("num_groups");
  op.require(input.rank() >= 2 && (groups >= 1).isTrue(), "it needs channels and a group");
  op.require(mod(input.size(1), groups) == 0, "{} channels do not split into {} groups", input.size(1), groups);
  requirePerChannel(op, 2, {scalesChannels ? input.size(1) : groups});
  likeInput(op);
}

}  // namespace

void registerNormalizationRules(RuleTable& rules) {
  rules.add("onnx.BatchNormalization.7",
            "(Tensor X, Tensor scale, Tensor B, Tensor mean, Tensor var, *, float epsilon=1e-05, float momentum=0.9, "
            "int spatial=1) -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
            [](OpCall& op) { normalizeBatch(op, 4); });
  rules.add("onnx.BatchNormalization.14",
            "(Tensor X, Tensor scale, Tensor B, Tensor input_mean, Tensor input_var, *, float epsilon=1e-05, "
            "float momentum=0.9, int training_mode=0) -> (Tensor, Tensor, Tensor)",
            [](OpCall& op) { normalizeBatch(op, 2); });
  rules.add("onnx.InstanceNormalization.6", "(Tensor input, Tensor scale, Tensor B, *, float epsilon=1e-05) -> Tensor",
            [](OpCall& op) {
              op.require(op.tensor(0).rank() >= 3, "it needs a batch, channels and more dimensions");
              requirePerChannel(op, 2, {op.tensor(0).size(1)});
              likeInput(op);
            });
  // ONNX Runtime had it before it became standard in operator set 17.
  rules.add("onnx.LayerNormalization.1",
            "(Tensor X, Tensor Scale, Tensor? B=None, *, int axis=-1, float epsilon=1e-05, int stash_type=1) -> "
            "(Tensor, Tensor, Tensor)",
            normalizeLayer);
  rules.add("onnx.RMSNormalization.23",
            "(Tensor X, Tensor scale, *, int axis=-1, float epsilon=1e-05, int stash_type=1) -> Tensor",
            [](OpCall& op) {
              checkTrailingScale(op);
              op.returns(newSameSizes(op, op.tensor(0), op.tensor(1).dtype()));
            });
  constexpr std::string_view kGroups =
      "(Tensor X, Tensor scale, Tensor bias, *, int num_groups, float epsilon=1e-05, int stash_type=1) -> Tensor";
  rules.add("onnx.GroupNormalization.18", kGroups, [](OpCall& op) { normalizeGroups(op, false); });
  rules.add("onnx.GroupNormalization.21", kGroups, [](OpCall& op) { normalizeGroups(op, true); });
  rules.add("onnx.LRN.1", "(Tensor X, *, int size, float alpha=0.0001, float beta=0.75, float bias=1.0) -> Tensor",
            likeInput);
  rules.add("onnx.MeanVarianceNormalization.9", "(Tensor X, *, int[] axes=[0, 2, 3], float? epsilon=None) -> Tensor",
            likeInput);
}

}  // namespace metatrace::onnx
