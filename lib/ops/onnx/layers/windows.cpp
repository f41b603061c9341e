// Operators that slide a window: convolutions and pools.

#include "onnx/families.h"
#include "onnx/layers/layers.h"

#include <algorithm>

namespace metatrace::onnx {
namespace {

/// A window along one dimension.
struct Window {
  SymInt kernel, stride, dilation, before, after;

  SymInt span() const { return dilation * (kernel - 1) + 1; }
};

Dims listOr(OpCall& op, ArgKey key, size_t count, int64_t usual, std::string_view what) {
  const Dims list = op.symInts(key);
  op.require(list.empty() || list.size() == count, "there are {} {}, not {}", list.size(), what, count);
  return list.empty() ? Dims(count, usual) : list;
}

std::string_view paddingMode(OpCall& op) {
  const std::string_view mode =
      op.isNone("auto_pad") || op.string("auto_pad").empty() ? "NOTSET" : op.string("auto_pad");
  op.require(mode == "NOTSET" || mode == "VALID" || mode == "SAME_UPPER" || mode == "SAME_LOWER", "'{}' is no auto_pad",
             mode);
  return mode;
}

bool padsToSame(OpCall& op) { return paddingMode(op).starts_with("SAME"); }

std::vector<Window> windowsOf(OpCall& op, const Dims& kernel) {
  const size_t count = kernel.size();
  const Dims strides = listOr(op, "strides", count, 1, "strides");
  const Dims dilations = listOr(op, "dilations", count, 1, "dilations");
  const Dims pads = paddingMode(op) == "NOTSET" ? listOr(op, "pads", 2 * count, 0, "pads") : Dims(2 * count, 0);
  std::vector<Window> windows;
  for (size_t dim = 0; dim < count; ++dim) {
    op.require((kernel[dim] >= 1) & (strides[dim] >= 1) & (dilations[dim] >= 1),
               "a kernel's size, a stride or a dilation is below 1");
    op.require((pads[dim] >= 0) & (pads[dim + count] >= 0), "a pad is negative");
    windows.push_back({kernel[dim], strides[dim], dilations[dim], pads[dim], pads[dim + count]});
  }
  return windows;
}

std::vector<Window> windowsOfWeight(OpCall& op, const Dims& input, const Dims& weight) {
  op.require(input.size() >= 3 && weight.size() == input.size(), "a weight of {} does not suit an input of {}", weight,
             input);
  op.require(op.integer("group") >= 1, "there must be a group");
  const Dims kernel = sizesBetween(weight, 2, weight.size());
  if (!op.isNone("kernel_shape")) op.requireEqual(op.symInts("kernel_shape"), kernel, "kernel_shape and the weight");
  return windowsOf(op, kernel);
}

SymInt placesOf(OpCall& op, SymInt size, const Window& window) {
  const SymInt room = size + window.before + window.after - window.span();
  op.require(room >= 0, "a kernel that spans {} does not fit in {}", window.span(),
             size + window.before + window.after);
  return floorDiv(room, window.stride) + 1;
}

void requireBias(OpCall& op, const MetaTensor* bias, SymInt channels) {
  if (bias) op.requireEqual(bias->sizes(), {channels}, "the bias's sizes and the channels");
}

SymInt pooledSize(OpCall& op, SymInt size, Window window) {
  if (padsToSame(op) && window.span().isSameAs(window.kernel)) return ceilDiv(size, window.stride);
  if (padsToSame(op)) {  // The runtime pads as if there were no dilation.
    const SymInt total = (ceilDiv(size, window.stride) - 1) * window.stride + window.kernel - size;
    window.before = divideTowardZero(op, paddingMode(op) == "SAME_LOWER" ? total + 1 : total, 2);
    window.after = total - window.before;
  }
  const SymInt room = size + window.before + window.after - window.span();
  if (switchOf(op, "ceil_mode")) {
    // A last window that would start in the padding after the input is dropped.
    const SymInt count = ceilDiv(room, window.stride) + 1;
    return select((count - 1) * window.stride >= size + window.before, count - 1, count);
  }
  // Where the kernel does not fit, the runtime rounds towards zero, and so may still give one window.
  const bool fits = prefer(op, room >= 0, "the kernel fits in the padded input");
  return (fits ? floorDiv(room, window.stride) : ceilDiv(room, window.stride)) + 1;
}

void convolve(OpCall& op, const MetaTensor& weight, const MetaTensor* bias, DType dtype) {
  op.returns(newTensor(op, convolutionSizes(op, op.tensor(0).sizes(), weight.sizes(), bias), dtype));
}

void convolveTransposed(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const MetaTensor& weight = op.tensor(1);
  requireSameDType(op, input, weight);
  const std::vector<Window> windows = windowsOfWeight(op, input.sizes(), weight.sizes());
  op.requireEqual(input.size(1), weight.size(0), "the channels of the input and the weight");
  op.require(mod(input.size(1), op.integer("group")) == 0, "{} channels do not split into the groups", input.size(1));
  const Dims extra = listOr(op, "output_padding", windows.size(), 0, "output paddings");
  const Dims wanted = op.symInts("output_shape");
  op.require(wanted.empty() || wanted.size() == windows.size() || wanted.size() == windows.size() + 2,
             "output_shape has {} sizes", wanted.size());
  Dims sizes{input.size(0), weight.size(1) * op.integer("group")};
  requireBias(op, op.optionalTensor(2), sizes[1]);
  for (size_t dim = 0; dim < windows.size(); ++dim) {
    const Window& window = windows[dim];
    const SymInt size = input.sizes()[dim + 2];
    const SymInt full = (size - 1) * window.stride + window.span() + extra[dim];
    sizes.push_back(!wanted.empty()  ? wanted[wanted.size() - windows.size() + dim]
                    : padsToSame(op) ? min(full, size * window.stride)
                                     : full - window.before - window.after);
    op.require(sizes.back() >= 1, "a size of {} would become {}", size, sizes.back());
    op.require(sizes.back() < full + window.stride, "a size of {} cannot become {}", size, sizes.back());
  }
  op.returns(newTensor(op, sizes, input.dtype()));
}

MetaTensor newPooled(OpCall& op) { return newTensor(op, poolSizes(op, op.tensor(0).sizes()), op.tensor(0).dtype()); }

/// For a dilated kernel with `SAME` padding, the standard's own test cases and the runtime give different sizes,
/// so neither is claimed.
void averagePool(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  Dims sizes = poolSizes(op, input.sizes());
  const std::vector<Window> windows = windowsOf(op, op.symInts("kernel_shape"));
  for (size_t dim = 0; dim < windows.size() && padsToSame(op); ++dim)
    if (const SymInt standard = ceilDiv(input.sizes()[dim + 2], windows[dim].stride);
        !op.proves(sizes[dim + 2] == standard))
      sizes[dim + 2] = dataSize(op, kDisputedSize, standard);
  op.returns(newTensor(op, sizes, input.dtype()));
}

void requireNonemptyImage(OpCall& op, const Dims& sizes) {
  op.require(sizes.size() >= 3, "it needs a batch, channels and more dimensions, not {}", sizes);
  op.require((sizes[0] == 0) | (product(sizesBetween(sizes, 1, sizes.size())) >= 1),
             "only the batch may be empty in {}", sizes);
}

void globalPool(OpCall& op) {
  Dims sizes = op.tensor(0).sizes();
  requireNonemptyImage(op, sizes);
  std::ranges::fill(sizes.begin() + 2, sizes.end(), 1);
  op.returns(newTensor(op, sizes, op.tensor(0).dtype()));
}

void unpool(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  const std::vector<Window> windows = windowsOf(op, op.symInts("kernel_shape"));
  requireRank(op, input, std::ssize(windows) + 2, "the input");
  op.requireEqual(op.tensor(1).sizes(), input.sizes(), "the sizes of the indices and the input");
  Dims sizes = input.sizes();
  for (size_t dim = 0; dim < windows.size(); ++dim)
    sizes[dim + 2] =
        (sizes[dim + 2] - 1) * windows[dim].stride + windows[dim].kernel - windows[dim].before - windows[dim].after;
  for (const SymInt size : sizesBetween(sizes, 2, sizes.size())) op.require(size >= 1, "the result would be empty");
  const Dims wanted = op.isNone(2) ? sizes : shapeArgument(op, 2, input.dtype());
  op.require(product(wanted) >= product(sizes), "{} does not fit in {}", sizes, wanted);
  op.returns(newTensor(op, wanted, input.dtype()));
}

void columnsToImage(OpCall& op) {
  const MetaTensor& input = op.tensor(0);
  requireRank(op, input, 3, "the input");
  const Dims image = shapeArgument(op, "image_shape", input.dtype());
  const Dims block = integersOf(op, "block_shape");
  op.require(block.size() == image.size(), "the block and the image differ in rank");
  const std::vector<Window> windows = windowsOf(op, block);
  op.require(mod(input.size(1), product(block)) == 0, "{} rows are no whole number of blocks", input.size(1));
  SymInt places = 1;
  for (size_t dim = 0; dim < image.size(); ++dim) places *= placesOf(op, image[dim], windows[dim]);
  op.requireEqual(input.size(2), places, "the columns and the places of the block");
  Dims sizes{input.size(0), floorDiv(input.size(1), product(block))};
  sizes.append(image);
  op.returns(newTensor(op, sizes, input.dtype()));
}

std::string withWindow(std::string_view inputs, std::string_view attributes, std::string_view results = "Tensor") {
  return fmt::format(
      "({}, *, str auto_pad=\"NOTSET\", int[]? dilations=None, int[]? pads=None, int[]? strides=None, {}) "
      "-> {}",
      inputs, attributes, results);
}

SymInt transposedConvFlops(OpCall& op) { return 2 * op.tensor(0).numel() * countFrom(op.tensor(1), 1); }

}  // namespace

Dims convolutionSizes(OpCall& op, const Dims& input, const Dims& weight, const MetaTensor* bias) {
  const std::vector<Window> windows = windowsOfWeight(op, input, weight);
  op.requireEqual(input[1], weight[1] * op.integer("group"), "the channels of the input and the weight");
  op.require(mod(weight[0], op.integer("group")) == 0, "{} filters do not split into the groups", weight[0]);
  requireBias(op, bias, weight[0]);
  Dims sizes{input[0], weight[0]};
  for (size_t dim = 0; dim < windows.size(); ++dim) {
    if (padsToSame(op)) op.require(input[dim + 2] >= 1, "the input is empty");
    sizes.push_back(padsToSame(op) ? ceilDiv(input[dim + 2], windows[dim].stride)
                                   : placesOf(op, input[dim + 2], windows[dim]));
  }
  return sizes;
}

Dims poolSizes(OpCall& op, const Dims& input) {
  const std::vector<Window> windows = windowsOf(op, op.symInts("kernel_shape"));
  requireNonemptyImage(op, input);
  op.require(input.size() == windows.size() + 2, "a kernel of {} dimensions does not suit {}", windows.size(), input);
  Dims sizes = input;
  for (size_t dim = 0; dim < windows.size(); ++dim) sizes[dim + 2] = pooledSize(op, input[dim + 2], windows[dim]);
  return sizes;
}

void registerWindowRules(RuleTable& rules) {
  const std::string kernel = "int group=1, int[]? kernel_shape=None";
  rules
      .add("onnx.Conv.1", withWindow("Tensor X, Tensor W, Tensor? B=None", kernel),
           [](OpCall& op) {
             requireSameDType(op, op.tensor(0), op.tensor(1));
             convolve(op, op.tensor(1), op.optionalTensor(2), op.tensor(0).dtype());
           })
      .cost(filterFlops<1>);
  rules
      .add("onnx.ConvInteger.10",
           withWindow("Tensor X, Tensor W, Tensor? x_zero_point=None, Tensor? w_zero_point=None", kernel),
           [](OpCall& op) { convolve(op, op.tensor(1), nullptr, DType::Int32); })
      .cost(filterFlops<1>);
  rules
      .add("onnx.QLinearConv.10",
           withWindow("Tensor X, Tensor x_scale, Tensor x_zero_point, Tensor W, Tensor w_scale, Tensor w_zero_point, "
                      "Tensor y_scale, Tensor y_zero_point, Tensor? B=None",
                      kernel),
           [](OpCall& op) { convolve(op, op.tensor(3), op.optionalTensor(8), op.tensor(7).dtype()); })
      .cost(filterFlops<3>);
  rules
      .add("onnx.DeformConv.19",
           withWindow("Tensor X, Tensor W, Tensor offset, Tensor? B=None, Tensor? mask=None",
                      kernel + ", int offset_group=1"),
           [](OpCall& op) { convolve(op, op.tensor(1), op.optionalTensor(3), op.tensor(0).dtype()); })
      .cost(filterFlops<1>);
  rules
      .add("onnx.ConvTranspose.1",
           withWindow("Tensor X, Tensor W, Tensor? B=None",
                      kernel + ", int[]? output_padding=None, int[]? output_shape=None"),
           convolveTransposed)
      .cost(transposedConvFlops);

  const std::string pooling = "int[] kernel_shape, int ceil_mode=0";
  rules.add("onnx.AveragePool.7", withWindow("Tensor X", pooling + ", int count_include_pad=0"), averagePool);
  rules.add("onnx.LpPool.2", withWindow("Tensor X", pooling + ", int p=2"),
            [](OpCall& op) { op.returns(newPooled(op)); });
  rules.add("onnx.MaxPool.1", withWindow("Tensor X", pooling + ", int storage_order=0", "(Tensor, Tensor)"),
            [](OpCall& op) {
              const MetaTensor values = newPooled(op);
              op.returns(values, newSameSizes(op, values, DType::Int64));
            });
  addEach(rules, "GlobalAveragePool.1 GlobalMaxPool.1", "(Tensor X) -> Tensor", globalPool);
  rules.add("onnx.GlobalLpPool.2", "(Tensor X, *, int p=2) -> Tensor", globalPool);
  rules.add("onnx.MaxUnpool.9",
            "(Tensor X, Tensor I, Tensor? output_shape=None, *, int[] kernel_shape, int[]? pads=None, "
            "int[]? strides=None) -> Tensor",
            unpool);
  rules.add("onnx.Col2Im.18",
            "(Tensor input, Tensor image_shape, Tensor block_shape, *, int[]? dilations=None, int[]? pads=None, "
            "int[]? strides=None) -> Tensor",
            columnsToImage);
}

}  // namespace metatrace::onnx
