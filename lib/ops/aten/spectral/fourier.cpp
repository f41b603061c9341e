// The transforms of `torch.fft`. Each promotes its input, cuts or pads it to the lengths asked for, and calls a kernel.

#include "aten/elementwise.h"
#include "aten/spectral/spectral.h"
#include "aten/views.h"

namespace metatrace::aten {
namespace {

/// The dimensions to transform, and the length asked for in each.
struct Signal {
  Ints dims;
  Dims lengths;
  bool hasLastLength = false;
};

Signal signalOf(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  if (!op.isNone("norm")) {
    const std::string_view norm = op.string("norm");
    op.require(norm == "forward" || norm == "backward" || norm == "ortho", "'{}' is no normalization", norm);
  }
  const Dims given = op.isNone("n") ? op.symInts("s") : Dims{op.symInt("n")};
  const bool isGiven = !op.isNone("n") || !op.isNone("s");
  op.require(std::ssize(given) <= self.rank(), "{} has more lengths than the tensor has dimensions", given);
  Signal signal{transformedDims(op, self), {}};
  if (op.isNone("dim"))
    for (int64_t dim = isGiven ? self.rank() - std::ssize(given) : 0; dim < self.rank(); ++dim)
      signal.dims.push_back(dim);
  op.require(!isGiven || given.size() == signal.dims.size(), "the lengths {} do not match {}", given, signal.dims);
  for (size_t i = 0; i < signal.dims.size(); ++i) {
    signal.hasLastLength = isGiven && (!op.isNone("n") || !op.decide(given[i] == -1, "whether a length is -1"));
    signal.lengths.push_back(signal.hasLastLength ? given[i] : self.size(signal.dims[i]));
    op.require(signal.lengths.back() >= 1, "a transform needs at least one point, not {}", signal.lengths.back());
  }
  return signal;
}

MetaTensor prepareInput(OpCall& op, const Signal& signal, bool needsComplex) {
  const DType given = op.tensor(0).dtype();
  const DType dtype = isInexact(given) ? given : kDefaultFloat;
  const MetaTensor input = toDType(op, op.tensor(0), needsComplex ? toComplex(dtype) : dtype);
  Dims kept = input.sizes();
  Dims sizes = input.sizes();
  SymBool isPadded = false;
  for (size_t i = 0; i < signal.dims.size(); ++i) {
    const int64_t dim = signal.dims[i];
    sizes[dim] = signal.lengths[i];
    kept[dim] = min(kept[dim], sizes[dim]);
    isPadded |= input.size(dim) < sizes[dim];
  }
  // Cut or padded, a contiguous tensor keeps its order of strides.
  if (input.hasCanonicalStrides() && input.rank() < 4) return op.newContiguous(sizes, input.dtype());
  if (!op.decideLayout(isPadded, "whether a signal is padded"))
    return input.view(sizes, input.strides(), input.offset());
  return op.newDense(sizes, suggestMemoryFormat(op.env(), input.view(kept, input.strides(), 0)), input.dtype());
}

MetaTensor conjugated(const MetaTensor& self) {
  TensorMeta meta = self.meta();
  meta.isConj = true;
  return self.view(std::move(meta));
}

void fftn(OpCall& op) {
  const Signal signal = signalOf(op);
  op.returns(complexToComplex(op, prepareInput(op, signal, true), signal.dims));
}

/// In one dimension, a real input goes to the real kernel, whose inverse is the conjugate of its transform.
void fft(OpCall& op, bool isInverse) {
  if (isComplex(op.tensor(0).dtype())) return fftn(op);
  const Signal signal = signalOf(op);
  const MetaTensor result = realToComplex(op, prepareInput(op, signal, false), signal.dims, false);
  op.returns(isInverse ? conjugated(result) : result);
}

void rfftn(OpCall& op) {
  const Signal signal = signalOf(op);
  op.returns(realToComplex(op, prepareInput(op, signal, false), signal.dims, true));
}

void irfftn(OpCall& op) {
  Signal signal = signalOf(op);
  op.require(!signal.dims.empty(), "there is no dimension to transform");
  const SymInt length = signal.hasLastLength ? signal.lengths.back() : 2 * (signal.lengths.back() - 1);
  signal.lengths.back() = floorDiv(length, 2) + 1;
  op.returns(complexToReal(op, prepareInput(op, signal, true), signal.dims, length));
}

void ihfftn(OpCall& op) {
  const Signal signal = signalOf(op);
  op.require(!signal.dims.empty(), "there is no dimension to transform");
  const MetaTensor half = realToComplex(op, prepareInput(op, signal, false), {signal.dims.back()}, true);
  const Ints leading(std::span<const int64_t>(signal.dims).first(signal.dims.size() - 1));
  op.returns(leading.empty() ? conjugated(half) : complexToComplex(op, half, leading));
}

}  // namespace

void registerFourierRules(RuleTable& rules) {
  const struct {
    std::string_view name;
    void (*inOne)(OpCall&);
    void (*inMany)(OpCall&);
  } transforms[] = {
      {"fft", [](OpCall& op) { fft(op, false); }, fftn},
      {"ifft", [](OpCall& op) { fft(op, true); }, fftn},
      {"rfft", rfftn, rfftn},
      {"irfft", irfftn, irfftn},
      {"hfft", irfftn, irfftn},
      {"ihfft", ihfftn, ihfftn},
  };
  for (const auto& [name, inOne, inMany] : transforms) {
    rules.add(fmt::format("aten.fft_{}.default", name),
              "(Tensor self, SymInt? n=None, int dim=-1, str? norm=None) -> Tensor", inOne);
    rules.add(fmt::format("aten.fft_{}2.default", name),
              "(Tensor self, SymInt[1]? s=None, int[1] dim=[-2,-1], str? norm=None) -> Tensor", inMany);
    rules.add(fmt::format("aten.fft_{}n.default", name),
              "(Tensor self, SymInt[1]? s=None, int[1]? dim=None, str? norm=None) -> Tensor", inMany);
  }
}

}  // namespace metatrace::aten
