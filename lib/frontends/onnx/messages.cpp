#include "onnx/messages.h"

#include "metatrace/support/interruption.h"
#include "onnx/wire.h"

#include <fmt/core.h>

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

/// The field in which an attribute of that type has its value, or 0 for a type whose value is not read.
uint64_t fieldOfValue(AttributeMessage::Type type) {
  using Type = AttributeMessage::Type;
  if (type >= Type::Float && type <= Type::Strings) return static_cast<uint64_t>(type) + 1;
  return type == Type::SparseTensor ? 22 : type == Type::TypeProto ? 14 : 0;
}

/// The number and the message of the one kind that a `TypeProto` has.
std::pair<uint64_t, Bytes> kindOfType(Bytes bytes) {
  constexpr uint64_t kDenotation = 6, kLastKind = 9;
  std::pair<uint64_t, Bytes> kind;
  for (Fields field(bytes); field.next();) {
    if (field.number() == kDenotation || field.number() > kLastKind) continue;
    if (kind.first != 0) throwRepeated("a type");
    kind = {field.number(), field.bytes()};
  }
  return kind;
}

}  // namespace

void PageBudget::pass(Bytes bytes) {
  constexpr size_t kMostPassed = size_t{32} << 20;
  if (!file_ || (passed_ += bytes.size()) < kMostPassed) return;
  file_->dropPages();
  passed_ = 0;
}

void PageBudget::stream(Bytes bytes, const Sink& sink) {
  constexpr size_t kBytesAtOnce = size_t{8} << 20;
  for (size_t at = 0; at < bytes.size(); at += kBytesAtOnce) {
    checkInterruption();
    const Bytes part = bytes.substr(at, kBytesAtOnce);
    sink(part);
    pass(part);
  }
}

ModelMessage decodeModel(Bytes bytes) {
  ModelMessage model;
  for (Fields field(bytes); field.next();) {
    if (field.number() == 1) model.irVersion = field.integer();
    if (field.number() == 8) model.operatorSets.push_back(decodeOperatorSet(field.bytes()));
    if (field.number() == 25) model.functions.push_back(field.bytes());
    if (field.number() != kGraphOfModel) continue;
    if (model.graph.data()) throwRepeated("its graph");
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
  using Type = AttributeMessage::Type;
  AttributeMessage attribute;
  uint32_t fieldsWithValues = 0;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
    case 1: attribute.name = field.bytes(); continue;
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
    case 20: attribute.type = static_cast<Type>(field.integer()); continue;
    case 21: attribute.reference = field.bytes(); continue;
    default: continue;
    }
    fieldsWithValues |= 1U << field.number();
  }
  if ((fieldsWithValues & ~(1U << fieldOfValue(attribute.type))) != 0)
    throw InputError(fmt::format("the attribute {} has a value of another type than it states", attribute.name));
  if (attribute.parts.size() > 1 && attribute.type != Type::String && attribute.type != Type::Strings)
    throwRepeated("an attribute's value");
  return attribute;
}

TypeMessage decodeType(Bytes bytes) {
  TypeMessage type;
  std::pair<uint64_t, Bytes> kind = kindOfType(bytes);
  if ((type.isOptional = kind.first == 9)) kind = kindOfType(messageIn(kind.second, 1, "a type"));
  if ((type.isSequence = kind.first == 4)) kind = kindOfType(messageIn(kind.second, 1, "a type"));
  for (Fields field(kind.first == 1 ? kind.second : ""); field.next();) {
    if (field.number() == 1) type.elementType = field.integer();
    if (field.number() != 2) continue;
    if (type.dimensions) throwRepeated("a shape");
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

Bytes bytesOfType(Bytes bytes) { return messageIn(bytes, 2, "a type"); }

TypeMessage typeOfValue(Bytes bytes) { return decodeType(bytesOfType(bytes)); }

}  // namespace metatrace::onnx
