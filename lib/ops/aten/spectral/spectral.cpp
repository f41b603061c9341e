#include "aten/spectral/spectral.h"

#include "aten/elementwise.h"
#include "aten/families.h"
#include "aten/views.h"

#include <algorithm>
#include <numeric>

namespace metatrace::aten {
namespace {

/// Sorts from the largest stride to the smallest, and keeps ties in order. Returns where the places of size-1
/// dimensions are eager's too: a tie that only such a dimension can cause is worth no guard.
SymBool sortOutermostFirst(OpCall& op, const MetaTensor& self, std::span<int64_t> dims) {
  SymBool isExact = self.meta().hasExactUnitStrides;
  auto isOutside = [&](int64_t a, int64_t b) {
    const SymBool isLarger = self.stride(a) > self.stride(b);
    if (isLarger.isConstant()) return isLarger.isTrue();
    if (!op.proves(self.stride(a) >= self.stride(b)) ||
        !op.proves(isLarger | (self.size(a) == 1) | (self.size(b) == 1)))
      return op.decideLayout(isLarger, "the order of a Fourier transform's strides");
    isExact &= isLarger;
    return true;
  };
  for (size_t next = 1; next < dims.size(); ++next)
    for (size_t at = next; at > 0 && isOutside(dims[at], dims[at - 1]); --at) std::swap(dims[at], dims[at - 1]);
  return isExact;
}

/// The result is dense, with the batch outermost and in the input's order. Then come the transformed dimensions, of
/// which the first `sorted` are in the input's order too.
MetaTensor transform(OpCall& op, const MetaTensor& self, Ints dims, size_t sorted, const Dims& sizes, DType dtype) {
  if (!op.device().isCpu()) op.unsupported("the layout of a Fourier transform is known only on the CPU");
  op.require(toReal(dtype) == DType::Float32 || toReal(dtype) == DType::Float64, "{} has no Fourier transform", self);
  op.require(self.numel() != 0, "an empty tensor has no Fourier transform");
  Ints order(self.sizes().size());
  std::iota(order.begin(), order.end(), 0);
  // Batch dimensions fill the places of transformed ones from the back, which settles ties between their strides.
  auto isTransformed = [&](int64_t dim) { return std::ranges::find(dims, dim) != dims.end(); };
  const size_t batch = order.size() - dims.size();
  for (size_t place = 0, last = order.size(); place < batch; ++place)
    while (isTransformed(order[place])) order[place] = order[--last];

  SymBool isExact = sortOutermostFirst(op, self, {order.data(), batch});
  isExact &= sortOutermostFirst(op, self, {dims.data(), sorted});
  std::ranges::copy(dims, order.begin() + batch);
  std::ranges::reverse(order);
  return op.newDense(sizes, {denseStrides(sizes, order), isExact}, dtype);
}

/// `n_fft` points of each frame, with frames `hop` apart.
struct Framing {
  SymInt points;
  SymInt hop;
  SymInt width;
};

Framing framingOf(OpCall& op) {
  const SymInt points = op.symInt("n_fft");
  const SymInt hop = op.optionalSymInt("hop_length").value_or(floorDiv(points, 4));
  const SymInt width = op.optionalSymInt("win_length").value_or(points);
  op.require(hop > 0, "hop_length must be positive, not {}", hop);
  op.require((width > 0) & (width <= points), "win_length {} does not fit n_fft {}", width, points);
  if (const MetaTensor* window = op.optionalTensor("window"))
    op.requireEqual(window->sizes(), {width}, "the window's sizes and win_length");
  return {points, hop, width};
}

void stft(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  const MetaTensor* window = op.optionalTensor("window");
  const auto [points, hop, width] = framingOf(op);
  op.require(isInexact(self.dtype()) && (self.rank() == 1 || self.rank() == 2), "{} is no signal or batch of them",
             self);
  op.require(points <= self.size(-1), "n_fft {} does not fit the length {}", points, self.size(-1));
  if (op.flag("align_to_window")) op.unsupported("align_to_window is not modelled");
  const DType dtype = window ? promoteTypes(self.dtype(), window->dtype()) : self.dtype();
  op.require(isComplex(dtype) || !op.isNone("return_complex"), "a real input needs return_complex");
  const bool isOneSided = op.isNone("onesided") ? !isComplex(dtype) : op.flag("onesided");
  op.require(!isOneSided || !isComplex(dtype), "a complex input has no one-sided transform");

  Dims sizes = self.sizes();
  Dims strides = self.strides();
  sizes.back() = 1 + floorDiv(self.size(-1) - points, hop);
  strides.back() *= hop;
  sizes.push_back(points);
  strides.push_back(self.stride(-1));
  // With one signal after another, the frames are in order whatever the hop.
  MetaTensor frames = self.hasCanonicalStrides() ? op.newContiguous(sizes, dtype) : self.view(sizes, strides, 0);
  if (window || op.decideLayout(width != points, "whether the frames are windowed")) {
    const MetaTensor weights = op.newContiguous({points}, dtype);
    frames = elementwise(op, {&frames, &weights}, dtype);
  }
  if (isOneSided) sizes.back() = floorDiv(points, 2) + 1;
  const MetaTensor spectrum = transpose(op, transform(op, frames, {self.rank()}, 0, sizes, toComplex(dtype)), -1, -2);
  if (op.isNone("return_complex") || op.flag("return_complex")) return op.returns(spectrum);

  TensorMeta parts = spectrum.meta();
  parts.dtype = toReal(dtype);
  for (SymInt& stride : parts.strides) stride *= 2;
  parts.sizes.push_back(2);
  parts.strides.push_back(1);
  op.returns(spectrum.view(std::move(parts)));
}

void istft(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  const auto [points, hop, width] = framingOf(op);
  op.require(isComplex(self.dtype()) && (self.rank() == 2 || self.rank() == 3), "{} is no spectrogram or batch of them",
             self);
  op.require(self.numel() != 0, "the spectrogram is empty");
  op.require(hop <= width, "hop_length {} exceeds win_length {}", hop, width);
  const SymBool isOneSided = op.isNone("onesided") ? self.size(-2) != points : op.arg("onesided").symBool();
  op.requireEqual(self.size(-2), select(isOneSided, floorDiv(points, 2) + 1, points),
                  "the given and the needed frequencies");
  const MetaTensor* window = op.optionalTensor("window");
  if (op.flag("return_complex"))
    op.require(!isOneSided, "a one-sided spectrogram gives a real signal");
  else
    op.require(!window || !isComplex(window->dtype()), "a complex window needs return_complex");
  if (!op.device().isCpu() || !op.proves(isContiguous(self) | isContiguous(transpose(op, self, -1, -2))))
    op.unsupported("the signal's layout is known only for the CPU, with the batch outermost");

  const SymInt whole = points + hop * (self.size(-1) - 1);
  const SymInt length = op.optionalSymInt("length").value_or(whole - (op.flag("center") ? 2 * floorDiv(points, 2) : 0));
  op.require(length > 0, "the signal would have {} samples", length);
  const DType dtype = op.flag("return_complex") ? self.dtype() : toReal(self.dtype());
  op.returns(op.newContiguous(self.rank() == 3 ? Dims{self.size(0), length} : Dims{length},
                              window ? promoteTypes(dtype, window->dtype()) : dtype));
}

}  // namespace

MetaTensor complexToComplex(OpCall& op, const MetaTensor& self, const Ints& dims) {
  op.require(isComplex(self.dtype()), "the input must be complex, not {}", self.dtype());
  if (dims.empty()) return clone(op, self);
  return transform(op, resolved(op, self), dims, dims.size(), self.sizes(), self.dtype());
}

MetaTensor realToComplex(OpCall& op, const MetaTensor& self, const Ints& dims, bool isOneSided) {
  op.require(isFloating(self.dtype()), "the input must be real, not {}", self.dtype());
  op.require(!dims.empty(), "there is no dimension to transform");
  Dims sizes = self.sizes();
  if (isOneSided) sizes[dims.back()] = floorDiv(sizes[dims.back()], 2) + 1;
  return transform(op, self, dims, dims.size() - 1, sizes, toComplex(self.dtype()));
}

MetaTensor complexToReal(OpCall& op, const MetaTensor& self, const Ints& dims, SymInt lastSize) {
  op.require(isComplex(self.dtype()), "the input must be complex, not {}", self.dtype());
  op.require(!dims.empty(), "there is no dimension to transform");
  op.require(lastSize >= 1, "a transform needs at least one point, not {}", lastSize);
  const Ints leading(std::span<const int64_t>(dims).first(dims.size() - 1));
  const MetaTensor input = leading.empty() ? resolved(op, self) : complexToComplex(op, self, leading);
  Dims sizes = self.sizes();
  sizes[dims.back()] = lastSize;
  return transform(op, input, {dims.back()}, 0, sizes, toReal(self.dtype()));
}

Ints transformedDims(OpCall& op, const MetaTensor& self) {
  Ints dims = op.arg("dim").isNumber() ? Ints{op.integer("dim")} : op.integers("dim");
  op.require(self.rank() > 0 || dims.empty(), "the tensor has no dimension to transform");
  distinctDims(op, dims, self.rank());
  for (int64_t& dim : dims) dim = op.wrapDim(dim, self.rank());
  return dims;
}

void registerSpectralRules(RuleTable& rules) {
  rules.add("aten._fft_c2c.default", "(Tensor self, SymInt[] dim, int normalization, bool forward) -> Tensor",
            [](OpCall& op) { op.returns(complexToComplex(op, op.tensor(0), transformedDims(op, op.tensor(0)))); });
  rules.add(
      "aten._fft_r2c.default", "(Tensor self, int[] dim, int normalization, bool onesided) -> Tensor",
      [](OpCall& op) { op.returns(realToComplex(op, op.tensor(0), transformedDims(op, op.tensor(0)), op.flag(3))); });
  rules.add(
      "aten._fft_c2r.default", "(Tensor self, int[] dim, int normalization, SymInt last_dim_size) -> Tensor",
      [](OpCall& op) { op.returns(complexToReal(op, op.tensor(0), transformedDims(op, op.tensor(0)), op.symInt(3))); });
  rules.add(
      "aten.stft.default",
      "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, "
      "bool normalized=False, bool? onesided=None, bool? return_complex=None, bool? align_to_window=None) -> Tensor",
      stft);
  rules.add(
      "aten.istft.default",
      "(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, bool center=True, "
      "bool normalized=False, bool? onesided=None, int? length=None, bool return_complex=False) -> Tensor",
      istft);
  registerFourierRules(rules);
}

}  // namespace metatrace::aten
