// Changes of dtype: casts, quantisation and packing.

#include "onnx/families.h"
#include "onnx/folding.h"
#include "traffic.h"

#include <bit>

namespace metatrace::onnx {
namespace {

void castTo(OpCall& op, DType dtype) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor result = newSameSizes(op, input, dtype);
  if (knownElements(input)) {
    fillElements(op, result, [&](const Ints& at) { return elementAt(input, at); });
  } else if (const std::optional<ElementBounds> bounds = boundsOf(input)) {
    const SymBool areBits = (bounds->least >= 0) & (bounds->greatest <= 1);
    const bool isExact =
        dtype == DType::Int64 || (op.proves(areBits) && (isIntegerOrBool(dtype) || itemSize(dtype) > 1));
    if (isExact) storeBounds(result, {*bounds});
  }
  op.returns(result);
}

/// A scale is one number, one for each place along an axis, or one for each block along it.
void checkScale(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& scale = op.tensor(1);
  const int64_t block = op.integer("block_size");
  op.require(block >= 0, "the block size is negative");
  if (block == 0 && scale.rank() <= 1 && op.proves(scale.numel() == 1)) return;
  const int64_t axis = axisIn(op, op.integer("axis"), input.rank());
  if (block == 0) {
    requireRank(op, scale, 1, "the scale");
    return op.require((scale.size(0) == input.size(axis)) | (scale.size(0) == 1), "{} scales do not suit the size {}",
                      scale.size(0), input.size(axis));
  }
  Dims blocks = input.sizes();
  blocks[axis] = ceilDiv(blocks[axis], block);
  op.requireEqual(scale.sizes(), blocks, "the scale's sizes and the numbers of blocks");
}

void quantize(OpCall& op) {
  checkScale(op);
  const DType dtype = op.isNone(2) ? dtypeAttribute(op, "output_dtype", DType::UInt8) : op.tensor(2).dtype();
  op.returns(newSameSizes(op, op.tensor(0), dtype));
}

void dequantize(OpCall& op) {
  checkScale(op);
  op.returns(newSameSizes(op, op.tensor(0), dtypeAttribute(op, "output_dtype", op.tensor(1).dtype())));
}

/// How many words of that dtype hold `count` codes.
SymInt packedWords(OpCall& op, SymInt count, DType word) {
  op.require(word == DType::UInt8 || word == DType::UInt32, "words are uint8 or uint32, not {}", word);
  op.require(op.isNone("bits") != op.isNone("radix") && op.isNone("radix") == op.isNone("group_size"),
             "it takes either bits, or radix and group_size");
  if (!op.isNone("bits")) {
    op.require(op.integer("bits") >= 1 && op.integer("bits") <= 8, "a code has 1 to 8 bits");
    return ceilDiv(count * op.integer("bits"), packedBits(word));
  }
  const int64_t group = op.integer("group_size");
  op.require(op.integer("radix") >= 2 && group >= 1 && group < 64, "the radix or the size of a group is out of range");
  const auto greatest = static_cast<uint64_t>(*pow(op.symInt("radix"), group).constant() - 1);
  return ceilDiv(ceilDiv(count, group) * std::bit_width(greatest), packedBits(word));
}

void pack(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  const DType word = dtypeAttribute(op, "output_type");
  SymInt& size = sizes[axisIn(op, op.integer("axis"), std::ssize(sizes))];
  size = packedWords(op, size, word);
  op.returns(newTensor(op, sizes, word));
}

void unpack(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  SymInt& size = sizes[axisIn(op, op.integer("axis"), std::ssize(sizes))];
  const SymInt count = integerOf(op, "count");
  op.requireEqual(size, packedWords(op, count, op.tensor(0).dtype()), "the words given and those needed");
  size = count;
  op.returns(newTensor(op, sizes, DType::UInt8));
}

}  // namespace

void registerCastRules(RuleTable& rules) {
  rules.add("onnx.Cast.6", "(Tensor input, *, int to, int saturate=1, str round_mode=\"up\") -> Tensor",
            [](OpCall& op) { castTo(op, dtypeAttribute(op, "to")); });
  rules
      .add("onnx.CastLike.15", "(Tensor input, Tensor target_type, *, int saturate=1, str round_mode=\"up\") -> Tensor",
           [](OpCall& op) { castTo(op, op.tensor(1).dtype()); })
      .traffic(sourceIfCopied);
  rules.add("onnx.BitCast.26", "(Tensor input, *, int to) -> Tensor", [](OpCall& op) {
    const DType dtype = dtypeAttribute(op, "to");
    op.require(packedBits(dtype) == packedBits(op.tensor(0).dtype()), "{} and {} differ in width", op.tensor(0).dtype(),
               dtype);
    op.returns(newSameSizes(op, op.tensor(0), dtype));
  });
  rules.add("onnx.QuantizeLinear.10",
            "(Tensor x, Tensor y_scale, Tensor? y_zero_point=None, *, int axis=1, int block_size=0, "
            "int output_dtype=0, int precision=0, int saturate=1) -> Tensor",
            quantize);
  rules.add("onnx.DequantizeLinear.10",
            "(Tensor x, Tensor x_scale, Tensor? x_zero_point=None, *, int axis=1, int block_size=0, "
            "int output_dtype=0) -> Tensor",
            dequantize);
  rules.add("onnx.DynamicQuantizeLinear.11", "(Tensor x) -> (Tensor, Tensor, Tensor)", [](OpCall& op) {
    op.returns(newSameSizes(op, op.tensor(0), DType::UInt8), newTensor(op, {}, DType::Float32),
               newTensor(op, {}, DType::UInt8));
  });
  rules.add("onnx.DequantizePacked.29", "(Tensor x, *, str format, int[] shape, int output_dtype=1) -> Tensor",
            [](OpCall& op) { op.returns(newTensor(op, op.symInts("shape"), dtypeAttribute(op, "output_dtype"))); });
  rules.add("onnx.Pack.29",
            "(Tensor X, *, int axis=-1, int? bits=None, int? group_size=None, int? radix=None, int output_type=2) -> "
            "Tensor",
            pack);
  rules.add("onnx.Unpack.29",
            "(Tensor X, Tensor count, *, int axis=-1, int? bits=None, int? group_size=None, int? radix=None) -> Tensor",
            unpack);
}

}  // namespace metatrace::onnx
