// Run-time checks. Each becomes a guard, or an error if it cannot hold.

#include "aten/scalar/scalar.h"
#include "metatrace/tensor/contents.h"

namespace metatrace::aten {
namespace {

void assertScalar(OpCall& op) { op.require(asBool(op.arg(0).scalar()), "{}", op.string(1)); }

/// A check on data that the tensor does not carry says nothing about sizes.
void assertAsync(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  op.require(self.numel() == 1, "the truth of a tensor of {} elements is ambiguous", self.numel());
  if (const auto elements = elementsOf(self))
    op.require(asBool(elements->front()), "{}", op.isNone(1) ? "the asserted tensor is zero" : op.string(1));
}

void constrainRange(OpCall& op, std::optional<SymInt> least) {
  const SymInt value = op.symInt(0);
  if (const std::optional<SymInt> min = op.isNone(1) ? least : op.symInt(1))
    op.require(value >= *min, "{} is below {}", value, *min);
  if (const std::optional<SymInt> max = op.optionalSymInt(2)) op.require(value <= *max, "{} is above {}", value, *max);
}

void assertTensorMetadata(OpCall& op) {
  const MetaTensor& self = op.tensor(0);
  if (!op.isNone(1)) op.requireEqual(self.sizes(), op.symInts(1), "the actual and the asserted sizes");
  if (!op.isNone(2)) {
    op.env().promoteLayoutGuards();
    op.requireEqual(self.strides(), op.symInts(2), "the actual and the asserted strides");
  }
  if (const std::optional<DType> dtype = op.optionalDType(3))
    op.require(self.dtype() == *dtype, "the dtype is {}, not {}", self.dtype(), *dtype);
  if (const std::optional<Device> device = op.optionalDevice(4))
    op.require(self.device().type == device->type, "the device is {}, not {}", self.device(), *device);
  op.require(op.isNone(5) || op.arg(5).layout() == Layout::Strided, "the layout is strided");
}

/// The functional form of a check returns a copy of a token, which keeps it in its place in a graph.
RuleFunction withToken(RuleFunction check) {
  return [check = std::move(check)](OpCall& op) {
    check(op);
    op.returns(op.newLike(op.tensor("dep_token")));
  };
}

}  // namespace

void registerAssertionRules(RuleTable& rules) {
  constexpr std::string_view kRange = "(Scalar size, *, int? min=None, int? max=None) -> ()";
  rules.add("aten._assert_scalar.default", "(Scalar self, str assert_msg) -> ()", assertScalar)
      .effects({.hasSideEffects = true});
  rules.add("aten._assert_async.default", "(Tensor self) -> ()", assertAsync).effects({.hasSideEffects = true});
  rules.add("aten._assert_async.msg", "(Tensor self, str assert_msg) -> ()", assertAsync)
      .effects({.hasSideEffects = true});
  rules
      .add("aten._functional_assert_scalar.default", "(Scalar self, str assert_msg, Tensor dep_token) -> Tensor",
           withToken(assertScalar))
      .effects({.hasSideEffects = true});
  rules
      .add("aten._functional_assert_async.msg", "(Tensor self, str assert_msg, Tensor dep_token) -> Tensor",
           withToken(assertAsync))
      .effects({.hasSideEffects = true});
  for (const std::optional<SymInt> least : {std::optional<SymInt>(), std::optional<SymInt>(0)}) {
    const std::string name = least ? "sym_constrain_range_for_size.default" : "sym_constrain_range.default";
    const RuleFunction check = [least](OpCall& op) { constrainRange(op, least); };
    rules.add("aten." + name, kRange, check).effects({.hasSideEffects = true});
    rules
        .add("aten._functional_" + name, "(Scalar size, int? min, int? max, Tensor dep_token) -> Tensor",
             withToken(check))
        .effects({.hasSideEffects = true});
  }
  rules.add("aten._make_dep_token.default",
            "(*, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None, "
            "MemoryFormat? memory_format=None) -> Tensor",
            [](OpCall& op) { op.returns(op.newContiguous({}, op.optionalDType("dtype").value_or(DType::Float32))); });
  rules
      .add("aten._assert_tensor_metadata.default",
           "(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, ScalarType? dtype=None, *, Device? device=None, "
           "Layout? layout=None) -> ()",
           assertTensorMetadata)
      .effects({.hasSideEffects = true});
}

}  // namespace metatrace::aten
