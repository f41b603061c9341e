#include "onnx/messages.h"

#include "onnx/wire.h"

namespace metatrace::onnx {
namespace {

Bytes usualDomain(Bytes domain) { return domain.empty() || domain == "ai.onnx" ? "onnx" : domain; }

OperatorSet decodeOperatorSet(Bytes bytes) {
  OperatorSet set{usualDomain(bytesIn(bytes, 1))};
  for (Fields field(bytes); field.next();)
    if (field.number() == 2) set.version = field.integer();
  return set;
}

void decodeMetadata(Bytes entry, NodeMessage& node) {
  Fields field(entry);
  if (!field.next() || field.number() != 1) return;
  if (field.bytes() == "pkg.torch.onnx.name_scopes" && field.next())
    node.scopes = field.bytes();
  else if (field.bytes() == "pkg.torch.onnx.stack_trace" && field.next())
    node.stackTrace = field.bytes();
}

}  // namespace

void PageBudget::pass(Bytes bytes) {
  constexpr size_t kMostPassed = size_t{32} << 20;
  if (!file_ || (passed_ += bytes.size()) < kMostPassed) return;
  file_->dropPages();
  passed_ = 0;
}

ModelMessage decodeModel(Bytes bytes) {
  ModelMessage model;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) model.irVersion = field.integer();
    if (field.number() == 8) model.operatorSets.push_back(decodeOperatorSet(field.bytes()));
    if (field.number() == 25) model.functions.push_back(field.bytes());
    if (field.number() != kGraphOfModel) continue;
    if (model.graph.data()) throw InputError("the ONNX model has two graphs");
    model.graph = field.bytes();
  }
  if (!model.graph.data()) throw InputError("it starts like an ONNX model, but has no graph");
  return model;
}

GraphMessage decodeGraph(Bytes bytes, PageBudget& pages) {
  GraphMessage graph;
  for (Fields field(bytes); field.next(); pages.pass(field.whole())) {
    switch (field.number()) {
    case 1: graph.nodes.push_back(field.bytes()); break;
    case 5: graph.initializers.push_back(field.bytes()); break;
    case 11: graph.inputs.push_back(field.bytes()); break;
    case 12: graph.outputs.push_back(field.bytes()); break;
    case kValueInfoOfGraph: graph.valueInfos.push_back(field.bytes()); break;
    case 15: graph.sparseInitializers.push_back(field.bytes()); break;
    default: break;
    }
  }
  return graph;
}

FunctionMessage decodeFunction(Bytes bytes) {
  FunctionMessage function;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
    case 1: function.name = field.bytes(); break;
    case 4: function.inputs.push_back(field.bytes()); break;
    case 5: function.outputs.push_back(field.bytes()); break;
    case 7: function.nodes.push_back(field.bytes()); break;
    case 9: function.operatorSets.push_back(decodeOperatorSet(field.bytes())); break;
    case 10: function.domain = field.bytes(); break;
    case 11: function.defaults.push_back(field.bytes()); break;
    case 13: function.overload = field.bytes(); break;
    default: break;
    }
  }
  function.domain = usualDomain(function.domain);
  return function;
}

NodeMessage decodeNode(Bytes bytes) {
  NodeMessage node;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
    case 1: node.inputs.push_back(field.bytes()); break;
    case 2: node.outputs.push_back(field.bytes()); break;
    case 3: node.name = field.bytes(); break;
    case 4: node.type = field.bytes(); break;
    case 5: node.attributes.push_back(field.bytes()); break;
    case 7: node.domain = field.bytes(); break;
    case 8: node.overload = field.bytes(); break;
    case 9: decodeMetadata(field.bytes(), node); break;
    default: break;
    }
  }
  node.domain = usualDomain(node.domain);
  return node;
}

AttributeMessage decodeAttribute(Bytes bytes) {
  AttributeMessage attribute;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
    case 1: attribute.name = field.bytes(); break;
    case 2:
    case 7: field.forEachReal<float>([&](float value) { attribute.reals.push_back(value); }); break;
    case 3:
    case 8: field.forEachInteger([&](int64_t value) { attribute.integers.push_back(value); }); break;
    case 4:
    case 5:
    case 6:
    case 9:
    case 14:
    case 22: attribute.parts.push_back(field.bytes()); break;
    case 20: attribute.type = static_cast<AttributeMessage::Type>(field.integer()); break;
    case 21: attribute.reference = field.bytes(); break;
    default: break;
    }
  }
  return attribute;
}

TypeMessage decodeType(Bytes bytes) {
  TypeMessage type;
  if (const Bytes optional = bytesIn(bytes, 9); (type.isOptional = !optional.empty())) bytes = bytesIn(optional, 1);
  if (const Bytes sequence = bytesIn(bytes, 4); (type.isSequence = !sequence.empty())) bytes = bytesIn(sequence, 1);
  for (Fields field(bytesIn(bytes, 1)); field.next();) {
    if (field.number() == 1) type.elementType = field.integer();
    if (field.number() != 2) continue;
    type.dimensions.emplace();
    for (Fields dimension(field.bytes()); dimension.next();)
      if (dimension.number() == 1) type.dimensions->push_back(dimension.bytes());
  }
  return type;
}

DimensionMessage decodeDimension(Bytes bytes) {
  DimensionMessage dimension;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) dimension = {field.integer(), {}};
    if (field.number() == 2) dimension = {-1, field.bytes()};
  }
  return dimension;
}

Bytes nameOfValue(Bytes bytes) { return bytesIn(bytes, 1); }

Bytes bytesOfType(Bytes bytes) { return bytesIn(bytes, 2); }

TypeMessage typeOfValue(Bytes bytes) { return decodeType(bytesOfType(bytes)); }

}  // namespace metatrace::onnx
