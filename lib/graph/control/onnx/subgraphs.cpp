#include "control/onnx/subgraphs.h"

#include "diagnostics.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"

#include <llvm/ADT/STLExtras.h>

namespace metatrace::onnx {
namespace {

constexpr int kDeepestLoop = 8;
constexpr int64_t kMostUnrolled = 256;
/// In nodes that have run inside any loop of the graph.
constexpr size_t kStepsForUnrolling = 100'000;
constexpr size_t kMostSteps = 1'000'000;

}  // namespace

MetaTensor packedTensor(const ShapeEnv& env, const Dims& sizes, DType dtype) {
  return {{.dtype = dtype, .sizes = sizes, .strides = contiguousStrides(sizes)},
          std::make_shared<Storage>(env, Device(), packedBytes(product(sizes), dtype))};
}

Inferred scalarTensor(const ShapeEnv& env, const SymScalar& value, DType dtype) {
  MetaTensor tensor = packedTensor(env, {}, dtype);
  storeElements(tensor, {value});
  return exact(std::move(tensor));
}

SymScalar onlyElement(ShapeEnv& env, const Inferred& value, DType dtype) {
  const MetaTensor* tensor = value.tensor();
  if (value.isKnown() && (!tensor || tensor->dtype() != dtype || !env.tryRequire(tensor->numel() == 1, "one element")))
    throw ShapeError(fmt::format("it needs a tensor of one {}", dtype));
  if (tensor && !storedElements(*tensor).empty()) return storedElements(*tensor)[0];
  const SymInt datum = env.newUnbacked({}, "an element that depends on data");
  const SymScalar element = dtype == DType::Bool ? SymScalar(datum != 0) : SymScalar(datum);
  if (tensor && tensor->numel().isSameAs(1)) storeElements(*tensor, {element});
  return element;
}

Body::Body(Interpreter& interpreter, const Node& node)
    : interpreter_(interpreter), node_(node), block_(node.args[*node.schema->find("body")].graph()),
      captures_(interpreter.operands(node.args[*node.schema->find("body_captures")].list())),
      symbols_(interpreter.env().symbols().size()), bindings_(interpreter.inference().bindings.size()) {
  if (interpreter.loopDepth() >= kDeepestLoop) throw Unsupported("loops are nested more than 8 deep");
  ++interpreter.loopDepth();
}

Body::~Body() { --interpreter_.loopDepth(); }

Values Body::run(Values inputs) {
  const Graph& graph = interpreter_.graph();
  const Block& block = graph.blocks[block_];
  if ((interpreter_.loopSteps() += block.nodes.size() + 1) > kMostSteps)
    throw Unsupported("the graph's loops take more than 1,000,000 steps to follow");
  interpreter_.rewind(node_, bindings_);
  llvm::append_range(inputs, captures_);
  Values outputs = interpreter_.runBlock(block_, inputs);
  for (const Inferred& output : outputs)
    if (!output.isKnown())
      throw Unsupported("a result of its body is unknown, because " + interpreter_.inference().whyUnknown(output));

  Dims sizes;
  for (const NodeId id : block.nodes)
    forEachValue(graph.nodes[id].outputs, [&](ValueId value) {
      if (const MetaTensor* tensor = interpreter_.inference().values[value].tensor()) sizes.append(tensor->sizes());
    });
  if (!firstSizes_) firstSizes_ = sizes;
  hasVaried_ |= !std::equal(sizes.begin(), sizes.end(), firstSizes_->begin(), firstSizes_->end(),
                            [](SymInt a, SymInt b) { return a.isSameAs(b); });
  return outputs;
}

bool Body::mayUnroll(int64_t iterations) const {
  return iterations <= kMostUnrolled && interpreter_.loopSteps() < kStepsForUnrolling;
}

void Body::noteUnrolled() {
  std::vector<std::string>& warnings = interpreter_.inference().warnings;
  const std::string warning =
      fmt::format("inside {}, sizes differ between iterations, and the last one's are shown", describeNode(node_));
  if (hasVaried_ && !llvm::is_contained(warnings, warning)) warnings.push_back(warning);
}

bool Body::isLocal(const SymScalar& formula) const {
  const ShapeEnv& env = interpreter_.env();
  return llvm::any_of(freeSymbols(formula), [&](SymInt value) {
    const Symbol* symbol = env.asSymbol(value);
    return symbol->isUnbacked && static_cast<size_t>(symbol - env.symbols().data()) >= symbols_;
  });
}

}  // namespace metatrace::onnx
