// Operators on quantized activations, each of which comes with a scale and a zero point.

#include "broadcast.h"
#include "onnx/layers/layers.h"
#include "onnx/microsoft/microsoft.h"

#include <utility>

namespace metatrace::onnx::microsoft {
namespace {

void requireScalePerAxis(OpCall& op) {
  const MetaTensor& x = op.tensor(0);
  const MetaTensor& scale = op.tensor(1);
  if (scale.rank() > 1) op.fail("the scale must be a scalar or a vector, not {}", scale);
  if (op.proves(scale.numel() == 1)) return;
  const SymInt size = x.size(axisIn(op, op.integer("axis"), x.rank()));
  op.require(unless(op, scale.numel() == 1, scale.numel() == size), "there are {} scales for an axis of size {}",
             scale.numel(), size);
}

void quantizeLinear(OpCall& op) {
  requireScalePerAxis(op);
  op.returns(newSameSizes(op, op.tensor(0), op.isNone(2) ? DType::UInt8 : op.tensor(2).dtype()));
}

void dequantizeLinear(OpCall& op) {
  requireScalePerAxis(op);
  op.returns(newSameSizes(op, op.tensor(0), op.tensor(1).dtype()));
}

void quantizedGemm(OpCall& op) {
  const Dims sizes = gemmSizes(op, op.tensor("A"), op.tensor("B"), op.optionalTensor("C"));
  op.returns(newTensor(op, sizes, op.isNone("y_zero_point") ? DType::Float32 : op.tensor("y_zero_point").dtype()));
}

void quantizedArithmetic(OpCall& op) {
  const MetaTensor& a = op.tensor("A");
  requireSameDType(op, a, op.tensor("B"));
  op.returns(newTensor(op, broadcastSizes(op, a.sizes(), op.tensor("B").sizes()), a.dtype()));
}

void quantizedWhere(OpCall& op) {
  const MetaTensor& x = op.tensor("X");
  const Dims sizes = broadcastSizes(op, op.tensor("condition").sizes(), x.sizes());
  op.returns(newTensor(op, broadcastSizes(op, sizes, op.tensor("Y").sizes()), x.dtype()));
}

void quantizedSoftmax(OpCall& op) {
  axisIn(op, op.integer("axis"), op.tensor("X").rank());
  likeInput(op);
}

/// The runtime does not compare the other sizes of an empty part.
void quantizedConcat(OpCall& op) {
  const TensorList inputs = op.tensors("inputs");
  if (inputs.empty() || inputs.size() % 3 != 0) op.fail("each input needs a scale and a zero point");
  const int64_t axis = axisIn(op, op.integer("axis"), inputs[0]->rank());
  std::optional<Dims> sizes;
  SymInt length = 0;
  for (size_t i = 0; i < inputs.size(); i += 3) {
    const MetaTensor& part = *inputs[i];
    requireRank(op, part, inputs[0]->rank(), "each input");
    length += part.size(axis);
    if (op.proves(part.numel() == 0)) continue;
    if (!sizes) sizes = part.sizes();
    (*sizes)[axis] = part.size(axis);
    op.requireEqual(*sizes, part.sizes(), "the sizes of the inputs");
  }
  if (!sizes) sizes = inputs[0]->sizes();
  (*sizes)[axis] = length;
  op.returns(newTensor(op, *sizes, op.tensor("Y_zero_point").dtype()));
}

/// Returns what `law` makes of the first input's sizes. It sees the channels first.
template <class Law>
void returnImage(OpCall& op, bool isChannelsLast, DType dtype, Law law) {
  const Dims& input = op.tensor(0).sizes();
  op.returns(newTensor(op, isChannelsLast ? channelsLast(law(channelsFirst(op, input))) : law(input), dtype));
}

void quantizedPool(OpCall& op, bool isChannelsLast) {
  returnImage(op, isChannelsLast, op.tensor(0).dtype(), [&](const Dims& input) { return poolSizes(op, input); });
}

void quantizedGlobalPool(OpCall& op) {
  returnImage(op, op.flag("channels_last"), op.tensor(0).dtype(), [&](Dims sizes) {
    if (sizes.size() < 3) op.fail("it needs 3 dimensions or more, not {}", sizes);
    for (size_t i = 2; i < sizes.size(); ++i) op.require(std::exchange(sizes[i], 1) > 0, "the image is empty");
    return sizes;
  });
}

void quantizedConv(OpCall& op) {
  returnImage(op, op.flag("channels_last"), op.tensor("y_zero_point").dtype(), [&](const Dims& input) {
    return convolutionSizes(op, input, op.tensor("w").sizes(), op.optionalTensor("B"));
  });
}

}  // namespace

void registerQuantizedRules(RuleTable& rules) {
  addRule(rules, "QuantizeLinear", "(Tensor x, Tensor y_scale, Tensor? y_zero_point=None, *, int axis=1) -> Tensor",
          quantizeLinear);
  addRule(rules, "DequantizeLinear", "(Tensor x, Tensor x_scale, Tensor? x_zero_point=None, *, int axis=1) -> Tensor",
          dequantizeLinear);
  addRule(rules, "QGemm",
          "(Tensor A, Tensor a_scale, Tensor a_zero_point, Tensor B, Tensor b_scale, Tensor b_zero_point, "
          "Tensor? C=None, Tensor? y_scale=None, Tensor? y_zero_point=None, *, float alpha=1.0, int transA=0, "
          "int transB=0) -> Tensor",
          quantizedGemm)
      .cost(gemmFlops);
  for (const char* name : {"QLinearAdd", "QLinearMul"})
    addRule(rules, name,
            "(Tensor A, Tensor A_scale, Tensor? A_zero_point, Tensor B, Tensor B_scale, Tensor? B_zero_point, "
            "Tensor C_scale, Tensor? C_zero_point=None) -> Tensor",
            quantizedArithmetic);
  addRule(rules, "QLinearWhere",
          "(Tensor condition, Tensor X, Tensor x_scale, Tensor x_zero_point, Tensor Y, Tensor y_scale, "
          "Tensor y_zero_point, Tensor z_scale, Tensor z_zero_point) -> Tensor",
          quantizedWhere);
  addRule(rules, "QLinearConcat", "(Tensor Y_scale, Tensor Y_zero_point, Tensor[] inputs, *, int axis) -> Tensor",
          quantizedConcat);

  const std::string unary =
      "(Tensor X, Tensor x_scale, Tensor? x_zero_point, Tensor y_scale, Tensor? y_zero_point=None";
  addRule(rules, "QLinearSigmoid", unary + ") -> Tensor", likeInput);
  addRule(rules, "QLinearLeakyRelu", unary + ", *, float? alpha=None) -> Tensor", likeInput);
  addRule(rules, "QLinearSoftmax", unary + ", *, int axis=-1, int opset) -> Tensor", quantizedSoftmax);
  addRule(rules, "QLinearGlobalAveragePool", unary + ", *, int channels_last=0) -> Tensor", quantizedGlobalPool);
  addRule(rules, "QLinearAveragePool",
          fmt::format("{}, *, {}, int ceil_mode=0, int channels_last=0, int count_include_pad=0) -> Tensor", unary,
                      kWindowAttributes),
          [](OpCall& op) { quantizedPool(op, op.flag("channels_last")); });
  addRule(rules, "NhwcMaxPool", fmt::format("(Tensor x, *, {}, int ceil_mode=0) -> Tensor", kWindowAttributes),
          [](OpCall& op) { quantizedPool(op, /*isChannelsLast=*/true); });
  addRule(rules, "QLinearConv",
          fmt::format("(Tensor x, Tensor x_scale, Tensor x_zero_point, Tensor w, Tensor w_scale, Tensor w_zero_point, "
                      "Tensor y_scale, Tensor y_zero_point, Tensor? B=None, *, {}, int channels_last=0, "
                      "int group=1) -> Tensor",
                      kWindowAttributes),
          quantizedConv)
      .cost(filterFlops<3>);
}

}  // namespace metatrace::onnx::microsoft
