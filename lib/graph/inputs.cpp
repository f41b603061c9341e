#include "inputs.h"

#include "diagnostics.h"
#include "metatrace/symbolic/evaluate.h"
#include "metatrace/tensor/contents.h"
#include "metatrace/tensor/format.h"
#include "metatrace/tensor/strides.h"
#include "metatrace/tensor/typed_text.h"

#include <llvm/ADT/DenseMap.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringExtras.h>

#include <set>

namespace metatrace {
namespace {

/// One size that the user gave.
struct Request {
  /// "dimension 1 of input_ids".
  std::string subject;
  SymInt declared;
  const InputSizes::Size* wanted;
};

const Input& findUserInput(const Graph& graph, std::string_view name) {
  std::string known;
  for (const Input& input : graph.inputs) {
    if (input.kind != Input::Kind::User) continue;
    if (graph.values[input.value].name == name) return input;
    (known += known.empty() ? "" : ", ") += graph.values[input.value].name;
  }
  throw InputError(
      fmt::format("there is no input named '{}'; the inputs are: {}", name, known.empty() ? "none" : known));
}

bool isUnranked(const Record* record) {
  const auto* type = std::get_if<TypeRecord>(record);
  return type && !type->isSequence && !type->isOptional;
}

void addRequests(const Graph& graph, const InputSizes& given, std::vector<Request>& requests) {
  const Record* record = graph.recordOf(findUserInput(graph, given.input).value);
  if (isUnranked(record)) return;
  const auto* tensor = std::get_if<TensorRecord>(record);
  const auto* integer = std::get_if<SymInt>(std::get_if<SymScalar>(record));
  if (!tensor && !integer) throw InputError(fmt::format("{} is neither a tensor nor an integer", given.input));
  const Dims declared = tensor ? tensor->meta.sizes : Dims{*integer};
  if (declared.size() != given.sizes.size()) {
    const auto* name = given.sizes.size() == 1 ? std::get_if<std::string>(given.sizes.data()) : nullptr;
    const bool hasCross = name && llvm::StringRef(*name).contains_insensitive('x');
    throw InputError(
        fmt::format("{} takes {} sizes, {}, not {}{}", given.input, declared.size(), declared, given.sizes.size(),
                    hasCross ? fmt::format(": {} is one name, so separate sizes with commas", *name) : ""));
  }
  for (size_t dim = 0; dim < declared.size(); ++dim) {
    const auto* fixed = std::get_if<int64_t>(&given.sizes[dim]);
    if (tensor && fixed && *fixed < 0) throw InputError(fmt::format("a size of {} is negative", given.input));
    if (!std::holds_alternative<std::monostate>(given.sizes[dim]))
      requests.push_back({tensor ? fmt::format("dimension {} of {}", dim, given.input) : given.input, declared[dim],
                          &given.sizes[dim]});
  }
}

/// Solves the requests for the graph's symbols.
class SizeBinder {
public:
  SizeBinder(const Graph& graph, Interpreter& interpreter, Inference& inference)
      : graph_(graph), interpreter_(interpreter), inference_(inference) {}

  void bind(std::vector<Request> requests) {
    // A number beats a name for the same size, and a plain symbol goes before a formula such as `past + 1`.
    auto rank = [&](const Request& request) {
      return std::pair(std::holds_alternative<std::string>(*request.wanted), !graph_.env.asSymbol(request.declared));
    };
    llvm::stable_sort(requests, [&](const Request& a, const Request& b) { return rank(a) < rank(b); });
    for (const Request& request : requests) solve(request);
    for (const Request& request : requests) verify(request);
  }

  /// For an input of which the model states no shape. Call it after `bind`.
  Dims sizesFor(const InputSizes& given) {
    Dims sizes;
    for (const InputSizes::Size& wanted : given.sizes) {
      const std::string subject = fmt::format("dimension {} of {}", sizes.size(), given.input);
      const auto* name = std::get_if<std::string>(&wanted);
      if (!name && (wanted.index() == 0 || std::get<int64_t>(wanted) < 0))
        throw InputError(fmt::format("the model gives no shape, so {} needs a size or a name", subject));
      if (name && !named_.contains(*name)) {
        const Symbol* declared = graph_.env.findSymbol(*name);
        named_[*name] = declared ? interpreter_.substitution()(declared->value)
                                 : inference_.env.newSymbol(*name, {.min = 0}, std::nullopt, {.reason = subject});
      }
      sizes.push_back(name ? named_[*name] : std::get<int64_t>(wanted));
    }
    return sizes;
  }

private:
  std::optional<SymInt> valueOf(const Request& request) const {
    if (const auto* fixed = std::get_if<int64_t>(request.wanted)) return *fixed;
    const auto found = named_.find(std::get<std::string>(*request.wanted));
    return found == named_.end() ? std::nullopt : std::optional(found->second);
  }

  void solve(const Request& request) {
    const std::optional<Affine> affine = asAffine(request.declared);
    if (!affine || affine->scale <= 0 || interpreter_.substitution().isBound(affine->symbol)) return;
    const Symbol& symbol = *graph_.env.asSymbol(affine->symbol);
    auto scaled = [&](std::optional<int64_t> value) {
      return value ? (SymInt(*value) * affine->scale + affine->offset).constant() : std::nullopt;
    };
    const Range range{scaled(symbol.range.min), scaled(symbol.range.max)};

    std::optional<SymInt> size = valueOf(request);
    if (!size) {
      const auto& name = std::get<std::string>(*request.wanted);
      size = named_[name] = inference_.env.newSymbol(name, range, scaled(symbol.example), {.reason = request.subject});
    }
    SymBool isAllowed = mod(*size - affine->offset, affine->scale) == 0;
    if (range.min) isAllowed &= *size >= *range.min;
    if (range.max) isAllowed &= *size <= *range.max;
    if (!inference_.env.tryRequire(isAllowed, "the range of " + request.subject))
      throw refusedSizes(
          fmt::format("{} cannot be {}: the model takes {}", request.subject, *size,
                      request.declared.isSameAs(symbol.value)
                          ? toString(symbol.range, "size")
                          : fmt::format("{}, with {}", request.declared, toString(symbol.range, symbol.name))));
    interpreter_.bind(affine->symbol, floorDiv(*size - affine->offset, affine->scale));
  }

  void verify(const Request& request) {
    const SymInt actual = interpreter_.substitution()(request.declared);
    const std::optional<SymInt> wanted = valueOf(request);
    if (!wanted) {
      const auto& name = std::get<std::string>(*request.wanted);
      named_[name] = actual;
      inference_.warnings.push_back(
          fmt::format("the name {} is not used, since {} is {}", name, request.subject, actual));
    } else if (!inference_.env.tryRequire(actual == *wanted, "the size given for " + request.subject)) {
      throw refusedSizes(
          fmt::format("{} cannot be {}: {} {}", request.subject, *wanted,
                      request.declared.isConstant() ? "the model fixes it at" : "the other sizes make it", actual));
    }
  }

  const Graph& graph_;
  Interpreter& interpreter_;
  Inference& inference_;
  std::map<std::string, SymInt> named_;
};

/// A strided example leaves symbols in its strides or offset that no size determines. An input with a size that the
/// user fixes is then taken to be dense, in the order that this returns.
std::optional<Ints> undeterminedOrder(const Graph& graph, const TensorMeta& meta) {
  std::set<const Symbol*> determined;
  for (const SymInt size : meta.sizes)
    for (const SymInt symbol : freeSymbols(size)) determined.insert(graph.env.asSymbol(symbol));
  Bindings example;
  bool isDetermined = true;
  Dims layout = meta.strides;
  layout.push_back(meta.offset);
  for (const SymInt value : layout) {
    for (const SymInt found : freeSymbols(value)) {
      const Symbol* symbol = graph.env.asSymbol(found);
      isDetermined &= determined.contains(symbol);
      example[symbol->name] = symbol->example.value_or(2);
    }
  }
  if (isDetermined) return std::nullopt;
  // Evaluation leaves the graph's environment untouched, which other threads may be reading.
  TensorMeta atExample = meta;
  for (SymInt& stride : atExample.strides) stride = evaluate(stride, example);
  return strideOrder(graph.env, atExample);
}

/// Binds the symbols that are a whole stride or offset, so that guards on them are checked too. Any other stride, such
/// as the 0 of an expanded dimension, stays as it is.
void bindDenseLayout(const Graph& graph, const TensorMeta& meta, const Ints& order, Interpreter& interpreter) {
  Substitution& substitution = interpreter.substitution();
  Dims sizes;
  for (const SymInt size : meta.sizes) sizes.push_back(substitution(size));
  auto bindIfFree = [&](SymInt declared, SymInt value) {
    if (graph.env.asSymbol(declared) && !substitution.isBound(declared)) interpreter.bind(declared, value);
  };
  SymInt extent = 1;
  for (const int64_t dim : order) {
    bindIfFree(meta.strides[dim], extent);
    extent = max(extent, substitution(meta.strides[dim]) * sizes[dim]);
  }
  bindIfFree(meta.offset, 0);
}

Inferred unrankedInput(const Graph& graph, const Input& input, std::span<const InputSizes> sizes, SizeBinder& binder,
                       Inference& inference) {
  const std::string_view name = graph.values[input.value].name;
  const DType dtype = std::get<TypeRecord>(*graph.recordOf(input.value)).dtype;
  for (const InputSizes& given : sizes)
    if (given.input == name)
      return {MetaTensor::contiguous(inference.env, binder.sizesFor(given), dtype), Inferred::Status::Exact};
  inference.warnings.push_back(fmt::format(
      "the model gives no shape for {0}, so what follows from it is unknown: give it with --input {0}=SIZES", name));
  return {{}, Inferred::Status::Unknown, kNoId, dtype};
}

}  // namespace

MetaTensor InputTensors::make(const Input& input, const MetaTensor& like) {
  const SymInt nbytes = input.isPacked ? packedBytes(like.numel(), like.dtype()) : like.storage()->nbytes();
  auto storage = std::make_shared<Storage>(like.storage()->env(), like.device(), nbytes);
  if (input.storage != kNoId) storage = shared_.try_emplace(input.storage, storage).first->second;
  storage->growTo(max(nbytes, input.storageBytes));
  MetaTensor tensor = like.onStorage(std::move(storage));
  if (input.elements.empty() || !tensor.numel().isSameAs(input.elements.size())) return tensor;

  std::vector<SymScalar> elements;
  elements.reserve(input.elements.size());
  for (const Arg& element : input.elements) elements.push_back(element.scalar());
  if (input.isPacked)
    storeElements(tensor, std::move(elements));
  else
    setElements(tensor, elements);
  return tensor;
}

InputSizes parseInputSizes(std::string_view text) {
  const size_t equals = text.rfind('=');
  if (equals == std::string_view::npos)
    throw InputError(fmt::format("'{}' is not of the form NAME=SIZES, such as input_ids=batch,2048", text));
  return {std::string(trimTyped(text.substr(0, equals))), parseTypedSizes(text.substr(equals + 1))};
}

void instantiateInputs(const Graph& graph, std::span<const InputSizes> sizes, Interpreter& interpreter,
                       Inference& inference) {
  std::vector<Request> requests;
  for (const InputSizes& given : sizes) addRequests(graph, given, requests);
  SizeBinder binder(graph, interpreter, inference);
  binder.bind(std::move(requests));

  InputTensors tensors;
  std::vector<MetaTensor> byRecord(graph.records.size());
  for (const Input& input : graph.inputs) {
    const Record* record = graph.recordOf(input.value);
    Inferred& value = inference.values[input.value];
    if (!record) continue;
    if (isUnranked(record)) {
      value = unrankedInput(graph, input, sizes, binder, inference);
      continue;
    }
    value.status = Inferred::Status::Exact;
    const auto* tensor = std::get_if<TensorRecord>(record);
    if (!tensor) {
      value.result = interpreter.instantiate(*record);
      continue;
    }
    auto fixesIt = [&](const InputSizes& given) {
      auto isFixed = [](const InputSizes::Size& size) { return std::holds_alternative<int64_t>(size); };
      return given.input == graph.values[input.value].name && llvm::any_of(given.sizes, isFixed);
    };
    if (const auto order = llvm::any_of(sizes, fixesIt) ? undeterminedOrder(graph, tensor->meta) : std::nullopt) {
      bindDenseLayout(graph, tensor->meta, *order, interpreter);
      inference.warnings.push_back(fmt::format("the example for {} had gaps or an offset, and it is taken to have none",
                                               graph.values[input.value].name));
    }
    MetaTensor& like = byRecord[graph.values[input.value].record];
    if (!like || input.kind == Input::Kind::User) like = std::get<MetaTensor>(interpreter.instantiate(*record));
    value.result = tensors.make(input, like);
  }
}

}  // namespace metatrace
