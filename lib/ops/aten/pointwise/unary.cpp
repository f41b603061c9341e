// Mathematical functions of one tensor.

#include "aten/cuda/kernel_memory.h"
#include "aten/elementwise.h"
#include "aten/pointwise/law.h"
#include "aten/pointwise/pointwise.h"
#include "aten/scratch.h"

namespace metatrace::aten {
namespace {

constexpr Law kAnalytic{kInexact, Yields::Inexact};
constexpr Law kRealFunction{kFloating, Yields::Inexact};
constexpr Law kRounding{kRealNumber, Yields::Common, nullptr, [](const Elements& x) -> Folded { return x[0]; }};
constexpr Law kNeg{kNumber, Yields::Common, nullptr, [](const Elements& x) -> Folded { return -x[0]; },
                   [](const Reals& x) -> Folded { return -x[0]; }};
constexpr Law kAbs{kNumber, Yields::Common, nullptr, [](const Elements& x) -> Folded { return abs(x[0]); }};

/// `abs` and `angle` of a complex tensor are real, unless they are stored in a complex one.
void realValued(OpCall& op, const Law& law, MemoryFormat formatIfComplex) {
  const MetaTensor& self = op.tensor(0);
  if (!isComplex(self.dtype())) return op.returns(pointwise(op, law, {op.arg(0)}));
  const MetaTensor* out = op.destination();
  if (!out) return op.returns(op.newLike(self, toReal(self.dtype()), formatIfComplex));
  op.require(op.rule().form != Rule::Form::InPlace, "it cannot be done in place on a complex tensor");
  requireKind(op, out->dtype(), kInexact);
  op.returns(isComplex(out->dtype()) ? pointwise(op, law, {op.arg(0)}) : op.newContiguous(self.sizes(), out->dtype()));
}

void absolute(OpCall& op) { realValued(op, kAbs, MemoryFormat::Preserve); }
void angle(OpCall& op) { realValued(op, kAnalytic, MemoryFormat::Contiguous); }

/// For operators that allocate with `empty_like`, and whose `out=` form iterates as usual.
MetaTensor likeSelf(OpCall& op, DType dtype) {
  return op.destination() ? iterate(op, {&op.tensor(0)}, dtype) : op.newLike(op.tensor(0), dtype);
}

void convertAngle(OpCall& op) {
  const DType dtype = op.tensor(0).dtype();
  requireKind(op, dtype, kOrdered);
  op.returns(likeSelf(op, isFloating(dtype) ? dtype : defaultFloat()));
}

void nanToNum(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  const bool isCopiedOut = op.destination() && isIntegerOrBool(self.dtype());
  op.returns(isCopiedOut ? op.newContiguous(self.sizes(), self.dtype()) : likeSelf(op, self.dtype()));
}

void conjPhysical(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.returns(isComplex(self.dtype()) || op.destination() ? likeSelf(op, self.dtype()) : self);
}

/// In place, a tensor that the operator has nothing to change in is not written to, so it may be expanded.
void overwriteIf(OpCall& op, bool (*changes)(DType)) {
  const MetaTensor& self = op.tensor(0);
  if (!changes(self.dtype())) op.writesNothing();
  op.returns(op.writeInPlace(self, self, {.allowsExpanded = !changes(self.dtype())}));
}

void frexp(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireKind(op, self.dtype(), kFloating);
  if (!op.destination()) return op.returns(op.newLike(self), op.newLike(self, DType::Int32));
  // A destination that keeps its sizes has the first say on the strides of the other.
  TensorList operands;
  for (const MetaTensor* out : {op.destination(0), op.destination(1)})
    if (op.decide(areEqual(out->sizes(), self.sizes()), "whether the out= tensor is resized")) operands.push_back(out);
  operands.push_back(&self);
  op.returns(iterate(op, operands, self.dtype()), iterate(op, operands, DType::Int32));
}

void positive(OpCall& op) {
  requireKind(op, op.tensor(0).dtype(), kNumber);
  op.returns(op.tensor(0));
}

void roundToDecimals(OpCall& op) {
  op.returns(pointwise(op, op.integer("decimals") == 0 ? kRounding : Law{kFloating}, {op.arg(0)}));
}

void checkPolygamma(OpCall& op, DType) { op.require(op.symInt("n") >= 0, "the order {} is negative", op.symInt("n")); }
constexpr Law kPolygamma{kFloating, Yields::Inexact, checkPolygamma};

void polygammaInPlace(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  checkPolygamma(op, self.dtype());
  requireKind(op, self.dtype(), kFloating);
  op.returns(op.writeInPlace(self, self));
}

/// A sum over a new last dimension, so the result is contiguous.
void mvlgamma(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireKind(op, self.dtype(), kRealNumber);
  op.require(op.symInt("p") >= 1, "p must be at least 1, not {}", op.symInt("p"));
  op.returns(op.newContiguous(self.sizes(), isFloating(self.dtype()) ? self.dtype() : defaultFloat()));
}

/// The standard normal distribution function, which eager composes from `erf`.
void ndtr(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  requireKind(op, self.dtype(), kOrdered);
  const DType dtype = isFloating(self.dtype()) ? self.dtype() : defaultFloat();
  op.returns(op.destination() ? op.newContiguous(self.sizes(), dtype) : pointwise(op, kRealFunction, {op.arg(0)}));
}

/// `(1 + erf(x / sqrt(2))) / 2`, with every part alive until the end.
SymInt ndtrScratch(OpCall& op) { return 3 * denseBytes(op.result()); }

void ndtrMemory(OpCall& op, cuda::Memory memory) {
  for (int i = 0; i < 3; ++i) memory.hold(denseBytes(op.result()));
  memory.result();
}

/// `p` shifted arguments for each element.
SymInt mvlgammaScratch(OpCall& op) { return (op.symInt("p") + (op.destination() ? 1 : 0)) * denseBytes(op.result()); }

void mvlgammaMemory(OpCall& op, cuda::Memory memory) {
  const MetaTensor& result = op.result();
  {
    const cuda::Memory::Block shifts = memory.take(packedBytes(op.symInt("p"), result.dtype()));
    memory.hold(op.symInt("p") * denseBytes(result));
  }
  if (op.destination()) memory.hold(denseBytes(result));
  memory.result();
}

/// For a real function of complex numbers, the kernel writes complex ones, whose real parts are then copied.
/// `isResultFirst` says whether the result is allocated before them.
AllocationFunction realPartsMemory(bool isResultFirst) {
  return [isResultFirst](OpCall& op, cuda::Memory memory) {
    if (!isComplex(op.tensor(0).dtype()) || isComplex(op.result().dtype())) return;
    memory.hold(denseBytes(op.tensor(0)));
    if (!isResultFirst) memory.result();
  };
}

void addWithAllForms(RuleTable& rules, const RuleFunction& rule, Writing writing,
                     std::initializer_list<std::string_view> names, CastPolicy onCuda = CastPolicy::None) {
  for (const std::string_view name : names)
    rules.add(ruleName(name), kOfTensor, rule)
        .inPlace(writing)
        .out("out", writing)
        .autocast(CastPolicy::None, onCuda)
        .scratch(promotedOperands);
}

void addSpecial(RuleTable& rules, const RuleFunction& rule, std::string_view schema,
                std::initializer_list<std::string_view> names, CastPolicy onCuda = CastPolicy::None) {
  for (const std::string_view name : names)
    rules.add(ruleName(std::string("special_").append(name)), schema, rule)
        .out("out", kCasts)
        .autocast(CastPolicy::None, onCuda)
        .scratch(promotedOperands);
}

void registerSpecialRules(RuleTable& rules) {
  addSpecial(rules, unaryRule(kAnalytic), kOfTensor, {"exp2", "expit", "sinc"});
  addSpecial(rules, unaryRule(kAnalytic), kOfTensor, {"expm1", "log1p"}, CastPolicy::Float32);
  addSpecial(rules, unaryRule(kRealFunction), kOfTensor,
             {"bessel_j0", "bessel_j1", "bessel_y0", "bessel_y1", "digamma", "entr", "erf", "erfc", "erfcx"});
  addSpecial(rules, unaryRule(kRealFunction), kOfTensor, {"erfinv"}, CastPolicy::Float32);
  addSpecial(rules, unaryRule(kRealFunction), kOfTensor,
             {"gammaln", "i0", "i0e", "i1", "i1e", "log_ndtr", "modified_bessel_i0", "modified_bessel_i1",
              "modified_bessel_k0", "modified_bessel_k1", "ndtri", "psi"});
  addSpecial(rules, unaryRule(kRealFunction), "(Tensor x) -> Tensor",
             {"airy_ai", "scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0"});
  rules.add("aten.special_ndtr.default", kOfTensor, ndtr).out("out", kCasts).scratch(ndtrScratch).onCuda(ndtrMemory);
  addSpecial(rules, unaryRule(kRealFunction), "(Tensor self, float? eps=None) -> Tensor", {"logit"});
  addSpecial(rules, ruleOf(kPolygamma, {1}), "(int n, Tensor self) -> Tensor", {"polygamma"});
  rules.add("aten.special_multigammaln.default", "(Tensor self, int p) -> Tensor", mvlgamma)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::WidensInside)
      .scratch(mvlgammaScratch)
      .onCuda(mvlgammaMemory);
  rules.add("aten.special_round.default", "(Tensor self, *, int decimals=0) -> Tensor", roundToDecimals).out();
}

}  // namespace

void registerUnaryRules(RuleTable& rules) {
  addWithAllForms(rules, unaryRule(kAnalytic), kCasts,
                  {"acosh", "arccosh", "arcsinh", "arctan", "arctanh", "asinh", "atan", "atanh", "cos", "exp2",
                   "sigmoid", "sin", "sinc", "sqrt", "tanh"});
  addWithAllForms(rules, unaryRule(kAnalytic), kCasts,
                  {"acos", "arccos", "arcsin", "asin", "cosh", "exp", "expm1", "log", "log10", "log1p", "log2",
                   "reciprocal", "rsqrt", "sinh", "tan"},
                  CastPolicy::Float32);
  addWithAllForms(rules, unaryRule(kRealFunction), kCasts, {"digamma", "erf", "erfc", "i0", "lgamma"});
  addWithAllForms(rules, unaryRule(kRealFunction), kCasts, {"erfinv"}, CastPolicy::Float32);
  addWithAllForms(rules, unaryRule(kRounding), kSameDType, {"ceil", "fix", "floor", "round", "trunc"});
  addWithAllForms(rules, unaryRule(kNeg), kSameDType, {"neg", "negative"});
  addWithAllForms(rules, unaryRule({kFloating}), kSameDType, {"frac"});
  addWithAllForms(rules, unaryRule({kOrdered}), kSameDType, {"sign"});
  addWithAllForms(rules, unaryRule({}), kSameDType, {"sgn"});
  for (const char* name : {"aten.abs.default", "aten.absolute.default"})
    rules.add(name, kOfTensor, absolute)
        .inPlace(kSameDType)
        .out("out", kSameDType)
        .scratch(promotedOperands)
        .onCuda(realPartsMemory(true));
  addWithAllForms(rules, convertAngle, kCasts, {"deg2rad", "rad2deg"});
  rules.add("aten.conj_physical.default", kOfTensor, conjPhysical).out();
  rules.add("aten.conj_physical_.default", "(Tensor(a!) self) -> Tensor(a!)",
            [](OpCall& op) { overwriteIf(op, isComplex); });
  rules.add("aten._conj_physical.default", kOfTensor, [](OpCall& op) { op.returns(op.newLike(op.tensor(0))); });
  rules.add("aten.angle.default", kOfTensor, angle).out("out", kCasts).onCuda(realPartsMemory(false));
  rules.add("aten.positive.default", "(Tensor(a) self) -> Tensor(a)", positive);
  rules.add("aten.frexp.Tensor", "(Tensor self) -> (Tensor mantissa, Tensor exponent)", frexp)
      .out("Tensor_out", kSameDType, {"mantissa", "exponent"});
  rules.add("aten.round.decimals", "(Tensor self, *, int decimals) -> Tensor", roundToDecimals)
      .inPlace()
      .out("decimals_out");
  rules.add("aten.logit.default", "(Tensor self, float? eps=None) -> Tensor", unaryRule(kRealFunction))
      .inPlace(kCasts)
      .out("out", kCasts)
      .scratch(promotedOperands);
  rules
      .add("aten.nan_to_num.default",
           "(Tensor self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor", nanToNum)
      .out();
  rules.add("aten.nan_to_num_.default",
            "(Tensor(a!) self, float? nan=None, float? posinf=None, float? neginf=None) -> Tensor(a!)",
            [](OpCall& op) { overwriteIf(op, isInexact); });
  rules.add("aten.polygamma.default", "(int n, Tensor self) -> Tensor", ruleOf(kPolygamma, {1})).out("out", kCasts);
  rules.add("aten.polygamma_.default", "(Tensor(a!) self, int n) -> Tensor(a!)", polygammaInPlace);
  rules.add("aten.mvlgamma.default", "(Tensor self, int p) -> Tensor", mvlgamma)
      .inPlace(kCasts)
      .out("out", kCasts)
      .autocast(CastPolicy::None, CastPolicy::WidensInside)
      .scratch(mvlgammaScratch)
      .onCuda(mvlgammaMemory);
  registerSpecialRules(rules);
}

}  // namespace metatrace::aten
