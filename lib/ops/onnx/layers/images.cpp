// Resampling images, and regions of them.

#include "onnx/families.h"
#include "onnx/layers/layers.h"

#include <llvm/ADT/STLExtras.h>

#include <cmath>

namespace metatrace::onnx {
namespace {

/// The runtime multiplies in float32. Where the scale is a small multiple of a power of two, that is integer arithmetic
/// for as long as float32 holds the product, which becomes a guard.
SymInt scaledSize(OpCall& op, SymInt size, SymFloat scale) {
  constexpr int64_t kExactInFloat32 = int64_t{1} << 24;
  constexpr double kGreatestScale = 4096;
  op.require(scale > 0.0, "a scale is not positive");
  const double value = scale.constant().value_or(kGreatestScale);
  for (int64_t denominator = 1; denominator <= 64 && value < kGreatestScale && !size.isConstant(); denominator *= 2) {
    const double scaled = value * static_cast<double>(denominator);
    if (scaled != std::floor(scaled)) continue;
    const auto numerator = static_cast<int64_t>(scaled);
    if (prefer(op, size * (numerator / (numerator & -numerator)) <= kExactInFloat32, "float32 holds the scaled size"))
      return floorDiv(size * numerator, denominator);
  }
  return floor(f32(f32(toFloat(size)) * scale));
}

/// All the axes get one scale, which fits them inside the wanted sizes or around those.
void keepAspectRatio(OpCall& op, const Ints& axes, const Dims& wanted, Dims& sizes) {
  const std::string_view policy = op.string("keep_aspect_ratio_policy");
  op.require(policy == "not_larger" || policy == "not_smaller", "'{}' is no keep_aspect_ratio_policy", policy);
  std::optional<SymFloat> scale;
  for (size_t i = 0; i < axes.size(); ++i) {
    op.require(sizes[axes[i]] >= 1, "an empty image has no aspect ratio");
    const SymFloat own = f32(f32(toFloat(wanted[i])) / f32(toFloat(sizes[axes[i]])));
    scale = !scale ? own : policy == "not_larger" ? min(*scale, own) : max(*scale, own);
  }
  const Ints given = op.integers("axes");
  const bool isDisputed = llvm::any_of(given, [](int64_t axis) { return axis < 0; });
  for (const int64_t axis : axes)
    sizes[axis] = isDisputed ? dataSize(op, kDisputedSize) : floor(f32(*scale * f32(toFloat(sizes[axis]))) + 0.5);
}

void resize(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  Ints axes = axesIn(op, op.integers("axes"), input.rank());
  if (axes.empty())
    for (int64_t dim = 0; dim < input.rank(); ++dim) axes.push_back(dim);
  auto isGiven = [&](const Arg& arg) { return arg.isList() || (arg.isTensor() && !arg.tensor().numel().isSameAs(0)); };
  op.require(isGiven(op.arg("scales")) != isGiven(op.arg("sizes")), "it needs either scales or sizes");

  Dims sizes = input.sizes();
  if (isGiven(op.arg("sizes"))) {
    const Dims wanted = integersOf(op, "sizes", std::ssize(axes));
    if (op.string("keep_aspect_ratio_policy") != "stretch") {
      keepAspectRatio(op, axes, wanted, sizes);
    } else {
      for (size_t i = 0; i < axes.size(); ++i) {
        const SymInt size = sizes[axes[i]];
        op.require(unless(op, wanted[i] == 0, size >= 1), "an empty dimension cannot become {} long", wanted[i]);
        op.require(unless(op, size == 0, wanted[i] >= 1), "a size of {} cannot become {}", size, wanted[i]);
        sizes[axes[i]] = wanted[i];
      }
    }
  } else if (const std::optional<std::vector<SymFloat>> scales = floatsOf(op, "scales")) {
    op.require(scales->size() == axes.size(), "there are {} scales for {} axes", scales->size(), axes.size());
    for (size_t i = 0; i < axes.size(); ++i) sizes[axes[i]] = scaledSize(op, sizes[axes[i]], (*scales)[i]);
  } else {
    for (const int64_t axis : axes) sizes[axis] = dataSize(op, "a size whose scale depends on data");
  }
  op.returns(newTensor(op, sizes, input.dtype()));
}

void moveBlocks(OpCall& op, bool toSpace) {
  const MetaTensor& input = op.tensor(0);
  requireRank(op, input, 4, "the input");
  const SymInt block = op.symInt("blocksize");
  op.require(block >= 1, "the block size is {}", block);
  auto divided = [&](int64_t dim, SymInt by) {
    op.require(mod(input.size(dim), by) == 0, "a size of {} is no multiple of {}", input.size(dim), by);
    return floorDiv(input.size(dim), by);
  };
  const Dims sizes = toSpace
                         ? Dims{input.size(0), divided(1, block * block), input.size(2) * block, input.size(3) * block}
                         : Dims{input.size(0), input.size(1) * block * block, divided(2, block), divided(3, block)};
  op.returns(newTensor(op, sizes, input.dtype()));
}

void gridSample(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& grid = op.tensor(1);
  op.require(input.rank() >= 3, "it needs a batch, channels and more dimensions, not {}", input);
  requireRank(op, grid, input.rank(), "the grid");
  op.requireEqual(grid.size(-1), input.rank() - 2, "the grid's coordinates and the image's dimensions");
  Dims sizes{op.requireEqual(input.size(0), grid.size(0), "batch sizes"), input.size(1)};
  sizes.append(sizesBetween(grid.sizes(), 1, grid.rank() - 1));
  op.returns(newTensor(op, sizes, input.dtype()));
}

void affineGrid(OpCall& op) {
  Dims sizes = shapeArgument(op, "size", op.tensor(0).dtype());
  op.require(sizes.size() == 4 || sizes.size() == 5, "the size has {} numbers, not 4 or 5", sizes.size());
  const int64_t spatial = std::ssize(sizes) - 2;
  op.requireEqual(op.tensor(0).sizes(), {sizes[0], spatial, spatial + 1}, "theta's sizes and those needed");
  for (const SymInt size : sizesBetween(sizes, 2, sizes.size())) op.require(size >= 1, "the grid would be empty");
  sizes[0] = op.tensor(0).size(0);
  sizes.eraseAt(1);
  sizes.push_back(spatial);
  op.returns(newTensor(op, sizes, op.tensor(0).dtype()));
}

void poolRegions(OpCall& op, const Dims& pooled, int64_t coordinates) {
  requireRank(op, op.tensor(0), 4, "the input");
  requireRank(op, op.tensor(1), 2, "the regions");
  op.require(pooled.size() == 2, "a region is pooled to a height and a width");
  op.requireEqual(op.tensor(1).size(1), coordinates, "the numbers of coordinates");
  if (!op.isNone("batch_indices"))
    op.requireEqual(op.tensor("batch_indices").sizes(), {op.tensor(1).size(0)}, "the numbers of indices and regions");
  op.returns(newTensor(op, {op.tensor(1).size(0), op.tensor(0).size(1), pooled[0], pooled[1]}, op.tensor(0).dtype()));
}

void suppressBoxes(OpCall& op) {
  const MetaTensor& scores = op.tensor(1);
  requireRank(op, scores, 3, "the scores");
  op.requireEqual(op.tensor(0).sizes(), {scores.size(0), scores.size(2), 4}, "the boxes' sizes and those needed");
  SymInt kept = op.isNone(2) ? 0 : scores.size(2);
  if (!op.isNone(2) && knownElements(op.tensor(2))) kept = min(kept, max(integerOf(op, 2), SymInt(0)));
  const SymInt count = dataSize(op, "the number of boxes that are kept", scores.size(0) * scores.size(1) * kept);
  op.returns(newTensor(op, {count, 3}, DType::Int64));
}

/// Each coordinate is a row of theta times a point with a 1 appended.
SymInt affineGridFlops(OpCall& op) { return 2 * op.result().numel() * (op.result().size(-1) + 1); }

}  // namespace

void registerImageRules(RuleTable& rules) {
  rules.add("onnx.Upsample.7", "(Tensor X, *, float[] scales, str mode=\"nearest\") -> Tensor", resize);
  addEach(rules, "Upsample.9 Resize.10", "(Tensor X, Tensor scales, *, str mode=\"nearest\") -> Tensor", resize);
  rules.add(
      "onnx.Resize.11",
      "(Tensor X, Tensor? roi=None, Tensor? scales=None, Tensor? sizes=None, *, int antialias=0, int[]? axes=None, "
      "str coordinate_transformation_mode=\"half_pixel\", float cubic_coeff_a=-0.75, int exclude_outside=0, "
      "float extrapolation_value=0.0, str keep_aspect_ratio_policy=\"stretch\", str mode=\"nearest\", "
      "str nearest_mode=\"round_prefer_floor\") -> Tensor",
      resize);
  constexpr std::string_view kBlocks = "(Tensor input, *, int blocksize, str mode=\"DCR\") -> Tensor";
  rules.add("onnx.DepthToSpace.1", kBlocks, [](OpCall& op) { moveBlocks(op, true); });
  rules.add("onnx.SpaceToDepth.1", kBlocks, [](OpCall& op) { moveBlocks(op, false); });
  rules.add("onnx.GridSample.16",
            "(Tensor X, Tensor grid, *, int align_corners=0, str? mode=None, str padding_mode=\"zeros\") -> Tensor",
            gridSample);
  rules.add("onnx.AffineGrid.20", "(Tensor theta, Tensor size, *, int align_corners=0) -> Tensor", affineGrid)
      .cost(affineGridFlops);
  rules.add("onnx.RoiAlign.10",
            "(Tensor X, Tensor rois, Tensor batch_indices, *, str? coordinate_transformation_mode=None, "
            "str mode=\"avg\", int output_height=1, int output_width=1, int sampling_ratio=0, float spatial_scale=1.0) "
            "-> Tensor",
            [](OpCall& op) {
              poolRegions(op, {op.symInt("output_height"), op.symInt("output_width")}, 4);
            });
  rules.add("onnx.MaxRoiPool.1", "(Tensor X, Tensor rois, *, int[] pooled_shape, float spatial_scale=1.0) -> Tensor",
            [](OpCall& op) { poolRegions(op, op.symInts("pooled_shape"), 5); });
  rules.add("onnx.NonMaxSuppression.10",
            "(Tensor boxes, Tensor scores, Tensor? max_output_boxes_per_class=None, Tensor? iou_threshold=None, "
            "Tensor? score_threshold=None, *, int center_point_box=0) -> Tensor",
            suppressBoxes);
  rules.add("onnx.ImageDecoder.20", "(Tensor encoded_stream, *, str pixel_format=\"RGB\") -> Tensor", [](OpCall& op) {
    Dims sizes = dataSizes(op, 2, "a side of a decoded image");
    sizes.push_back(op.string("pixel_format") == "Grayscale" ? 1 : 3);
    op.returns(newTensor(op, sizes, DType::UInt8));
  });
}

}  // namespace metatrace::onnx
