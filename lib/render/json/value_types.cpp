#include "json/value_types.h"

#include "json/common_fields.h"

namespace metatrace {
namespace written {

using Names = std::vector<std::string>;
using FloatFormula = std::variant<double, std::string>;
using BoolFormula = std::variant<bool, std::string>;

struct StridedTensor {};
struct UnrankedTensor {};
struct ContainerRun {};
struct Container {};
struct Subgraph {};
struct TaggedArgument {};
struct CallResults {};
struct CallError {};
struct CallUnsupported {};

static void describeFields(FieldList<StridedTensor>& fields) {
  fields.record("StridedTensor", "A tensor's metadata. Strides and offsets count elements.");
  fields.declare<std::string>("dtype", "PyTorch's name for it, or ONNX's where PyTorch has none.");
  fields.declare<std::vector<SymInt>>("sizes", "One for each dimension.");
  fields.declare<std::vector<SymInt>>("strides", "One for each dimension.");
  fields.declare<SymInt>("offset", "Where its first element is in its storage.");
  fields.declare<std::string>("device", "Such as cpu or cuda:0.");
  fields.declare<int64_t>("storage", "Equal for two tensors of one answer exactly when they share a storage.");
  fields.declareOptional<bool>("conj", "Present if its conjugation is pending.");
  fields.declareOptional<bool>("neg", "Present if its negation is pending.");
  fields.declareOptional<bool>("requires_grad", "Present if it does.");
}

static void describeFields(FieldList<UnrankedTensor>& fields) {
  fields.record("UnrankedTensor", "A value of which only the dtype is known.");
  fields.declare<std::string>("dtype", "As for any tensor.");
  fields.declare<std::monostate>("sizes", "Unknown.");
}

static void describeFields(FieldList<ContainerRun>& fields) {
  fields.record("ContainerRun", "Tensors of a container that are alike.");
  fields.declare<SymInt>("count", "How many there are.");
  fields.declare<std::optional<std::vector<std::optional<SymInt>>>>(
      "sizes", "Null for a size that varies between them, and for all if their rank is not known.");
}

static void describeFields(FieldList<Container>& fields) {
  fields.record("Container", "An ONNX sequence or optional.");
  fields.declare<std::string>("dtype", "That of its tensors.");
  fields.declare<bool>("sequence", "Whether it is a sequence.");
  fields.declareOptional<BoolFormula>("present", "For an optional, whether it holds anything.");
  fields.declare<std::vector<ContainerRun>>("items", "Its tensors, in order.");
}

static void describeFields(FieldList<Subgraph>& fields) {
  fields.record("Subgraph", "A graph that a node takes as an argument. Its names are its own.");
  fields.declare<Names>("inputs", "The names of its inputs.");
  fields.declare<Names>("outputs", "The names of the outputs that are values.");
  fields.declareOptional<std::vector<Argument>>("returns", "Every output in its place, if some are no values.");
  fields.declare<std::vector<Node>>("nodes", "In order.");
  fields.declare<ByName<Value>>("values", "Its inputs, and its nodes' results.");
}

static void describeFields(FieldList<TaggedArgument>& fields) {
  fields.tagged("TaggedArgument", "An argument for which JSON has no type.");
  fields.declare<MetaTensor>("tensor", "A tensor.");
  fields.declare<Container>("container", "A sequence or an optional.");
  fields.declare<FloatFormula>("float", "A float, or its formula.");
  fields.declare<std::vector<double>>("complex", "The real and the imaginary part.");
  fields.declare<std::string>("sym", "The formula of an integer or a condition.");
  fields.declare<std::string>("dtype", "Such as int64.");
  fields.declare<std::string>("device", "Such as cuda:0.");
  fields.declare<std::string>("layout", "Such as strided.");
  fields.declare<std::string>("memory_format", "Such as channels_last.");
  fields.declare<std::string>("value", "The name of a value of the graph.");
  fields.declare<Subgraph>("graph", "A subgraph.");
}

void describeFields(FieldList<Argument>& fields) {
  fields.choice<TaggedArgument, std::monostate, bool, int64_t, std::string, std::vector<Argument>>(
      "Argument", "An argument or a result of an operator.");
}

void describeFields(FieldList<Node>& fields) {
  fields.record("GraphNode", "One call of an operator.");
  for (const ReportField& field : reportTypeOf<NodeInfo>().fields)
    fields.declare<std::string>(field.name, field.meaning);
  fields.declare<Names>("inputs", "The values that its arguments refer to, in order and with repeats.");
  fields.declare<Names>("outputs", "The names of its results.");
  fields.declareOptional<std::vector<Argument>>("returns", "Every result in its place, if some have no name.");
  fields.declare<ByName<Argument>>("args", "By the names in the operator's schema, or else by position.");
}

void describeFields(FieldList<Value>& fields) {
  fields.record("Value", "What is known about a value: one of the first seven fields, or unknown with a tensor.");
  fields.declareOptional<MetaTensor>("tensor", "It is a tensor.");
  fields.declareOptional<SymInt>("int", "It is an integer.");
  fields.declareOptional<BoolFormula>("bool", "It is a boolean.");
  fields.declareOptional<FloatFormula>("float", "It is a float.");
  fields.declareOptional<Container>("container", "It is a sequence or an optional.");
  fields.declareOptional<Argument>("literal", "It is None or a complex number.");
  fields.declareOptional<std::string>("unknown", "Why it could not be inferred.");
  fields.declareOptional<bool>("recorded", "Present if it is the file's record. Its strides may then be wrong.");
  fields.declareOptional<int64_t>("dropped_at", "How many nodes had run when the traced program let go of it.");
}

static void describeFields(FieldList<CallResults>& fields) {
  fields.record("CallResults", "The results of a call. The other fields are present if it has symbols.");
  fields.declare<std::vector<Argument>>("out", "With lists flattened.");
  fields.declareOptional<ByName<SymbolRange>>("symbols", "Each symbol's declared range.");
  fields.declareOptional<std::vector<SymBool>>("guards", "Where the dtypes and sizes are exact.");
  fields.declareOptional<std::vector<SymBool>>("layout_guards", "Where strides, offsets and sharing are exact too.");
  fields.declareOptional<std::vector<SymBool>>("facts", "What is true of data-dependent sizes by construction.");
  fields.declareOptional<ByName<std::string>>("definitions", "Names for long formulas, if there are any.");
}

static void describeFields(FieldList<CallError>& fields) {
  fields.record("CallError", "A call that eager refuses too, or a malformed request.");
  fields.declare<std::string>("error", "The message.");
  fields.declare<std::string>("kind", "Whether the operands or the request are at fault.").oneOf({"shape", "input"});
}

static void describeFields(FieldList<CallUnsupported>& fields) {
  fields.record("CallUnsupported", "A call that has no rule, or whose results cannot be known.");
  fields.declare<std::string>("unsupported", "Why.");
}

void describeFields(FieldList<CallAnswer>& fields) {
  fields.choice<CallResults, CallError, CallUnsupported>("CallAnswer", "One line of what `call` prints.");
}

}  // namespace written

void describeFields(FieldList<MetaTensor>& fields) {
  fields.choice<written::StridedTensor, written::UnrankedTensor>("Tensor", "A tensor without its data.");
}

}  // namespace metatrace
