// The transforms of a signal's overlapping frames, and their inverse.

#include "aten/convolution/convolution.h"
#include "aten/elementwise.h"
#include "aten/scratch.h"
#include "aten/spectral/spectral.h"
#include "aten/views.h"
#include "unknown_count.h"

namespace metatrace::aten {
namespace {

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

/// The signal, padded so that its first frame is centred on its first sample.
MetaTensor centered(OpCall& op, const MetaTensor& self, SymInt amount) {
  op.require(op.isNone("align_to_window"), "align_to_window cannot be set with center");
  const std::string_view mode = op.string("pad_mode");
  if (mode == "constant") return constantPad(op, self, {amount, amount});
  op.require(mode == "reflect" || mode == "replicate" || mode == "circular", "'{}' is no padding mode", mode);
  const SymInt least = mode == "reflect" ? amount + 1 : mode == "circular" ? amount : 1;
  op.require(self.size(-1) >= least, "a signal of {} samples is too short to pad by {}", self.size(-1), amount);
  Dims sizes = self.sizes();
  sizes.back() += 2 * amount;
  return op.newContiguous(sizes, self.dtype());
}

/// `[..., frames, points]`.
MetaTensor framesOf(OpCall& op, MetaTensor signal, const Framing& framing) {
  const auto [points, hop, width] = framing;
  if (op.flag("center")) signal = centered(op, signal, floorDiv(points, 2));
  op.require(points <= signal.size(-1), "n_fft {} does not fit the length {}", points, signal.size(-1));
  const bool isAligned = op.flag("align_to_window");
  const SymInt count = 1 + floorDiv(signal.size(-1) - (isAligned ? width : points), hop);
  if (isAligned) {
    signal = constantPad(op, signal, Dims(2, floorDiv(points - width, 2)));
    op.require((count - 1) * hop + points <= signal.size(-1), "the last frame ends beyond the padded signal");
  }

  Dims sizes = signal.sizes();
  sizes.back() = count;
  sizes.push_back(points);
  // With one signal after another, the frames are in order whatever the hop.
  if (signal.hasCanonicalStrides() && !signal.isConj() && !signal.isNeg())
    return op.newContiguous(sizes, signal.dtype());
  Dims strides = signal.strides();
  strides.back() *= hop;
  strides.push_back(signal.stride(-1));
  return signal.view(sizes, strides, signal.offset());
}

void stft(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  const MetaTensor* window = op.optionalTensor("window");
  const Framing framing = framingOf(op);
  op.require(isInexact(self.dtype()) && (self.rank() == 1 || self.rank() == 2), "{} is no signal or batch of them",
             self);
  const DType dtype = window ? promoteTypes(self.dtype(), window->dtype()) : self.dtype();
  op.require(isComplex(dtype) || !op.isNone("return_complex"), "a real input needs return_complex");
  const bool isOneSided = op.isNone("onesided") ? !isComplex(dtype) : op.flag("onesided");
  op.require(!isOneSided || !isComplex(dtype), "a complex input has no one-sided transform");

  MetaTensor frames = framesOf(op, self, framing);
  if (window || op.decideLayout(framing.width != framing.points, "whether the frames are windowed")) {
    const MetaTensor weights = op.newContiguous({framing.points}, dtype);
    frames = elementwise(op, {&frames, &weights}, dtype, dtype);
  }
  const Ints last{self.rank()};
  const MetaTensor spectrum = transpose(
      op, isComplex(dtype) ? complexToComplex(op, frames, last) : realToComplex(op, frames, last, isOneSided), -1, -2);
  if (op.isNone("return_complex") || op.flag("return_complex")) return op.returns(spectrum);

  TensorMeta parts = spectrum.meta();
  parts.dtype = toReal(dtype);
  for (SymInt& stride : parts.strides) stride *= 2;
  parts.sizes.push_back(2);
  parts.strides.push_back(1);
  op.returns(spectrum.view(std::move(parts)));
}

/// The frames are added up in a new, contiguous signal, whatever their layout.
void istft(OpCall& op) {
  const MetaTensor& self = op.tensor("self");
  const auto [points, hop, width] = framingOf(op);
  op.require(isComplex(self.dtype()) && (self.rank() == 2 || self.rank() == 3), "{} is no spectrogram or batch of them",
             self);
  op.require(self.numel() != 0, "the spectrogram is empty");
  op.require(hop <= width, "hop_length {} exceeds win_length {}", hop, width);
  requireTransformable(op, self.dtype(), points);
  const SymBool isOneSided = op.isNone("onesided") ? self.size(-2) != points : op.arg("onesided").symBool();
  op.requireEqual(self.size(-2), select(isOneSided, floorDiv(points, 2) + 1, points),
                  "the given and the needed frequencies");
  const MetaTensor* window = op.optionalTensor("window");
  if (op.flag("return_complex"))
    op.require(!isOneSided, "a one-sided spectrogram gives a real signal");
  else
    op.require(!window || !isComplex(window->dtype()), "a complex window needs return_complex");

  const SymInt whole = points + hop * (self.size(-1) - 1);
  const SymInt length = op.optionalSymInt("length").value_or(whole - (op.flag("center") ? 2 * floorDiv(points, 2) : 0));
  op.require(length > 0, "the signal would have {} samples", length);
  const DType dtype = op.flag("return_complex") ? self.dtype() : toReal(self.dtype());
  op.returns(op.newContiguous(self.rank() == 3 ? Dims{self.size(0), length} : Dims{length},
                              window ? promoteTypes(dtype, window->dtype()) : dtype));
}

}  // namespace

void registerShortTimeRules(RuleTable& rules) {
  auto schema = [](std::string_view centering, std::string_view last) {
    return fmt::format("(Tensor self, int n_fft, int? hop_length=None, int? win_length=None, Tensor? window=None, {}"
                       "bool normalized=False, bool? onesided=None, {}) -> Tensor",
                       centering, last);
  };
  constexpr std::string_view kForward = "bool? return_complex=None, bool? align_to_window=None";
  rules.add("aten.stft.default", schema("", kForward), stft)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(notCounted("its windowed frames are not modelled"));
  rules.add("aten.stft.center", schema("bool center=True, str pad_mode='reflect', ", kForward), stft)
      .autocast(CastPolicy::Float32, CastPolicy::None)
      .scratch(notCounted("its windowed frames are not modelled"));
  rules.add("aten.istft.default", schema("bool center=True, ", "int? length=None, bool return_complex=False"), istft)
      .scratch(notCounted("its windowed frames are not modelled"));
}

}  // namespace metatrace::aten
