// Views that reorder dimensions.

#include "aten/view/view.h"

namespace metatrace::aten {
namespace {

MetaTensor permuteRule(OpCall& op, const MetaTensor& self) { return permute(op, self, op.integers(1)); }

MetaTensor transposeRule(OpCall& op, const MetaTensor& self) {
  return transpose(op, self, op.integer(1), op.integer(2));
}

MetaTensor transposeMatrix(OpCall& op, const MetaTensor& self) {
  op.require(self.rank() <= 2, "the tensor must have at most 2 dimensions, not {}", self.rank());
  return transpose(op, self, 0, -1);
}

MetaTensor transposeBatch(OpCall& op, const MetaTensor& self) {
  op.require(self.rank() != 1, "a tensor with one dimension is no matrix");
  return self.rank() == 0 ? self : transpose(op, self, -2, -1);
}

MetaTensor adjointBatch(OpCall& op, const MetaTensor& self) { return conjugate(transposeBatch(op, self)); }

MetaTensor adjointMatrix(OpCall& op, const MetaTensor& self) {
  op.require(self.rank() <= 2, "the tensor must be one matrix, but it has {} dimensions", self.rank());
  return adjointBatch(op, self);
}

MetaTensor reverseDims(OpCall& op, const MetaTensor& self) {
  Ints order;
  for (int64_t dim = self.rank(); dim-- > 0;) order.push_back(dim);
  return permute(op, self, order);
}

MetaTensor moveDims(OpCall& op, const MetaTensor& self, const Ints& sources, const Ints& destinations) {
  op.require(sources.size() == destinations.size(), "the source {} and destination {} differ in length", sources,
             destinations);
  const uint64_t moved = distinctDims(op, sources, self.rank());
  const uint64_t taken = distinctDims(op, destinations, self.rank());
  if (self.rank() == 0) return alias(self);

  Ints order(self.rank());
  for (size_t i = 0; i < sources.size(); ++i) order[op.wrapDim(destinations[i], self.rank())] = sources[i];
  int64_t next = 0;
  for (int64_t place = 0; place < self.rank(); ++place) {
    if ((taken >> place & 1) != 0) continue;
    while ((moved >> next & 1) != 0) ++next;
    order[place] = next++;
  }
  return permute(op, self, order);
}

MetaTensor moveOne(OpCall& op, const MetaTensor& self) { return moveDims(op, self, {op.integer(1)}, {op.integer(2)}); }
MetaTensor moveSome(OpCall& op, const MetaTensor& self) { return moveDims(op, self, op.integers(1), op.integers(2)); }

}  // namespace

void registerAxisRules(RuleTable& rules) {
  addView(rules, "aten.permute.default", "int[] dims", permuteRule).copying();
  addView(rules, "aten.transpose.int", "int dim0, int dim1", transposeRule)
      .inPlace("aten.transpose_.default")
      .copying("int_out");
  addView(rules, "aten.swapaxes.default", "int axis0, int axis1", transposeRule).inPlace();
  addView(rules, "aten.swapdims.default", "int dim0, int dim1", transposeRule).inPlace();
  addView(rules, "aten.t.default", "", transposeMatrix).inPlace().copying();
  addView(rules, "aten.mT.default", "", transposeBatch);
  addView(rules, "aten.mH.default", "", adjointBatch);
  addView(rules, "aten.adjoint.default", "", adjointBatch);
  addView(rules, "aten.matrix_H.default", "", adjointMatrix);
  addView(rules, "aten.numpy_T.default", "", reverseDims);
  for (const char* name : {"aten.movedim.int", "aten.moveaxis.int"})
    addView(rules, name, "int source, int destination", moveOne);
  for (const char* name : {"aten.movedim.intlist", "aten.moveaxis.intlist"})
    addView(rules, name, "int[] source, int[] destination", moveSome);
}

}  // namespace metatrace::aten
